"""The AMD device plugin's flags."""

from pathlib import Path

from pydantic import Field

from hami_sdk.plugin.kfd import MAX_SLOTS, KfdSettings


class AmdSettings(KfdSettings):
    """Offers AMD GPUs to the kubelet, and gives each container its memory limit and compute units of its own."""

    device_split_count: int = Field(10, ge=1, le=MAX_SLOTS)
    """The most containers on one card."""
    limiter_source: Path = Path("/opt/hami/lib/amd")
    """libamvgpu.so, or the folder with it, to install on the host."""
    model_names: Path = Path("/usr/share/libdrm/amdgpu.ids")
    """libdrm's list of model names. A card that it lacks goes by its own product name."""
