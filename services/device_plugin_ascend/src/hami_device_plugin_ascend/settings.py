"""The Ascend device plugin's flags."""

from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from hami_sdk.plugin.settings import PluginSettings
from hami_sdk.service.settings import Address, Duration


class AscendSettings(PluginSettings):
    """Offers Ascend NPUs to the kubelet, and gives each container whole ones, a template or a soft slice."""

    config_file: str = ""
    """The name that HAMi's plugin has for --device-config-file."""
    node_config_file: str = ""
    """A YAML file whose list `nodes` says what single nodes do differently."""
    driver_root: Path = Path("/usr/local/Ascend/driver")
    """The driver's folder. It must be mounted here at its path on the host."""
    npu_smi: str = ""
    """The program that turns device sharing on. The default is the driver's, or else the one on the PATH."""
    limiter_source: Path = Field(Path("/usr/local/hami-vnpu-core-assets"), validation_alias="HAMI_VNPU_ASSETS_PATH")
    """libvnpu.so, or the folder with it, to install on a host that allows soft slices."""
    lib_path: Path | None = Path("/usr/local/hami-vnpu-core")
    """The host folder for the limiter and its files. It must be mounted here at its path on the host."""
    shared_region: Path = Path("/usr/local/hami-shared-region")
    """The host folder through which the soft slices of an NPU take turns. It is mounted likewise."""
    enpu_root: Path = Path("/usr/local/enpu/vcann-rt")
    """Where the host has ENPU's runtime, for nodes in that mode. It is mounted likewise."""
    check_idle_vnpu_interval: Duration = Field(30, gt=0)
    """How often to look for vNPUs that no container uses. One that is found twice in a row is destroyed."""
    metrics_bind_address: Address = ":9395"
    """Where to serve the soft slices' /metrics. Empty turns that off."""

    @model_validator(mode="after")
    def _accept_config_file_flag(self) -> Self:
        self.device_config_file = self.device_config_file or self.config_file
        return self
