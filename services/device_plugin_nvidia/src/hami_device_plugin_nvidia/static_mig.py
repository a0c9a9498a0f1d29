"""MIG instances that the operator made. The kubelet picks among them, and the hardware limits them."""

from collections.abc import Callable, Sequence

from hami_device_plugin_nvidia.exposure import Target
from hami_device_plugin_nvidia.hardware import Gpu
from hami_device_plugin_nvidia.nvml.mig import MigDevice
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.driver import Offer, Reply, Units
from hami_sdk.wire.inventory import MEMORY_CHUNK, CardRecord

Found = Sequence[tuple[Gpu, MigDevice]]
Expose = Callable[[Sequence[Target]], Reply]


def socket_of(resource: str) -> str:
    return f"nvidia-{resource.rpartition('/')[2]}.sock"


def mixed_offers(found: Found, expose: Expose) -> list[Offer]:
    """A resource for each profile. Our scheduler has no part in those."""
    by_resource: dict[str, list[tuple[Gpu, MigDevice]]] = {}
    for gpu, device in found:
        by_resource.setdefault(f"nvidia.com/mig-{device.profile.replace('+', '.')}", []).append((gpu, device))
    return [_offer(resource, group, expose) for resource, group in by_resource.items()]


def single_offer(resource: str, found: Found, expose: Expose) -> Offer:
    """Pods that ask for this resource come to our scheduler, so it is told of each instance as an indivisible card."""
    if len(profiles := {device.profile for _, device in found}) != 1:
        raise HamiError(f"--mig-strategy=single needs instances of one profile, not {sorted(profiles) or 'none'}")
    cards = [
        CardRecord(
            id=device.uuid,
            index=index,
            slots=1,
            memory=device.memory,
            cores=100,
            model=f"{gpu.model} MIG {device.profile}",
            numa=gpu.numa or 0,
            healthy=not gpu.fault_of(device.gpu_instance),
            custom={MEMORY_CHUNK: device.memory},
        )
        for index, (gpu, device) in enumerate(found)
    ]
    return _offer(resource, found, expose, "NVIDIA", cards)


def _offer(resource: str, found: Found, expose: Expose, word: str = "", cards: Sequence[CardRecord] = ()) -> Offer:
    targets = {d.uuid: Target(gpu, d.uuid, d.gpu_instance, d.compute_instance) for gpu, d in found}

    def answer(ids: Sequence[str]) -> Reply:
        if unknown := set(ids) - targets.keys():
            raise HamiError(f"there is no MIG instance {min(unknown)}")
        return expose([targets[each] for each in ids])

    faults = {device.uuid: fault for gpu, device in found if (fault := gpu.fault_of(device.gpu_instance))}
    units = [Units(device.uuid, [device.uuid], device.uuid not in faults, gpu.numa) for gpu, device in found]
    return Offer(resource, socket_of(resource), units, word, cards, faults=faults, direct=answer)
