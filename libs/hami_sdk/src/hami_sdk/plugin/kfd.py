"""Cards as Linux's KFD and DRM show them in sysfs. AMD's driver and Hygon's, which descends from it, both use these."""

from collections.abc import Collection, Iterator
from pathlib import Path

from pydantic import Field

from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.driver import Reply
from hami_sdk.plugin.processes import identify_process
from hami_sdk.plugin.settings import PluginSettings
from hami_sdk.proto.node_agent_pb2 import ProcessList

MAX_SLOTS = 200
Properties = dict[str, int]


class KfdSettings(PluginSettings):
    """The flags that the AMD and Hygon plugins share."""

    sysfs_root: Path = Path("/sys")
    """Where sysfs is mounted."""
    device_split_count: int = Field(ge=1, le=MAX_SLOTS)


def read_attribute(path: Path) -> str:
    """Returns a sysfs attribute, or an empty string if this card or kernel does not have it."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def read_properties(folder: Path) -> Properties:
    pairs = (line.partition(" ") for line in read_attribute(folder / "properties").splitlines())
    return {name: int(value) for name, _, value in pairs if value.isdecimal()}


def gpu_nodes(sysfs: Path) -> Iterator[tuple[Path, Properties]]:
    """Yields KFD's GPU nodes in the runtime's order. KFD hides those that our device cgroup does not allow."""
    for folder in sorted(sysfs.glob("class/kfd/kfd/topology/nodes/[0-9]*"), key=lambda path: int(path.name)):
        properties = read_properties(folder)
        if all(properties.get(name) for name in ("simd_count", "simd_per_cu", "drm_render_minor")):
            yield folder, properties


def processes_by_render_minor(sysfs: Path, live_pods: Collection[str]) -> dict[int, ProcessList]:
    """Returns the processes that have memory on each GPU. KFD does not say how busy each keeps it.

    The result is empty if the kernel has no such figures.
    """
    kfd = sysfs / "class/kfd/kfd"
    if not (kfd / "proc").is_dir():
        return {}
    minors = {read_attribute(node / "gpu_id"): properties["drm_render_minor"] for node, properties in gpu_nodes(sysfs)}
    found = {minor: ProcessList() for gpu_id, minor in minors.items() if gpu_id}
    for folder in kfd.glob("proc/[0-9]*"):
        files = list(folder.glob("vram_*"))
        if not files and folder.exists():
            return {}
        process = identify_process(int(folder.name), live_pods)
        for file in files:
            minor, memory = minors.get(file.name.removeprefix("vram_")), read_attribute(file)
            if minor is not None and memory.isdecimal() and int(memory):
                process.memory_used_bytes = int(memory)
                found[minor].items.append(process)
    return found


def compute_units(properties: Properties) -> int:
    return properties["simd_count"] // properties["simd_per_cu"]


def pci_address(domain: int, location: int) -> str:
    bus, device, function = (location >> 8) & 0xFF, (location >> 3) & 0x1F, location & 7
    return f"{domain:04x}:{bus:02x}:{device:02x}.{function:x}"


def drm_minors(device: Path) -> tuple[int, int]:
    """Returns the numbers of a sysfs device's `card` and `renderD` nodes."""
    card = next(device.glob("drm/card[0-9]*"), None)
    render = next(device.glob("drm/renderD[0-9]*"), None)
    if card is None or render is None:
        raise HamiError(f"{device} has no DRM nodes")
    return int(card.name.removeprefix("card")), int(render.name.removeprefix("renderD"))


def pass_devices(reply: Reply, *paths: str, permissions: str = "rw") -> None:
    for path in paths:
        reply.devices.add(host_path=path, container_path=path, permissions=permissions)


def pass_drm_nodes(reply: Reply, minors: tuple[int, int]) -> None:
    pass_devices(reply, f"/dev/dri/card{minors[0]}", f"/dev/dri/renderD{minors[1]}")
