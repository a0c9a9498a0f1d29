"""One fleet under one policy: it plays kube-scheduler's part, and runs the same actions as the live filter."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from hami_cli.simulate.model import Fleet, Template
from hami_cli.simulate.moves import DefragSettings, Moves
from hami_cli.simulate.named_claims import NamedClaims
from hami_cli.simulate.room import CardNeed
from hami_cli.simulate.search_budget import SearchBudget
from hami_sdk.engine.constraints.preferences import preference_scores
from hami_sdk.engine.constraints.rules import NODE_RULES, POD_RULES, RESOURCES, feasible
from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.ledger.charge import Booking
from hami_sdk.engine.ledger.columns import Mask, Rows
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.placement import Placement, Placer
from hami_sdk.engine.score.least_waste.distribution import RequestShape, shapes_of
from hami_sdk.engine.steering import steer
from hami_sdk.model.constraints import Constraints
from hami_sdk.model.errors import HamiError
from hami_sdk.model.hosts import NO_HOST, HostResources
from hami_sdk.model.policy import LEAST_WASTE, DefaultPolicy
from hami_sdk.model.steps import Steps, finish
from hami_sdk.scheduling.actions.allocate import plan_gang
from hami_sdk.scheduling.actions.move import MovePlan
from hami_sdk.scheduling.actions.preempt import may_preempt
from hami_sdk.scheduling.actions.reclaim import Reclaim, entitlement, plan_reclaim
from hami_sdk.scheduling.fairness.fair_shares import FairShares
from hami_sdk.scheduling.holds import DEFAULT_HOLD_AFTER, Claimant, Holds, hold_key
from hami_sdk.scheduling.moves.waiting import held_cards
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.victims.planner import PreemptionPlan, VictimPlanner
from hami_sdk.scheduling.victims.running_pods import RunningPod, RunningPods
from hami_sdk.vendors.pod_request import PodRequest
from hami_sdk.vendors.registry import Vendors

_HOSTNAME = "kubernetes.io/hostname"
Place = tuple[str, list[int]]  # These are a node, and the indexes of the cards there.


@dataclass(slots=True)
class _Pod:
    """What is worked out once for each template."""

    template: Template
    pod_request: PodRequest
    constraints: Constraints
    eligible: Mask  # These rows pass the rules that do not depend on other pods.
    fits: list[FitContext]
    spans_nodes: bool  # A departure from one node can make room for it on another.


class Cluster:
    """A simulated fleet. A plan is carried out at once: pods are bound, and victims end, in no time."""

    def __init__(
        self,
        fleet: Fleet,
        vendors: Vendors,
        policy: DefaultPolicy,
        *,
        steering: bool,
        preemption: bool,
        defrag: DefragSettings | None = None,
    ) -> None:
        self._fleet, self._policy = fleet, policy
        self._steering, self._preemption = steering, preemption
        self.ledger, self.workload = fleet.build_ledger(vendors)
        self.claims = NamedClaims(fleet, vendors, self.ledger)
        self._vendors = vendors.with_claims(self.claims)
        self._placer, self._planner = Placer(self.ledger, self.workload), VictimPlanner(RunningPods(self.ledger))
        self._names = np.array([node.name for node in self.ledger.by_row], object)
        self.fairness = fleet.build_fairness(self.ledger)
        self.holds = Holds(self.fairness, DEFAULT_HOLD_AFTER)
        self.now = 0.0  # Its owner moves the clock.
        self._pods: dict[Hashable, _Pod] = {}
        self._fits: dict[RequestShape, FitContext] = {}
        self.reclaim_budget = SearchBudget()
        self._eligible: dict[Hashable, Mask] = {}
        self.has_wide_anti_affinity = False  # If so, a departure can open other nodes of its zone to any pod.
        self.moves = defrag and Moves(self._placer, defrag)
        if self.moves:
            self._add_residents_to(self.moves)

    def place(
        self, templates: Mapping[str, Template], needed: int, freed: str = ""
    ) -> tuple[dict[str, Place], list[str]]:
        """Places `needed` of the pods, or none. Returns the places by UID, and the pods that were evicted for them.

        `freed` is for a pod that has been waiting: the one node that has gained room since.
        """
        pods = {uid: self._prepare(template) for uid, template in templates.items()}
        if len(pods) > 1:
            for uid, pod in pods.items():
                self.workload.distribution.add(uid, pod.pod_request, pod.constraints.host)
            with Draft(self.ledger) as draft:
                plan = finish(plan_gang(self._placer, draft, self._pending_pods(pods, ""), needed))
            if plan.is_complete:
                return self._book_all(pods, plan.placements), []
        else:
            [(uid, pod)] = pods.items()
            if place := self._place(uid, pod, freed):
                return {uid: place}, []
        return self._preempt(pods, needed, freed)

    def pod_request_of(self, template: Template) -> PodRequest:
        return self._prepare(template).pod_request

    def allowed_nodes(self, template: Template) -> list[str]:
        """Returns the nodes that kube-scheduler's rules leave for the pod, whatever CPU and memory they have free."""
        names: list[str] = self._names[self._prepare(template).eligible].tolist()
        return names

    def claimant(self, key: str, templates: Mapping[str, Template], needed: int, since: float) -> Claimant | None:
        """Returns None for pods that lack more than room on cards."""
        pods = {uid: self._prepare(template) for uid, template in templates.items()}
        first = next(iter(pods.values()))
        if not first.pod_request.requests or self.ledger.quotas.excess(first.pod_request):
            return None
        if self.fairness.limit_in_the_way(first.pod_request, needed):
            return None
        return Claimant(key, self._on_any_node(pods), needed, first.template.pod.spec.priority, since)

    def reclaim(self, templates: Mapping[str, Template], needed: int, shares: FairShares, waited: float) -> Reclaim:
        """Returns a plan that takes borrowed cards back for `needed` of the pods. `carry_out` books it."""
        pods = {uid: self._prepare(template) for uid, template in templates.items()}
        self.reclaim_budget.note_steps(1)
        claim = entitlement(shares, [pod.pod_request for pod in pods.values()], needed)
        if not claim.donors_to_try() or self.plan_moves(templates, needed):
            return Reclaim(None)

        def unchanged() -> Steps[FairShares]:
            yield
            return shares

        with Draft(self.ledger) as draft:
            members = self._on_any_node(pods)
            steps = plan_reclaim(
                self._planner,
                draft,
                members,
                needed,
                claim=claim,
                waited=waited,
                shares_now=unchanged,
                unix_now=self.now,
            )
            reclaim = self.reclaim_budget.search(steps)
        return Reclaim(None) if reclaim.plan and self._frees_their_claim(pods, reclaim.plan) else reclaim

    def _frees_their_claim(self, pods: Mapping[str, _Pod], plan: PreemptionPlan) -> bool:
        victims = {victim.uid for victim in plan.victims}
        return self.claims.would_be_freed((pod.template.pod for pod in pods.values()), victims)

    def carry_out(self, templates: Mapping[str, Template], plan: PreemptionPlan) -> tuple[dict[str, Place], list[str]]:
        """Returns the same as `place`."""
        victims = [victim.uid for victim in plan.victims]
        for uid in victims:
            self._vacate(uid)
        return self._book_all({uid: self._prepare(each) for uid, each in templates.items()}, plan.placements), victims

    def plan_moves(self, templates: Mapping[str, Template], needed: int) -> MovePlan | None:
        """Returns moves that make room for `needed` of the pods. `move` carries them out."""
        pods = {uid: self._prepare(template) for uid, template in templates.items()}
        uid, first = next(iter(pods.items()))
        if self.moves is None or not first.pod_request.requests or self.ledger.quotas.excess(first.pod_request):
            return None
        key = hold_key(uid, first.template.pod)
        return self.moves.plan(key, self._on_any_node(pods), needed, held_cards(self.holds, except_for=key), self.now)

    def move(self, templates: Mapping[str, Template], plan: MovePlan) -> dict[str, Place]:
        """Returns the places of the pods that have waited."""
        uid, first = next(iter(templates.items()))
        if self.moves:
            self.moves.carry_out(hold_key(uid, first.pod), plan, self.now)
        for move in plan.moves:
            self.holds.drop_pod(move.pod.uid)
        return self._book_all({uid: self._prepare(each) for uid, each in templates.items()}, plan.placements)

    def _add_residents_to(self, moves: Moves) -> None:
        for pod in self._fleet.residents:
            running = RunningPod(pod.metadata.namespace, pod.metadata.name, pod.metadata.uid, pod.spec.node_name, 0)
            with suppress(HamiError):  # Its replacement would be refused, so it stays.
                pod_request = self._vendors.read_pod_request(pod, self._policy)
                moves.put(running, pod, pod_request, self._constraints_of(Template(pod)))

    def _on_any_node(self, pods: Mapping[str, _Pod]) -> list[PendingPod]:
        """For a plan in place of other pods, which give back CPU and memory too."""
        nodes = {template: self.allowed_nodes(template) for template in {pod.template for pod in pods.values()}}
        return [
            PendingPod(uid, uid, self._beside_holds(uid, pod)[-1], nodes[pod.template], pod.constraints)
            for uid, pod in pods.items()
        ]

    def release(self, uid: str) -> None:
        """For a pod that has ended by itself."""
        if self.fairness.has_queues:
            self.fairness.turnover.note_end(self.ledger.parts_held(uid), self.now)
        self._vacate(uid)
        self.workload.forget(uid)

    def host_of(self, template: Template) -> HostResources:
        return self._prepare(template).constraints.host

    def spans_nodes(self, template: Template) -> bool:
        """True if a departure from one node can make room for the pod on another."""
        return self._prepare(template).spans_nodes or self.has_wide_anti_affinity

    def card_need_of(self, template: Template) -> CardNeed:
        return CardNeed.of(self.ledger, self._prepare(template).fits)

    def card_demand_of(self, template: Template) -> Hashable:
        """`may_have_cards` has one answer for the pods that agree in this, and that the same holds refuse."""
        pod = self._prepare(template)
        return replace(pod.pod_request, host=NO_HOST), id(pod.eligible), pod.spans_nodes

    def may_preempt(self, template: Template) -> bool:
        return self._may_preempt(self._prepare(template))

    def may_have_cards(self, uid: str, template: Template, freed: str) -> bool:
        """Takes a quick look at the cards, now that the node `freed` has gained room. It ignores CPU and memory."""
        pod, node = self._prepare(template), self.ledger.nodes[freed]
        if self._may_preempt(pod):
            return True
        if self.spans_nodes(template):
            return not (self.fairness.limit_in_the_way(pod.pod_request) or self.ledger.quotas.excess(pod.pod_request))
        if not pod.eligible[node.row]:
            return False
        held = self.holds.cards_refused_to(uid, template.pod)
        for fit in pod.fits:
            cards = node.cards.get(fit.vendor.device_pool, ())
            passing = [card for card in cards if card.key not in held and fit.failure_reason(card) is None]
            if all(len(passing) < fit.min_cards(card) for card in passing):
                return False
        return True

    def _offered(self, pod: _Pod, freed: str) -> Rows:
        rules = (RESOURCES,) if pod.template.pinned_to else (RESOURCES, *POD_RULES)
        rows = np.flatnonzero(pod.eligible & feasible(self.ledger, pod.constraints, rules))
        if freed and not self.spans_nodes(pod.template):  # The others have refused it already.
            return rows[rows == self.ledger.nodes[freed].row]
        return rows

    def _pending_pods(self, pods: Mapping[str, _Pod], freed: str) -> list[PendingPod]:
        """A member with required affinity may be offered nodes only once the others are placed, so it gets them all."""
        nodes: dict[Template, list[str]] = {}
        for pod in pods.values():
            if pod.template not in nodes:
                rules = pod.constraints.info.rules
                depends_on_others = len(pods) > 1 and (rules.affinity or rules.hard_spread)
                nodes[pod.template] = self._names[
                    pod.eligible if depends_on_others else self._offered(pod, freed)
                ].tolist()
        return [
            PendingPod(uid, uid, self._beside_holds(uid, pod)[-1], nodes[pod.template], pod.constraints)
            for uid, pod in pods.items()
        ]

    def _place(self, uid: str, pod: _Pod, freed: str) -> Place | None:
        rows = self._offered(pod, freed)
        if not len(rows):  # kube-scheduler would not call the filter.
            return None
        if not pod.pod_request.requests:
            return self._place_without_devices(uid, pod, rows)
        self.workload.distribution.add(uid, pod.pod_request, pod.constraints.host)
        names = self._names[rows].tolist()
        for pod_request in self._beside_holds(uid, pod):
            if placement := finish(self._placer.place(pod_request, names, pod.constraints)).placement:
                return self._book(uid, pod, placement)
        return None

    def _beside_holds(self, uid: str, pod: _Pod) -> list[PodRequest]:
        return self.holds.requests_to_try(uid, pod.template.pod, pod.pod_request)

    def _place_without_devices(self, uid: str, pod: _Pod, rows: Rows) -> Place:
        if self._steering and pod.template.ours and pod.pod_request.policy.node_scorer == LEAST_WASTE:
            names = self._names[rows].tolist()
            rows = self.ledger.rows(steer(self._placer, uid, pod.pod_request, names, pod.constraints))
        if (scores := preference_scores(self.ledger, pod.constraints, rows)) is not None:
            rows = rows[scores == scores.max()]
        # kube-scheduler's default: the node with the largest parts of its CPU and memory left.
        hosts, host = self.ledger.hosts, pod.constraints.host
        left = (hosts.free[:2, rows] - [[host.cpu], [host.memory]]) / np.maximum(hosts.allocatable[:2, rows], 1)
        node = self._names[rows[left.sum(axis=0).argmax()]]
        self.claims.book(uid, pod.template.pod, Booking(node, host, info=pod.constraints.info))
        if self.claims.named_by(pod.template.pod):  # It is charged for the claim once the other pods have ended.
            self._note_running(uid, pod, node)
        return node, []

    def _may_preempt(self, pod: _Pod) -> bool:
        if not (self._preemption and pod.pod_request.requests):
            return False
        return may_preempt(self._planner.running_pods, pod.template.pod)

    def _preempt(self, pods: Mapping[str, _Pod], needed: int, freed: str) -> tuple[dict[str, Place], list[str]]:
        if not all(map(self._may_preempt, pods.values())):
            return {}, []
        if self.plan_moves({uid: pod.template for uid, pod in pods.items()}, needed):  # That costs nobody their room.
            return {}, []
        priority = min(pod.template.pod.spec.priority for pod in pods.values())
        members = self._pending_pods(pods, freed)
        rule = self.fairness.same_queue(members[0].pod_request.scope.namespace)
        with Draft(self.ledger) as draft:
            plan = finish(self._planner.plan(draft, members, needed, priority, self.now, rule=rule))
        if plan is None or self._frees_their_claim(pods, plan):
            return {}, []
        return self.carry_out({uid: pod.template for uid, pod in pods.items()}, plan)

    def _book_all(self, pods: Mapping[str, _Pod], placements: Mapping[str, Placement]) -> dict[str, Place]:
        return {uid: self._book(uid, pods[uid], placement) for uid, placement in placements.items()}

    def _book(self, uid: str, pod: _Pod, placement: Placement) -> Place:
        self.claims.book(uid, pod.template.pod, placement.booking(uid, pod.constraints.host, pod.constraints.info))
        self._note_running(uid, pod, placement.node)
        return placement.node, [card.index for card in placement.cards]

    def _note_running(self, uid: str, pod: _Pod, node: str) -> None:
        if self._preemption or self.fairness.has_queues or self.moves:
            namespace, priority = pod.pod_request.scope.namespace, pod.template.pod.spec.priority
            running = RunningPod(namespace, uid, uid, node, priority, pod.template.gang, started=self.now)
            self._planner.running_pods.put(running)
            if self.moves:
                self.moves.put(running, pod.template.pod, pod.pod_request, pod.constraints)

    def _vacate(self, uid: str) -> None:
        self.claims.release(uid, self.now)
        self._planner.running_pods.drop(uid)
        self.holds.drop_pod(uid)
        if self.moves:
            self.moves.drop(uid)

    def _prepare(self, template: Template) -> _Pod:
        """What a pod needs, and where it may go, depends on which of its claims are allocated."""
        key = (
            (template, *self.claims.joined_by(template.pod).items()) if template.pod.spec.resource_claims else template
        )
        if key not in self._pods:
            pod_request, tables = self._vendors.read_pod_request(template.pod, self._policy), self.ledger.tables
            fits = [self._fit_of(shape) for shape in shapes_of(pod_request) if shape.vendor.device_pool in tables]
            namespace = pod_request.scope.namespace
            has_quota = namespace in self.ledger.quotas.specs or self.ledger.holdings.limits(namespace)
            constraints = self._constraints_of(template)
            rules = constraints.info.rules
            self.has_wide_anti_affinity |= any(term.topology_key != _HOSTNAME for term in rules.anti_affinity)
            is_remote = any(request.vendor.is_remote for request in pod_request.requests)
            names_claims = self.claims.named_by(template.pod)
            spans_nodes = has_quota or is_remote or names_claims or rules.affinity or rules.hard_spread
            eligible = self._eligible_rows(template, constraints)
            self._pods[key] = _Pod(template, pod_request, constraints, eligible, fits, bool(spans_nodes))
        return self._pods[key]

    def _fit_of(self, shape: RequestShape) -> FitContext:
        if shape not in self._fits:
            self._fits[shape] = shape.fit_context(self.ledger.tables[shape.vendor.device_pool])
        return self._fits[shape]

    def _constraints_of(self, template: Template) -> Constraints:
        """A sheet lists no further resources, and a node that was written by hand seldom lists its disk."""
        constraints, listed = self._vendors.read_constraints(template.pod), self.ledger.node_table.allocatable
        counted = tuple(
            (name, amount)
            for name, amount in constraints.info.other_resources
            if name in listed or ("/" in name and not self._fleet.from_sheet)
        )
        return constraints._replace(info=replace(constraints.info, other_resources=counted))

    def _eligible_rows(self, template: Template, constraints: Constraints) -> Mask:
        pinned_to = self.ledger.nodes.get(template.pinned_to)
        rules = constraints.node_rules, constraints.info.namespace, constraints.claims, constraints.claim_nodes
        key = pinned_to.name if pinned_to else rules
        if key not in self._eligible:
            if pinned_to:
                self._eligible[key] = np.arange(len(self._names)) == pinned_to.row
            else:
                self._eligible[key] = feasible(self.ledger, constraints, NODE_RULES)
        return self._eligible[key]
