"""The plugin's flags. Most are spelled as in HAMi's plugin, and like there are also read from variables."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field
from pydantic_settings import NoDecode

from hami_sdk.model.text import comma_list
from hami_sdk.plugin.settings import PluginSettings
from hami_sdk.service.settings import CommaList, Duration

Strategy = Literal["envvar", "volume-mounts", "cdi-annotations", "cdi-cri"]
_SPLIT = BeforeValidator(lambda value: comma_list(value) if isinstance(value, str) else value)


class NvidiaSettings(PluginSettings):
    """Offers NVIDIA cards to the kubelet, and gives each container the share that it was granted."""

    node_config_file: str = ""
    """HAMi's config.json, with `nodeconfig`. The default is /config/config.json, if that exists."""
    simulated_cards: str = ""
    """A YAML file of cards that stands in for the driver. It is read at each scan."""
    limiter_source: str = "/k8s-vgpu/lib/nvidia"
    """libvgpu.so, or the folder with it, to install on the host. With simulated cards, empty means no limiter."""
    lock_path: Path = Path("/tmp/vgpulock")
    """The host folder that all containers share as /tmp/vgpulock."""
    disable_core_limit: bool = False
    """Never throttle cores. The device config's disableCoreLimit does the same."""

    volcano: bool = False
    """Offer volcano.sh/vgpu-* to Volcano's scheduler, in place of nvidia.com/gpu."""
    volcano_config_file: str = ""
    """With --volcano, Volcano's own device-config.yaml, to be read in place of --device-config-file."""
    gpu_memory_factor: int = Field(0, ge=0, le=2**31 - 1, validation_alias="GPU_MEMORY_FACTOR")
    """Under Volcano, the MiB in a unit on nodes with no memoryfactor. 0 takes it from the device config."""

    mig_strategy: Literal["none", "single", "mixed"] = Field("none", validation_alias="MIG_STRATEGY")
    """Offer MIG instances that already exist: as nvidia.com/gpu (single), or as nvidia.com/mig-<profile> (mixed)."""
    device_list_strategy: Annotated[list[Strategy], NoDecode, _SPLIT] = Field(
        ["envvar"], min_length=1, validation_alias="DEVICE_LIST_STRATEGY"
    )
    """How the runtime is told the cards: one or more of envvar, volume-mounts, cdi-annotations and cdi-cri."""
    device_id_strategy: Literal["uuid", "index"] = Field("uuid", validation_alias="DEVICE_ID_STRATEGY")
    pass_device_specs: bool = Field(False, validation_alias="PASS_DEVICE_SPECS")
    """Also hand over the device nodes, which the kubelet's static CPU policy needs."""
    host_root: Path | None = None
    """Where the node's / is mounted here. With it the plugin finds the driver, and checks the container runtime."""
    check_runtime: bool = True
    """With --host-root, offer no cards while the container runtime's settings would not give them to containers."""
    nvidia_driver_root: Path | None = Field(None, validation_alias="NVIDIA_DRIVER_ROOT")
    """The driver's root on the host. The default is that in the container toolkit's config, or else /."""
    driver_root_ctr_path: Path | None = Field(None, validation_alias="DRIVER_ROOT_CTR_PATH")
    """Where that root is mounted here. The default is its place below --host-root."""
    dev_root: Path | None = Field(None, validation_alias="NVIDIA_DEV_ROOT")
    """The host folder that holds the driver's `dev`. The default is the driver's root if it has one, or else /."""
    nvidia_ctk: str = "nvidia-ctk"
    """NVIDIA's tool that makes the CDI specs. With --host-root, an absolute path is one on the node."""
    nvidia_cdi_hook_path: str = Field("/usr/bin/nvidia-ctk", validation_alias="NVIDIA_CDI_HOOK_PATH")
    """The host program that the CDI specs name as their hook."""
    cdi_folder: Path = Path("/var/run/cdi")
    cdi_annotation_prefix: str = Field("cdi.k8s.io/", validation_alias="CDI_ANNOTATION_PREFIX")
    gdrcopy_enabled: bool = Field(False, validation_alias="GDRCOPY_ENABLED")
    gds_enabled: bool = Field(False, validation_alias="GDS_ENABLED")
    mofed_enabled: bool = Field(False, validation_alias="MOFED_ENABLED")
    imex_channel_ids: Annotated[list[int], NoDecode, _SPLIT] = Field([], validation_alias="IMEX_CHANNEL_IDS")
    """IMEX channels for every container. One whose device node is missing is left out."""
    imex_required: bool = Field(False, validation_alias="IMEX_REQUIRED")
    """Offer no cards while one of those channels is missing."""

    ignored_xids: CommaList = Field([], validation_alias="DP_DISABLE_HEALTHCHECKS")
    """More XIDs that leave a card healthy, or `all`."""
    fatal_xids: CommaList = Field([], validation_alias="DP_ENABLE_HEALTHCHECKS")
    """XIDs that make a card unhealthy whatever else is set, or `all`."""
    xid_recovery: Duration = 120
    """After this long with no further XID, a card that needs no reset is healthy again. 0 means never."""

    @property
    def uses_cdi(self) -> bool:
        """True if the container runtime is given the cards as CDI devices, which needs no runtime of NVIDIA's."""
        return any(strategy.startswith("cdi-") for strategy in self.device_list_strategy)

    @property
    def extras(self) -> list[str]:
        """The further driver features that every container gets."""
        enabled = {"gdrcopy": self.gdrcopy_enabled, "gds": self.gds_enabled, "mofed": self.mofed_enabled}
        return [name for name, on in enabled.items() if on]
