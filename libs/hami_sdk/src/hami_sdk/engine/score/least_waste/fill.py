"""How much of a card's free capacity will ever be used, for every amount of free slots, memory and cores.

A gap that fits nothing is worth nothing. Any other is worth the first request that lands in it plus the gap that is
then left, discounted by how rare such requests are.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.fit.capacity import free_cores, free_memory, free_slots, is_short
from hami_sdk.engine.fit.context import FitContext
from hami_sdk.vendors.cards import Card

FULL = 100  # Memory and cores are counted in whole percent of the card, rounded down.
MAX_FREE_SLOTS = 10  # More free slots than this make no difference.
_SIDE = FULL + 1
CELLS = (MAX_FREE_SLOTS + 1) * _SIDE * _SIDE
_MAX_SIZES = 32

RARE = 0.03  # A gap that only this fraction of the requests fits is filled half of the time.
BEST_FIT = 0.1  # The smallest gap counts this much less than the largest, which keeps room for sizes not seen yet.


class ShareSize(NamedTuple):
    """The size of one share. Memory and cores are fractions of the card."""

    slots: int
    memory: float
    cores: float

    @classmethod
    def of(cls, fit: FitContext, card: Card) -> "ShareSize":
        slots, cores = fit.slots_on(card), fit.cores_on(card) / card.cores if card.cores else 0
        stand_in = cores or slots / max(card.slots, 1)  # It is used for a card that reports no memory.
        memory = fit.memory_on(card) / card.memory if card.memory else stand_in
        return cls(slots, max(memory, 1), 1) if fit.exclusive else cls(slots, memory, cores)

    @property
    def part(self) -> float:
        return max(self.memory, self.cores)

    @property
    def in_percent(self) -> tuple[int, int]:
        return int(self.memory * FULL + 1e-9), int(self.cores * FULL + 1e-9)

    @property
    def step(self) -> int:
        """How far such a share moves a card's `cell`."""
        memory, cores = (min(percent, FULL) for percent in self.in_percent)
        return (min(self.slots, MAX_FREE_SLOTS) * _SIDE + memory) * _SIDE + cores


def cell(card: Card) -> int:
    """Returns the index of a card's free capacity in a fill table. It is 0 if nothing can be placed there."""
    slots: int = free_slots(card)
    if slots <= 0 or card.exclusive or card.cordoned or not card.healthy:
        return 0
    cores: int = FULL * free_cores(card, card.cores) // card.cores if card.cores else FULL
    if card.memory:
        memory: int = FULL * free_memory(card) // card.memory
    else:
        memory = cores if card.used_cores else FULL * slots // card.slots
    return (min(slots, MAX_FREE_SLOTS) * _SIDE + memory) * _SIDE + cores if min(memory, cores) >= 0 else 0


def holds(cells: NDArray[np.intp], steps: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Returns whether each cell has the slots, memory and cores of its step."""
    shape = (MAX_FREE_SLOTS + 1, _SIDE, _SIDE)
    free, asked = (np.array(np.unravel_index(each % CELLS, shape)) for each in (cells, steps))
    return np.asarray(~is_short(free, asked).any(axis=0))


def fill_table(weights: Mapping[tuple[int, int], float], slots: int) -> NDArray[np.float32]:
    """Returns the expected use of each `cell`, where an idle card has 1.

    `weights` has the fraction of the shares of each size in percent.
    """
    sizes = [(size, weight) for size, weight in weights.items() if max(size) <= FULL]
    sizes = sorted(sizes, key=lambda entry: -entry[1])[:_MAX_SIZES]
    scale = 1 / (sum(weight for _, weight in sizes) or 1)
    fitting, first = np.full((_SIDE, _SIDE), RARE, np.float32), np.zeros((_SIDE, _SIDE), np.float32)
    for (memory, cores), weight in sizes:
        fitting[memory:, cores:] += weight * scale
        first[memory:, cores:] += weight * scale * max(memory, cores, 1) / FULL
    table = np.zeros((MAX_FREE_SLOTS + 1, _SIDE, _SIDE), np.float32)
    depth = min(max(slots, 1), MAX_FREE_SLOTS)
    distinct_cores = {cores for (_, cores), _ in sizes}
    for free in range(1, depth + 1):
        filled = first.copy()
        # Whole rows lie together in memory, and are added up several times as fast as parts of rows.
        after = {cores: _after_taking(table[free - 1], cores) for cores in distinct_cores}
        for (memory, cores), weight in sizes if free > 1 else ():
            filled[memory:] += weight * scale * after[cores][: _SIDE - memory]
        table[free] = filled / fitting
        table[free, :, 0] = 0  # Even a request for no cores needs some to be left.
    percent = np.arange(_SIDE, dtype=np.float32)
    table *= (1 - BEST_FIT * (1 - np.minimum.outer(percent, percent) / FULL)) / (table[depth, FULL, FULL] or 1)
    return table.ravel()


def _after_taking(values: NDArray[np.float32], cores: int) -> NDArray[np.float32]:
    """Returns, for each cell, the value of the one with that many fewer cores, or 0 if there is none."""
    shifted = np.zeros((_SIDE, _SIDE), np.float32)
    shifted[:, cores:] = values[:, : _SIDE - cores]
    return shifted
