"""One fleet under one policy: kube-scheduler's part, and then the same calls that the live filter makes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from hami_cli.simulate.model import Fleet, Template
from hami_sdk.engine.ask import Ask
from hami_sdk.engine.least_waste.mix import shapes_of
from hami_sdk.engine.placement import Placement, Placer
from hami_sdk.engine.preferences import Liking, Preferences
from hami_sdk.engine.search import Rows
from hami_sdk.model.demand import Demand
from hami_sdk.model.hosts import Host, host_request, total
from hami_sdk.model.policy import DefaultPolicy
from hami_sdk.scheduling.gangs import Applicant, place_together
from hami_sdk.scheduling.preemption.occupants import Occupant, Occupants
from hami_sdk.scheduling.preemption.planner import Planner
from hami_sdk.vendors.registry import Vendors

Place = tuple[str, list[int]]  # a node, and the indexes of the cards there


@dataclass(slots=True)
class _Pod:
    """What is worked out once for each template."""

    template: Template
    demand: Demand
    host: Host
    eligible: NDArray[np.bool_]  # by row
    liking: Liking | None
    asks: list[Ask] | None  # None if a departure from one node can make room for it on another


class Cluster:
    def __init__(
        self, fleet: Fleet, vendors: Vendors, policy: DefaultPolicy, *, steering: bool, preemption: bool
    ) -> None:
        self._fleet, self._vendors, self._policy = fleet, vendors, policy
        self._steering, self._preemption = steering, preemption
        self.ledger, self.census = fleet.open_books(vendors)
        self._placer, self._planner = Placer(self.ledger, self.census.advise), Planner(self.ledger, Occupants())
        self._preferences = Preferences(self.ledger)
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
            places = self._book_all(pods, place_together(self._placer, self._applicants(pods), needed), needed)
        else:
            places = {uid: place for uid, pod in pods.items() if (place := self._place(uid, pod, freed))}
        return (places, []) if places else self._preempt(dict(list(pods.items())[:needed]), freed)

    def release(self, uid: str) -> None:
        self._vacate(uid)
        self.census.forget(uid)

    def might_fit(self, template: Template, freed: str) -> bool:
        """A quick look at one node, which spares the engine most of the waiting pods."""
        pod, node = self._prepare(template), self.ledger.nodes[freed]
        if pod.asks is None or self._may_preempt(pod):
            return True
        if not (pod.eligible[node.row] and self.census.hosts.fitting(pod.host, node.row)):
            return False
        for ask in pod.asks:
            passing = [card for card in node.cards.get(ask.vendor.family, ()) if ask.verdict(card) is None]
            if all(len(passing) < ask.fewest_cards(card) for card in passing):
                return False
        return True

    def _offered(self, pod: _Pod, freed: str) -> Rows:
        rows = np.flatnonzero(pod.eligible & self.census.hosts.fitting(pod.host))
        return rows[rows == self.ledger.nodes[freed].row] if freed and pod.asks is not None else rows

    def _applicants(self, pods: Mapping[str, _Pod]) -> Iterator[Applicant]:
        """Each is offered the nodes that have the CPU and memory for it, beside the members placed so far."""
        for uid, pod in pods.items():
            self.census.mix.add(uid, pod.demand, pod.host)
            yield Applicant(uid, uid, pod.demand, self._names[self._offered(pod, "")].tolist(), pod.liking)
            if charge := self.ledger.charges.get(uid):
                self.census.hosts.book(uid, charge.node, pod.host)
        for uid in pods:
            self.census.hosts.book(uid, "")

    def _place(self, uid: str, pod: _Pod, freed: str) -> Place | None:
        rows = self._offered(pod, freed)
        if not len(rows):  # kube-scheduler would not call the filter
            return None
        if not pod.demand.requests:
            return self._place_without_devices(uid, pod, rows)
        self.census.mix.add(uid, pod.demand, pod.host)
        placement = self._placer.offer(pod.demand, self._names[rows].tolist()).best(pod.liking)
        return placement and self._book(uid, pod, placement)

    def _place_without_devices(self, uid: str, pod: _Pod, rows: Rows) -> Place:
        if self._steering and pod.template.ours and pod.demand.policy.least_waste_nodes:
            names = self._names[rows].tolist()
            rows = self.ledger.rows(self.census.steer(uid, pod.demand, names, self._placer, pod.liking))
        if pod.liking is not None:
            rows = rows[pod.liking[rows] == pod.liking[rows].max()]
        # kube-scheduler's default: the node with the largest parts of its CPU and memory left.
        hosts = self.census.hosts
        left = (hosts.free[:2, rows] - [[pod.host.cpu], [pod.host.memory]]) / np.maximum(hosts.allocatable[:2, rows], 1)
        node = self._names[rows[left.sum(axis=0).argmax()]]
        hosts.book(uid, node, pod.host)
        return node, []

    def _may_preempt(self, pod: _Pod) -> bool:
        spec = pod.template.pod.spec
        willing = self._preemption and bool(pod.demand.requests) and spec.preemption_policy != "Never"
        return willing and self._planner.occupants.any_below(spec.priority)

    def _preempt(self, pods: Mapping[str, _Pod], freed: str) -> tuple[dict[str, Place], list[str]]:
        if not all(map(self._may_preempt, pods.values())):
            return {}, []
        offers = {uid: self._names[self._offered(pod, freed)].tolist() for uid, pod in pods.items()}
        applicants = [Applicant(uid, uid, pod.demand, offers[uid]) for uid, pod in pods.items()]
        plan = self._planner.plan(applicants, min(pod.template.pod.spec.priority for pod in pods.values()), now=0)
        if plan is None or not self._hosts_hold(pods, plan.placements):
            return {}, []
        victims = [victim.uid for victim in plan.victims]
        for uid in victims:
            self._vacate(uid)
        return self._book_all(pods, plan.placements, len(pods)), victims

    def _hosts_hold(self, pods: Mapping[str, _Pod], placements: Mapping[str, Placement]) -> bool:
        """Preemption looks at cards alone, so it may put more of a gang on a node than the host can run."""
        together: dict[str, list[Host]] = {}
        for uid, placement in placements.items():
            together.setdefault(placement.node, []).append(pods[uid].host)
        return all(self.census.hosts.fitting(total(each), self.ledger.nodes[n].row) for n, each in together.items())

    def _book_all(self, pods: Mapping[str, _Pod], placements: Mapping[str, Placement], needed: int) -> dict[str, Place]:
        enough = placements if len(placements) == needed else {}
        return {uid: self._book(uid, pods[uid], placement) for uid, placement in enough.items()}

    def _book(self, uid: str, pod: _Pod, placement: Placement) -> Place:
        self.ledger.book(uid, placement.charge(uid))
        self.census.hosts.book(uid, placement.node, pod.host)
        if self._preemption:
            namespace, priority = pod.demand.scope.namespace, pod.template.pod.spec.priority
            self._planner.occupants.put(Occupant(namespace, uid, uid, placement.node, priority, pod.template.gang))
        return placement.node, [card.index for card in placement.cards]

    def _vacate(self, uid: str) -> None:
        self.ledger.book(uid, None)
        self.census.hosts.book(uid, "")
        self._planner.occupants.drop(uid)

    def _prepare(self, template: Template) -> _Pod:
        if template not in self._pods:
            demand, tables = self._vendors.demand(template.pod, self._policy), self.ledger.tables
            asks = [each.ask(tables[each.vendor.family]) for each in shapes_of(demand) if each.vendor.family in tables]
            shared = demand.scope.namespace in self.ledger.quotas.specs or any(r.vendor.pooled for r in demand.requests)
            host, liking = host_request(template.pod), self._preferences.of(template.pod)
            self._pods[template] = _Pod(
                template, demand, host, self._rows_for(template), liking, None if shared else asks
            )
        return self._pods[template]

    def _rows_for(self, template: Template) -> NDArray[np.bool_]:
        pinned = template.pinned_to in self.ledger.nodes
        if (key := template.pinned_to if pinned else msgspec.json.encode(template.constraints)) not in self._eligible:
            allowed = (node.metadata.name for node in self._fleet.nodes if template.constraints.allow(node))
            self._eligible[key] = np.zeros(len(self._names), bool)
            self._eligible[key][self.ledger.rows([template.pinned_to] if pinned else list(allowed))] = True
        return self._eligible[key]
