"""What the request distribution says about each kind of card, and about the capacity that is scarce."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.ledger.columns import Column, Floats, Rows
from hami_sdk.engine.ledger.hosts import HostTable
from hami_sdk.engine.score.least_waste.distribution import MAX_HOST_SIZES
from hami_sdk.engine.score.least_waste.fill import ShareSize
from hami_sdk.model.hosts import HostResources
from hami_sdk.vendors.cards import Card

SizeWeights = dict[tuple[int, int], float]  # For each size in percent, this is the fraction of the shares that have it.

SCARCITY_PREMIUM = 0.2  # This is the premium on capacity whose demand equals its supply.
_MAX_PRESSURE = 2
_MIN_MULTI_CARD_DEMAND = dict.fromkeys(
    (2, 4, 8), 0.02
)  # At least these fractions of the demand are assumed to want so many cards on one node.


class Footprint(NamedTuple):
    """What one request shape takes of each kind of card."""

    sizes: list[tuple[int, int]]  # These are memory and cores, in percent of the card.
    steps: list[int]  # One share moves a card's cell in the fill table by this much.
    cards: list[float]  # All of the request's shares together come to this many cards.
    accepts: tuple[bool, ...]
    shares: int

    @classmethod
    def of(cls, fit: FitContext, samples: Sequence[Card]) -> "Footprint":
        sizes = [ShareSize.of(fit, card) for card in samples]
        return cls(
            [size.in_percent for size in sizes],
            [size.step for size in sizes],
            [fit.shares_on(card) * max(size.part, 1e-3) for card, size in zip(samples, sizes, strict=True)],
            tuple(s.part <= 1 and not checks.wrong_model.fails(c, fit) for c, s in zip(samples, sizes, strict=True)),
            fit.shares_on(samples[0]),
        )


class DemandModel:
    """The demand for one device pool, measured in the fleet's average card."""

    def __init__(
        self, distribution: Sequence[tuple[Footprint, Counter[HostResources]]], fleet: Floats, turnover: float
    ) -> None:
        """`fleet` is the part of all cards that is of each kind."""
        self._turnover = turnover
        self._footprints = [footprint for footprint, _ in distribution]
        self._hosts = [hosts for _, hosts in distribution]
        self._requests = [hosts.total() for hosts in self._hosts]
        cards = np.array([footprint.cards for footprint in self._footprints]) * np.c_[self._requests]
        # A card that holds twice as much of the mix is worth twice as much.
        holds = 1 / cards.sum(axis=0)
        self.worth: Floats = holds / (holds @ fleet)
        wanted = cards @ (self.worth * fleet)
        self._parts: list[float] = (wanted / wanted.sum()).tolist()
        asked = [(host.cpu * n, host.memory * n) for _, hosts in distribution for host, n in hosts.items()]
        self.host_per_card: Floats = np.array(asked, float).sum(axis=0) / wanted.sum()

    def size_weights(self, kind: int) -> SizeWeights:
        weights: SizeWeights = defaultdict(float)
        shares = [n * footprint.shares for footprint, n in zip(self._footprints, self._requests, strict=True)]
        total = sum(shares)
        for footprint, n in zip(self._footprints, shares, strict=True):
            weights[footprint.sizes[kind]] += n / total
        return weights

    def kind_premiums(self, room: Floats) -> Floats:
        """Returns a premium for each kind of card, which grows with the requests that can use only some kinds.

        `room` is the free capacity of each kind.
        """
        wanting: defaultdict[tuple[bool, ...], float] = defaultdict(float)
        for footprint, part in zip(self._footprints, self._parts, strict=True):
            wanting[footprint.accepts] += 0 if all(footprint.accepts) else part
        accepts = np.array(list(wanting), float)
        premiums: Floats = _premium(np.array([*wanting.values()]) * room.sum() / (accepts @ room + 1e-9) @ accepts)
        return premiums

    def idle_premiums(self, kinds: Rows, idle: Rows, max_cards: int, room: float, hosts: HostTable) -> Floats:
        """On each node if it had 0, 1, ... `max_cards` idle cards, for the requests that need several on one node.

        `kinds` and `idle` are by node. Where pods come and go, a run of idle cards that is nearly long enough counts
        in part. Otherwise no node of a busy cluster would ever drain, and its largest pods would starve.
        """
        pressures: dict[int, Column] = {count: 0 for count in _MIN_MULTI_CARD_DEMAND if count <= max_cards}
        for footprint, by_host, part in zip(self._footprints, self._hosts, self._parts, strict=True):
            if 1 < (count := footprint.shares) <= max_cards:
                accepted, usable = np.take(footprint.accepts, kinds), idle // count * count
                for host, n in by_host.most_common(MAX_HOST_SIZES):
                    able = accepted & hosts.large_enough(host)
                    supply = usable @ able + 1
                    pressures[count] = pressures.get(count, 0) + able * (part * n / by_host.total() * room / supply)
        premiums = np.zeros((max_cards + 1, len(idle)))
        for count, seen in pressures.items():
            whole, rest = np.divmod(np.arange(max_cards + 1), count)
            pressure = np.maximum(
                seen, _MIN_MULTI_CARD_DEMAND.get(count, 0) * room / ((idle // count).sum() * count + 1)
            )
            premiums += np.outer(count * (whole + self._turnover * (rest / count) ** 3), _premium(pressure))
        return premiums


def _premium(pressure: Column) -> Column:
    """Pressure is the fraction of the demand that needs some capacity, divided by the fraction of all capacity that
    it makes up.
    """
    return SCARCITY_PREMIUM * np.minimum(pressure, _MAX_PRESSURE) ** 2
