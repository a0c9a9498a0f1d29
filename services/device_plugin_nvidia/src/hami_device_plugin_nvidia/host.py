"""Where the node keeps NVIDIA's driver and container toolkit, and how the toolkit is configured."""

from pathlib import Path

import msgspec
from msgspec import Struct, field

from hami_device_plugin_nvidia.settings import NvidiaSettings
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.container_runtime import read_config, under

NVML_LIBRARY = "libnvidia-ml.so.1"
_LIBRARY_FOLDERS = ("usr/lib64", "usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu", "lib64", "usr/lib")
_PACKAGE_CONFIG = Path("/etc/nvidia-container-runtime/config.toml")
_OPERATOR_TOOLKIT = Path("/usr/local/nvidia/toolkit")
_CONFIG_IN_TOOLKIT = ".config/nvidia-container-runtime/config.toml"


class _CdiMode(Struct, rename="kebab", frozen=True):
    default_kind: str = "nvidia.com/gpu"
    spec_dirs: tuple[str, ...] = ("/etc/cdi", "/var/run/cdi")


class _Modes(Struct, frozen=True):
    cdi: _CdiMode = _CdiMode()


class _Runtime(Struct, frozen=True):
    mode: str = "auto"
    modes: _Modes = _Modes()


class _Cli(Struct, frozen=True):
    root: str = ""


class ToolkitConfig(Struct, frozen=True):
    """What we need of the container toolkit's config.toml, with the toolkit's own defaults."""

    accepts_envvar: bool = field(name="accept-nvidia-visible-devices-envvar-when-unprivileged", default=True)
    accepts_mounts: bool = field(name="accept-nvidia-visible-devices-as-volume-mounts", default=False)
    runtime: _Runtime = field(name="nvidia-container-runtime", default=_Runtime())
    cli: _Cli = field(name="nvidia-container-cli", default=_Cli())


class NvidiaHost:
    """The node as it is now. Make a new one for each scan, since GPU Operator may install its parts later."""

    def __init__(self, settings: NvidiaSettings) -> None:
        """Raises HamiError."""
        self._settings = settings
        self.toolkit_config_path, self.toolkit = self._read_toolkit_config()
        # GPU Operator notes in the toolkit's config whether the driver is the host's own or in a container.
        self.driver_root = settings.nvidia_driver_root or Path(self.toolkit.cli.root or "/")
        self.mounted_driver_root = settings.driver_root_ctr_path or self._default_mount()
        has_own_dev = (self.mounted_driver_root / "dev").is_dir()
        self.dev_root = settings.dev_root or (self.driver_root if has_own_dev else Path("/"))
        in_driver_root = self.dev_root == self.driver_root
        self.mounted_dev_root = self.mounted_driver_root if in_driver_root else self.mounted(self.dev_root)

    def _default_mount(self) -> Path:
        """Without --host-root, the driver is only where NVIDIA's runtime has put it."""
        return self.mounted(self.driver_root) if self._settings.host_root else Path("/")

    def mounted(self, path: Path) -> Path:
        """Where the plugin sees that path of the node."""
        return under(self._settings.host_root, path) if self._settings.host_root else path

    def has_device(self, node: str) -> bool:
        return Path(node).exists() or (self.mounted_dev_root / node.lstrip("/")).exists()

    def device_path(self, node: str) -> str:
        """The path on the node of what a container sees as that device node."""
        return str(self.dev_root / node.lstrip("/"))

    def find_library(self, name: str) -> Path | None:
        """Where the plugin sees one of the driver's libraries, if it is installed."""
        paths = (under(self.mounted_driver_root, Path("/", folder, name)) for folder in _LIBRARY_FOLDERS)
        return next((path for path in paths if path.is_file()), None)

    @property
    def nvidia_ctk(self) -> str:
        """The command that runs NVIDIA's tool here."""
        tool = self._settings.nvidia_ctk
        if not Path(tool).is_absolute():
            return tool
        real = self.mounted(Path(f"{tool}.real"))  # GPU Operator's is a script that runs this by its path on the node.
        return str(real if real.exists() else self.mounted(Path(tool)))

    def _read_toolkit_config(self) -> tuple[Path, ToolkitConfig]:
        if self._settings.host_root:
            toolkits = (Path(self._settings.nvidia_ctk).parent, _OPERATOR_TOOLKIT)
            for path in (*(toolkit / _CONFIG_IN_TOOLKIT for toolkit in toolkits), _PACKAGE_CONFIG):
                if (file := self.mounted(path)).is_file():
                    try:
                        return path, msgspec.convert(read_config(file), ToolkitConfig)
                    except msgspec.ValidationError as error:
                        raise HamiError(f"cannot read {path}: {error}") from error
        return _PACKAGE_CONFIG, ToolkitConfig()
