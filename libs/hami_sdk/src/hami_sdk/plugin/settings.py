"""The flags of the programs on a node."""

from pathlib import Path

from pydantic import Field

from hami_sdk.service.settings import Address, DeviceConfigSettings, Duration


class NodeSettings(DeviceConfigSettings):
    """The flags that the node agent and the device plugins share."""

    node_name: str = Field("", validation_alias="NODE_NAME")
    """This node. Also read from NODE_NAME. A plugin learns it from the agent."""
    kubelet_root: Path = Path("/var/lib/kubelet")
    """The folder that holds the kubelet's device-plugins and pod-resources folders."""
    agent_socket: Path = Path("/var/run/hami/node-agent.sock")
    """Where the node agent answers the plugins."""
    hook_path: Path = Field(Path("/usr/local"), validation_alias="HOOK_PATH")
    """The host folder whose `vgpu` folder holds the limiter and its files. Also read from HOOK_PATH."""
    lib_path: Path | None = None
    """That `vgpu` folder itself, if it is elsewhere. It must be mounted here at its path on the host."""

    @property
    def plugin_folder(self) -> Path:
        return self.kubelet_root / "device-plugins"

    @property
    def limiter_folder(self) -> Path:
        return (self.lib_path or self.hook_path / "vgpu").absolute()

    @property
    def containers_folder(self) -> Path:
        """Holds a folder for each container, which that container can write."""
        return self.limiter_folder / "containers"

    @property
    def regions_folder(self) -> Path:
        """Holds a folder for each container whose shared region the plugin wrote. No container can write these."""
        return self.limiter_folder / "regions"


class PluginSettings(NodeSettings):
    """The flags that every device plugin takes."""

    metrics_bind_address: Address = ""
    """Where to serve /metrics. Empty turns that off; the node agent serves the cards' metrics."""
    scan_interval: Duration = Field(2, gt=0)
    """How often to look at the cards."""
    dra: bool = False
    """Also serve ResourceClaims, if the vendor's cards can be claimed."""
    allocate_timeout: Duration = Field(20, gt=0)
    """The longest that one Allocate may hold up the kubelet, which starts no other pod meanwhile."""
