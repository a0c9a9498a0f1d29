"""The cards, as Hygon's librocm_smi64.so and sysfs show them. The calls are those of its rocm_smi.h."""

from contextlib import suppress
from ctypes import c_uint16, c_uint32, c_uint64, create_string_buffer
from typing import NamedTuple

from hami_device_plugin_hygon.settings import HygonSettings
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin import kfd
from hami_sdk.plugin.driver import CardUsage
from hami_sdk.plugin.libraries import Library
from hami_sdk.proto.node_agent_pb2 import ProcessList

_VRAM = 0
_MODELS = {  # For each PCI device id, this has the model's name and its number of compute units.
    0x54B7: ("Z100", 60),
    0x55B7: ("Z100L", 60),
    0x62B7: ("K100", 120),
    0x6210: ("K100_AI", 120),
    0x6211: ("K100_LC_E_AI", 128),
    0x6212: ("K100_LC_AI", 120),
}


class Dcu(NamedTuple):
    """One Hygon card."""

    id: str
    number: int  # This is the card's index in the library.
    address: str
    minors: tuple[int, int]
    model: str
    memory: int  # This is in MiB.
    units: int  # This counts its compute units. It is 0 if they are unknown.


class Smi:
    """A session with librocm_smi64.so. It is opened at the first call, and again after the driver has failed."""

    def __init__(self, settings: HygonSettings) -> None:
        self._sysfs, self._folders = settings.sysfs_root, [settings.driver_root / "lib", settings.toolkit_path / "lib"]
        self._session: Library | None = None

    @property
    def _library(self) -> Library:
        if self._session is None:
            library = Library("librocm_smi64.so", self._folders)
            library.call("rsmi_init", c_uint64(0))
            self._session = library
        return self._session

    def close(self) -> None:
        library, self._session = self._session, None
        if library is not None:
            with suppress(HamiError):
                library.call("rsmi_shut_down")

    def discover(self) -> tuple[list[Dcu], list[str]]:
        """Returns the cards that answer, and what is wrong with the others. Raises HamiError if none answers."""
        dcus, problems = [], []
        try:
            for number in range(self._library.read(c_uint32, "rsmi_num_monitor_devices")):
                try:
                    dcus.append(self._dcu(number))
                except HamiError as error:
                    problems.append(f"DCU {number} is left out: {error}")
            if not dcus:
                raise HamiError("; ".join(problems) or "the driver shows no DCU")
        except HamiError:
            self.close()  # The library looks for cards only when a session starts.
            raise
        return dcus, problems

    def _dcu(self, number: int) -> Dcu:
        library, buffer = self._library, create_string_buffer(256)
        library.call("rsmi_dev_serial_number_get", number, buffer, len(buffer) - 1)
        if not (serial := buffer.value.decode(errors="replace").strip()):
            raise HamiError("it has no serial number")
        location = library.read(c_uint64, "rsmi_dev_pci_id_get", number)
        device_id = library.read(c_uint16, "rsmi_dev_id_get", number)
        address = kfd.pci_address(domain=location >> 32, location=location)
        # The DRM nodes are found by address, since the library and DRM need not number the cards alike.
        minors = kfd.drm_minors(self._sysfs / "bus/pci/devices" / address)
        model, units = _MODELS.get(device_id) or (f"{device_id:04x}", self._units_in_kfd(minors[1]))
        memory = library.read(c_uint64, "rsmi_dev_memory_total_get", number, _VRAM) >> 20
        return Dcu(f"DCU-{serial}", number, address, minors, f"DCU-{model}", memory, units)

    def _units_in_kfd(self, render_minor: int) -> int:
        nodes = (properties for _, properties in kfd.gpu_nodes(self._sysfs))
        return next((kfd.compute_units(node) for node in nodes if node["drm_render_minor"] == render_minor), 0)

    def usage(self, dcu: Dcu, processes: ProcessList | None) -> CardUsage:
        usage = CardUsage(id=dcu.id, index=dcu.number, model=dcu.model, processes=processes)
        with suppress(HamiError):
            usage.memory_used_bytes = self._library.read(c_uint64, "rsmi_dev_memory_usage_get", dcu.number, _VRAM)
            usage.busy_percent = self._library.read(c_uint32, "rsmi_dev_busy_percent_get", dcu.number)
        return usage
