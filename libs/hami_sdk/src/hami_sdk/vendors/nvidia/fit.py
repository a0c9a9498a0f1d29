"""What NVIDIA adds to the plain rule: modes, NUMA binding, link topology and MIG."""

from collections.abc import Hashable, Sequence
from enum import Enum
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from hami_sdk.engine import checks
from hami_sdk.engine.ask import Ask, Runs
from hami_sdk.engine.cards import NO_LOAD, Card, Load
from hami_sdk.engine.columns import Cards, Column, each, where
from hami_sdk.engine.reasons import Reason, Tally
from hami_sdk.vendors.groups import grouped
from hami_sdk.vendors.nvidia.links import best_linked, links_or_none
from hami_sdk.vendors.nvidia.mig import MigCard, Profiles
from hami_sdk.wire.keys import is_true

NUMA_BIND = "nvidia.com/numa-bind"
MODE = "nvidia.com/vgpu-mode"
_BEFORE_NUMA = (Reason.NOT_HEALTHY, Reason.CORDONED, Reason.TYPE_MISMATCH)


class Server(NamedTuple):
    """A node that exports its cards to others."""

    name: str
    address: str
    labels: frozenset[tuple[str, str]]


class Traits(Struct, frozen=True, gc=False):
    links: str  # the node's scores, left unread until a pod asks for topology
    profiles: Profiles | None
    server: Server | None


class Oddity(Enum):
    MODE_CHANGED = "its tenants were placed while it was in another mode"


def state_of(card: Card) -> Server | MigCard | Oddity | None:
    profiles, server = card.traits.profiles, card.traits.server
    if server is not None:
        assert isinstance(server, Server)
        return server
    if profiles is None:
        return Oddity.MODE_CHANGED if card.mask else None
    if any(load.slots and not load.mask for load in card.tenants.values()):
        return Oddity.MODE_CHANGED
    return MigCard.of(card, profiles)


def _is_mig(state: object) -> bool:
    return isinstance(state, MigCard)


@checks.check(Reason.NOT_HEALTHY)
def mode_changed(cards: Cards, ask: "NvidiaAsk") -> Column:
    return ask.unusual and each(cards.state, lambda state: state is Oddity.MODE_CHANGED)


@checks.check(Reason.TYPE_MISMATCH)
def exported(cards: Cards, ask: "NvidiaAsk") -> Column:
    return ask.unusual and each(cards.state, lambda state: isinstance(state, Server))


@checks.check(Reason.TYPE_MISMATCH)
def wrong_mode(cards: Cards, ask: "NvidiaAsk") -> Column:
    return MODE in ask.options and each(cards.mode, lambda mode: mode not in ask.options[MODE])


@checks.check(Reason.MIG)
def no_mig_placement(cards: Cards, ask: "NvidiaAsk") -> Column:
    return ask.meets_mig and each(cards.state, lambda state: _is_mig(state) and ask.instance(state) is NO_LOAD)


CHECKS = (
    checks.unhealthy,
    mode_changed,
    checks.cordoned,
    exported,
    wrong_mode,
    *checks.AVAILABLE,
    *checks.ENOUGH,
    *checks.EXCLUSIVITY,
    no_mig_placement,
)


class NvidiaAsk(Ask):
    def prepare(self) -> None:
        states = self.table.state.values
        self.unusual = states != [None]
        self.meets_mig = self.unusual and any(map(_is_mig, states))
        self._instances: dict[MigCard, Load] = {}
        self._numa_bound = is_true(self.options.get(NUMA_BIND, ""))
        self.order_matters = self._numa_bound or self.meets_mig
        if self._numa_bound:
            self.card_order = self.policy.numa_bound_card_order

    def instance(self, card: MigCard) -> Load:
        """The MIG instance that the request would get; NO_LOAD if none."""
        if card not in self._instances:
            amounts = self.amounts
            memory = amounts.memory or card.memory * amounts.percent // 100
            self._instances[card] = card.find(memory, amounts.cores, whole=amounts.whole_cards) or NO_LOAD
        return self._instances[card]

    def bill_on(self, cards: Cards) -> tuple[Column, Column]:
        memory, cores = super().bill_on(cards)
        if not self.meets_mig:
            return memory, cores
        mig = each(cards.state, _is_mig)
        return (
            where(mig, each(cards.state, lambda s: self.instance(s).memory if _is_mig(s) else 0), memory),
            where(mig, each(cards.state, lambda s: self.instance(s).cores if _is_mig(s) else 0), cores),
        )

    def fewest_cards(self, cards: Cards) -> Column:
        if self.meets_mig and "mig" in self.options.get(MODE, "mig"):
            return where(each(cards.state, _is_mig), 1, self.amounts.count)
        return self.amounts.count

    def runs(self, cards: Sequence[Card], tally: Tally) -> Runs:
        if self.policy.topology_aware and not any(_is_mig(card.state) for card in cards):
            return self._best_linked(self.passing(cards, tally))
        if not self._numa_bound:
            return (cards,)
        verdicts = [(card, self.verdict(card)) for card in cards]
        tally.update(reason for _, reason in verdicts if reason in _BEFORE_NUMA)
        eligible = (card for card, reason in verdicts if reason not in _BEFORE_NUMA)
        return [list(run) for _, run in groupby(eligible, key=lambda card: card.numa)]

    def _best_linked(self, passing: list[Card]) -> Runs:
        groups = grouped(passing, lambda card: card.numa if self._numa_bound else None)
        if not (large := [group for group in groups if len(group) >= self.amounts.count]):
            return groups
        links = links_or_none(passing[0].traits.links)
        return (max((best_linked(group, self.amounts.count, links) for group in large), key=lambda b: b[0])[1],)

    def load_on(self, card: Card) -> Load:
        return self.instance(card.state) if _is_mig(card.state) else super().load_on(card)

    @property
    def shape(self) -> Hashable:
        return (super().shape, self.amounts) if self.meets_mig else super().shape
