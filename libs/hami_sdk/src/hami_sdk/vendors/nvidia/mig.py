"""Dynamic MIG: which profile a request gets on a card, and where on the card."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from hami_sdk.model.errors import WireError
from hami_sdk.model.text import comma_list
from hami_sdk.vendors.cards import Card, DeviceUsage
from hami_sdk.vendors.contract.encoding import Grant, ShareLocation
from hami_sdk.wire.inventory import MigPlacement, MigProfile, encode_json
from hami_sdk.wire.mig import MIG_ALLOCATIONS, MigAllocation, decode_mig_allocations
from hami_sdk.wire.slots import Share

PREFERENCE = "nvidia.com/mig-profile-preference"  # This pod annotation lists the profiles to try first.


def names_of(profile: str) -> tuple[str, str]:
    """A preference names a profile in full, as in `4g.20gb`, or by its compute slices, as in `4g`."""
    return profile, profile.partition(".")[0]


@lru_cache(maxsize=32)  # It is read for every container.
def read_preference(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(comma_list(text)))


class Instance(NamedTuple):
    """The tag of a share that is a MIG instance."""

    profile: str
    placement: MigPlacement

    def usage(self, memory: int, cores: int) -> DeviceUsage:
        return DeviceUsage(1, memory, cores, cores, cores >= 100, self.placement.mask, frozenset([self]))


class Profiles:
    """A card's profiles, smallest first. Equal ones are one object, so that states compare quickly."""

    def __init__(self, profiles: tuple[MigProfile, ...]) -> None:
        self.ordered = sorted(profiles, key=lambda profile: (profile.memory, profile.slice_count))


profiles_of = lru_cache(maxsize=256)(Profiles)


class MigCard(NamedTuple):
    """The state of a card in MIG mode."""

    profiles: Profiles
    memory: int
    taken: int  # This is a bit mask of slices.
    spare: frozenset[Instance]  # These belong to the init containers of the pod being fitted, which may use them again.

    @classmethod
    def of(cls, card: Card, profiles: Profiles) -> "MigCard":
        tags = (tag for usage in card.usage_by_owner.values() for tag in usage.tags if isinstance(tag, Instance))
        return cls(profiles, card.memory, card.mask, frozenset(t for t in tags if not t.placement.mask & card.mask))

    def find(self, memory: int, cores: int, *, whole: bool, preferred: Sequence[str] = ()) -> DeviceUsage | None:
        """The first preferred instance that covers the request, or else the smallest that does.

        All of a pod's instances are made before it starts.
        """
        if whole:  # The full-card profile has a little less memory than the card.
            memory = max((profile.memory for profile in self.profiles.ordered), default=memory)
        blocked = self.taken | sum({instance.placement.mask for instance in self.spare})
        covering = [p for p in self.profiles.ordered if p.memory >= memory and p.core >= cores]
        for profile in [p for name in preferred for p in covering if name in names_of(p.name)] + covering:
            # Odd sizes go to the far end, where they leave the even sizes their aligned places.
            places = sorted(profile.placements, key=lambda p: p.start, reverse=profile.name.startswith(("1g.", "3g.")))
            instances = [Instance(profile.name, place) for place in places]
            reusable = [instance for instance in instances if instance in self.spare]
            free = [instance for instance in instances if not instance.placement.mask & blocked]
            if usable := reusable + free:
                return usable[0].usage(profile.memory, profile.core)
        return None


@lru_cache(maxsize=1)  # It is read once for all the shares of a pod.
def _entries(text: str) -> dict[tuple[int, int], MigAllocation]:
    return {(entry.position, entry.index): entry for entry in decode_mig_allocations(text or "[]")}


def read_instance(share: Share, location: ShareLocation) -> DeviceUsage | None:
    """The load of a bound pod's share, if it is a MIG instance."""
    entries = _entries(location.pod.metadata.annotations.get(MIG_ALLOCATIONS, ""))
    if (entry := entries.get((location.position, location.index))) is None:
        return None
    if entry.card != share.card:
        raise WireError(f"{MIG_ALLOCATIONS} names {entry.card[:80]} for a share of {share.card[:80]}")
    return Instance(entry.profile, entry.placement).usage(share.memory, share.cores)


def write_instances(grant: Grant) -> Iterator[tuple[str, str]]:
    entries = [
        MigAllocation(position, index, granted.card.id, tag.profile, tag.placement)
        for position, slot in enumerate(grant.slots)
        for index, granted in enumerate(slot)
        for tag in granted.usage.tags
        if isinstance(tag, Instance)
    ]
    if entries:
        yield MIG_ALLOCATIONS, encode_json(entries)
