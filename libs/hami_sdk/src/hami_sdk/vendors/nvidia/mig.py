"""Dynamic MIG: which profile a request gets on a card, and where on the card."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from hami_sdk.engine.cards import Card, Load
from hami_sdk.model.errors import WireError
from hami_sdk.vendors.base import Grant, Origin
from hami_sdk.wire.inventory import MigPlacement, MigProfile, encode_json
from hami_sdk.wire.mig import MIG_ALLOCATIONS, MigAllocation, decode_mig_allocations
from hami_sdk.wire.slots import Share


class Instance(NamedTuple):
    """The tag of a share that is a MIG instance."""

    profile: str
    placement: MigPlacement

    def load(self, memory: int, cores: int) -> Load:
        return Load(1, memory, cores, cores, cores >= 100, self.placement.mask, frozenset([self]))


class Profiles:
    """A card's profiles, smallest first. Equal ones are one object, so that states compare quickly."""

    def __init__(self, profiles: tuple[MigProfile, ...]) -> None:
        self.ordered = sorted(profiles, key=lambda profile: (profile.memory, profile.slice_count))


profiles_of = lru_cache(maxsize=256)(Profiles)


class MigCard(NamedTuple):
    profiles: Profiles
    memory: int
    taken: int  # a mask of slices
    spare: frozenset[Instance]  # of the pod on trial: its init containers' instances, which it may use again

    @classmethod
    def of(cls, card: Card, profiles: Profiles) -> "MigCard":
        tags = (tag for load in card.tenants.values() for tag in load.tags if isinstance(tag, Instance))
        return cls(profiles, card.memory, card.mask, frozenset(t for t in tags if not t.placement.mask & card.mask))

    def find(self, memory: int, cores: int, *, whole: bool) -> Load | None:
        """The smallest instance that covers the request. All of a pod's instances are made before it starts."""
        if whole:  # the full-card profile has a little less than the card
            memory = max((profile.memory for profile in self.profiles.ordered), default=memory)
        blocked = self.taken | sum({instance.placement.mask for instance in self.spare})
        for profile in (p for p in self.profiles.ordered if p.memory >= memory and p.core >= cores):
            # Odd sizes go to the far end, where they leave the even sizes their aligned places.
            places = sorted(profile.placements, key=lambda p: p.start, reverse=profile.name.startswith(("1g.", "3g.")))
            instances = [Instance(profile.name, place) for place in places]
            usable = [i for i in instances if i in self.spare] + [
                i for i in instances if not i.placement.mask & blocked
            ]
            if usable:
                return usable[0].load(profile.memory, profile.core)
        return None


@lru_cache(maxsize=1)  # read once for all the shares of a pod
def _entries(text: str) -> dict[tuple[int, int], MigAllocation]:
    return {(entry.position, entry.index): entry for entry in decode_mig_allocations(text or "[]")}


def read_instance(share: Share, origin: Origin) -> Load | None:
    """The load of a bound pod's share, if it is a MIG instance."""
    entries = _entries(origin.pod.metadata.annotations.get(MIG_ALLOCATIONS, ""))
    if (entry := entries.get((origin.position, origin.index))) is None:
        return None
    if entry.card != share.card:
        raise WireError(f"{MIG_ALLOCATIONS} names {entry.card[:80]} for a share of {share.card[:80]}")
    return Instance(entry.profile, entry.placement).load(share.memory, share.cores)


def write_instances(grant: Grant) -> Iterator[tuple[str, str]]:
    entries = [
        MigAllocation(position, index, given.card.id, tag.profile, tag.placement)
        for position, slot in enumerate(grant.slots)
        for index, given in enumerate(slot)
        for tag in given.load.tags
        if isinstance(tag, Instance)
    ]
    if entries:
        yield MIG_ALLOCATIONS, encode_json(entries)
