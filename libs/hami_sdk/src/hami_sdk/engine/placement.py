"""The engine's entry point: where a pod should go, or why each node cannot take it. Nothing here books anything."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from hami_sdk.engine.fit.capacity import may_be_overbooked
from hami_sdk.engine.fit.pod_prefilter import PodPreFilter
from hami_sdk.engine.fit.vendors.remote import server_rows
from hami_sdk.engine.ledger.charge import Booking, Charge, DeviceAllocation
from hami_sdk.engine.ledger.columns import Floats, Rows
from hami_sdk.engine.ledger.ledger import NO_ROW, Ledger
from hami_sdk.engine.outcome_cache import OutcomeCache
from hami_sdk.engine.reasons import Reason, Refusal, node_refusal
from hami_sdk.engine.score.least_waste.workload import WorkloadStats
from hami_sdk.engine.score.preferences import PreferenceScores
from hami_sdk.engine.score.scorer import ScoringContext
from hami_sdk.engine.score.table import PodScorers, plain_card_key
from hami_sdk.engine.search import NodeFit, NodeSearch
from hami_sdk.model.hosts import NO_HOST, HostResources
from hami_sdk.vendors.cards import Card
from hami_sdk.vendors.pod_request import PodRequest


class Placement(NamedTuple):
    """A node and the shares that a pod would get."""

    pod_request: PodRequest
    node: str
    allocations: tuple[DeviceAllocation, ...]
    cards: tuple[Card, ...]  # This has the card of each allocation.

    @classmethod
    def of(
        cls, ledger: Ledger, pod_request: PodRequest, node: str, allocations: Sequence[DeviceAllocation]
    ) -> "Placement":
        allocations = tuple(sorted(allocations, key=lambda allocation: allocation.position))
        cards = []
        for allocation in allocations:
            on_node = ledger.nodes[allocation.node].cards[allocation.vendor.device_pool]
            cards.append(next(card for card in on_node if card.id == allocation.card_id))
        return cls(pod_request, node, allocations, tuple(cards))

    def booking(self, pod_name: str, host: HostResources = NO_HOST) -> Booking:
        """Returns what to book in the ledger for these cards, and for that much of the node's CPU and memory."""
        return Booking(self.node, host, Charge(pod_name, self.pod_request.scope, self.node, self.allocations))

    def is_open(self, ledger: Ledger) -> bool:
        """True if its nodes still exist and take pods of its vendors."""
        for allocation in self.allocations:
            node, device_pool = ledger.nodes.get(allocation.node), allocation.vendor.device_pool
            if node is None or device_pool not in node.cards or device_pool in node.closed:
                return False
        return self.node in ledger.nodes

    def still_stands(self, ledger: Ledger) -> bool:
        """For a booked placement, this is True unless its cards or its quota have since changed under it."""
        if not self.is_open(ledger):
            return False
        for allocation, card in zip(self.allocations, self.cards, strict=True):
            # A node's cards are made anew whenever its inventory, cordons or plugin may have changed.
            if card not in ledger.nodes[allocation.node].cards[allocation.vendor.device_pool] or may_be_overbooked(
                card
            ):
                return False
            headroom = ledger.quotas.headroom(self.pod_request.scope, allocation.vendor)
            if headroom is not None and headroom.is_exceeded_by(0, 0):
                return False
        return True

    @property
    def locks(self) -> list[str]:
        """These are the node locks that its device plugins need, in the order to take them."""
        pairs = zip(self.allocations, self.cards, strict=True)
        return sorted({each.vendor.lock for each, card in pairs if each.vendor.lock and not card.lock_free})


class Placer:
    """Starts scheduling cycles on one ledger, and keeps their cache of outcomes."""

    def __init__(self, ledger: Ledger, workload: WorkloadStats | None = None) -> None:
        self.ledger, self.workload = ledger, workload
        self._cache = OutcomeCache()

    def start_cycle(self, pod_request: PodRequest, nodes: Sequence[str]) -> "SchedulingCycle":
        return SchedulingCycle(self.ledger, pod_request, nodes, self._cache, self.workload)


