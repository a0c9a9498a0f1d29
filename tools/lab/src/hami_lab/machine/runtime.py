"""How the machine's container runtime is installed."""

import os
from pathlib import Path
from typing import Protocol

from hami_lab.machine import settings
from hami_lab.machine.linux import ROOT_OUTSIDE
from hami_lab.process import Word


class Host(Protocol):
    """What a runtime's installation may do on the machine."""

    folder: Path

    def write(self, name: str, content: str) -> Path: ...

    async def run(self, *command: Word) -> str: ...


class Runtime:
    """The host's own containerd and runc. A subclass installs others."""

    async def fetch(self) -> None:
        """Downloads what it needs, before the machine's network cuts the way out."""

    async def write_files(self, files: Path) -> None:
        """Fills a folder whose `etc`, `usr` and `dev` are laid over the host's. The machine can write those it has."""

    async def configure(self, machine: Host, cni_folder: Path, snapshotter: str) -> Path:
        """Runs after the first boot. Returns containerd's config file."""
        return machine.write("containerd.toml", settings.containerd_config(cni_folder, snapshotter))


def give_to_machine(folder: Path) -> None:
    """Makes the machine's root the owner of a folder and all below it."""
    for path in folder, *folder.rglob("*"):
        os.chown(path, ROOT_OUTSIDE, ROOT_OUTSIDE, follow_symlinks=False)
        if path.is_dir() and not path.is_symlink():
            path.chmod(0o755)
