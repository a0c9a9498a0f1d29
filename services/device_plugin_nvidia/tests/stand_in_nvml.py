"""A libnvidia-ml.so.1 whose cards are Python objects. nvidia-ml-py loads it and marshals every call, as for real."""
# ruff: noqa: N802

import ctypes
import subprocess
from ctypes import c_uint, c_void_p
from dataclasses import dataclass, field
from itertools import count

import pynvml as nv

MIB, RESERVED = 2**20, 600
# An A100 of 40 GB. For each of NVML's profile numbers: id, name, slices, SMs, MiB, size and starts of its placements.
PROFILES = {
    0: (19, "1g.5gb", 1, 14, 4864, 1, range(7)),
    1: (14, "2g.10gb", 2, 28, 9856, 2, (0, 2, 4)),
    2: (9, "3g.20gb", 3, 42, 19968, 4, (0, 4)),
    4: (0, "7g.40gb", 7, 98, 40192, 8, (0,)),
    9: (15, "1g.10gb", 1, 14, 9856, 2, (0, 2, 4, 6)),
}
BY_ID = {profile[0]: profile for profile in PROFILES.values()}


class Refusal(Exception):
    pass


@dataclass(eq=False)
class Card:
    uuid: str
    name: str = "NVIDIA A100-SXM4-40GB"
    memory: int = 40960
    lost: bool = False
    mig: int = 0
    pending_mig: int = 0
    mig_needs_reset: bool = False
    busy: bool = False
    processes: dict = field(default_factory=dict)  # the MiB of each pid, or None where the driver does not say
    graphics: dict = field(default_factory=dict)
    mps_clients: dict = field(default_factory=dict)
    hidden_memory: int = 0  # MiB
    samples: list | None = None  # (pid, time, SM percent, decoder percent); None if the card takes none
    recovery_action: int = 0
    links: list = field(default_factory=list)  # the index of the card at each link's end, or "switch"
    instances: list = field(default_factory=list)

    def layout(self):
        return sorted((BY_ID[each.profile][1], each.start) for each in self.instances)


@dataclass(eq=False)
class Instance:
    """Also stands for its compute instance and its MIG device."""

    card: Card
    profile: int
    start: int
    computes: bool = False
    busy: bool = False
    lost = False

    @property
    def uuid(self):
        return f"MIG-{self.card.uuid}-{self.profile}-{self.start}"

    @property
    def name(self):
        return f"{self.card.name} MIG {BY_ID[self.profile][1]}"

    @property
    def slices(self):
        return set(range(self.start, self.start + BY_ID[self.profile][5]))


def put(address, value, shape=c_uint):
    shape.from_address(address).value = value


def fill(address, shape, **fields):
    for name, value in fields.items():
        setattr(shape.from_address(address), name, value)


def require(condition, error):
    if not condition:
        raise Refusal(error)


