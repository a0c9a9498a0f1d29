"""The Hygon device plugin's flags."""

from pathlib import Path

from pydantic import Field

from hami_sdk.plugin.kfd import KfdSettings


class HygonSettings(KfdSettings):
    """Offers Hygon DCUs to the kubelet, and gives each container a virtual device of the size that it was granted."""

    device_split_count: int = Field(4, ge=1, le=4)
    """The most containers on one card. The driver takes four."""
    driver_root: Path = Path("/opt/hyhal")
    """The driver's folder, which every container gets. It must be mounted here at its path on the host."""
    toolkit_path: Path = Field(Path("/opt/dtk"), validation_alias="HYGONPATH")
    """The host's DTK, which a container with a slice gets as /opt/hygondriver. Also read from HYGONPATH."""
    vdev_folder: Path = Path("/etc/vdev")
    """Where hy-smi and Hygon's exporter look for virtual devices."""
