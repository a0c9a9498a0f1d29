"""The machine's life: boot, containerd, the kubelet, programs beside them, and power cuts."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from hami_lab.binaries import fetch_binaries
from hami_lab.cluster import API_SERVICE_IP, Cluster, open_cluster
from hami_lab.errors import LabError
from hami_lab.machine import settings
from hami_lab.machine.images import busybox_image
from hami_lab.machine.network import NODE_IP, forward, private_network
from hami_lab.machine.runtime import Runtime, give_to_machine
from hami_lab.manifests import END_OF_LIMITS, Json
from hami_lab.process import Process, Word, clean_environment, run
from hami_lab.workspace import LOOPBACK
from hami_sdk.kube.api import ApiError, path_of
from hami_sdk.model.objects import Node

_PROGRAMS = ("containerd", "ctr", "runc", "busybox")
_NAMESPACES = {"user": "user", "mount": "mnt", "pid": "pid", "cgroup": "cgroup", "uts": "uts", "ipc": "ipc"}


def why_no_machine() -> str | None:
    """What keeps a real kubelet from running here, if anything does."""
    if os.geteuid() != 0:
        return "a real kubelet needs root, to map a range of user ids into its namespaces"
    if missing := [name for name in _PROGRAMS if not shutil.which(name)]:
        return f"a real kubelet needs {', '.join(missing)}: apt-get install containerd runc busybox-static"
    probe = ["unshare", "--mount", "unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "true"]
    if complaint := subprocess.run(probe, capture_output=True, text=True).stderr.strip():
        return f"a real kubelet needs namespaces of its own, which are not allowed here ({complaint})"
    return None


class Machine:
    """A node with a real kubelet and container runtime, in Linux namespaces of its own."""

    containerd: Process
    kubelet: Process
    kubeconfig_outside: Path  # for clients that are not on the lab's private network

    def __init__(self, cluster: Cluster, name: str, user_namespace: int, snapshotter: str, runtime: Runtime) -> None:
        self.cluster, self.name = cluster, name
        self._user_namespace, self._snapshotter, self._runtime = user_namespace, snapshotter, runtime
        self.folder = cluster.folder / name  # the machine can read it, under the same path
        self.disk = self.folder / "disk"  # its /var/lib, which outlasts a reboot
        self._files = self.folder / "files"  # laid over the host's /etc, /usr and /dev
        for path in self.folder, self.disk, self._files, self.folder / "cni":
            path.mkdir()
        self._booted: asyncio.subprocess.Process | None = None
        self._first_process = cluster.folder / f"{name}.proc"  # a link, so that commands outlast a reboot
        joins = [f"--{flag}={self._first_process}/ns/{file}" for flag, file in _NAMESPACES.items()]
        # A prefix that runs a command on the machine. nsenter stays as its parent, and must sit out its SIGTERM.
        self.enter: list[Word] = ["env", "--ignore-signal=TERM", "nsenter", *joins, "env", "--default-signal=TERM"]
        self.enter.append(f"PATH=/usr/local/sbin:/usr/local/bin:{os.environ['PATH']}")  # A `Runtime` installs there.

    def write(self, name: str, content: str | Json) -> Path:
        return self.cluster.write(f"{self.name}/{name}", content)

    async def run(self, *command: Word, stdin: bytes = b"") -> str:
        """Runs a program on the machine, as its root, and returns what it printed."""
        return await run(*self.enter, *command, stdin=stdin)

    async def import_image(self, archive: bytes) -> None:
        """Takes what `images.image`, `docker save` or an OCI builder wrote."""
        command = ["ctr", "--namespace=k8s.io", "images", "import", f"--snapshotter={self._snapshotter}", "-"]
        await self.run(*command, stdin=archive)

    async def logs(self, pod: str, container: str = "main", namespace: str = "default") -> str:
        path = f"{path_of('pods', namespace, pod)}/log?container={container}"
        return (await self.cluster.api.call("GET", path)).decode()

    async def environment(self, pod: Json, container: str = "main") -> dict[str, str]:
        """The variables that a container running `manifests.SHOW_LIMITS` has printed."""
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]

        async def whole_list() -> list[str] | None:
            try:
                lines = (await self.logs(name, container, namespace)).splitlines()
            except ApiError as error:
                if error.status in (400, 500):  # the container or the kubelet is starting
                    return None
                raise
            return lines if END_OF_LIMITS in lines else None

        lines = await self.cluster.until(f"{name}/{container} to print its limits", whole_list)
        return dict(line.split("=", 1) for line in lines if "=" in line)

    async def install(self, labels: Mapping[str, str], kubelet: Json) -> None:
        """The first boot. Returns when the node is Ready."""
        cluster = self.cluster
        cluster.resources.push_async_callback(self.power_off)
        await self._runtime.write_files(self._files)
        give_to_machine(self.folder)
        await self._boot()
        if self._snapshotter == "overlayfs":  # on a disk, the end of each container would flush all of that disk
            await self.run("sh", "-c", "mkdir /var/lib/containerd && busybox mount -t tmpfs images /var/lib/containerd")
        network = self.write("cni/lo.conflist", settings.LOOPBACK_NETWORK)
        config = await self._runtime.configure(self, network.parent, self._snapshotter)
        self.containerd = await cluster.start(f"{self.name}-containerd", [*self.enter, "containerd", "-c", config])
        await self._containerd_ready()
        await self.import_image(busybox_image())
        client_ca = self.write("ca.crt", cluster.cert_file.read_text())
        config = self.write("kubelet.json", settings.kubelet_config(client_ca) | kubelet)
        identity = cluster.write_kubeconfig(
            f"{self.name}/kubelet.kubeconfig", user=f"system:node:{self.name}", group="system:nodes"
        )
        flags = [f"--config={config}", f"--kubeconfig={identity}", f"--node-ip={NODE_IP}"]
        flags += [f"--node-labels={key}={value}" for key, value in labels.items()]
        self.kubelet = await cluster.start(f"{self.name}-kubelet", [*self.enter, cluster.binaries / "kubelet", *flags])
        await cluster.until(f"node {self.name} to be Ready", self._is_ready)

    async def power_off(self) -> None:
        """At once, as in a power cut. Only /var/lib is kept."""
        for process in self.cluster.processes.values():
            if process.command[: len(self.enter)] == self.enter:
                await process.kill()
        if self._booted is not None:
            await self._booted.communicate(b"\n")  # closes its input
            self._booted = None

    async def power_on(self) -> None:
        """Boots, and starts containerd. The caller starts the kubelet and the rest, in the order that it wants."""
        await self._boot()
        await self.containerd.start()
        await self._containerd_ready()

    async def _boot(self) -> None:
        wanted = [sys.prefix, sys.base_prefix, *sys.path, str(self.cluster.binaries), str(self.folder)]
        needed = {str(form) for path in map(Path, wanted) for form in (path.absolute(), path.resolve())}
        arguments = [str(self._user_namespace), self.name, str(self.disk), str(self._files), *needed]
        pipe = asyncio.subprocess.PIPE
        self._booted = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "hami_lab.machine.boot", *arguments),
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.STDOUT,
            cwd="/",
            env=clean_environment(),
            pass_fds=[self._user_namespace],
            start_new_session=True,
        )
        assert self._booted.stdout is not None
        answer = (await self._booted.stdout.readline()).decode().strip()
        if not answer.isdigit():
            raise LabError(f"the kubelet's machine did not boot: {answer}")
        self._first_process.unlink(missing_ok=True)
        self._first_process.symlink_to(f"/proc/{answer}")

    async def _containerd_ready(self) -> None:
        listening = Path(f"{self._first_process}/root{settings.CONTAINERD_SOCKET}")
        await self.cluster.until("containerd to listen", listening.exists)

    async def _is_ready(self) -> bool:
        node = await self.cluster.api.get(path_of("nodes", name=self.name), Node)
        return node is not None and any(c.type == "Ready" and c.status == "True" for c in node.status.conditions)


@asynccontextmanager
async def open_machine(
    name: str = "gpu-node",
    *,
    labels: Mapping[str, str] | None = None,
    snapshotter: str = "native",
    api_server_flags: Sequence[str] = (),
    kubelet: Json | None = None,  # more fields of its KubeletConfiguration
    runtime: Runtime | None = None,
) -> AsyncIterator[Machine]:
    """A cluster, `machine.cluster`, with one real node. Inside the block this thread is on their private network.

    The `native` snapshotter works on any file system, but copies the image for each container. `overlayfs` does not,
    and keeps the images in memory, so a power cut loses them.
    """
    if why_not := why_no_machine():
        raise LabError(why_not)
    runtime = runtime or Runtime()
    await fetch_binaries()  # while there is still a way out
    await runtime.fetch()
    async with AsyncExitStack() as stack:
        door = stack.enter_context(socket.create_server((LOOPBACK, 0)))
        user_namespace = stack.enter_context(private_network())
        service_door = stack.enter_context(socket.create_server((API_SERVICE_IP, 443)))  # where pods look for the API
        cluster = await stack.enter_async_context(open_cluster(*api_server_flags))
        for listener in door, service_door:
            cluster.spawn(forward(listener, cluster.api_address))
        machine = Machine(cluster, name, user_namespace, snapshotter, runtime)
        outside = f"{LOOPBACK}:{door.getsockname()[1]}"
        machine.kubeconfig_outside = cluster.write_kubeconfig("outside.kubeconfig", address=outside)
        await machine.install(labels or {}, kubelet or {})
        yield machine
