"""Kubernetes' own programs, fetched once into the user's cache."""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path
from typing import IO

from hami_lab.errors import LabError
from hami_lab.process import DIE_WITH_PARENT, clean_environment, end

KUBERNETES = os.environ.get("HAMI_LAB_KUBERNETES") or "1.34.3"  # any that conda-forge has
_ETCD = "3.4.16"
_HELM = "4.2.0"
_PACKAGES = (
    f"kubernetes-server =={KUBERNETES}",  # brings the kubelet too
    f"kubernetes-client =={KUBERNETES}",
    f"etcd =={_ETCD}",
    f"kubernetes-helm =={_HELM}",
)


def _prefix() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve()
    return cache / "hami" / f"kubernetes-{KUBERNETES}-{_ETCD}-{_HELM}"


async def fetch_binaries() -> Path:
    """The folder that holds etcd, kube-apiserver, kubelet, kubectl, helm and the rest. Callers may race."""
    prefix = _prefix()
    ready = prefix / "ready"
    if not ready.exists():
        try:
            with _lock_file(prefix) as lock:
                await _take(lock)
                if not ready.exists():
                    await _install(prefix)
                    ready.touch()
        except OSError as error:
            raise LabError(f"cannot keep Kubernetes in {prefix}: {error.strerror}; set XDG_CACHE_HOME") from error
    return prefix / "bin"


def _lock_file(prefix: Path) -> IO[str]:
    prefix.parent.mkdir(parents=True, exist_ok=True)
    return Path(f"{prefix}.lock").open("w")


async def _take(lock: IO[str]) -> None:
    while True:  # polled, because a blocked thread could not be interrupted by Ctrl-C
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            await asyncio.sleep(0.2)


async def _install(prefix: Path) -> None:
    print(f"Fetching Kubernetes {KUBERNETES}, etcd and Helm from conda-forge (170 MB, once)...", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted run left
    command = [*DIE_WITH_PARENT, sys.executable, "-m", "hami_lab.conda", str(prefix), *_PACKAGES]
    child = await asyncio.create_subprocess_exec(*command, env=os.environ | clean_environment(), start_new_session=True)
    try:
        if await child.wait():
            raise LabError(f"could not fetch {', '.join(_PACKAGES)} from conda-forge")
    finally:
        await end(child)
