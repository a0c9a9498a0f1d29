"""Boots the machine: `python -m hami_lab.machine.boot USER_NAMESPACE_FD HOSTNAME DISK FILES NEEDED_PATH...`.

Run by root. It prints the pid of the machine's first process. When its input closes, that process ends, and the kernel
ends everything else on the machine.
"""

import os
import signal
import socket
import stat
import sys
from pathlib import Path
from typing import NoReturn

from hami_lab.machine import linux
from hami_lab.machine.linux import BIND, READ_ONLY, RECURSIVE, ROOT_OUTSIDE, mount

_ON_DISK = Path("/var/lib")
_IN_MEMORY = {Path("/tmp"), Path("/run"), Path("/var/log")}
_CGROUPS = Path("/sys/fs/cgroup")


def overlay(files: Path) -> None:
    """Lays each folder in `files` over the host's folder of that name. The machine's writes there go to `files`."""
    for upper in files.iterdir():
        target, work = Path("/", upper.name), files.with_name(f"overlay-work-{upper.name}")
        work.mkdir(exist_ok=True)
        # An overlay hides what is mounted below the host's folder, such as /dev/pts or a container's /etc/hosts.
        mount_points = {Path(line.split()[1]) for line in Path("/proc/self/mounts").read_text().splitlines()}
        below = {path: _handle(path) for path in mount_points if path.parent == target}
        mount("overlay", target, "overlay", options=f"lowerdir={target},upperdir={upper},workdir={work}")
        for path, handle in below.items():
            mount(handle, path, flags=BIND | RECURSIVE)


def lay_out_files(disk: Path, needed: list[Path]) -> None:
    """The machine sees the host's files and can write none, but for its own /var/lib, /tmp, /run and /var/log.

    What it needs, such as this Python, may lie below those or below a home that only root can enter. Such a folder is
    covered by an empty one, and the entry that leads on is bound back into it.
    """
    covered = {_ON_DISK, *_IN_MEMORY}
    steps = {step for path in needed for step in (path, *path.parents) if step.is_dir()}
    covered |= {step.parent for step in steps if not step.parent.stat().st_mode & stat.S_IXOTH}
    kept = {step: _handle(step) for step in steps if step.parent in covered}
    disk_handle = _handle(disk)
    for path in sorted(covered | kept.keys()):  # parents first
        if path in kept:
            path.mkdir(exist_ok=True)
            mount(kept[path], path, flags=BIND | RECURSIVE)
        if path == _ON_DISK:
            mount(disk_handle, path, flags=BIND)
        elif path in covered:
            mount("tmpfs", path, "tmpfs", options=f"uid={ROOT_OUTSIDE},gid={ROOT_OUTSIDE}")


def _handle(path: Path) -> str:
    """A name for the folder that still works once it is covered."""
    return f"/proc/self/fd/{os.open(path, os.O_PATH)}"


def mount_cgroups() -> None:
    """Read-only: the kubelet wants to see them, and is told to create none."""
    lines = [line.split() for line in Path("/proc/self/mounts").read_text().splitlines()]
    found = {Path(target): (kind, options) for _, target, kind, options, *_ in lines if kind in ("cgroup", "cgroup2")}
    mount("tmpfs", _CGROUPS, "tmpfs", options="mode=755")
    for target, (kind, options) in found.items():
        if target.is_relative_to(_CGROUPS):
            target.mkdir(exist_ok=True)
            controllers = [word for word in options.split(",") if word in target.name.split(",") or "name=" in word]
            mount(kind, target, kind, READ_ONLY, ",".join(controllers))


def be_first_process(hostname: str) -> NoReturn:
    pid_outside = Path("/proc/self").readlink()
    mount("proc", "/proc", "proc")
    mount_cgroups()
    mount("", "/", flags=linux.SHARED | RECURSIVE)
    socket.sethostname(hostname)
    print(pid_outside, flush=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so the kernel reaps the orphans that fall to us
    os.execvp("cat", ["cat"])


def boot(user_namespace: str, hostname: str, disk: str, files: str, *needed: str) -> None:
    os.umask(0o022)
    linux.unshare(linux.NEW_MOUNT)
    mount("", "/", flags=linux.PRIVATE | RECURSIVE)
    overlay(Path(files))
    lay_out_files(Path(disk), [Path(path) for path in needed])
    linux.enter(int(user_namespace), linux.NEW_USER)
    os.setgroups([])
    os.setgid(0)
    os.setuid(0)
    linux.unshare(linux.NEW_MOUNT | linux.NEW_PID | linux.NEW_CGROUP | linux.NEW_UTS | linux.NEW_IPC)
    if not os.fork():
        be_first_process(hostname)
    os.wait()


if __name__ == "__main__":
    try:
        boot(*sys.argv[1:])
    except OSError as error:
        sys.exit(str(error))
