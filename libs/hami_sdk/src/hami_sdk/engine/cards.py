"""A card, and what its tenants have booked on it."""

import sys
from collections.abc import Callable, Hashable
from typing import Any

from msgspec import Struct

from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.wire.inventory import LOCK_FREE, MEMORY_CHUNK, CardRecord


class Load(Struct, frozen=True, gc=False):
    """An amount of one card."""

    slots: int = 0
    memory: int = 0
    cores: int = 0
    quota_cores: int = 0  # the cores in the unit that was asked in, which quotas count
    exclusive: bool = False  # some container holds all of the cores, so that nobody may join it
    mask: int = 0  # the particular cores or slices, where hardware is handed out by position
    tags: frozenset[Hashable] = frozenset()  # what the vendor must know about this tenant

    def __add__(self, other: "Load") -> "Load":
        """Both at once."""
        return self._merge(other, int.__add__)

    def __or__(self, other: "Load") -> "Load":
        """One after the other."""
        return self._merge(other, max)

    def _merge(self, other: "Load", combine: Callable[[int, int], int]) -> "Load":
        if self is NO_LOAD or other is NO_LOAD:
            return other if self is NO_LOAD else self
        return Load(
            combine(self.slots, other.slots),
            combine(self.memory, other.memory),
            combine(self.cores, other.cores),
            combine(self.quota_cores, other.quota_cores),
            self.exclusive or other.exclusive,
            self.mask | other.mask,
            self.tags | other.tags,
        )


NO_LOAD = Load()


class Card:
    """The `used_*` figures and `state` are always derived from `tenants`, never kept by hand."""

    __slots__ = (
        "chunk", "cordoned", "cores", "describe", "exclusive", "healthy", "id", "index", "lock_free", "mask", "memory",
        "mode", "model", "numa", "slots", "state", "tenants", "traits", "used_cores", "used_memory", "used_slots",
    )  # fmt: skip

    def __init__(self, record: CardRecord, traits: object, describe: Callable[["Card"], Hashable]) -> None:
        self.id, self.index, self.numa, self.healthy = record.id, record.index, record.numa, record.healthy
        self.model, self.mode = sys.intern(record.model), sys.intern(record.mode)
        self.slots, self.memory, self.cores = record.slots, record.memory, record.cores
        chunk = record.info(MEMORY_CHUNK)
        self.chunk: int = chunk if type(chunk) is int and 1 <= chunk <= INT32_MAX else 1
        self.lock_free = record.info(LOCK_FREE) is True
        self.cordoned = False
        self.traits: Any = traits  # what else the vendor read from the node
        self.describe = describe
        self.tenants: dict[str, Load] = {}  # by pod UID
        self._settle()

    def seat(self, tenant: str, load: Load | None) -> Load | None:
        """Sets what a tenant holds, or removes it. Returns what it held before, which undoes the change."""
        before = self.tenants.pop(tenant, None)
        if load is not None:
            self.tenants[tenant] = load
        self._settle()
        return before

    @property
    def overbooked(self) -> bool:
        """Whether it may be. Another scheduler's pods can do that; so, harmlessly, can the cores of MIG instances."""
        masks = sum(load.mask for load in self.tenants.values())
        return (
            self.used_slots > self.slots
            or self.used_memory > self.memory
            or self.used_cores > self.cores
            or (self.exclusive and len(self.tenants) > 1)
            or masks != self.mask
        )

    def _settle(self) -> None:
        slots = memory = cores = mask = 0
        exclusive = False
        for load in self.tenants.values():
            slots += load.slots
            memory += load.memory
            cores += load.cores
            mask |= load.mask
            exclusive |= load.exclusive
        self.used_slots, self.used_memory, self.used_cores = slots, memory, cores
        self.mask, self.exclusive = mask, exclusive
        self.state: Any = self.describe(self)
