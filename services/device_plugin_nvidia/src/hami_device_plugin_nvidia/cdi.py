"""CDI specs. Which libraries and hooks a driver needs is NVIDIA's knowledge, so their `nvidia-ctk` writes them."""

import shutil
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import msgspec

from hami_device_plugin_nvidia.exposure import CDI_VENDOR, channel_node, imex_channels
from hami_device_plugin_nvidia.host import NvidiaHost
from hami_device_plugin_nvidia.settings import NvidiaSettings
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.files import make_folder, write_file

_TIMEOUT = 15


class CdiSpecs:
    """Keeps the specs of the node's cards and MIG instances in the CDI folder."""

    def __init__(self, settings: NvidiaSettings) -> None:
        self._settings = settings
        self._described: set[str] = set()  # UUIDs

    def forget(self) -> None:
        """Another driver has other files, and another instance at the same place may have other device nodes."""
        self._described = set()

    def ensure(self, host: NvidiaHost, uuids: Collection[str]) -> None:
        """Writes the specs, unless they already cover those cards and MIG devices. Raises HamiError."""
        settings = self._settings
        if not settings.uses_cdi:
            return
        if not shutil.which(host.nvidia_ctk):
            raise HamiError(
                f"the CDI strategies need NVIDIA's nvidia-ctk, and there is no {settings.nvidia_ctk}: install the "
                "container toolkit, or set devicePlugin.nvidiaCtkPath"
            )
        if not uuids or (self._described.issuperset(uuids) and self._path("gpu").exists()):
            return
        naming = ("--device-name-strategy=uuid", "--device-name-strategy=index")
        specs = {"gpu": self._generate(host, "gpu", *naming)}
        specs |= {extra: self._generate(host, extra, f"--mode={extra}") for extra in settings.extras}
        if channels := imex_channels(settings, host):
            specs["imex-channel"] = _channel_spec(host, channels)
        try:
            make_folder(settings.cdi_folder)
            for kind, spec in specs.items():
                write_file(self._path(kind), msgspec.json.encode(spec))
        except OSError as error:
            raise HamiError(f"cannot write the CDI specs: {error}") from error
        self._described = {device["name"] for device in specs["gpu"].get("devices", ())}
        if missing := set(uuids) - self._described:
            raise HamiError(f"{settings.nvidia_ctk} made no CDI device for {min(missing)}")

    def _path(self, kind: str) -> Path:
        return self._settings.cdi_folder / f"{CDI_VENDOR}-{kind}.json"

    def _generate(self, host: NvidiaHost, kind: str, *flags: str) -> dict[str, Any]:
        settings, here = self._settings, host.mounted_driver_root
        command = [host.nvidia_ctk, "cdi", "generate", "--format=json", f"--vendor={CDI_VENDOR}", f"--class={kind}"]
        command += [f"--driver-root={here}", f"--dev-root={host.mounted_dev_root}"]
        command += [f"--nvidia-cdi-hook-path={settings.nvidia_cdi_hook_path}", *flags]
        try:
            done = subprocess.run(command, capture_output=True, timeout=_TIMEOUT, check=False)
            if done.returncode:
                raise HamiError(
                    f"`{settings.nvidia_ctk} cdi generate` failed: {done.stderr.decode(errors='replace')[-400:]}"
                )
            spec = msgspec.json.decode(done.stdout, type=dict[str, Any])
        except (OSError, subprocess.TimeoutExpired, msgspec.DecodeError) as error:
            raise HamiError(f"`{settings.nvidia_ctk} cdi generate`: {error}") from error
        for edits in (each.get("containerEdits", {}) for each in (spec, *spec.get("devices", ()))):
            for mount in edits.get("mounts", ()):
                mount["hostPath"] = _moved(mount["hostPath"], here, host.driver_root)
            for node in edits.get("deviceNodes", ()):
                node["hostPath"] = host.device_path(node["path"])
        return spec


def _channel_spec(host: NvidiaHost, channels: Sequence[int]) -> dict[str, Any]:
    nodes = {channel: channel_node(channel) for channel in channels}
    devices = [
        {"name": str(channel), "containerEdits": {"deviceNodes": [{"path": node, "hostPath": host.device_path(node)}]}}
        for channel, node in nodes.items()
    ]
    return {"cdiVersion": "0.5.0", "kind": f"{CDI_VENDOR}/imex-channel", "devices": devices}


def _moved(path: str, old_root: Path, new_root: Path) -> str:
    return str(new_root / Path(path).relative_to(old_root)) if Path(path).is_relative_to(old_root) else path
