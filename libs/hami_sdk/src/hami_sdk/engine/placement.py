"""The engine's entry point: where a pod should go, or why each node cannot take it. Nothing here books anything."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from hami_sdk.engine.constraints.preferences import preference_scores
from hami_sdk.engine.fit.capacity import may_be_overbooked
from hami_sdk.engine.fit.pod_prefilter import PodPreFilter
from hami_sdk.engine.fit.vendors.remote import server_rows
from hami_sdk.engine.further_search import FurtherSearch
from hami_sdk.engine.ledger.charge import Booking, Charge, DeviceAllocation
from hami_sdk.engine.ledger.columns import Floats, Mask, Rows
from hami_sdk.engine.ledger.holdings import CardModel, names_model
from hami_sdk.engine.ledger.ledger import NO_ROW, Ledger
from hami_sdk.engine.outcome_cache import OutcomeCache
from hami_sdk.engine.reasons import Reason, Refusal, node_refusal
from hami_sdk.engine.score.least_waste.workload import WorkloadStats
from hami_sdk.engine.score.scorer import ScoringContext
from hami_sdk.engine.score.table import PodScorers, plain_card_key
from hami_sdk.engine.search import NodeFit, NodeSearch
from hami_sdk.model.constraints import NO_CONSTRAINTS, Constraints, PodInfo
from hami_sdk.model.hosts import NO_HOST, HostResources
from hami_sdk.model.steps import Steps, stopped_clock, time_limit
from hami_sdk.vendors.cards import Card
from hami_sdk.vendors.pod_request import PodRequest

_NOT_ALLOWED = node_refusal(Reason.RESERVED, "the pod cannot run beside the pods that have reservations there")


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

    def booking(self, pod_name: str, host: HostResources = NO_HOST, info: PodInfo | None = None) -> Booking:
        """Returns what to book in the ledger for these cards, and for what else the pod takes of the node."""
        return Booking(self.node, host, Charge(pod_name, self.pod_request.scope, self.node, self.allocations), info)

    def is_open(self, ledger: Ledger) -> bool:
        """True if its nodes still exist and take pods of its vendors."""
        for allocation in self.allocations:
            node, device_pool = ledger.nodes.get(allocation.node), allocation.vendor.device_pool
            if node is None or device_pool not in node.cards or device_pool in node.closed:
                return False
        return self.node in ledger.nodes

    def still_stands(self, ledger: Ledger) -> bool:
        """For a booked placement, this is True unless its cards, quota or limits have since changed under it."""
        if not self.is_open(ledger):
            return False
        for allocation, card in zip(self.allocations, self.cards, strict=True):
            # A node's cards are made anew whenever its inventory, cordons or plugin may have changed.
            if card not in ledger.nodes[allocation.node].cards[allocation.vendor.device_pool] or may_be_overbooked(
                card
            ):
                return False
        return self.is_within_limits(ledger)

    def is_within_limits(self, ledger: Ledger) -> bool:
        """For a booked placement, this is True unless a quota or a queue's limit that covers it is exceeded."""
        for allocation in self.allocations:
            headroom = ledger.quotas.headroom(self.pod_request.scope, allocation.vendor)
            if headroom is not None and headroom.is_exceeded_by(0, 0):
                return False
        models = [
            CardModel(each.vendor.device_pool, card.model)
            for each, card in zip(self.allocations, self.cards, strict=True)
        ]
        exceeded = (limit for limit in ledger.holdings.limits(self.pod_request.scope.namespace) if limit.left < 0)
        return not any(names_model(limit.model, model) for limit in exceeded for model in models)

    @property
    def locks(self) -> list[str]:
        """These are the node locks that its device plugins need, in the order to take them."""
        pairs = (pair for pair in zip(self.allocations, self.cards, strict=True) if not pair[0].is_of_claim)
        return sorted({each.vendor.lock for each, card in pairs if each.vendor.lock and not card.lock_free})


