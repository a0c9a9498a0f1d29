"""What the mix says about each kind of card, and about the room that it is short of."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine import checks
from hami_sdk.engine.ask import Ask
from hami_sdk.engine.cards import Card
from hami_sdk.engine.columns import Column
from hami_sdk.engine.least_waste.fill import Size
from hami_sdk.engine.least_waste.mix import MOST_HOSTS
from hami_sdk.engine.search import Rows
from hami_sdk.model.hosts import Host, Hosts

Floats = NDArray[np.float64]
Weights = dict[tuple[int, int], float]  # the part of the mix that has each size in percent

SCARCE = 0.2  # the premium on room of which the mix wants as much as there is
_GREATEST_PRESSURE = 2
_UNSEEN = dict.fromkeys((2, 4, 8), 0.02)  # the least part of the mix that is assumed to want so many cards


class Footprint(NamedTuple):
    """One shape, on each kind of card."""

    sizes: list[tuple[int, int]]  # in percent
    steps: list[int]  # through the fill table
    cards: list[float]  # the parts of a card that all of its shares come to
    accepts: tuple[bool, ...]
    shares: int

    @classmethod
    def of(cls, ask: Ask, samples: Sequence[Card]) -> "Footprint":
        sizes = [Size.of(ask, card) for card in samples]
        return cls(
            [size.in_percent for size in sizes],
            [size.step for size in sizes],
            [ask.shares_on(card) * max(size.part, 1e-3) for card, size in zip(samples, sizes, strict=True)],
            tuple(s.part <= 1 and not checks.wrong_model.fails(c, ask) for c, s in zip(samples, sizes, strict=True)),
            ask.shares_on(samples[0]),
        )


class Appetite:
    """The mix of one family, measured in the fleet's average card."""

    def __init__(self, mix: Sequence[tuple[Footprint, Counter[Host]]], fleet: Floats, turnover: float) -> None:
        """`fleet` is the part of all cards that is of each kind."""
        self._turnover = turnover
        self._footprints = [footprint for footprint, _ in mix]
        self._hosts = [hosts for _, hosts in mix]
        self._requests = [hosts.total() for hosts in self._hosts]
        cards = np.array([footprint.cards for footprint in self._footprints]) * np.c_[self._requests]
        # A card that holds twice as much of the mix is worth twice as much.
        holds = 1 / cards.sum(axis=0)
        self.worth: Floats = holds / (holds @ fleet)
        wanted = cards @ (self.worth * fleet)
        self._parts: list[float] = (wanted / wanted.sum()).tolist()
        asked = [(host.cpu * n, host.memory * n) for _, hosts in mix for host, n in hosts.items()]
        self.host_per_card: Floats = np.array(asked, float).sum(axis=0) / wanted.sum()

    def size_weights(self, kind: int) -> Weights:
        weights: Weights = defaultdict(float)
        shares = [n * footprint.shares for footprint, n in zip(self._footprints, self._requests, strict=True)]
        total = sum(shares)
        for footprint, n in zip(self._footprints, shares, strict=True):
            weights[footprint.sizes[kind]] += n / total
        return weights

    def kind_premiums(self, room: Floats) -> Floats:
        """On each kind's room, for the requests that can use only some kinds. `room` is what is left of each."""
        wanting: defaultdict[tuple[bool, ...], float] = defaultdict(float)
        for footprint, part in zip(self._footprints, self._parts, strict=True):
            wanting[footprint.accepts] += 0 if all(footprint.accepts) else part
        accepts = np.array(list(wanting), float)
        premiums: Floats = _premium(np.array([*wanting.values()]) * room.sum() / (accepts @ room + 1e-9) @ accepts)
        return premiums

    def idle_premiums(self, kinds: Rows, idle: Rows, most: int, room: float, hosts: Hosts) -> Floats:
        """On each node if it had 0, 1, ... `most` idle cards, for the requests that need several on one node.

        `kinds` and `idle` are by node. Where pods come and go, a run of idle cards that is nearly long enough counts
        in part. Otherwise no node of a busy cluster would ever drain, and its largest pods would starve.
        """
        pressures: dict[int, Column] = {count: 0 for count in _UNSEEN if count <= most}
        for footprint, by_host, part in zip(self._footprints, self._hosts, self._parts, strict=True):
            if 1 < (count := footprint.shares) <= most:
                accepted, usable = np.take(footprint.accepts, kinds), idle // count * count
                for host, n in by_host.most_common(MOST_HOSTS):
                    able = accepted & hosts.large_enough(host)
                    supply = usable @ able + 1
                    pressures[count] = pressures.get(count, 0) + able * (part * n / by_host.total() * room / supply)
        premiums = np.zeros((most + 1, len(idle)))
        for count, seen in pressures.items():
            whole, rest = np.divmod(np.arange(most + 1), count)
            pressure = np.maximum(seen, _UNSEEN.get(count, 0) * room / ((idle // count).sum() * count + 1))
            premiums += np.outer(count * (whole + self._turnover * (rest / count) ** 3), _premium(pressure))
        return premiums


def _premium(pressure: Column) -> Column:
    """Pressure is the part of the demand that needs some room, over the part of all room that it is."""
    return SCARCE * np.minimum(pressure, _GREATEST_PRESSURE) ** 2
