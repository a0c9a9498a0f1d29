"""The NPUs, as Huawei's libdcmi.so shows them. The calls and layouts are those of dcmi_interface_api.h.

The 950 series has a second interface, `dcmiv2`, in which one logical number takes the place of a card and a chip.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from ctypes import Structure, byref, c_char, c_int, c_uint, c_uint64, sizeof
from pathlib import Path
from typing import NamedTuple

from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.driver import CardUsage
from hami_sdk.plugin.libraries import Library
from hami_sdk.plugin.processes import identify_process
from hami_sdk.proto.node_agent_pb2 import ProcessList

_MAX_CARDS = 64
_ROOM_FOR_PROCESSES = 1024  # The call is not told the size of its buffer, so this is far more than an NPU takes.
_VDIE, _DDIE, _AI_CORE = 1, 2, 2
_VDEV_COMMAND, _ONE_VDEV, _ALL_VDEVS = 52, 0, 1
_ALARMS = {1: "a minor alarm", 2: "a major alarm", 3: "a critical alarm"}


# Each structure has the size that the header gives it. What we do not read is left as padding.
class _ChipInfo(Structure):  # The first version of this structure ends 32 bytes earlier.
    _fields_ = [("type", c_char * 32), ("name", c_char * 32), ("_", c_uint * 17)]


class _Hbm(Structure):
    _fields_ = [("size", c_uint64), ("frequency", c_uint), ("used", c_uint64), ("_", c_uint * 2)]


class _Ddr(Structure):
    _fields_ = [("size", c_uint64), ("available", c_uint64), ("_", c_uint64 * 12)]


class _AllVdevs(Structure):
    _fields_ = [("count", c_uint), ("ids", c_uint * 32), ("_", c_uint64 * 28)]


class _Vdev(Structure):
    _fields_ = [("id", c_uint), ("name", c_uint64 * 2), ("status", c_uint), ("in_use", c_uint), ("_", c_uint64 * 29)]


class _Process(Structure):
    _fields_ = [("pid", c_int), ("memory", c_uint64)]


class Npu(NamedTuple):
    """One Ascend chip."""

    id: str
    address: tuple[int, ...]  # These are the numbers of the card and of the chip on it, or the logical number alone.
    physical: int  # This is the N of /dev/davinciN.
    name: str
    fault: str

    @property
    def is_v2(self) -> bool:
        return len(self.address) == 1

    @property
    def runtime_number(self) -> int:
        """Huawei's container runtime knows it by this number."""
        return self.address[0] if self.is_v2 else self.physical


