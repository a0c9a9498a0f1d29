"""How much of a card's free room the mix will ever fill, for every amount of free slots, memory and cores.

A gap that fits nothing is worth nothing. Any other is worth the first request that lands in it plus the gap that is
then left, discounted by how rare such requests are.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.ask import Ask
from hami_sdk.engine.cards import Card

FULL = 100  # memory and cores are in whole percent of the card, rounded down
DEEPEST = 10  # more free slots than this make no difference
_SIDE = FULL + 1
CELLS = (DEEPEST + 1) * _SIDE * _SIDE
_MOST_SIZES = 32

RARE = 0.03  # a gap that only this part of the mix fits is filled half of the time
BEST_FIT = 0.1  # how much less the smallest gap counts than the largest, which keeps room for sizes not seen yet


class Size(NamedTuple):
    """Of one share, in parts of a card."""

    slots: int
    memory: float
    cores: float

    @classmethod
    def of(cls, ask: Ask, card: Card) -> "Size":
        slots, cores = ask.slots_on(card), ask.cores_on(card) / card.cores if card.cores else 0
        memory = ask.memory_on(card) / card.memory if card.memory else cores or slots / max(card.slots, 1)
        return cls(slots, max(memory, 1), 1) if ask.exclusive else cls(slots, memory, cores)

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
        return (min(self.slots, DEEPEST) * _SIDE + memory) * _SIDE + cores


def cell(card: Card) -> int:
    """Where its free room stands in a table. 0 stands for none."""
    slots = card.slots - card.used_slots
    if slots <= 0 or card.exclusive or card.cordoned or not card.healthy:
        return 0
    cores = FULL * (card.cores - card.used_cores) // card.cores if card.cores else FULL
    if card.memory:
        memory = FULL * (card.memory - card.used_memory) // card.memory
    else:
        memory = cores if card.used_cores else FULL * slots // card.slots
    return (min(slots, DEEPEST) * _SIDE + memory) * _SIDE + cores if min(memory, cores) >= 0 else 0


def holds(cells: NDArray[np.intp], steps: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Whether each cell has the slots, memory and cores of its step."""
    shape = (DEEPEST + 1, _SIDE, _SIDE)
    free, asked = (np.array(np.unravel_index(each % CELLS, shape)) for each in (cells, steps))
    return np.asarray((free >= asked).all(axis=0))


def fill_table(weights: Mapping[tuple[int, int], float], slots: int) -> NDArray[np.float32]:
    """By `cell`, from 0 to the 1 of an idle card. `weights` is the part of the mix that has each size in percent."""
    sizes = [(size, weight) for size, weight in weights.items() if max(size) <= FULL]
    sizes = sorted(sizes, key=lambda entry: -entry[1])[:_MOST_SIZES]
    scale = 1 / (sum(weight for _, weight in sizes) or 1)
    fitting, first = np.full((_SIDE, _SIDE), RARE, np.float32), np.zeros((_SIDE, _SIDE), np.float32)
    for (memory, cores), weight in sizes:
        fitting[memory:, cores:] += weight * scale
        first[memory:, cores:] += weight * scale * max(memory, cores, 1) / FULL
    table = np.zeros((DEEPEST + 1, _SIDE, _SIDE), np.float32)
    depth = min(max(slots, 1), DEEPEST)
    for free in range(1, depth + 1):
        filled = first.copy()
        for (memory, cores), weight in sizes:
            filled[memory:, cores:] += weight * scale * table[free - 1, : _SIDE - memory, : _SIDE - cores]
        table[free] = filled / fitting
        table[free, :, 0] = 0  # even a request for no cores needs some to be left
    percent = np.arange(_SIDE, dtype=np.float32)
    table *= (1 - BEST_FIT * (1 - np.minimum.outer(percent, percent) / FULL)) / (table[depth, FULL, FULL] or 1)
    return table.ravel()
