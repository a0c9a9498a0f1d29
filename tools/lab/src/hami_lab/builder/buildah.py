"""Buildah, with a store of its own in the user's cache. One process uses the store at a time."""

import os
import resource
import shutil
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from hami_lab.cache import cached, install_from_conda, locked
from hami_lab.errors import LabError
from hami_lab.process import Word, run

_VERSION = "1.43.0"
# In these namespaces, no mount and no process of a build outlives Buildah.
ISOLATED = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")
# Every image in the store was built here, so none has a signature to check.
_POLICY = '{"default": [{"type": "insecureAcceptAnything"}]}'


def why_no_builder() -> str | None:
    """What keeps images from being built here, if anything does."""
    if os.geteuid() != 0:
        return "building images needs root, for debootstrap and for overlay mounts"
    if not shutil.which("debootstrap"):
        return "building images needs: apt-get install debootstrap"
    if complaint := subprocess.run([*ISOLATED, "true"], capture_output=True, text=True).stderr.strip():
        return f"building images needs namespaces of its own, which are not allowed here ({complaint})"
    return None


class Buildah:
    """Runs `buildah` on the lab's store. Callers may keep files in `store`; they go when the store is emptied."""

    def __init__(self, prefix: Path, store: Path) -> None:
        self.store, self._program = store, prefix / "bin/buildah"
        self.policy = store / "policy.json"
        self.policy.write_text(_POLICY)
        (store / "registries.conf").write_text("")
        (store / "storage.conf").write_text(
            f'[storage]\ndriver = "overlay"\ngraphroot = "{store}/layers"\nrunroot = "{store}/run"\n'
        )
        # The default limits are higher than a process may set without CAP_SYS_RESOURCE.
        files, processes = (resource.getrlimit(kind)[1] for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC))
        (store / "containers.conf").write_text(f"""
[containers]
netns = "host"
default_ulimits = ["nofile={files}:{files}", "nproc={processes}:{processes}"]

[engine]
helper_binaries_dir = ["{prefix}/lib/podman"]
""")
        # Podman reads the same variables, and then shares the store.
        self.environment = {
            "BUILDAH_ISOLATION": "chroot",
            "CONTAINERS_CONF": str(store / "containers.conf"),
            "CONTAINERS_REGISTRIES_CONF": str(store / "registries.conf"),
            "CONTAINERS_STORAGE_CONF": str(store / "storage.conf"),
        } | {name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ}

    async def run(self, command: str, *arguments: Word) -> str:
        """Runs a subcommand to its end, and returns what it printed."""
        if command in ("build", "commit", "from", "push"):
            arguments = (f"--signature-policy={self.policy}", *arguments)
        return (await run(*ISOLATED, self._program, command, *arguments, env=self.environment)).strip()

    async def has_image(self, name: str) -> bool:
        return name in (await self.run("images", "--format={{.Name}}:{{.Tag}}")).split()


@asynccontextmanager
async def open_buildah(limit_mib: int = 4096) -> AsyncIterator[Buildah]:
    """Waits until no other process uses the store, and empties it if it has outgrown its limit."""
    if why_not := why_no_builder():
        raise LabError(why_not)
    prefix = await cached(f"buildah-{_VERSION}", _install)
    store = prefix.with_name(f"{prefix.name}-store")
    async with locked(store):
        if store.exists() and await _size_mib(store) > limit_mib:
            _remove(store)
        store.mkdir(exist_ok=True)
        yield Buildah(prefix, store)


async def _install(prefix: Path) -> None:
    await install_from_conda(prefix, f"buildah =={_VERSION}", "netavark")


async def _size_mib(folder: Path) -> int:
    return int((await run("du", "--summarize", "--block-size=1M", folder)).split()[0])


def _remove(store: Path) -> None:
    """The store is renamed first, so that an interruption cannot leave half of it in use."""
    discarded = store.with_name(f"{store.name}-discarded")
    shutil.rmtree(discarded, ignore_errors=True)
    shutil.rmtree(store.rename(discarded))
