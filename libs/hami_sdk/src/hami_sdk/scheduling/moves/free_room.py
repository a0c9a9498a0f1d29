"""Tells quickly which running pods have no destination even on their own, so that no set with one of them is tried."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from hami_sdk.engine.constraints.rules import NODE_RULES, feasible
from hami_sdk.engine.fit.pod_prefilter import PodPreFilter
from hami_sdk.engine.ledger.columns import Rows
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.hosts import NO_HOST
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.moves.destinations import NO_QUOTA
from hami_sdk.scheduling.moves.movable import MovablePods, Template
from hami_sdk.vendors.pod_request import PodRequest

_MAX_TEMPLATES_CHECKED, _MAX_REQUESTS_CHECKED = 1000, 200
_PODS_PER_STEP = 1000


class FreeRoom:
    """The free room as one search finds it. Ask only while that search's draft is empty."""

    def __init__(self, ledger: Ledger, nodes: Sequence[str], kept_off: frozenset[int]) -> None:
        self._ledger, self._nodes, self._kept_off = ledger, nodes, kept_off
        self._rows_with_cards: dict[PodRequest, Rows] = {}

    def only_nodes_to_move_within(self, template: Template) -> Collection[str] | None:
        """Returns None if such a pod may have a destination, wherever it runs.

        Otherwise it returns the nodes that lack only CPU or memory, which a pod that runs there would give back.
        """
        ledger, constraints = self._ledger, template.constraints
        rows = self._rows_with_cards_for(template.pod_request)
        if not len(rows):
            return ()
        rows = rows[feasible(ledger, constraints, NODE_RULES)[rows]]
        if ledger.hosts.fitting(constraints.host)[rows].any():
            return None
        return {ledger.by_row[row].name for row in rows.tolist()}

    def pods_without_destination(self, movable: MovablePods) -> Steps[list[str]]:
        """Where pods are of very many kinds, it checks only some of them."""
        found: list[str] = []
        answers: dict[int, Collection[str] | None] = {}  # Replicas share one template, and its id is quick to hash.
        uids, pods = list(movable.by_uid), list(movable.by_uid.values())
        for number, (uid, pod) in enumerate(zip(uids, pods, strict=True)):
            if number % _PODS_PER_STEP == 0:
                yield
            if pod.objection or (running := movable.running_pods.by_uid.get(uid)) is None:
                continue
            if id(pod.template) not in answers:
                if len(answers) >= _MAX_TEMPLATES_CHECKED or len(self._rows_with_cards) >= _MAX_REQUESTS_CHECKED:
                    continue
                answers[id(pod.template)] = self.only_nodes_to_move_within(pod.template)
                yield
            nodes = answers[id(pod.template)]
            if nodes is not None and running.node not in nodes:
                found.append(uid)
        return found

    def _rows_with_cards_for(self, pod_request: PodRequest) -> Rows:
        pod_request = replace(pod_request, scope=NO_QUOTA, held_cards=self._kept_off, host=NO_HOST)
        if (rows := self._rows_with_cards.get(pod_request)) is None:
            prefilter = PodPreFilter(self._ledger, pod_request, pod_request.requests)
            rows = self._rows_with_cards[pod_request] = prefilter.candidates(self._ledger.rows(self._nodes))
        return rows
