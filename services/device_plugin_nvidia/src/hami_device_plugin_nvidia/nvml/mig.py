"""MIG on one card: its profiles, and making and destroying instances. Every method raises HamiError."""

import ctypes
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import pynvml

from hami_device_plugin_nvidia.nvml.calls import Handle, doing, optional
from hami_sdk.model.errors import HamiError
from hami_sdk.wire.inventory import MigPlacement, MigProfile

_LIST_LENGTH = 32  # NVML fills lists of this length. No card has more than 8 slices.


class Profile(NamedTuple):
    """A size of GPU instance that a card supports."""

    id: int
    most: int  # instances on one card
    offered: MigProfile


class Instance(NamedTuple):
    """A GPU instance that exists on a card."""

    id: int
    profile: str
    placement: MigPlacement


class MigDevice(NamedTuple):
    """A compute instance in a GPU instance, which is what a container is given."""

    uuid: str
    gpu_instance: int
    compute_instance: int
    profile: str
    memory: int  # MiB


def _listed(query: Callable[..., Any], owner: Handle, profile: int, item: Any) -> list[Any]:
    items, count = (item * _LIST_LENGTH)(), ctypes.c_uint(_LIST_LENGTH)
    query(owner, profile, items, ctypes.byref(count))
    return list(items[: count.value])


class MigCard:
    """NVML's MIG calls for one card."""

    def __init__(self, uuid: str, handle: Handle) -> None:
        self._uuid, self._handle = uuid, handle

    def is_busy(self) -> bool:
        with doing(f"listing the processes on {self._uuid}"):
            queries = pynvml.nvmlDeviceGetComputeRunningProcesses_v3, pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3
            return any(optional(query, self._handle) for query in queries)

    def enable(self) -> bool:
        """False while that waits for a reset of the card."""
        with doing(f"turning MIG on for {self._uuid}"):
            if pynvml.nvmlDeviceGetMigMode(self._handle)[1] != pynvml.NVML_DEVICE_MIG_ENABLE:
                pynvml.nvmlDeviceSetMigMode(self._handle, pynvml.NVML_DEVICE_MIG_ENABLE)
            return bool(pynvml.nvmlDeviceGetMigMode(self._handle)[0] == pynvml.NVML_DEVICE_MIG_ENABLE)

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        """By NVML's name, such as `1g.10gb`. MIG must be on."""
        with doing(f"reading the MIG profiles of {self._uuid}"):
            kinds = range(pynvml.NVML_GPU_INSTANCE_PROFILE_COUNT)
            infos = [
                i for kind in kinds if (i := optional(pynvml.nvmlDeviceGetGpuInstanceProfileInfo, self._handle, kind))
            ]
            whole = max((info.multiprocessorCount for info in infos), default=1)
            return {profile.offered.name: profile for profile in (self._profile(info, whole) for info in infos)}

    def _profile(self, info: Any, whole: int) -> Profile:
        query, shape = pynvml.nvmlDeviceGetGpuInstancePossiblePlacements, pynvml.c_nvmlGpuInstancePlacement_t
        places = tuple(MigPlacement(place.start, place.size) for place in _listed(query, self._handle, info.id, shape))
        name, cores = info.name.removeprefix("MIG "), -(-100 * info.multiprocessorCount // whole)
        return Profile(info.id, info.instanceCount, MigProfile(name, info.memorySizeMB, cores, info.sliceCount, places))

    def instances(self) -> list[Instance]:
        with doing(f"listing the MIG instances of {self._uuid}"):
            return list(self._instances())

    def _instances(self) -> Iterator[Instance]:
        for name, profile in self.profiles.items():
            for handle in _listed(
                pynvml.nvmlDeviceGetGpuInstances, self._handle, profile.id, pynvml.c_nvmlGpuInstance_t
            ):
                info = pynvml.nvmlGpuInstanceGetInfo(handle)
                yield Instance(info.id, name, MigPlacement(info.placement.start, info.placement.size))

    def devices(self) -> list[MigDevice]:
        with doing(f"listing the MIG devices of {self._uuid}"):
            indexes = range(pynvml.nvmlDeviceGetMaxMigDeviceCount(self._handle))
            handles = (optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, self._handle, index) for index in indexes)
            return [_device(handle) for handle in handles if handle]

    def create(self, profile: Profile, placement: MigPlacement) -> Instance:
        with doing(f"making a {profile.offered.name} instance at slice {placement.start} of {self._uuid}"):
            place = ctypes.byref(pynvml.c_nvmlGpuInstancePlacement_t(placement.start, placement.size))
            handle = pynvml.nvmlDeviceCreateGpuInstanceWithPlacement(self._handle, profile.id, place)
            return Instance(pynvml.nvmlGpuInstanceGetInfo(handle).id, profile.offered.name, placement)

    def device_in(self, instance: Instance) -> MigDevice:
        """Gives the instance its one compute instance, of its full size, unless it has that."""
        with doing(f"making the compute instance of a {instance.profile} on {self._uuid}"):
            handle = pynvml.nvmlDeviceGetGpuInstanceById(self._handle, instance.id)
            full = max(_compute_profiles(handle), key=lambda info: info.multiprocessorCount)
            if not _compute_instances(handle, full):
                _empty(handle)
                pynvml.nvmlGpuInstanceCreateComputeInstance(handle, full.id)
        for device in self.devices():
            if device.gpu_instance == instance.id:
                return device
        raise HamiError(f"{self._uuid} does not show its new {instance.profile} instance")

    def destroy(self, instance: Instance) -> None:
        """The driver refuses while a process uses it."""
        with doing(f"destroying the {instance.profile} instance at slice {instance.placement.start} of {self._uuid}"):
            handle = pynvml.nvmlDeviceGetGpuInstanceById(self._handle, instance.id)
            _empty(handle)
            pynvml.nvmlGpuInstanceDestroy(handle)


def _device(handle: Handle) -> MigDevice:
    return MigDevice(
        pynvml.nvmlDeviceGetUUID(handle),
        pynvml.nvmlDeviceGetGpuInstanceId(handle),
        pynvml.nvmlDeviceGetComputeInstanceId(handle),
        pynvml.nvmlDeviceGetName(handle).rpartition("MIG ")[2],
        pynvml.nvmlDeviceGetAttributes(handle).memorySizeMB,
    )


def _compute_profiles(instance: Handle) -> list[Any]:
    query, engine = (
        pynvml.nvmlGpuInstanceGetComputeInstanceProfileInfo,
        pynvml.NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED,
    )
    kinds = range(pynvml.NVML_COMPUTE_INSTANCE_PROFILE_COUNT)
    return [info for kind in kinds if (info := optional(query, instance, kind, engine))]


def _compute_instances(instance: Handle, profile: Any) -> list[Handle]:
    return _listed(pynvml.nvmlGpuInstanceGetComputeInstances, instance, profile.id, pynvml.c_nvmlComputeInstance_t)


def _empty(instance: Handle) -> None:
    for profile in _compute_profiles(instance):
        for compute in _compute_instances(instance, profile):
            pynvml.nvmlComputeInstanceDestroy(compute)