class Dcmi:
    """A session with libdcmi.so. It is opened at the first call, and again after the driver has failed."""

    def __init__(self, driver_root: Path) -> None:
        self._folders = [driver_root / "lib64" / folder for folder in ("driver", "common", "")]
        self._session: Library | None = None
        self._prefix = "dcmi"

    @property
    def _library(self) -> Library:
        if self._session is None:
            library = Library("libdcmi.so", self._folders)
            self._prefix = _initialise(library)
            self._session = library
        return self._session

    def discover(self) -> tuple[list[Npu], list[str]]:
        """Returns the NPUs that answer, and what is wrong with the others. Raises HamiError if none answers."""
        npus: list[Npu] = []
        problems: list[str] = []
        try:
            library, count, numbers = self._library, c_int(), (c_int * _MAX_CARDS)()
            if self._prefix == "dcmiv2":
                library.call("dcmiv2_get_device_list", numbers, byref(count), _MAX_CARDS)
                npus += self._v2_npus(numbers[: count.value], problems)
            else:
                library.call("dcmi_get_card_list", byref(count), numbers, _MAX_CARDS)
                for card in numbers[: count.value]:
                    npus += self._npus_on(card, problems)
            if not npus:
                raise HamiError("; ".join(problems) or "the driver shows no NPU")
        except HamiError:
            self._session = None  # The library looks for cards only when a session starts.
            raise
        return npus, problems

    def _npus_on(self, card: int, problems: list[str]) -> Iterator[Npu]:
        try:
            chips = self._library.read(c_int, "dcmi_get_device_num_in_card", card)
        except HamiError as error:
            problems.append(f"card {card} is left out: {error}")
            return
        for chip in range(chips):
            try:
                yield self._npu(card, chip)
            except HamiError as error:
                problems.append(f"chip {chip} of card {card} is left out: {error}")

    def _npu(self, card: int, chip: int) -> Npu:
        library, logical = self._library, c_int()
        library.call("dcmi_get_device_logic_id", byref(logical), card, chip)
        physical = library.read(c_uint, "dcmi_get_device_phyid_from_logicid", logical)
        die = library.read(c_uint * 5, "dcmi_get_device_die_v2", card, chip, _VDIE)
        try:
            info = library.read(_ChipInfo, "dcmi_get_device_chip_info_v2", card, chip)
        except HamiError:  # An older driver has only the first version of the call.
            info = library.read(_ChipInfo, "dcmi_get_device_chip_info", card, chip)
        if info.type != b"Ascend":
            raise HamiError(f"its type is {info.type.decode(errors='replace')!r}, not 'Ascend'")
        return self._describe((card, chip), physical, die, info)

    def _v2_npus(self, logical_numbers: Iterable[int], problems: list[str]) -> Iterator[Npu]:
        read = self._library.read
        for number in logical_numbers:
            try:
                physical = read(c_uint, "dcmiv2_get_chip_phy_id_by_dev_id", number)
                die = read(c_uint * 5, "dcmiv2_get_device_die_id", number, _DDIE)
                yield self._describe((number,), physical, die, read(_ChipInfo, "dcmiv2_get_device_chip_info", number))
            except HamiError as error:
                problems.append(f"NPU {number} is left out: {error}")

    def _describe(self, address: tuple[int, ...], physical: int, die: Iterable[int], info: _ChipInfo) -> Npu:
        uuid = "-".join(f"{part:08X}" for part in die)
        return Npu(uuid, address, physical, info.name.decode(errors="replace"), self._fault(address))

    def _fault(self, address: tuple[int, ...]) -> str:
        try:
            health = self._library.read(c_uint, f"{self._prefix}_get_device_health", *address)
        except HamiError as error:
            return str(error)
        alarm = _ALARMS.get(health, f"health {health:#x}")
        flags = " ".join(f"{flag} {number}" for flag, number in zip(("-i", "-c"), address, strict=False))
        return f"it reports {alarm}: see `npu-smi info -t health {flags}`" if health else ""

    def usage(self, npu: Npu) -> CardUsage:
        usage, read = CardUsage(id=npu.id, index=npu.physical, model=f"Ascend-{npu.name}"), self._library.read
        with suppress(HamiError):
            usage.busy_percent = read(c_uint, f"{self._prefix}_get_device_utilization_rate", *npu.address, _AI_CORE)
        with suppress(HamiError, ValueError):  # ValueError means that a figure is out of range.
            if (hbm := read(_Hbm, f"{self._prefix}_get_device_hbm_info", *npu.address)).size:
                usage.memory_used_bytes = hbm.used << 20
                return usage
        if npu.is_v2:
            return usage
        with suppress(HamiError, ValueError):  # A 310P has no HBM.
            ddr = read(_Ddr, "dcmi_get_device_memory_info_v3", *npu.address)
            usage.memory_used_bytes = (ddr.size - ddr.available) << 20
        return usage

    def processes(self, npu: Npu, live_pods: Collection[str]) -> ProcessList | None:
        """Returns None if the driver does not list them. It never says how busy each keeps the NPU."""
        listed, count = (_Process * _ROOM_FOR_PROCESSES)(), c_int()
        function = "dcmiv2_get_device_proc_mem_info" if npu.is_v2 else "dcmi_get_device_resource_info"
        try:
            self._library.call(function, *npu.address, listed, byref(count))
        except HamiError:
            return None
        found = ProcessList()
        for each in listed[: max(count.value, 0)]:
            process = identify_process(max(each.pid, 0), live_pods)
            process.memory_used_bytes = each.memory
            found.items.append(process)
        return found

    def is_shared(self, npu: Npu) -> bool:
        """True if the driver says that several containers may open the NPU."""
        with suppress(HamiError):
            return bool(self._library.read(c_int, "dcmi_get_device_share_enable", *npu.address) == 1)
        return False

    def idle_vnpus(self, npu: Npu) -> list[int]:
        listed = _AllVdevs()
        self._query(npu, _ALL_VDEVS, listed)
        vnpus = {number: _Vdev(id=number) for number in listed.ids[: listed.count]}
        for vnpu in vnpus.values():
            self._query(npu, _ONE_VDEV, vnpu)
        return [number for number, vnpu in vnpus.items() if not vnpu.in_use]

    def destroy_vnpu(self, npu: Npu, number: int) -> None:
        self._library.call("dcmi_set_destroy_vdevice", *npu.address, number)

    def _query(self, npu: Npu, what: int, result: Structure) -> None:
        size = c_uint(sizeof(result))
        self._library.call("dcmi_get_device_info", *npu.address, _VDEV_COMMAND, what, byref(result), byref(size))


def _initialise(library: Library) -> str:
    """Returns the prefix of the interface that works. A library may have both, and refuse one of them."""
    try:
        library.call("dcmi_init")
    except HamiError as error:
        if not library.has("dcmiv2_init"):
            raise
        try:
            library.call("dcmiv2_init")
        except HamiError as second_error:
            raise HamiError(f"{error}, and {second_error}") from error
        return "dcmiv2"
    return "dcmi"