class PodPlan(NamedTuple):
    """Where one pod would go, or why each of its nodes refuses it."""

    placement: Placement | None
    refusals: Sequence[Refusal | None]
    cycle: "SchedulingCycle"


class Placer:
    """Finds placements on one ledger, and keeps their cache of outcomes."""

    def __init__(
        self,
        ledger: Ledger,
        workload: WorkloadStats | None = None,
        cpu_time: Callable[[], float] = stopped_clock,
        seconds_for_a_cycle: float = 0.015,
    ) -> None:
        """What a cycle has not finished within that much processor time, `place` does in steps."""
        self.ledger, self.workload = ledger, workload
        self._cpu_time, self._seconds_for_a_cycle = cpu_time, seconds_for_a_cycle
        self._cache = OutcomeCache()

    def start_cycle(
        self, pod_request: PodRequest, nodes: Sequence[str], allowed: Mask | None = None
    ) -> "SchedulingCycle":
        is_out_of_time = time_limit(self._cpu_time, self._seconds_for_a_cycle)
        return SchedulingCycle(self.ledger, pod_request, nodes, self._cache, self.workload, allowed, is_out_of_time)

    def place(
        self,
        pod_request: PodRequest,
        nodes: Sequence[str],
        constraints: Constraints = NO_CONSTRAINTS,
        allowed: Mask | None = None,
        *,
        with_refusals: bool = False,
    ) -> Steps[PodPlan]:
        """Returns HAMi's choice if it has one, and otherwise searches further. For most pods it is a single step.

        The pod must hold nothing. Of `constraints` only the preferences count; `allowed` can rule rows out. Refusals
        take time to work out, so they are given only on request.
        """
        for requests in pod_request.preferred:
            plan = yield from self.place(
                replace(pod_request, requests=requests, preferred=()), nodes, constraints, allowed
            )
            if plan.placement:
                return plan._replace(placement=plan.placement._replace(pod_request=pod_request))
            yield
        for request in pod_request.requests:
            if request.claim and request.claim.cards:
                yield from request.claim.cards.complete()
        cycle = self.start_cycle(pod_request, nodes, allowed)
        if placement := cycle.best(constraints):
            return PodPlan(placement, [], cycle)
        further = cycle.further_search(constraints)
        refusals = cycle.refusals() if with_refusals else []
        if further is not None and (found := (yield from further.run())):
            placement = self._with_remote_cards(pod_request, *found)
        return PodPlan(placement, [] if placement else refusals, cycle)

    def _with_remote_cards(self, pod_request: PodRequest, node: str, local: list[DeviceAllocation]) -> Placement | None:
        remote = tuple(request for request in pod_request.requests if request.vendor.is_remote)
        if not remote:
            return Placement.of(self.ledger, pod_request, node, local)
        found = self.start_cycle(replace(pod_request, requests=remote), [node]).best()
        return found and Placement.of(self.ledger, pod_request, node, [*local, *found.allocations])


