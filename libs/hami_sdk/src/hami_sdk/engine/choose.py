"""Stage two: fitting a pod's containers on one node, in turn, in plain Python.

A trial seats its picks on the node's cards, so that each container sees the earlier ones, and undoes all of it before
it returns. It never touches the columns or the quotas.
"""

from collections.abc import Sequence

from hami_sdk.engine.ask import Ask
from hami_sdk.engine.cards import NO_LOAD, Card, Load
from hami_sdk.engine.charge import Pick, loads_by_card
from hami_sdk.engine.ledger import NodeBooks
from hami_sdk.engine.reasons import Reason, Refusal, Tally, card_refusal, node_refusal
from hami_sdk.model.request import Role

_ON_TRIAL = "pod on trial"  # no UID has a space


class UndoLog:
    """Changes to cards that are only tried. As a context manager, it takes all of them back at the end."""

    def __init__(self) -> None:
        self._entries: list[tuple[Card, str, Load | None]] = []

    def __enter__(self) -> "UndoLog":
        return self

    def __exit__(self, *_: object) -> None:
        while self._entries:
            card, tenant, before = self._entries.pop()
            card.seat(tenant, before)

    def seat(self, card: Card, tenant: str, load: Load | None) -> None:
        self._entries.append((card, tenant, card.seat(tenant, load)))

    def add(self, card: Card, load: Load) -> None:
        self.seat(card, _ON_TRIAL, card.tenants.get(_ON_TRIAL, NO_LOAD) + load)


def fit(asks: Sequence[Ask], node: NodeBooks) -> list[Pick] | Refusal:
    """The pod's shares on that node, or why the first container that fails does. There is no backtracking."""
    picks: list[Pick] = []
    with UndoLog() as undo:
        for ask in asks:
            family = ask.vendor.family
            if family in node.closed:
                return node.closed[family]
            if not node.cards:
                return node_refusal(Reason.UNREGISTERED)
            walk = Walk(ask, node.name, node.cards.get(family, []), [p for p in picks if p.vendor is ask.vendor])
            if refusal := walk.run():
                return refusal
            picks += walk.picks
            for card, pick in zip(walk.taken, walk.picks if ask is not asks[-1] else (), strict=False):
                # An init container has ended when the next one starts, and leaves only its tags behind.
                undo.add(card, Load(tags=pick.load.tags) if pick.role is Role.INIT else pick.load)
    return picks


class Walk:
    """One request's way through one node's cards."""

    def __init__(self, ask: Ask, node: str, cards: Sequence[Card], earlier: list[Pick]) -> None:
        self._ask, self._node = ask, node
        self.cards, self.earlier = cards, earlier  # the vendor's cards here; what the pod's other containers got
        self.taken: list[Card] = []
        self.picks: list[Pick] = []

    def run(self) -> Refusal | None:
        ask, cards, tally = self._ask, self.cards, Tally()
        if all(len(cards) < ask.fewest_cards(card) for card in cards):
            return node_refusal(Reason.TOO_FEW_CARDS)
        ask.walk = self
        try:
            for run in ask.runs(ask.best_first(cards), tally):
                if self.picks:
                    tally[Reason.NUMA] += len(self.picks)
                    self.taken, self.picks = [], []
                if self._take_from(run, tally):
                    return None
        finally:
            ask.walk = None
        if self.picks:
            tally[Reason.TOO_FEW_PASSED] += len(self.picks)
        return card_refusal(tally, len(cards))

    def _take_from(self, run: Sequence[Card], tally: Tally) -> bool:
        ask = self._ask
        with UndoLog() as undo:
            for card in run:
                while (reason := ask.verdict(card)) is None:
                    load = ask.load_on(card)
                    self.taken.append(card)
                    self.picks.append(self._pick(card.id, load))
                    if len(self.picks) == (shares := ask.shares_on(card)):
                        return True
                    if ask.fewest_cards(card) == shares:
                        break
                    undo.add(card, Load(mask=load.mask, tags=load.tags))  # and offer the same card again
                else:
                    tally[reason] += 1
        return False

    def pods_bill_with(self, card_id: str, memory: int, cores: int) -> tuple[int, int]:
        """What the whole pod would count against its quota with one more share."""
        extra = self._pick(card_id, Load(memory=memory, quota_cores=cores))
        loads = loads_by_card([*self.earlier, *self.picks, extra]).values()
        return sum(load.memory for load in loads), sum(load.quota_cores for load in loads)

    def _pick(self, card_id: str, load: Load) -> Pick:
        request = self._ask.request
        return Pick(request.vendor, request.position, request.role, self._node, card_id, load)
