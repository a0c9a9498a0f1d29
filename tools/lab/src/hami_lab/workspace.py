"""What a lab holds on this machine: a temporary folder, ports, programs and tasks. They are all given back together."""

import asyncio
import inspect
import json
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, TypeVar, overload

from hami_lab.errors import LabError
from hami_lab.process import Process, Word

T = TypeVar("T")
LOOPBACK = "127.0.0.1"
_POLL_SECONDS = 0.05


class Workspace:
    """A temporary folder and the programs that run in it. They all end together."""

    def __init__(self, resources: AsyncExitStack) -> None:
        self.resources = resources  # closed in reverse order
        # Not under TMPDIR, which may be too long for the path of a Unix socket.
        self.folder = Path(tempfile.mkdtemp(prefix="hami-lab-", dir="/tmp"))
        self.processes: dict[str, Process] = {}
        self._failed_tasks: list[BaseException] = []
        self._remove_folder_at_the_end()

    def _remove_folder_at_the_end(self) -> None:
        # After a SIGKILL only another process can do it. This one learns of our end when its input closes.
        script = 'read _ || { sleep 1; rm -rf "$0"; }'
        sweeper = subprocess.Popen(
            ["sh", "-c", script, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.resources.callback(sweeper.communicate, b"\n")
        self.resources.callback(shutil.rmtree, self.folder, ignore_errors=True)

    def write(self, name: str, content: str | Mapping[str, Any]) -> Path:
        """A file in the lab's folder. A mapping is written as JSON, which is also YAML."""
        path = self.folder / name
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        path.chmod(0o644)  # for the machine's root, who is nobody here; the folder keeps other users out
        return path

    def address(self) -> str:
        """A free `127.0.0.1:PORT`, which stays ours while its server restarts."""
        # Linux hands a bound port to nobody else, yet lets a server listen on it if both sockets allow reuse.
        holder = self.resources.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((LOOPBACK, 0))
        return f"{LOOPBACK}:{holder.getsockname()[1]}"

    async def start(self, name: str, command: Sequence[Word], env: Mapping[str, str] | None = None) -> Process:
        if name in self.processes:
            raise LabError(f"the lab has a program named {name} already")
        process = Process(name, command, self.folder, env)
        self.resources.push_async_callback(process.kill)
        await process.start()
        self.processes[name] = process
        return process

    def spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        """Runs it until it is cancelled or the lab ends. If it raises, so does every `until`."""
        task = asyncio.create_task(work)
        task.add_done_callback(self._note_failure)
        self.resources.push_async_callback(cancel, task)
        return task

    def _note_failure(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and (error := task.exception()):
            self._failed_tasks.append(error)

    def check_alive(self) -> None:
        for process in self.processes.values():
            if process.crashed:
                raise LabError(f"{process.name} ended by itself. Its last words:\n{process.log(15)}")
        if self._failed_tasks:
            raise self._failed_tasks[0]

    @overload
    async def until(self, what: str, check: Callable[[], Awaitable[T | None]], seconds: float = ...) -> T: ...
    @overload
    async def until(self, what: str, check: Callable[[], T | None], seconds: float = ...) -> T: ...
    async def until(self, what: str, check: Callable[[], Any], seconds: float = 90) -> Any:
        """The first true result of `check`. Fails at once, with its log, if one of the lab's programs has crashed."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + seconds
        while True:
            self.check_alive()
            outcome = check()
            result = await outcome if inspect.isawaitable(outcome) else outcome
            if result:
                return result
            if clock() > deadline:
                raise LabError(f"waited {seconds:g} s in vain for {what}")
            await asyncio.sleep(_POLL_SECONDS)


async def cancel(task: "asyncio.Task[None]") -> None:
    task.cancel()
    await asyncio.wait([task])