class SchedulingCycle:
    """One attempt to place one pod on some nodes. It is valid until the ledger changes."""

    def __init__(
        self,
        ledger: Ledger,
        pod_request: PodRequest,
        nodes: Sequence[str],
        cache: OutcomeCache,
        workload: WorkloadStats | None = None,
    ) -> None:
        self._ledger, self._pod_request = ledger, pod_request
        self.rows = ledger.rows(nodes)
        local = [request for request in pod_request.requests if not request.vendor.is_remote]
        remote = [request for request in pod_request.requests if request.vendor.is_remote]
        self._prefilter = PodPreFilter(ledger, pod_request, local)
        self.candidates = self._prefilter.candidates(self.rows)  # They are in order of node name.
        self._remote_allocations: list[DeviceAllocation] = []
        self._remote_refusals: dict[int, Refusal] = {}  # The key is the row.
        if remote:
            self._allocate_remote_cards(PodPreFilter(ledger, pod_request, remote), cache)

        if not len(self.candidates):
            workload = None  # There is nothing to rank, so its models need no refresh.
        scorers = PodScorers(ScoringContext(ledger, pod_request, self._prefilter.prefilters, workload))
        self._search = NodeSearch(self._prefilter, scorers.card_key, cache)
        # Each candidate has a score, as events show it, and a rank, of which the highest is best.
        self.scores = scorers.for_nodes.node_scores()[self.candidates]
        self.ranks = -self.scores if scorers.for_nodes.prefers_low_scores else self.scores

    def best(self, preference_scores: PreferenceScores | None = None) -> Placement | None:
        """A node with a higher preference score wins, whatever the pod's policy says."""
        for rows, ranks in self._by_preference(preference_scores):
            found = self._search.best(rows, ranks)
            if found is None and self._pod_request.policy.least_waste and len(self._prefilter.fits) > 1:
                found = self._best_in_hami_orders(rows, ranks)
            if found is not None:
                return self._placement(found)
        return None

    def refusals(self) -> list[Refusal | None]:
        """Returns, for each of the cycle's nodes in order, why it fails, or None if the pod fits there."""
        refusals = self._search.refusals(self.rows)
        if not self._remote_refusals:
            return refusals
        return [self._remote_refusals.get(row, why) for row, why in zip(self.rows.tolist(), refusals, strict=True)]

    def _by_preference(self, preference_scores: PreferenceScores | None) -> Iterator[tuple[Rows, Floats]]:
        """Yields the candidates and their ranks in groups, the most preferred group first."""
        if preference_scores is None:
            yield self.candidates, self.ranks
            return
        scores = preference_scores[self.candidates]
        for score in np.unique(scores)[::-1]:
            in_group = scores == score
            yield self.candidates[in_group], self.ranks[in_group]

    def _best_in_hami_orders(self, rows: Rows, ranks: Floats) -> NodeFit | None:
        """Containers are fitted with no backtracking, so several may fit in one order of cards and not in another."""
        requests = [fit.request for fit in self._prefilter.fits]
        for policy in self._pod_request.policy.with_hami_orders():
            pod_request = replace(self._pod_request, policy=policy)
            prefilter = PodPreFilter(self._ledger, pod_request, requests)
            search = NodeSearch(prefilter, plain_card_key(self._ledger, pod_request), OutcomeCache())
            if found := search.best(rows, ranks):
                return found
        return None

    def _placement(self, found: NodeFit) -> Placement:
        allocations = found.allocations + self._remote_allocations
        return Placement.of(self._ledger, self._pod_request, found.node.name, allocations)

    def _allocate_remote_cards(self, remote: PodPreFilter, cache: OutcomeCache) -> None:
        """The pod gets the cards of one server, and runs on any node that is not a server."""
        by_name = self._ledger.rows_by_name
        servers = by_name[server_rows(remote.fits[0].table)[by_name]]
        idle = remote.candidates(servers)
        search = NodeSearch(remote, plain_card_key(self._ledger, self._pod_request), cache)
        if found := search.best(idle, np.zeros(len(idle))):
            self._remote_allocations = found.allocations
            is_server = node_refusal(Reason.TOO_FEW_CARDS, "it is a GPU server")
            self._remote_refusals = dict.fromkeys(servers.tolist(), is_server)
            self._remote_refusals[NO_ROW] = node_refusal(Reason.UNREGISTERED)
            self.candidates = self.candidates[~np.isin(self.candidates, servers)]
        else:
            self._remote_refusals = dict.fromkeys(self.rows.tolist(), _no_server_fits(search.refusals(servers)))
            self.candidates = self.candidates[:0]


def _no_server_fits(server_refusals: Iterable[Refusal | None]) -> Refusal:
    """Picks the commonest refusal. Quota and exclusivity come first, because those servers would otherwise do."""
    counts = Counter(refusal for refusal in server_refusals if refusal)
    ranked = sorted(counts, key=lambda why: (Reason.QUOTA in why.reasons, Reason.EXCLUSIVE in why.reasons, counts[why]))
    why = ranked[-1] if ranked else node_refusal(Reason.TOO_FEW_CARDS)
    return Refusal(f"no GPU server fits: {why.text}", why.reasons, why.detail)
