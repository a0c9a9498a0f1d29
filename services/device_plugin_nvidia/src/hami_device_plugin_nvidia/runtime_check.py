"""Whether the node's container runtime would give a container the cards that our Allocate reply names.

The kubelet cannot tell: with the wrong settings a container starts without its cards, or is refused on every attempt.
"""

import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import msgspec
import yaml

from hami_device_plugin_nvidia.host import NvidiaHost
from hami_device_plugin_nvidia.settings import NvidiaSettings
from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.plugin.container_runtime import RuntimeConfig
from hami_sdk.plugin.driver import Notice

_USE_CDI = "set devicePlugin.deviceListStrategy=cdi-cri; with GPU Operator, use deploy/values/gpu-operator.yaml"
_NOT_STARTED_BY_TOOLKIT = (
    "the node has NVIDIA's driver, but NVIDIA's runtime did not put it into the plugin's container, so it would not "
    "give pods their cards either: make `nvidia` the default runtime or set devices.nvidia.runtimeClassName, and then "
    f"delete the plugin's pod; or {_USE_CDI}"
)
_SECONDS_BEFORE_RESTART = 60


class _SpecDevice(msgspec.Struct):
    name: str


class _Spec(msgspec.Struct):
    kind: str
    devices: tuple[_SpecDevice, ...] = ()


class RuntimeCheck:
    """Compares the plugin's --device-list-strategy with the node's runtime, at each scan."""

    def __init__(self, settings: NvidiaSettings, now: Callable[[], float] = time.monotonic) -> None:
        self._settings, self._now = settings, now
        self._restart_at: float | None = None
        self.has_cdi = False  # True if the runtime is known to apply CDI devices.
        self.is_usable = True

    def run(
        self, host: NvidiaHost, runtime: str, device_ids: Sequence[str], *, has_injected_driver: bool
    ) -> list[Notice]:
        """`runtime` is as in `containerd://2.1.4`. Raises ConfigError if the plugin needs a new container."""
        settings = self._settings
        if settings.host_root is None or not settings.check_runtime:
            self.has_cdi = settings.uses_cdi
            return []
        try:
            why_no_cdi = RuntimeConfig(settings.host_root).why_no_cdi(runtime)
        except HamiError as error:
            why_no_cdi = str(error)
        self.has_cdi = why_no_cdi is None
        if settings.uses_cdi and self.has_cdi:
            problem = None  # NVIDIA's specs set NVIDIA_VISIBLE_DEVICES=void, so any other strategy has no effect.
        elif {"envvar", "volume-mounts"}.isdisjoint(settings.device_list_strategy):
            problem = why_no_cdi
        elif not has_injected_driver:
            problem = _NOT_STARTED_BY_TOOLKIT
            self._restart_soon()
        else:
            problem = _why_toolkit_fails(settings, host, device_ids)
        self.is_usable = problem is None
        if problem:
            return [Notice("RuntimeMisconfigured", f"no cards are offered: {problem}")]
        if why_no_cdi and "volume-mounts" not in settings.device_list_strategy:
            return [Notice("CdiUnavailable", f"a container's envFrom can reveal other cards, since {why_no_cdi}")]
        return []

    def _restart_soon(self) -> None:
        """NVIDIA's runtime acts only when a container is made, so a plugin that began before the driver must end."""
        if self._restart_at is None:
            self._restart_at = self._now() + _SECONDS_BEFORE_RESTART
        elif self._now() >= self._restart_at:
            raise ConfigError(_NOT_STARTED_BY_TOOLKIT)


def _why_toolkit_fails(settings: NvidiaSettings, host: NvidiaHost, device_ids: Sequence[str]) -> str | None:
    """Says what to change if NVIDIA's runtime would not accept those cards by the strategies that rely on it."""
    toolkit, config = host.toolkit, host.toolkit_config_path
    if "volume-mounts" in settings.device_list_strategy:
        if not toolkit.accepts_mounts:
            return (
                "NVIDIA's runtime ignores the volume-mounts strategy: set "
                f"accept-nvidia-visible-devices-as-volume-mounts = true in {config}, or {_USE_CDI}"
            )
    elif not toolkit.accepts_envvar:
        return f"{config} makes NVIDIA's runtime ignore the envvar strategy in unprivileged containers: {_USE_CDI}"
    if toolkit.runtime.mode == "cdi":
        cdi = toolkit.runtime.modes.cdi
        folders = [host.mounted(Path(folder)) for folder in cdi.spec_dirs]
        if missing := set(device_ids) - _device_names(folders, cdi.default_kind):
            return (
                f"{config} puts NVIDIA's runtime in cdi mode, and there is no CDI device "
                f"{cdi.default_kind}={min(missing)}: {_USE_CDI}"
            )
    return None


def _device_names(folders: Sequence[Path], kind: str) -> set[str]:
    names: set[str] = set()
    for path in (path for folder in folders for path in folder.glob("*") if path.suffix in (".json", ".yaml")):
        try:
            spec = _parse_spec(path.read_bytes())
        except (OSError, yaml.YAMLError, msgspec.ValidationError):
            continue  # The runtime skips such a file too.
        if spec.kind == kind:
            names.update(device.name for device in spec.devices)
    return names


@lru_cache(maxsize=32)
def _parse_spec(content: bytes) -> _Spec:
    return msgspec.convert(yaml.load(content, yaml.CBaseLoader), _Spec)
