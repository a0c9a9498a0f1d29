"""containerd 2 with NVIDIA's runtime, configured by NVIDIA's own programs in the two ways that clusters have it."""

import shutil
import sys
from pathlib import Path

from hami_lab.machine.runtime import Host, Runtime, give_to_machine
from hami_lab.machine.settings import CNI_PLUGINS
from hami_lab.manifests import IMAGE
from hami_lab.nvidia import driver, runc_without_cgroups
from hami_lab.nvidia.programs import TOOLKIT_PROGRAMS, fetch_programs

DRIVER_VERSION = "580.95.05"
_CONFIG = Path("/etc/containerd/config.toml")
_OPERATOR_DRIVER = "/run/nvidia/driver"
_OPERATOR_TOOLKIT = "/usr/local/nvidia/toolkit"
# GPU Operator 25.10 and later gives these to its toolkit container by default.
_OPERATOR_VARIABLES = {
    "ROOT": "/usr/local/nvidia",
    "RUNTIME": "containerd",
    "CDI_ENABLED": "true",
    "NVIDIA_CONTAINER_RUNTIME_MODE": "cdi",
    "NVIDIA_CONTAINER_RUNTIME_MODES_CDI_DEFAULT_KIND": "management.nvidia.com/gpu",
    "NVIDIA_RUNTIME_SET_AS_DEFAULT": "false",
    "NVIDIA_DRIVER_ROOT": _OPERATOR_DRIVER,
    "DRIVER_ROOT_CTR_PATH": _OPERATOR_DRIVER,
}
# The installer insists on libnvidia-container, a C library that only the runtime's legacy mode would use.
_LEGACY_PARTS = (
    "usr/bin/nvidia-container-cli",
    "usr/lib64/libnvidia-container.so.1",
    "usr/lib64/libnvidia-container-go.so.1",
)


def why_no_nvidia_runtime() -> str | None:
    return None if shutil.which("cc") else "NVIDIA's toolkit and the stand-in driver need a C compiler"


class Containerd2(Runtime):
    """containerd 2 on a node with cards. It writes the node's /etc, /usr/local and /dev."""

    _programs: Path

    async def fetch(self) -> None:
        self._programs = await fetch_programs()

    async def write_files(self, files: Path) -> None:
        for folder in "etc/containerd", "etc/nvidia-container-runtime", "usr/local/bin", "usr/local/sbin":
            (files / folder).mkdir(parents=True)
        for program in self._programs.iterdir():
            if program.name not in TOOLKIT_PROGRAMS:
                shutil.copy(program, files / "usr/local/bin")
        runc = files / "usr/local/sbin/runc"
        shutil.copy(runc_without_cgroups.__file__, f"{runc}.py")
        runc.write_text(f'#!/bin/sh\nexec {sys.executable} -IS /usr/local/sbin/runc.py {shutil.which("runc")} "$@"\n')
        runc.chmod(0o755)
        driver.make_device_nodes(files)

    async def configure(self, machine: Host, cni_folder: Path, snapshotter: str) -> Path:
        config = f"""
version = 3
disabled_plugins = ["io.containerd.internal.v1.opt"]

[plugins."io.containerd.cri.v1.images"]
snapshotter = "{snapshotter}"
pinned_images.sandbox = "{IMAGE}"

[[plugins."io.containerd.transfer.v1.local".unpack_config]]
platform = "linux"
snapshotter = "{snapshotter}"

[plugins."io.containerd.cri.v1.runtime"]
disable_apparmor = true
restrict_oom_score_adj = true
cni.bin_dirs = ["{CNI_PLUGINS}"]
cni.conf_dir = "{cni_folder}"
"""
        await machine.run("cp", "--remove-destination", machine.write("containerd.toml", config), _CONFIG)
        await self._install_toolkit(machine)
        return _CONFIG

    async def _install_toolkit(self, machine: Host) -> None:
        """A node with simulated cards needs none."""

    def _copy_toolkit(self, root: Path) -> None:
        (root / "usr/bin").mkdir(parents=True, exist_ok=True)
        for name in TOOLKIT_PROGRAMS:
            shutil.copy(self._programs / name, root / "usr/bin")


class ToolkitRuntime(Containerd2):
    """The driver and the toolkit are the host's own packages, and `nvidia` is the default runtime."""

    async def write_files(self, files: Path) -> None:
        await super().write_files(files)
        await driver.install_driver(files, DRIVER_VERSION)
        self._copy_toolkit(files)

    async def _install_toolkit(self, machine: Host) -> None:
        await machine.run("ldconfig", "-X", "-i")
        await machine.run("nvidia-ctk", "config", "default", "--output=/etc/nvidia-container-runtime/config.toml")
        await machine.run("nvidia-ctk", "runtime", "configure", "--runtime=containerd", "--set-as-default")


class OperatorRuntime(Containerd2):
    """The node as GPU Operator leaves it: the driver in a container, and `nvidia` a further runtime in CDI mode.

    The Operator's controller is not run. Its toolkit installer is, with the variables that the controller gives it.
    """

    async def _install_toolkit(self, machine: Host) -> None:
        self._copy_toolkit(source := machine.folder / "toolkit")
        for part in _LEGACY_PARTS:
            (source / part).parent.mkdir(exist_ok=True)
            (source / part).touch(0o755)
        give_to_machine(source)
        await self.load_driver(machine, DRIVER_VERSION)

    async def load_driver(self, machine: Host, version: str) -> None:
        """Does what the Operator's driver, toolkit and validator pods do when they start."""
        root, source = machine.folder / f"driver-{version}", machine.folder / "toolkit"
        await driver.install_driver(root, version)
        driver.make_device_nodes(root)
        give_to_machine(root)
        await machine.run("mkdir", "-p", _OPERATOR_DRIVER, "/run/nvidia/validations", "/run/nvidia/toolkit")
        await machine.run("mount", "--bind", root, _OPERATOR_DRIVER)
        variables = [f"{name}={value}" for name, value in _OPERATOR_VARIABLES.items()]
        flags = ["--no-daemon", f"--toolkit-source-root={source}", "--restart-mode=none", "--create-device-nodes=none"]
        await machine.run("env", *variables, source / "usr/bin/nvidia-ctk-installer", *flags)
        # The installed scripts fall back to runc unless this file names the kernel module, which is part of the driver.
        modules = machine.write("modules", "nvidia 0 0 - Live 0x0\n")
        await machine.run("sed", "-i", f"s,/proc/modules,{modules},", f"{_OPERATOR_TOOLKIT}/nvidia-container-runtime")
        await machine.run("touch", "/run/nvidia/validations/toolkit-ready")

    async def unload_driver(self, machine: Host) -> None:
        await machine.run("rm", "/run/nvidia/validations/toolkit-ready")
        await machine.run("umount", "--lazy", _OPERATOR_DRIVER)
