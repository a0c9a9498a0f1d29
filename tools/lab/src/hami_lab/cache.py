"""Programs that the lab installs once, into the user's cache."""

import asyncio
import fcntl
import os
import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from hami_lab.errors import LabError
from hami_lab.process import DIE_WITH_PARENT, Word, clean_environment, end


async def cached(name: str, install: Callable[[Path], Awaitable[None]]) -> Path:
    """Returns the cache's folder of that name, which `install` fills on first use. Callers may race.

    Put every version that matters into the name, since a folder is never refreshed.
    """
    folder = _folder(name)
    ready = folder / "ready"
    if not ready.exists():
        try:
            async with locked(folder):
                if not ready.exists():
                    shutil.rmtree(folder, ignore_errors=True)  # An interrupted run may have left it.
                    await install(folder)
                    ready.touch()
        except OSError as error:
            raise LabError(f"cannot keep {name} in {folder.parent}: {error.strerror}; set XDG_CACHE_HOME") from error
    return folder


def is_cached(name: str) -> bool:
    return (_folder(name) / "ready").exists()


def _folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "hami" / name


async def install_from_conda(prefix: Path, *packages: str) -> None:
    command = [sys.executable, "-m", "hami_lab.conda", str(prefix), *packages]
    await run_installer(f"fetch {', '.join(packages)} from conda-forge", *command)


async def run_installer(task: str, *command: Word, env: Mapping[str, str] | None = None) -> None:
    """Runs a program that downloads, so it keeps the user's proxy settings and shows its progress."""
    environment = os.environ | clean_environment() | dict(env or {})
    child = await asyncio.create_subprocess_exec(*DIE_WITH_PARENT, *command, env=environment, start_new_session=True)
    try:
        if await child.wait():
            raise LabError(f"could not {task}")
    finally:
        await end(child)


@asynccontextmanager
async def locked(folder: Path) -> AsyncIterator[None]:
    """Waits until no other process holds that folder's lock. It polls, because Ctrl-C cannot end a blocked thread."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = os.open(f"{folder}.lock", os.O_WRONLY | os.O_CREAT, 0o644)
    try:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await asyncio.sleep(0.2)
        yield
    finally:
        os.close(lock)
