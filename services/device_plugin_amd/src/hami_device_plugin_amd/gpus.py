"""The GPUs that KFD lists. Each partition of an MI300 is one of them."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hami_sdk.model.errors import HamiError
from hami_sdk.plugin import kfd

_AMD = 0x1002
_VRAM_HEAPS = (1, 2)  # the frame buffer's public and private parts
_FIRST_RDNA = 100000  # gfx10.0.0
ModelNames = Mapping[tuple[int, int], str]  # by PCI device id and revision


class Gpu(NamedTuple):
    id: str
    device: Path  # in sysfs: a PCI function, or the platform device of a partition
    address: str
    minors: tuple[int, int]
    order: int  # its KFD node
    runtime_id: int  # 0 if it has none; older kernels give all partitions of a card the same
    model: str
    memory: int  # MiB
    units: int
    paired: bool  # the kernel refuses a mask that splits two neighbouring units
    numa: int | None


class Topology:
    def __init__(self, sysfs: Path, model_names: Path) -> None:
        self._sysfs, self._names = sysfs, _read_model_names(model_names)
        self._known: dict[Path, tuple[kfd.Properties, Gpu]] = {}  # the rest is read again only when those change

    def gpus(self) -> list[Gpu]:
        """Raises HamiError if there is none."""
        before, self._known = self._known, {}
        for folder, properties in kfd.gpu_nodes(self._sysfs):
            if folder in before and before[folder][0] == properties and before[folder][1].memory:
                self._known[folder] = before[folder]
            elif properties.get("vendor_id") == _AMD:
                with suppress(HamiError):  # it is being added or removed
                    self._known[folder] = properties, _gpu(self._sysfs, folder, properties, self._names)
        if self._known:
            return [gpu for _, gpu in self._known.values()]
        if not (self._sysfs / "class/kfd/kfd").exists():
            raise HamiError(f"there is no {self._sysfs}/class/kfd: load the amdgpu driver")
        raise HamiError("KFD shows no AMD GPU; it hides them from a container that is not privileged")


def _read_model_names(path: Path) -> ModelNames:
    names = {}
    for line in kfd.read_attribute(path).splitlines():
        with suppress(ValueError):  # comments, and the file's version
            device, revision, name = line.split(",", 2)
            names[int(device, 16), int(revision, 16)] = name.strip()
    return names


def _gpu(sysfs: Path, folder: Path, properties: kfd.Properties, names: ModelNames) -> Gpu:
    device = (sysfs / f"class/drm/renderD{properties['drm_render_minor']}/device").resolve()
    domain, location = properties.get("domain", 0), properties.get("location_id", 0)
    partition = location & 7 if device.name.startswith("amdgpu_xcp") else 0  # it takes the place of the PCI function
    address = kfd.pci_address(domain, location - partition)
    pci, runtime_id, kind = sysfs / "bus/pci/devices" / address, properties.get("unique_id", 0), properties["device_id"]
    serial = _hex(pci / "unique_id") or runtime_id or domain << 16 | location
    banks = map(kfd.read_properties, folder.glob("mem_banks/*"))
    numa = kfd.read_attribute(pci / "numa_node")
    return Gpu(
        id=_uuid(serial, kind, partition),
        device=device,
        address=address,
        minors=kfd.drm_minors(device),
        order=int(folder.name),
        runtime_id=runtime_id,
        model=names.get((kind, _hex(pci / "revision"))) or kfd.read_attribute(pci / "product_name") or "amd-gpu",
        memory=sum(bank.get("size_in_bytes", 0) for bank in banks if bank.get("heap_type") in _VRAM_HEAPS) >> 20,
        units=kfd.compute_units(properties),
        paired=properties.get("gfx_target_version", 0) >= _FIRST_RDNA,
        numa=int(numa) if numa.isdecimal() else None,
    )


def _hex(path: Path) -> int:
    return int(kfd.read_attribute(path) or "0", 16)


def _uuid(serial: int, kind: int, partition: int) -> str:
    """What AMD SMI 7.0 calls the card, which is the id in running pods' grants and in users' lists."""
    digits = f"{serial:016x}"
    return f"{digits[:2]}{partition or 0xFF:02x}{kind:04x}-0000-1000-80{digits[2:4]}-{digits[4:]}"
