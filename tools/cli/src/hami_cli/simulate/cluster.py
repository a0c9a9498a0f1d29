"""One fleet under one policy: it plays kube-scheduler's part, and runs the same actions as the live filter."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import msgspec
import numpy as np
from numpy.typing import NDArray

from hami_cli.simulate.model import Fleet, Template
from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.ledger.charge import Booking
from hami_sdk.engine.ledger.columns import Rows
from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.placement import Placement, Placer
from hami_sdk.engine.score.least_waste.distribution import shapes_of
from hami_sdk.engine.score.preferences import NodePreferences, PreferenceScores
from hami_sdk.engine.steering import steer
from hami_sdk.model.hosts import HostResources, host_request
from hami_sdk.model.policy import LEAST_WASTE, DefaultPolicy
from hami_sdk.scheduling.actions.allocate import plan_gang, plan_pod
from hami_sdk.scheduling.actions.preempt import may_preempt
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.victims.planner import VictimPlanner
from hami_sdk.scheduling.victims.running_pods import RunningPod, RunningPods
from hami_sdk.vendors.pod_request import PodRequest
from hami_sdk.vendors.registry import Vendors

Place = tuple[str, list[int]]  # These are a node, and the indexes of the cards there.


@dataclass(slots=True)
class _Pod:
    """What is worked out once for each template."""

    template: Template
    pod_request: PodRequest
    host: HostResources
    eligible: NDArray[np.bool_]  # The index is the row.
    preference_scores: PreferenceScores | None
    fits: list[FitContext] | None  # It is None if a departure from one node can make room for it on another


class Cluster:
    """A simulated fleet. A plan is carried out at once: pods are bound, and victims end, in no time."""

    def __init__(
        self, fleet: Fleet, vendors: Vendors, policy: DefaultPolicy, *, steering: bool, preemption: bool
    ) -> None:
        self._fleet, self._vendors, self._policy = fleet, vendors, policy
        self._steering, self._preemption = steering, preemption
        self.ledger, self.workload = fleet.build_ledger(vendors)
        self._placer, self._planner = Placer(self.ledger, self.workload), VictimPlanner(self.ledger, RunningPods())
        self._preferences = NodePreferences(self.ledger)
        for node in fleet.nodes:
            self._preferences.put_node(node)
        self._names = np.array([node.name for node in self.ledger.by_row], object)
        self._pods: dict[Template, _Pod] = {}
        self._eligible: dict[str | bytes, NDArray[np.bool_]] = {}

    def place(
        self, templates: Mapping[str, Template], needed: int, freed: str = ""
    ) -> tuple[dict[str, Place], list[str]]:
        """Places `needed` of the pods, or none. Returns the places by UID, and the pods that were evicted for them.

        `freed` is for a pod that has been waiting: the one node that has gained room since.
        """
        pods = {uid: self._prepare(template) for uid, template in templates.items()}
        if len(pods) > 1:
            plan = plan_gang(self._placer, self._gang_members(pods), needed)
            if plan.is_complete:
                return self._book_all(pods, plan.placements), []
        else:
            [(uid, pod)] = pods.items()
            if place := self._place(uid, pod, freed):
                return {uid: place}, []
        return self._preempt(dict(islice(pods.items(), needed)), freed)

    def pod_request_of(self, template: Template) -> PodRequest:
        return self._prepare(template).pod_request

    def allowed_nodes(self, template: Template) -> list[str]:
        """Returns the nodes that kube-scheduler's rules leave for the pod, whatever CPU and memory they have free."""
        names: list[str] = self._names[self._prepare(template).eligible].tolist()
        return names

    def release(self, uid: str) -> None:
        self._vacate(uid)
        self.workload.forget(uid)

    def might_fit(self, template: Template, freed: str) -> bool:
        """Takes a quick look at one node, which spares the engine most of the waiting pods."""
        pod, node = self._prepare(template), self.ledger.nodes[freed]
        if pod.fits is None or self._may_preempt(pod):
            return True
        if not (pod.eligible[node.row] and self.ledger.hosts.fitting(pod.host, node.row)):
            return False
        for fit in pod.fits:
            passing = [card for card in node.cards.get(fit.vendor.device_pool, ()) if fit.failure_reason(card) is None]
            if all(len(passing) < fit.min_cards(card) for card in passing):
                return False
        return True

    def _offered(self, pod: _Pod, freed: str) -> Rows:
        rows = np.flatnonzero(pod.eligible & self.ledger.hosts.fitting(pod.host))
        if freed and pod.fits is not None:  # The other nodes have refused it already.
            return rows[rows == self.ledger.nodes[freed].row]
        return rows

    def _gang_members(self, pods: Mapping[str, _Pod]) -> Iterator[PendingPod]:
        """Each is offered the nodes that have the CPU and memory for it, beside the members placed so far."""
        for uid, pod in pods.items():
            self.workload.distribution.add(uid, pod.pod_request, pod.host)
            yield self._pending_pod(uid, pod, self._offered(pod, ""))

    def _pending_pod(self, uid: str, pod: _Pod, rows: Rows) -> PendingPod:
        return PendingPod(uid, uid, pod.pod_request, self._names[rows].tolist(), pod.preference_scores, pod.host)

    def _place(self, uid: str, pod: _Pod, freed: str) -> Place | None:
        rows = self._offered(pod, freed)
        if not len(rows):  # kube-scheduler would not call the filter.
            return None
        if not pod.pod_request.requests:
            return self._place_without_devices(uid, pod, rows)
        self.workload.distribution.add(uid, pod.pod_request, pod.host)
        placement = plan_pod(self._placer, self._pending_pod(uid, pod, rows)).placement
        return placement and self._book(uid, pod, placement)

    def _place_without_devices(self, uid: str, pod: _Pod, rows: Rows) -> Place:
        if self._steering and pod.template.ours and pod.pod_request.policy.node_scorer == LEAST_WASTE:
            names = self._names[rows].tolist()
            rows = self.ledger.rows(steer(self._placer, uid, pod.pod_request, names, pod.preference_scores))
        if pod.preference_scores is not None:
            rows = rows[pod.preference_scores[rows] == pod.preference_scores[rows].max()]
        # kube-scheduler's default: the node with the largest parts of its CPU and memory left.
        hosts = self.ledger.hosts
        left = (hosts.free[:2, rows] - [[pod.host.cpu], [pod.host.memory]]) / np.maximum(hosts.allocatable[:2, rows], 1)
        node = self._names[rows[left.sum(axis=0).argmax()]]
        self.ledger.book(uid, Booking(node, pod.host))
        return node, []

    def _may_preempt(self, pod: _Pod) -> bool:
        if not (self._preemption and pod.pod_request.requests):
            return False
        return may_preempt(self._planner.running_pods, pod.template.pod)

    def _preempt(self, pods: Mapping[str, _Pod], freed: str) -> tuple[dict[str, Place], list[str]]:
        if not all(map(self._may_preempt, pods.values())):
            return {}, []
        offers = {uid: self._names[self._offered(pod, freed)].tolist() for uid, pod in pods.items()}
        pending_pods = [PendingPod(uid, uid, pod.pod_request, offers[uid]) for uid, pod in pods.items()]
        plan = self._planner.plan(
            pending_pods, min(pod.template.pod.spec.priority for pod in pods.values()), unix_now=0
        )
        if plan is None or not self._hosts_hold(pods, plan.placements):
            return {}, []
        victims = [victim.uid for victim in plan.victims]
        for uid in victims:
            self._vacate(uid)
        return self._book_all(pods, plan.placements), victims

    def _hosts_hold(self, pods: Mapping[str, _Pod], placements: Mapping[str, Placement]) -> bool:
        """Preemption looks at cards alone, so it may put more of a gang on a node than the host can run."""
        with Transaction(self.ledger) as transaction:
            for uid, placement in placements.items():
                if not self.ledger.hosts.fitting(pods[uid].host, self.ledger.nodes[placement.node].row):
                    return False
                transaction.book(uid, Booking(placement.node, pods[uid].host))
        return True

    def _book_all(self, pods: Mapping[str, _Pod], placements: Mapping[str, Placement]) -> dict[str, Place]:
        return {uid: self._book(uid, pods[uid], placement) for uid, placement in placements.items()}

    def _book(self, uid: str, pod: _Pod, placement: Placement) -> Place:
        self.ledger.book(uid, placement.booking(uid, pod.host))
        if self._preemption:
            namespace, priority = pod.pod_request.scope.namespace, pod.template.pod.spec.priority
            self._planner.running_pods.put(RunningPod(namespace, uid, uid, placement.node, priority, pod.template.gang))
        return placement.node, [card.index for card in placement.cards]

    def _vacate(self, uid: str) -> None:
        self.ledger.release(uid)
        self._planner.running_pods.drop(uid)

    def _prepare(self, template: Template) -> _Pod:
        if template not in self._pods:
            pod_request, tables = self._vendors.read_pod_request(template.pod, self._policy), self.ledger.tables
            fits = [
                each.fit_context(tables[each.vendor.device_pool])
                for each in shapes_of(pod_request)
                if each.vendor.device_pool in tables
            ]
            has_quota = pod_request.scope.namespace in self.ledger.quotas.specs
            spans_nodes = has_quota or any(request.vendor.is_remote for request in pod_request.requests)
            host, preference_scores = host_request(template.pod), self._preferences.of(template.pod)
            self._pods[template] = _Pod(
                template, pod_request, host, self._rows_for(template), preference_scores, None if spans_nodes else fits
            )
        return self._pods[template]

    def _rows_for(self, template: Template) -> NDArray[np.bool_]:
        pinned = template.pinned_to in self.ledger.nodes
        key = template.pinned_to if pinned else msgspec.json.encode(template.constraints)
        if key not in self._eligible:
            allowed = (node.metadata.name for node in self._fleet.nodes if template.constraints.allow(node))
            self._eligible[key] = np.zeros(len(self._names), bool)
            self._eligible[key][self.ledger.rows([template.pinned_to] if pinned else list(allowed))] = True
        return self._eligible[key]
