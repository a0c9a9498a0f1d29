"""The lab's programs. None outlives the Python process that started it, however that ends."""

import asyncio
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from hami_lab.errors import LabError

Word = str | Path
# The kernel sends this signal when the parent ends, also by SIGKILL.
DIE_WITH_PARENT = ("setpriv", "--pdeathsig", "KILL", "--")
_INHERITED = ("PATH", "HOME", "XDG_CACHE_HOME", "LD_LIBRARY_PATH")
_SECONDS_TO_STOP = 60


def clean_environment() -> dict[str, str]:
    """Enough to run this Python with its imports, and nothing that could point a program at another cluster."""
    kept = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    return kept | {"PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)}


async def run(*command: Word, stdin: bytes = b"", env: Mapping[str, str] | None = None) -> str:
    """Runs a program to its end, and returns what it printed."""
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        *DIE_WITH_PARENT, *command, stdin=pipe, stdout=pipe, stderr=pipe, env=clean_environment() | dict(env or {})
    )
    try:
        output, complaint = await child.communicate(stdin)
    finally:
        await end(child)
    if child.returncode:
        raise LabError(f"`{' '.join(map(str, command))}` failed: {(complaint or output).decode().strip()}")
    return output.decode()


async def end(child: asyncio.subprocess.Process) -> None:
    with suppress(ProcessLookupError):
        child.kill()
    await child.wait()


class Process:
    """A long-running program. `command` and `env` may be changed between a stop and a start."""

    def __init__(self, name: str, command: Sequence[Word], folder: Path, env: Mapping[str, str] | None = None) -> None:
        self.name, self.command = name, list(command)
        self.env = clean_environment() | dict(env or {})
        self._log_file = folder / f"{name}.log"
        self._child: asyncio.subprocess.Process | None = None
        self._should_run = False

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.returncode is None

    @property
    def pid(self) -> int:
        """Of its latest run."""
        assert self._child is not None
        return self._child.pid

    @property
    def resident_mib(self) -> float:
        return int(Path(f"/proc/{self.pid}/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024

    @property
    def crashed(self) -> bool:
        return self._should_run and not self.running

    def log(self, last_lines: int = 0) -> str:
        """What it has printed, over all its runs."""
        return "\n".join(self._log_file.read_text(errors="replace").splitlines()[-last_lines:])

    async def start(self) -> None:
        if self.running:
            raise LabError(f"{self.name} is running already")
        with self._log_file.open("ab") as log:
            self._child = await asyncio.create_subprocess_exec(
                *DIE_WITH_PARENT,
                *self.command,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._log_file.parent,
                env=self.env,
                start_new_session=True,  # Ctrl-C is for the parent alone, which then cleans up
            )
        self._should_run = True

    def send(self, number: signal.Signals) -> None:
        """Such as SIGSTOP and SIGCONT, to freeze it for a while."""
        if self.running:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    async def wait(self) -> int:
        """Waits for it to end by itself, which then does not count as a crash. Returns its exit status."""
        self._should_run = False
        if self._child is None:
            return 0
        try:
            return await asyncio.wait_for(self._child.wait(), _SECONDS_TO_STOP)
        except TimeoutError:
            raise LabError(f"{self.name} did not end within {_SECONDS_TO_STOP} s:\n{self.log(10)}") from None

    async def stop(self) -> int:
        self.send(signal.SIGTERM)
        return await self.wait()

    async def kill(self) -> None:
        self.send(signal.SIGKILL)
        await self.wait()

    async def restart(self) -> None:
        await self.stop()
        await self.start()
