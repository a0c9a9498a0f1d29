"""A vendor's cards as NumPy columns, named like the attributes of `Card`.

One expression can therefore judge either a single `Card` or a whole `CardTable`. Operators work on both by themselves,
and the functions at the end of this file cover the rest.
"""

import copy
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hami_sdk.vendors.cards import Card

Column = Any  # This is one card's value, or the values of all the cards in a table.
Rows = NDArray[np.intp]  # A row is a node's place in every column.
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
_NOTHING_ASKED: tuple[object, Mask] = None, np.zeros(0, bool)


class InternedColumn:
    """A column of Python values, interned: a function of them runs once for each distinct value."""

    def __init__(self) -> None:
        self.codes: NDArray[np.intp] = np.zeros((0, 0), np.intp)
        self.values: list[Any] = []
        self._code_of: dict[Hashable, int] = {}
        self._crowded_at = 16
        self._last_among = _NOTHING_ASKED

    def __setitem__(self, cell: tuple[int, int], value: Hashable) -> None:
        if (code := self._code_of.get(value)) is None:
            if len(self.values) >= self._crowded_at:
                self._forget_unused()
            code = self._code_of[value] = len(self.values)
            self.values.append(value)
            self._last_among = _NOTHING_ASKED
        self.codes[cell] = code

    def map(self, function: Callable[[Any], Any]) -> Column:
        results = [function(value) for value in self.values]
        if results and results.count(results[0]) == len(results):
            return results[0]  # A plain value is cheaper for the caller than a column full of it.
        return np.array(results or [False]).take(self.codes)

    def among(self, values: Collection[Hashable]) -> Column:
        # Each container of a pod asks about the same set, which may have thousands of values.
        asked, wanted = self._last_among
        if asked is not values or not isinstance(values, frozenset):
            wanted = np.zeros(len(self.values), bool)
            wanted[[self._code_of[value] for value in values if value in self._code_of]] = True
            self._last_among = values, wanted
        return wanted.take(self.codes)

    def _forget_unused(self) -> None:
        used, codes = np.unique(self.codes, return_inverse=True)
        self.codes, self.values = codes.reshape(self.codes.shape), [self.values[code] for code in used]
        self._code_of = {value: code for code, value in enumerate(self.values)}
        self._crowded_at = 2 * len(self.values) + 16


_MIN_WIDTH = 8
_FLAGS = ("listed", "healthy", "cordoned", "exclusive")
_USAGE = ("used_slots", "used_memory", "used_cores", "unbooked_memory")
_NUMBERS = ("key", "index", "numa", "chunk", "slots", "memory", "cores", *_USAGE)
_SYMBOLS = ("id", "model", "mode", "state")
_FIXED = ("key", "id", "model", "mode", "index", "numa", "healthy", "cordoned", "chunk", "slots", "memory", "cores")


class CardTable:
    """One device pool's cards. Columns are shaped (card, node), so counting a node's cards is a short sum."""

    key: Column
    id: Column
    model: Column
    mode: Column
    state: Column
    index: Column
    numa: Column
    healthy: Column
    cordoned: Column
    exclusive: Column
    chunk: Column
    slots: Column
    memory: Column
    cores: Column
    used_slots: Column
    used_memory: Column
    used_cores: Column
    unbooked_memory: Column
    listed: NDArray[np.bool_]  # It is True where the cell holds a card that takes placements.

    def __init__(self, nodes: int) -> None:
        for name in _FLAGS + _NUMBERS:
            setattr(self, name, np.zeros((0, 0), bool if name in _FLAGS else np.int64))
        for name in _SYMBOLS:
            setattr(self, name, InternedColumn())
        self.has_unbooked_memory = False  # It is True once any card has had some.
        self.chunked = False  # It is True once any node has handed out memory in chunks.
        self.grow(0, nodes)

    def grow(self, cards: int, nodes: int) -> None:
        self._reshape((max(cards, self.listed.shape[0]), max(nodes, self.listed.shape[1])))

    def _reshape(self, shape: tuple[int, int]) -> None:
        if shape != self.listed.shape:
            for name in _FLAGS + _NUMBERS:
                setattr(self, name, _reshaped(getattr(self, name), shape, name == "chunk"))
            for name in _SYMBOLS:
                getattr(self, name).codes = _reshaped(getattr(self, name).codes, shape, 0)

    def with_less_usage(self, slots: Column, memory: Column, cores: Column) -> "CardTable":
        """Returns a table for reading only, in which those amounts are free again. It shares the other columns."""
        table = copy.copy(self)
        table.used_slots = self.used_slots - slots
        table.used_memory = self.used_memory - memory
        table.used_cores = self.used_cores - cores
        return table

    def of_rows(self, rows: Rows) -> "CardTable":
        """Returns a table for reading only, which has just those nodes, in that order."""
        table = copy.copy(self)
        for name in _FLAGS + _NUMBERS:
            setattr(table, name, getattr(self, name).take(rows, axis=1))
        for name in _SYMBOLS:
            column = copy.copy(getattr(self, name))
            column.codes = column.codes.take(rows, axis=1)
            setattr(table, name, column)
        return table

    def store_node(self, row: int, cards: Sequence[Card]) -> None:
        self.grow(len(cards), 0)
        self.listed[:, row] = np.arange(len(self.listed)) < len(cards)
        for name in _FIXED:
            column = getattr(self, name)
            for position, card in enumerate(cards):
                column[position, row] = getattr(card, name)
        for position, card in enumerate(cards):
            self.store_usage(position, row, card)
            self.chunked |= card.chunk > 1
        # Every prefilter reads every cell, so the table narrows again once its largest nodes are gone.
        if len(self.listed) > _MIN_WIDTH and not self.listed[len(self.listed) // 2].any():
            self._reshape((max(int(self.listed.any(axis=1).sum()), _MIN_WIDTH), self.listed.shape[1]))

    def store_usage(self, position: int, row: int, card: Card) -> None:
        cell = (position, row)
        self.used_slots[cell], self.used_memory[cell] = card.used_slots, card.used_memory
        self.used_cores[cell], self.exclusive[cell], self.state[cell] = card.used_cores, card.exclusive, card.state
        if card.unbooked_memory or self.has_unbooked_memory:
            self.unbooked_memory[cell], self.has_unbooked_memory = card.unbooked_memory, True


def _reshaped(column: NDArray[Any], shape: tuple[int, int], filler: int) -> NDArray[Any]:
    reshaped, kept = np.full(shape, filler, column.dtype), column[: shape[0]]
    reshaped[: kept.shape[0], : kept.shape[1]] = kept
    return reshaped


Cards = Card | CardTable


def each(column: Column, function: Callable[[Any], Any]) -> Column:
    """Applies `function` to each card's id, model, mode or state."""
    return column.map(function) if isinstance(column, InternedColumn) else function(column)


def among(column: Column, values: Collection[Hashable]) -> Column:
    if isinstance(column, np.ndarray):
        return np.isin(column, np.fromiter(values, column.dtype, len(values)))
    return column.among(values) if isinstance(column, InternedColumn) else column in values


def where(condition: Column, then: Column, otherwise: Column) -> Column:
    if isinstance(condition, np.ndarray):
        return np.where(condition, then, otherwise)
    return then if condition else otherwise


def at_least(column: Column, floor: int) -> Column:
    return np.maximum(column, floor) if isinstance(column, np.ndarray) else max(column, floor)


def negated(condition: Column) -> Column:
    return condition ^ True  # `not` fails on a column, and `~` gives a number for a plain bool.
