"""The GPUs that KFD lists. Each partition of an MI300 is one of them."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hami_sdk.model.errors import HamiError
from hami_sdk.plugin import kfd

_AMD = 0x1002
_VRAM_HEAPS = (1, 2)  # These are the public and the private part of the frame buffer.
_FIRST_RDNA = 100000  # This is how KFD writes gfx10.0.0.
_XGMI = 11  # This is the type of such a link in KFD's topology.
ModelNames = Mapping[tuple[int, int], str]  # The key is the PCI device id and revision.


class Gpu(NamedTuple):
    """One GPU, or one partition of a GPU."""

    id: str
    device: Path  # This is its folder in sysfs: a PCI function, or the platform device of a partition.
    address: str
    minors: tuple[int, int]
    order: int  # This is the number of its KFD node.
    runtime_id: int  # It is 0 if there is none. Older kernels give all partitions of a card the same one.
    model: str
    memory: int  # This is in MiB.
    units: int  # This counts its compute units.
    paired: bool  # If True, the kernel refuses a mask that splits a pair of neighbouring units.
    numa: int | None
    peers: frozenset[int]  # These are the KFD nodes that it has an XGMI link to.


class Topology:
    """Reads the GPUs from KFD's topology in sysfs."""

    def __init__(self, sysfs: Path, model_names: Path) -> None:
        self._sysfs, self._names = sysfs, _read_model_names(model_names)
        # A GPU's other files are read again only when its KFD properties change, or while it shows no memory.
        self._known: dict[Path, tuple[kfd.Properties, Gpu]] = {}

    def gpus(self) -> list[Gpu]:
        """Raises HamiError if there is none."""
        before, self._known = self._known, {}
        for folder, properties in kfd.gpu_nodes(self._sysfs):
            known_properties, known_gpu = before.get(folder, (None, None))
            if known_gpu and known_gpu.memory and known_properties == properties:
                self._known[folder] = properties, known_gpu
            elif properties.get("vendor_id") == _AMD:
                with suppress(HamiError):  # The GPU is being added or removed.
                    self._known[folder] = properties, _gpu(self._sysfs, folder, properties, self._names)
        if self._known:
            return [gpu for _, gpu in self._known.values()]
        if not (self._sysfs / "class/kfd/kfd").exists():
            raise HamiError(f"there is no {self._sysfs}/class/kfd: load the amdgpu driver")
        raise HamiError("KFD shows no AMD GPU; it hides them from a container that is not privileged")


def _read_model_names(path: Path) -> ModelNames:
    names = {}
    for line in kfd.read_attribute(path).splitlines():
        with suppress(ValueError):  # The file also has comments and a version line.
            device, revision, name = line.split(",", 2)
            names[int(device, 16), int(revision, 16)] = name.strip()
    return names


def _gpu(sysfs: Path, folder: Path, properties: kfd.Properties, names: ModelNames) -> Gpu:
    device = (sysfs / f"class/drm/renderD{properties['drm_render_minor']}/device").resolve()
    domain, location = properties.get("domain", 0), properties.get("location_id", 0)
    # For a partition, KFD puts its number in the three bits of the PCI function.
    partition = (location & 7) if device.name.startswith("amdgpu_xcp") else 0
    address = kfd.pci_address(domain, location - partition)
    pci = sysfs / "bus/pci/devices" / address
    runtime_id, device_id = properties.get("unique_id", 0), properties["device_id"]
    serial = _read_hex(pci / "unique_id") or runtime_id or (domain << 16) | location
    banks = map(kfd.read_properties, folder.glob("mem_banks/*"))
    memory_bytes = sum(bank.get("size_in_bytes", 0) for bank in banks if bank.get("heap_type") in _VRAM_HEAPS)
    links = map(kfd.read_properties, folder.glob("io_links/*"))
    listed_name = names.get((device_id, _read_hex(pci / "revision")))
    return Gpu(
        id=_uuid(serial, device_id, partition),
        device=device,
        address=address,
        minors=kfd.drm_minors(device),
        order=int(folder.name),
        runtime_id=runtime_id,
        model=listed_name or kfd.read_attribute(pci / "product_name") or "amd-gpu",
        memory=memory_bytes // 2**20,
        units=kfd.compute_units(properties),
        paired=properties.get("gfx_target_version", 0) >= _FIRST_RDNA,
        numa=read_number(pci / "numa_node"),
        peers=frozenset(link["node_to"] for link in links if link.get("type") == _XGMI and "node_to" in link),
    )


def read_number(path: Path) -> int | None:
    """Returns None if the sysfs attribute is missing or negative."""
    text = kfd.read_attribute(path)
    return int(text) if text.isdecimal() else None


def _read_hex(path: Path) -> int:
    return int(kfd.read_attribute(path) or "0", 16)


def _uuid(serial: int, device_id: int, partition: int) -> str:
    """Returns the id that AMD SMI 7.0 gives the card. Running pods' grants and users' lists have that id."""
    digits = f"{serial:016x}"
    return f"{digits[:2]}{partition or 0xFF:02x}{device_id:04x}-0000-1000-80{digits[2:4]}-{digits[4:]}"
