"""Enflame GCU (whole cards) and DRS (hardware slices of one card, by profile)."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from hami_sdk.config.sections import EnflameSection
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Container, Node
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.request import DeviceQuantities, Resource
from hami_sdk.vendors.capacity import CapacityVendor
from hami_sdk.vendors.cards import Card, DeviceUsage
from hami_sdk.vendors.contract.admission import uuid_keys
from hami_sdk.vendors.contract.encoding import Grant, ShareLocation, grant_keys
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.inventory import CardRecord, Count, decode_json, encode_json
from hami_sdk.wire.slots import Share, read_count

_CONTAINERS = "assigned-containers"
_PROFILE_NAME = re.compile(r"([1-9]\d{0,3})g\.([1-9]\d{0,5})gb", re.IGNORECASE | re.ASCII)


class Gcu(CapacityVendor):
    """Whole Enflame cards."""

    word = id_infix = "GCU"
    card_memory = 100  # The real size is not known.
    allocated_key, pending_key = grant_keys("enflame-gcu")

    def __init__(self, config: EnflameSection) -> None:
        self.count = Resource(config.gcu)


class _Device(Struct):
    index: str | int = ""
    minor: str | int = ""
    capacity: str | int = 0


class _Inventory(Struct):
    devices: list[_Device] = []
    profiles: dict[str, str | int] = {}


class _Assigned(Struct):
    request: Count = 1


@lru_cache(maxsize=1)  # It is read once for all the shares of a pod.
def _read_assigned(text: str) -> dict[str, _Assigned]:
    return decode_json(text or "{}", dict[str, _Assigned])


class DrsProfile(NamedTuple):
    """One size of slice that a card offers."""

    slices: int
    gigabytes: int
    name: str = ""
    id: str = ""
    cores: int = 0  # This is rounded down, so that a full card's slices never sum to over 100.


_NO_PROFILE = DrsProfile(0, 0)


class DrsRequest(NamedTuple):
    """What a container wrote, which becomes a profile only on a particular card."""

    slices: int
    memory: int  # GB if small, else MiB
    cores: int

    def profile(self, profiles: tuple[DrsProfile, ...]) -> DrsProfile:
        if self.slices:
            return next((p for p in profiles if p.slices == self.slices), _NO_PROFILE)
        in_mib = self.memory > 2 * max(p.gigabytes for p in profiles)
        gigabytes, most = -(-self.memory // 1024) if in_mib else self.memory, profiles[-1].slices
        enough = (p for p in profiles if p.gigabytes >= gigabytes and -(-100 * p.slices // most) >= self.cores)
        return next(enough, _NO_PROFILE)


class DrsTraits(NamedTuple):
    """A card's minor number and its profiles."""

    minor: str
    profiles: tuple[DrsProfile, ...]


@lru_cache(maxsize=64)
def _read_profiles(listed: tuple[tuple[str, str | int], ...]) -> tuple[DrsProfile, ...]:
    found = sorted(
        (int(m[1]), int(m[2]), name, str(id_)) for name, id_ in listed if (m := _PROFILE_NAME.fullmatch(name))
    )
    if not found:
        raise WireError("it has no profile named like 1g.6gb")
    return tuple(DrsProfile(*profile, cores=100 * profile[0] // found[-1][0]) for profile in found)


class Drs(Vendor):
    """Hardware slices of Enflame cards."""

    word = "Enflame"
    cores_are_percent = False
    inventory_key = "enflame.com/gcu-drs-capacity"
    lock = ""
    allocated_key = "hami.io/enflame-vgpu-devices-allocated"
    more_grant_keys = (
        _CONTAINERS,
        "enflame.com/gcu-request-size",
        *(f"enflame.com/gcu-assigned{suffix}" for suffix in ("", "-time", "-index", "-id", "-minor")),
    )
    id_selectors = uuid_keys("enflame.com")

    def __init__(self, config: EnflameSection) -> None:
        self.count = Resource(config.drs or config.vgcu or "enflame.com/drs-gcu")
        self.memory = Resource.memory(config.memory or "enflame.com/gcu-memory")
        self.cores = Resource.percent(config.cores or "enflame.com/gcu-core")

    def read_request(self, container: Container, annotations: Mapping[str, str]) -> DeviceQuantities | None:
        if self.count.read(container) == 0:
            return None
        wish = DrsRequest(*(resource.read(container) or 0 for resource in (self.count, self.memory, self.cores)))
        return DeviceQuantities(1, percent=0, detail=wish) if any(wish) else None

    def mutate(self, edit: PodEdit, container: Container) -> None:
        for resource in self.resources:
            if (quantity := container.amount(resource.name)) is not None:
                edit.set_resource(container, resource.name, quantity)

    def inventory(self, node: Node) -> list[CardRecord]:
        if not (text := node.metadata.annotations.get(self.inventory_key)):
            return []
        listed = decode_json(text, _Inventory)
        profiles, records = _read_profiles(tuple(listed.profiles.items())), []
        memory = 1024 * max(profile.gigabytes for profile in profiles)
        for position, device in enumerate(listed.devices):
            index = read_count(str(device.index)) if str(device.index).isdigit() else position
            if not (slots := read_count(str(device.capacity))):
                raise WireError(f"device {index} has no capacity")
            card_id, traits = (
                f"{node.metadata.name}-enflame-drs-{index}",
                DrsTraits(str(device.minor) or str(index), profiles),
            )
            records.append(CardRecord(card_id, index, slots, memory, 100, self.word, healthy=True, custom={"": traits}))
        return records

    def traits(self, record: CardRecord, node: Node) -> object:
        return record.info("")

    def state(self, card: Card) -> tuple[DrsProfile, ...]:
        traits: DrsTraits = card.traits
        return traits.profiles

    def read_usage(self, share: Share, location: ShareLocation) -> DeviceUsage:
        assigned = _read_assigned(location.pod.metadata.annotations.get(_CONTAINERS, ""))
        return DeviceUsage(
            assigned.get(location.container.name, _Assigned()).request, share.memory, share.cores, share.cores
        )

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        containers = {}
        for container, quantities, card, _ in grant.shares:
            assert isinstance(quantities.detail, DrsRequest)
            slices, _, name, profile_id, _ = quantities.detail.profile(card.state)
            entry = {"allocated": False, "request": slices, "profileID": profile_id, "profileName": name}
            containers[container] = entry
        _, _, card, usage = grant.shares[0]
        values = (
            encode_json(containers),
            usage.slots,
            "false",
            grant.now_ns,
            card.index,
            card.index,
            card.traits.minor,
        )
        yield from zip(self.more_grant_keys, map(str, values), strict=True)