class StandIn:
    """Methods are named for the calls. A parameter named `it` is the object behind a handle."""

    def __init__(self):
        self.reset()

    def reset(self):
        self.cards, self.absence, self.sessions, self.xids, self.subscribed = [], 0, 0, [], set()
        self._things, self._handles, self._serial = {}, {}, count(0x1000, 16)

    def load(self, folder):
        names = [name for name in dir(self) if name.startswith("nvml")]
        arguments = "long a, long b, long c, long d"
        lines = [f"int (*answer)(const char *, {arguments});"]
        lines += (f'int {name}({arguments}) {{ return answer("{name}", a, b, c, d); }}' for name in names)
        lines.append('const char *nvmlErrorString(int code) { return "an error"; }')
        path = folder / "libnvidia-ml.so.1"
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-xc", "-"]
        subprocess.run(command, input="\n".join(lines), text=True, check=True)
        self._library = ctypes.CDLL(str(path))  # from now on, loading by that name finds it
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, *[ctypes.c_ulong] * 4)(self._answer)
        c_void_p.in_dll(self._library, "answer").value = ctypes.cast(self._callback, c_void_p).value

    def _answer(self, name, *arguments):
        method = getattr(self, name.decode())
        parameters = method.__code__.co_varnames[1 : method.__code__.co_argcount]
        try:
            require(not self.absence or name in (b"nvmlShutdown", b"nvmlEventSetFree"), self.absence)
            require(self.sessions or name == b"nvmlInitWithFlags", nv.NVML_ERROR_UNINITIALIZED)
            values = []
            for parameter, value in zip(parameters, arguments, strict=False):
                if parameter == "it":
                    value = self._things[value]
                    require(not value.lost, nv.NVML_ERROR_GPU_IS_LOST)
                values.append(value & 0xFFFFFFFF if parameter == "number" else value)
            method(*values)
        except Refusal as refusal:
            return refusal.args[0]
        return nv.NVML_SUCCESS

    def _hand(self, out, thing):
        self._things[handle := self._handles.setdefault(thing, next(self._serial))] = thing
        put(out, handle, c_void_p)

    def _hand_all(self, out, size, things):
        for position, thing in enumerate(things):
            self._hand(out + 8 * position, thing)
        put(size, len(things))

    def nvmlInitWithFlags(self):
        self.sessions += 1

    def nvmlShutdown(self):
        self.sessions -= 1

    def nvmlDeviceGetCount_v2(self, out):
        put(out, len(self.cards))

    def nvmlDeviceGetHandleByIndex_v2(self, number, out):
        require(not self.cards[number].lost, nv.NVML_ERROR_GPU_IS_LOST)
        self._hand(out, self.cards[number])

    def nvmlDeviceGetUUID(self, it, out):
        put(out, it.uuid.encode(), ctypes.c_char * 96)

    def nvmlDeviceGetName(self, it, out):
        put(out, it.name.encode(), ctypes.c_char * 96)

    def nvmlDeviceGetMemoryInfo(self, it, out):
        require(it.memory, nv.NVML_ERROR_NOT_SUPPORTED)
        fill(out, nv.c_nvmlMemory_t, total=it.memory * MIB, used=5 * MIB)

    def nvmlDeviceGetUtilizationRates(self, it, out):
        require(not it.mig, nv.NVML_ERROR_NOT_SUPPORTED)
        fill(out, nv.c_nvmlUtilization_t, gpu=40, memory=10)

    def nvmlDeviceGetTemperature(self, it, sensor, out):
        put(out, 61)

    def nvmlDeviceGetPowerUsage(self, it, out):
        put(out, 250_500)

    def nvmlDeviceGetTotalEccErrors(self, it, kind, counter, out):
        require("A100" in it.name, nv.NVML_ERROR_NOT_SUPPORTED)
        put(out, 7 if kind == nv.NVML_MEMORY_ERROR_TYPE_CORRECTED else 0, ctypes.c_ulonglong)

    def nvmlDeviceGetBrand(self, it, out):
        put(out, nv.NVML_BRAND_NVIDIA)

    def nvmlDeviceGetArchitecture(self, it, out):
        put(out, nv.NVML_DEVICE_ARCH_AMPERE)

    def nvmlDeviceGetCudaComputeCapability(self, it, major, minor):
        put(major, 8)
        put(minor, 0)

    def nvmlSystemGetCudaDriverVersion(self, out):
        put(out, 12080)

    def nvmlSystemGetDriverVersion(self, out):
        put(out, b"570.86.05", ctypes.c_char * 80)

    def nvmlDeviceGetMinorNumber(self, it, out):
        put(out, 4 + self.cards.index(it))

    def nvmlDeviceGetPciInfo_v3(self, it, out):
        fill(out, nv.nvmlPciInfo_t, busId=f"0000FFFF:{0x3A + self.cards.index(it):02X}:00.0".encode())

    def nvmlDeviceGetTopologyCommonAncestor(self, it, other, out):
        near = self.cards.index(it) // 2 == self.cards.index(self._things[other]) // 2
        put(out, nv.NVML_TOPOLOGY_HOSTBRIDGE if near else nv.NVML_TOPOLOGY_SYSTEM)

    def nvmlDeviceGetNvLinkState(self, it, number, out):
        require(number < len(it.links), nv.NVML_ERROR_INVALID_ARGUMENT)
        put(out, 1)

    def nvmlDeviceGetNvLinkRemoteDeviceType(self, it, number, out):
        put(out, nv.NVML_NVLINK_DEVICE_TYPE_SWITCH if it.links[number] == "switch" else 0)

    def nvmlDeviceGetNvLinkRemotePciInfo_v2(self, it, number, out):
        self.nvmlDeviceGetPciInfo_v3(self.cards[it.links[number]], out)

    def nvmlEventSetCreate(self, out):
        self._hand(out, object())

    def nvmlEventSetFree(self):
        self.subscribed.clear()

    def nvmlDeviceRegisterEvents(self, it):
        self.subscribed.add(it)

    def nvmlEventSetWait_v2(self, _, out):
        require(not any(card.lost for card in self.subscribed), nv.NVML_ERROR_GPU_IS_LOST)
        require(self.xids and self.xids[0][0] in self.subscribed, nv.NVML_ERROR_TIMEOUT)
        card, xid, gpu_instance = (*self.xids.pop(0), 0xFFFFFFFF)[:3]
        self._hand(out, card)
        fill(
            out,
            nv.c_nvmlEventData_t,
            eventType=nv.nvmlEventTypeXidCriticalError,
            eventData=xid,
            gpuInstanceId=gpu_instance,
        )

    def nvmlDeviceGetFieldValues(self, it, _, out):
        nv.c_nvmlFieldValue_t.from_address(out).value.uiVal = it.recovery_action

    def _list_processes(self, processes, size, out):
        put(size, len(processes))
        require(out or not processes, nv.NVML_ERROR_INSUFFICIENT_SIZE)
        for position, (pid, mib) in enumerate(processes.items()):
            shape = nv.c_nvmlProcessInfo_v3_t
            fill(out + position * ctypes.sizeof(shape), shape, pid=pid, usedGpuMemory=-1 if mib is None else mib * MIB)

    def nvmlDeviceGetComputeRunningProcesses_v3(self, it, size, out):
        self._list_processes({0: 0} if it.busy else getattr(it, "processes", {}), size, out)

    def nvmlDeviceGetGraphicsRunningProcesses_v3(self, it, size, out):
        self._list_processes(getattr(it, "graphics", {}), size, out)

    def nvmlDeviceGetMPSComputeRunningProcesses_v3(self, it, size, out):
        self._list_processes(it.mps_clients, size, out)

    def nvmlDeviceGetMemoryInfo_v2(self, it, out):
        require(it.memory, nv.NVML_ERROR_NOT_SUPPORTED)
        listed = sum(mib or 0 for mib in (it.processes | it.graphics | it.mps_clients).values())
        used = listed + it.hidden_memory + RESERVED  # It counts the reserved memory as used, which a driver may do.
        amounts = {"total": it.memory, "reserved": RESERVED, "used": used, "free": it.memory - used}
        fill(out, nv.c_nvmlMemory_v2_t, **{name: mib * MIB for name, mib in amounts.items()})

    def nvmlDeviceGetProcessUtilization(self, it, out, size, since):
        require(it.samples is not None, nv.NVML_ERROR_NOT_SUPPORTED)
        require(newer := [each for each in it.samples if each[1] > since], nv.NVML_ERROR_NOT_FOUND)
        put(size, len(newer))
        require(out, nv.NVML_ERROR_INSUFFICIENT_SIZE)
        for position, (pid, time, sm, decoder) in enumerate(newer):
            shape = nv.c_nvmlProcessUtilizationSample_t
            fill(out + position * ctypes.sizeof(shape), shape, pid=pid, timeStamp=time, smUtil=sm, decUtil=decoder)

    def nvmlDeviceGetMigMode(self, it, current, pending):
        put(current, it.mig)
        put(pending, it.pending_mig)

    def nvmlDeviceSetMigMode(self, it, number):
        it.pending_mig, it.mig = number, it.mig if it.mig_needs_reset else number

    def nvmlDeviceGetGpuInstanceProfileInfoV(self, it, number, out):
        require(it.mig and number in PROFILES, nv.NVML_ERROR_NOT_SUPPORTED)
        profile, name, slices, sms, memory, _, starts = PROFILES[number]
        sizes = {"sliceCount": slices, "multiprocessorCount": sms, "memorySizeMB": memory, "instanceCount": len(starts)}
        fill(out, nv.c_nvmlGpuInstanceProfileInfo_v2_t, id=profile, name=f"MIG {name}".encode(), **sizes)

    def nvmlDeviceGetGpuInstancePossiblePlacements_v2(self, it, number, out, size):
        for position, start in enumerate(BY_ID[number][6]):
            fill(out + 8 * position, nv.c_nvmlGpuInstancePlacement_t, start=start, size=BY_ID[number][5])
        put(size, len(BY_ID[number][6]))

    def nvmlDeviceGetGpuInstances(self, it, number, out, size):
        self._hand_all(out, size, [each for each in it.instances if each.profile == number])

    def nvmlDeviceCreateGpuInstanceWithPlacement(self, it, number, placement, out):
        new = Instance(it, number, nv.c_nvmlGpuInstancePlacement_t.from_address(placement).start)
        require(not any(each.slices & new.slices for each in it.instances), nv.NVML_ERROR_INSUFFICIENT_RESOURCES)
        it.instances.append(new)
        self._hand(out, new)

    def nvmlGpuInstanceGetInfo(self, it, out):
        placement = nv.c_nvmlGpuInstancePlacement_t(it.start, len(it.slices))
        fill(out, nv.c_nvmlGpuInstanceInfo_t, id=it.start + 1, profileId=it.profile, placement=placement)

    def nvmlDeviceGetGpuInstanceById(self, it, number, out):
        self._hand(out, next(each for each in it.instances if each.start + 1 == number))

    def nvmlGpuInstanceDestroy(self, it):
        require(not it.computes, nv.NVML_ERROR_IN_USE)
        it.card.instances.remove(it)

    def nvmlGpuInstanceGetComputeInstanceProfileInfoV(self, it, number, _, out):
        require(number < min(BY_ID[it.profile][2], 5), nv.NVML_ERROR_NOT_SUPPORTED)
        fill(out, nv.c_nvmlComputeInstanceProfileInfo_v2_t, id=number, multiprocessorCount=14 * (number + 1))

    def nvmlGpuInstanceGetComputeInstances(self, it, number, out, size):
        self._hand_all(out, size, [it] if it.computes and number == min(BY_ID[it.profile][2], 5) - 1 else [])

    def nvmlGpuInstanceCreateComputeInstance(self, it, number, out):
        require(number == min(BY_ID[it.profile][2], 5) - 1 and not it.computes, nv.NVML_ERROR_INVALID_ARGUMENT)
        it.computes = True
        self._hand(out, it)

    def nvmlComputeInstanceDestroy(self, it):
        require(not it.busy, nv.NVML_ERROR_IN_USE)
        it.computes = False

    def nvmlDeviceGetMaxMigDeviceCount(self, it, out):
        put(out, 7)

    def nvmlDeviceGetMigDeviceHandleByIndex(self, it, number, out):
        devices = [each for each in it.instances if each.computes]
        require(number < len(devices), nv.NVML_ERROR_NOT_FOUND)
        self._hand(out, devices[number])

    def nvmlDeviceGetGpuInstanceId(self, it, out):
        put(out, it.start + 1)

    def nvmlDeviceGetComputeInstanceId(self, it, out):
        put(out, 0)

    def nvmlDeviceGetAttributes_v2(self, it, out):
        fill(out, nv.c_nvmlDeviceAttributes, memorySizeMB=BY_ID[it.profile][4])
