"""Finds the cards. It waits for a driver that is absent, and lets go of one that is being reloaded."""

import ctypes
from contextlib import suppress
from pathlib import Path

import pynvml
from msgspec.structs import replace

from hami_device_plugin_nvidia.hardware import Gpu, Survey, Usage
from hami_device_plugin_nvidia.host import NVML_LIBRARY, NvidiaHost
from hami_device_plugin_nvidia.nvml.calls import Handle, doing, optional
from hami_device_plugin_nvidia.nvml.health import Health
from hami_device_plugin_nvidia.nvml.links import link_scores, pci_address
from hami_device_plugin_nvidia.nvml.sensors import read_sensors
from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.model.request import MIB
from hami_sdk.plugin.driver import Notice

_DRIVER_GONE = (
    pynvml.NVML_ERROR_UNINITIALIZED,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED,
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH,
)


class Nvml:
    """The plugin's one session with the driver."""

    def __init__(self, health: Health, pci_devices: Path = Path("/sys/bus/pci/devices")) -> None:
        self._health, self._pci_devices = health, pci_devices
        self._open = self._has_worked = False
        self.is_from_host = False  # True if NVIDIA's runtime did not put the library into this container.
        self._gpus: dict[int, Gpu] = {}  # They are kept by index, so that a lost card can still be named.
        self._handles: dict[str, Handle] = {}
        self._linked: list[str] = []
        self._links: tuple[dict[str, dict[str, int]], list[Notice]] = {}, []

    def handle(self, uuid: str) -> Handle:
        if uuid not in self._handles:
            raise HamiError(f"the driver does not show {uuid}")
        return self._handles[uuid]

    def survey(self, host: NvidiaHost) -> Survey:
        try:
            if not self._open:
                self._load(host)
                pynvml.nvmlInit()
                self._open = self._has_worked = True
            return self._survey()
        except pynvml.NVMLError as error:
            self.close()
            if self._has_worked and error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
                raise ConfigError("the driver was upgraded; ending, to start again with its new library") from error
            raise HamiError(f"the NVIDIA driver does not answer: {error}") from error

    def _load(self, host: NvidiaHost) -> None:
        """Takes the library from the node, unless NVIDIA's runtime has put it into this container."""
        try:
            ctypes.CDLL(NVML_LIBRARY)
        except OSError:
            if (path := host.find_library(NVML_LIBRARY)) is None:
                raise HamiError(
                    f"there is no {NVML_LIBRARY} below {host.driver_root}: install NVIDIA's driver, or set "
                    "devicePlugin.nvidiaDriverRoot"
                ) from None
            try:
                ctypes.CDLL(str(path))  # From now on, loading it by its name finds it.
            except OSError as error:
                raise HamiError(f"cannot load {path}: {error}") from error
            self.is_from_host = True

    def close(self) -> None:
        """The kernel module cannot be unloaded while we hold it."""
        self._gpus, self._handles, self._linked = {}, {}, []
        if not self._open:
            return
        self._open = False
        for release in self._health.close, pynvml.nvmlShutdown:
            with suppress(pynvml.NVMLError):
                release()

    def _survey(self) -> Survey:
        self._health.collect()
        gpus, notices, failures = [], [], []
        for index in range(count := pynvml.nvmlDeviceGetCount()):
            try:
                gpus.append(self._inspect(index))
            except pynvml.NVMLError as error:
                failures.append(error)
                if error.value in _DRIVER_GONE or len(failures) == count:
                    raise
                if index in self._gpus:
                    gpus.append(replace(self._gpus[index], fault=str(error)))
                else:
                    notices.append(Notice("DeviceUnhealthy", f"card {index} is left out, as it answers: {error}"))
        if not count:
            self.close()  # NVML looks for cards only when it starts
            raise HamiError("the NVIDIA driver shows no card")
        scores, asymmetries = self._scores([gpu for gpu in gpus if not gpu.fault])
        return Survey(gpus, scores, (*notices, *asymmetries))

    def _inspect(self, index: int) -> Gpu:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid, memory = pynvml.nvmlDeviceGetUUID(handle), optional(pynvml.nvmlDeviceGetMemoryInfo, handle)
        if index not in self._gpus or self._gpus[index].uuid != uuid:
            self._gpus[index] = self._describe(index, uuid, handle, memory.total // MIB if memory else 0)
        self._handles[uuid] = handle
        mig, _ = optional(pynvml.nvmlDeviceGetMigMode, handle) or (0, 0)
        self._gpus[index] = replace(self._gpus[index], mig=mig == pynvml.NVML_DEVICE_MIG_ENABLE)
        usage = Usage(memory and memory.used, **read_sensors(handle))
        with suppress(pynvml.NVMLError):  # This query also fails on healthy cards, as under MIG.
            busy = pynvml.nvmlDeviceGetUtilizationRates(handle)
            usage = usage._replace(busy_percent=busy.gpu, memory_busy_percent=busy.memory)
        fault, instance_faults = self._health.faults(uuid, handle, mig=self._gpus[index].mig)
        return replace(self._gpus[index], fault=fault, instance_faults=instance_faults, usage=usage)

    def _describe(self, index: int, uuid: str, handle: Handle, memory: int) -> Gpu:
        pci, numa = optional(pynvml.nvmlDeviceGetPciInfo, handle), -1
        bus = pci_address(pci) if pci else ""
        with suppress(OSError, ValueError):
            numa = int((self._pci_devices / bus / "numa_node").read_text())
        minor = optional(pynvml.nvmlDeviceGetMinorNumber, handle) or 0
        return Gpu(uuid, index, pynvml.nvmlDeviceGetName(handle), memory, minor, numa if numa >= 0 else None, bus)

    def _scores(self, gpus: list[Gpu]) -> tuple[dict[str, dict[str, int]], list[Notice]]:
        if (uuids := [gpu.uuid for gpu in gpus]) != self._linked:
            self._linked, self._links = uuids, ({}, [])
            try:
                with doing("reading the links between cards"):
                    self._links = link_scores({gpu.uuid: (self._handles[gpu.uuid], gpu.bus) for gpu in gpus})
            except HamiError as error:
                self._links = {}, [Notice("LinkScoresUnavailable", str(error))]
        return self._links