class SchedulingCycle:
    """One quick attempt to place one pod on some nodes, as HAMi would. It is valid until the ledger changes."""

    def __init__(
        self,
        ledger: Ledger,
        pod_request: PodRequest,
        nodes: Sequence[str],
        cache: OutcomeCache,
        workload: WorkloadStats | None,
        allowed: Mask | None,
        is_out_of_time: Callable[[], bool],
    ) -> None:
        self._ledger, self._pod_request, self._allowed = ledger, pod_request, allowed
        self.rows = ledger.rows(nodes)
        local = [request for request in pod_request.requests if not request.vendor.is_remote]
        remote = [request for request in pod_request.requests if request.vendor.is_remote]
        self._prefilter = PodPreFilter(ledger, pod_request, local)
        self.candidates = self._prefilter.candidates(self.rows)  # They are in order of node name.
        if allowed is not None:
            self.candidates = self.candidates[allowed[self.candidates]]
        self._remote_allocations: list[DeviceAllocation] = []
        self._remote_refusals: dict[int, Refusal] = {}  # The key is the row.
        if remote:
            remote_prefilter = PodPreFilter(ledger, pod_request, remote)
            self._allocate_remote_cards(remote_prefilter, cache, is_out_of_time)

        if not len(self.candidates):
            workload = None  # There is nothing to rank, so its models need no refresh.
        scorers = PodScorers(ScoringContext(ledger, pod_request, self._prefilter.prefilters, workload))
        # Each candidate has a score, as events show it, and a rank, of which the highest is best.
        self.scores = scorers.for_nodes.node_scores()[self.candidates]
        self.ranks = -self.scores if scorers.for_nodes.prefers_low_scores else self.scores
        self._search = NodeSearch(self._prefilter, scorers.card_key, cache, is_out_of_time)

    @property
    def ran_out_of_time(self) -> bool:
        return self._search.ran_out_of_time

    def best(self, constraints: Constraints = NO_CONSTRAINTS) -> Placement | None:
        """A node that the pod prefers wins, whatever its policy says."""
        for rows, ranks in self._by_preference(constraints):
            if found := self._search.best(rows, ranks):
                return self._placement(found)
            if self._search.ran_out_of_time:
                break
        return None

    def further_search(self, constraints: Constraints) -> FurtherSearch | None:
        """For when `best` has found nothing. Returns None if there is certainly nothing to find."""
        prefilter, is_unfinished = self._prefilter, self._search.ran_out_of_time
        has_choices = len(prefilter.fits) > 1 or any(each.quota_may_run_out() for each in prefilter.prefilters)
        if not (len(self.candidates) and (has_choices or is_unfinished)):
            return None
        rows = self.candidates_best_first(constraints)
        rows = rows[~prefilter.cannot_fit[rows]]
        return FurtherSearch(prefilter, rows, self._search.outcomes, hami_has_failed=not is_unfinished)

    def candidates_best_first(self, constraints: Constraints) -> Rows:
        scores = preference_scores(self._ledger, constraints, self.candidates)
        keys = [-self.ranks] if scores is None else [-self.ranks, -scores]
        rows: Rows = self.candidates[np.lexsort(keys)]
        return rows

    def refusals(self) -> list[Refusal | None]:
        """Returns, for each of the cycle's nodes in order, why HAMi's choice fails there, or None if it fits."""
        refusals = self._search.refusals(self.rows)
        if self._remote_refusals:
            refusals = [
                self._remote_refusals.get(row, why) for row, why in zip(self.rows.tolist(), refusals, strict=True)
            ]
        if self._allowed is not None:
            for index in np.flatnonzero(~self._allowed[self.rows]).tolist():
                refusals[index] = refusals[index] or _NOT_ALLOWED
        return refusals

    def _by_preference(self, constraints: Constraints) -> Iterator[tuple[Rows, Floats]]:
        """Yields the candidates and their ranks in groups, the most preferred group first."""
        scores = preference_scores(self._ledger, constraints, self.candidates)
        if scores is None:
            yield self.candidates, self.ranks
            return
        for score in np.unique(scores)[::-1]:
            in_group = scores == score
            yield self.candidates[in_group], self.ranks[in_group]

    def _placement(self, found: NodeFit) -> Placement:
        allocations = found.allocations + self._remote_allocations
        return Placement.of(self._ledger, self._pod_request, found.node.name, allocations)

    def _allocate_remote_cards(
        self, remote: PodPreFilter, cache: OutcomeCache, is_out_of_time: Callable[[], bool]
    ) -> None:
        """The pod gets the cards of one server, and runs on any node that is not a server."""
        by_name = self._ledger.rows_by_name
        servers = by_name[server_rows(remote.fits[0].table)[by_name]]
        idle = remote.candidates(servers)
        search = NodeSearch(remote, plain_card_key(self._ledger, self._pod_request), cache, is_out_of_time)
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
