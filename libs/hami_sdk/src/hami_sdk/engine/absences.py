"""Whether a pod would fit a node if some of its tenants were gone, by the same Choose stage that places pods."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from hami_sdk.engine.charge import Pick, loads_by_card
from hami_sdk.engine.choose import UndoLog, fit
from hami_sdk.engine.ledger import Ledger, NodeBooks
from hami_sdk.engine.reasons import Refusal
from hami_sdk.engine.search import asks_of
from hami_sdk.model.demand import Demand
from hami_sdk.model.request import Request


class Absences:
    def __init__(self, ledger: Ledger, demand: Demand, requests: Sequence[Request]) -> None:
        self._ledger, self._scope, self._asks = ledger, demand.scope, asks_of(ledger, demand, requests)
        self._limited = [ask for ask in self._asks if ask.room is not None]
        self.made = 0

    def fit_without(self, node: NodeBooks, uids: Collection[str]) -> list[Pick] | None:
        """The pod's shares if those pods were gone. The books are left as they were."""
        self.made += 1
        with UndoLog() as undo, self._quota_returned(uids if self._limited else ()):
            for cards in node.cards.values():
                for card in cards:
                    for uid in [uid for uid in card.tenants if uid in uids]:
                        undo.seat(card, uid, None)
            picks = fit(self._asks, node)
        return None if isinstance(picks, Refusal) else picks

    @contextmanager
    def _quota_returned(self, uids: Iterable[str]) -> Iterator[None]:
        quotas, charges = self._ledger.quotas, self._ledger.charges
        neighbours = [c for c in map(charges.get, uids) if c and c.scope.namespace == self._scope.namespace]
        bills = [(c.scope, seat.vendor, load) for c in neighbours for seat, load in loads_by_card(c.picks).items()]

        def add(sign: int) -> None:
            for scope, vendor, load in bills:
                quotas.add(scope, vendor, sign * load.memory, sign * load.quota_cores)
            for ask in self._limited:
                ask.room = quotas.room(self._scope, ask.vendor)

        add(-1)
        try:
            yield
        finally:
            add(1)
