"""A network with no way out, shared by the control plane, the machine and the code that drives them."""

import asyncio
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from hami_lab.machine import linux
from hami_sdk.service.settings import split_address

NODE_IP = "192.0.2.1"  # from a range set aside for documentation; the kubelet refuses a loopback address


@contextmanager
def private_network() -> Iterator[int]:
    """Moves the calling thread into a new network, and so the sockets and programs that it creates from then on.

    Yields a file descriptor for the user namespace that owns the network, in which the machine will be root.
    """
    with ExitStack() as stack:

        def handle(path: str) -> int:
            return stack.enter_context(Path(path).open()).fileno()

        # A process with threads cannot make a user namespace, so a child does, and stays until we hold on to it.
        maker = ["unshare", "--user", "--net", "sh", "-c", "echo; read _"]
        with subprocess.Popen(maker, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
            assert child.stdout is not None
            child.stdout.readline()
            for ids in ("uid_map", "gid_map"):
                Path(f"/proc/{child.pid}/{ids}").write_text(f"0 {linux.ROOT_OUTSIDE} {linux.USER_COUNT}")
            users, network = handle(f"/proc/{child.pid}/ns/user"), handle(f"/proc/{child.pid}/ns/net")
        stack.callback(linux.enter, handle("/proc/thread-self/ns/net"), linux.NEW_NET)
        linux.enter(network, linux.NEW_NET)
        subprocess.run(["busybox", "ip", "link", "set", "lo", "up"], check=True)
        subprocess.run(["busybox", "ip", "address", "add", f"{NODE_IP}/32", "dev", "lo"], check=True)
        yield users


async def forward(listener: socket.socket, address: str | Callable[[], str]) -> None:
    """Passes every connection on to that address, until cancelled. The listener may belong to another network."""
    loop = asyncio.get_running_loop()

    async def copy(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := await loop.sock_recv(source, 2**16):
                await loop.sock_sendall(sink, data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)  # which ends the copy in the other direction too

    async def relay(client: socket.socket) -> None:
        with client, socket.socket() as server, suppress(OSError):
            server.setblocking(False)
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await loop.sock_connect(server, split_address(address() if callable(address) else address))
            await asyncio.gather(copy(client, server), copy(server, client))

    listener.setblocking(False)
    async with asyncio.TaskGroup() as relays:
        while True:
            client, _ = await loop.sock_accept(listener)
            relays.create_task(relay(client))
