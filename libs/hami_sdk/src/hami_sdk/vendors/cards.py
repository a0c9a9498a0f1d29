"""A card, and what is booked on it."""

import sys
from collections.abc import Callable, Hashable
from typing import Any

from msgspec import Struct

from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.wire.inventory import LOCK_FREE, MEMORY_CHUNK, CardRecord


class DeviceUsage(Struct, frozen=True, gc=False):
    """An amount of one card."""

    slots: int = 0
    memory: int = 0
    cores: int = 0
    quota_cores: int = 0  # These are the cores in the unit of the request, which is what quotas count.
    exclusive: bool = False  # It is True if a container holds all of the cores, so that nobody may join it.
    mask: int = 0  # These are the particular cores or slices, where hardware is handed out by position.
    tags: frozenset[Hashable] = frozenset()  # These hold what the vendor must know about the owner.

    def __add__(self, other: "DeviceUsage") -> "DeviceUsage":
        """Returns the usage of both at the same time."""
        return self._merge(other, int.__add__)

    def __or__(self, other: "DeviceUsage") -> "DeviceUsage":
        """Returns the peak usage of one after the other."""
        return self._merge(other, max)

    def _merge(self, other: "DeviceUsage", combine: Callable[[int, int], int]) -> "DeviceUsage":
        if self is NO_USAGE or other is NO_USAGE:
            return other if self is NO_USAGE else self
        return DeviceUsage(
            combine(self.slots, other.slots),
            combine(self.memory, other.memory),
            combine(self.cores, other.cores),
            combine(self.quota_cores, other.quota_cores),
            self.exclusive or other.exclusive,
            self.mask | other.mask,
            self.tags | other.tags,
        )


NO_USAGE = DeviceUsage()


class UnbookedMemory(Struct, frozen=True, gc=False):
    """Memory that the driver shows in use on a card, and that no booking covers. It is not handed out."""

    memory: int  # This is in MiB.
    owner: str = ""  # This owner is over its share, so the memory comes free with that share.
    namespace: str = ""  # This and the next name the pod that has the memory, if a pod has it.
    name: str = ""
    process: str = ""  # This names the processes outside Kubernetes that have it.


def card_key(node: str, word: str, card_id: str) -> int:
    """Returns the `key` of a vendor's card."""
    return hash((node, word, card_id))


class Card:
    """One device. Its `used_*` figures and `state` are always derived from `usage_by_owner`."""

    __slots__ = (
        "chunk",
        "cordoned",
        "cores",
        "describe",
        "exclusive",
        "has_unbooked_memory",
        "healthy",
        "id",
        "index",
        "key",
        "lock_free",
        "mask",
        "memory",
        "mode",
        "model",
        "numa",
        "slots",
        "state",
        "traits",
        "unbooked",
        "unbooked_memory",
        "usage_by_owner",
        "used_cores",
        "used_memory",
        "used_slots",
    )  # fmt: skip

    def __init__(self, record: CardRecord, traits: object, describe: Callable[["Card"], Hashable]) -> None:
        self.id, self.index, self.numa, self.healthy = record.id, record.index, record.numa, record.healthy
        self.model, self.mode = sys.intern(record.model), sys.intern(record.mode)
        self.slots, self.memory, self.cores = record.slots, record.memory, record.cores
        chunk = record.info(MEMORY_CHUNK)
        self.chunk: int = chunk if type(chunk) is int and 1 <= chunk <= INT32_MAX else 1
        self.lock_free = record.info(LOCK_FREE) is True
        self.cordoned = False
        self.key = 0  # It names the card in the whole cluster, where two nodes' cards may have the same id.
        self.traits: Any = traits  # This holds what else the vendor read from the node.
        self.describe = describe
        self.usage_by_owner: dict[str, DeviceUsage] = {}  # An owner is the UID of a pod or a claim.
        self.unbooked: tuple[UnbookedMemory, ...] = ()
        self._recompute()

    @property
    def hardware(self) -> object:
        """This is everything that was read from the node, for telling whether the card has changed."""
        identity = self.id, self.index, self.numa, self.model, self.mode, self.lock_free, self.traits
        return identity, self.healthy, self.cordoned, self.slots, self.memory, self.cores, self.chunk

    def part_held(self, usage: DeviceUsage) -> float:
        """Returns how much of the card a share is: the larger of its parts of the memory and of the cores."""
        return min(self.cards_worth(usage), 1)

    def cards_worth(self, usage: DeviceUsage) -> float:
        """Like `part_held`, for an amount that may take several such cards."""
        parts = usage.memory / self.memory if self.memory else 0, usage.cores / self.cores if self.cores else 0
        return max(parts) or usage.slots / (self.slots or 1)

    def set_usage(self, owner: str, usage: DeviceUsage | None) -> None:
        """Sets what an owner holds, or with None removes it."""
        self.usage_by_owner.pop(owner, None)
        if usage is not None:
            self.usage_by_owner[owner] = usage
        self._recompute()

    def set_unbooked(self, unbooked: tuple[UnbookedMemory, ...]) -> None:
        self.unbooked = unbooked
        self._recompute()

    def current_unbooked(self) -> list[UnbookedMemory]:
        """Leaves out the memory of owners that have left the card since it was measured."""
        return [each for each in self.unbooked if not each.owner or each.owner in self.usage_by_owner]

    def memory_over_share(self, owner: str) -> int:
        return sum(each.memory for each in self.unbooked if each.owner == owner) if self.unbooked else 0

    def copy_with(self, usage_by_owner: dict[str, DeviceUsage]) -> "Card":
        # This runs for every container that is tried, and `copy.copy` is several times slower.
        card = object.__new__(Card)
        card.id, card.index, card.numa, card.model, card.mode = self.id, self.index, self.numa, self.model, self.mode
        card.slots, card.memory, card.cores, card.chunk = self.slots, self.memory, self.cores, self.chunk
        card.healthy, card.cordoned, card.lock_free = self.healthy, self.cordoned, self.lock_free
        card.traits, card.describe, card.usage_by_owner = self.traits, self.describe, usage_by_owner
        card.key, card.unbooked = self.key, self.unbooked
        card._recompute()
        return card

    def _recompute(self) -> None:
        slots = memory = cores = mask = 0
        exclusive = False
        for usage in self.usage_by_owner.values():
            slots += usage.slots
            memory += usage.memory
            cores += usage.cores
            mask |= usage.mask
            exclusive |= usage.exclusive
        self.used_slots, self.used_memory, self.used_cores = slots, memory, cores
        self.mask, self.exclusive = mask, exclusive
        self.unbooked_memory = sum(each.memory for each in self.current_unbooked()) if self.unbooked else 0
        self.has_unbooked_memory = self.unbooked_memory > 0
        self.state: Any = self.describe(self)
