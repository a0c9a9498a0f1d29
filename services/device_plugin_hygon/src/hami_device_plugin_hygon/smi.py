"""The cards, as Hygon's librocm_smi64.so and sysfs show them. The calls are those of its rocm_smi.h."""

from contextlib import suppress
from ctypes import c_uint16, c_uint32, c_uint64, create_string_buffer
from typing import NamedTuple

from hami_device_plugin_hygon.settings import HygonSettings
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin import kfd
from hami_sdk.plugin.driver import CardUsage
from hami_sdk.plugin.libraries import Library

_VRAM = 0
_MODELS = {  # by PCI device id: the name and the compute units
    0x54B7: ("Z100", 60),
    0x55B7: ("Z100L", 60),
    0x62B7: ("K100", 120),
    0x6210: ("K100_AI", 120),
    0x6211: ("K100_LC_E_AI", 128),
    0x6212: ("K100_LC_AI", 120),
}


class Dcu(NamedTuple):
    id: str
    number: int  # the library's index
    address: str
    minors: tuple[int, int]
    model: str
    memory: int  # MiB
    units: int  # 0 if unknown


class Smi:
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

    def survey(self) -> tuple[list[Dcu], list[str]]:
        """The cards that answer, and what is wrong with the others. Raises HamiError if none answers."""
        dcus, troubles = [], []
        try:
            for number in range(self._library.read(c_uint32, "rsmi_num_monitor_devices")):
                try:
                    dcus.append(self._dcu(number))
                except HamiError as error:
                    troubles.append(f"DCU {number} is left out: {error}")
            if not dcus:
                raise HamiError("; ".join(troubles) or "the driver shows no DCU")
        except HamiError:
            self.close()  # it lists the cards only when it starts
            raise
        return dcus, troubles

    def _dcu(self, number: int) -> Dcu:
        library, buffer = self._library, create_string_buffer(256)
        library.call("rsmi_dev_serial_number_get", number, buffer, len(buffer) - 1)
        if not (serial := buffer.value.decode(errors="replace").strip()):
            raise HamiError("it has no serial number")
        place, kind = (
            library.read(c_uint64, "rsmi_dev_pci_id_get", number),
            library.read(c_uint16, "rsmi_dev_id_get", number),
        )
        address = kfd.pci_address(place >> 32, place)
        # By address, since the library and DRM need not number the cards alike.
        minors = kfd.drm_minors(self._sysfs / "bus/pci/devices" / address)
        model, units = _MODELS.get(kind) or (f"{kind:04x}", self._units_in_kfd(minors[1]))
        memory = library.read(c_uint64, "rsmi_dev_memory_total_get", number, _VRAM) >> 20
        return Dcu(f"DCU-{serial}", number, address, minors, f"DCU-{model}", memory, units)

    def _units_in_kfd(self, render_minor: int) -> int:
        nodes = (properties for _, properties in kfd.gpu_nodes(self._sysfs))
        return next((kfd.compute_units(node) for node in nodes if node["drm_render_minor"] == render_minor), 0)

    def usage(self, dcu: Dcu) -> CardUsage:
        usage = CardUsage(id=dcu.id, index=dcu.number, model=dcu.model)
        with suppress(HamiError):
            usage.memory_used_bytes = self._library.read(c_uint64, "rsmi_dev_memory_usage_get", dcu.number, _VRAM)
            usage.busy_percent = self._library.read(c_uint32, "rsmi_dev_busy_percent_get", dcu.number)
        return usage
