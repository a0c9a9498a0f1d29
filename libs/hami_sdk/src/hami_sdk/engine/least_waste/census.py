"""What least-waste knows beyond the ledger: the hosts and the mix. Like the ledger, it is rebuilt from the cluster."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np

from hami_sdk.engine.least_waste.appraisal import Appraisal
from hami_sdk.engine.least_waste.mix import Mix, lasting_requests
from hami_sdk.engine.least_waste.prices import Floats
from hami_sdk.engine.least_waste.stranded import stranded
from hami_sdk.engine.ledger import Ledger
from hami_sdk.engine.placement import Placer
from hami_sdk.engine.preferences import Liking
from hami_sdk.engine.screen import Screen
from hami_sdk.model.demand import Demand
from hami_sdk.model.errors import ErrInvalidDeviceRequest, HamiError
from hami_sdk.model.hosts import NO_HOST, Host, Hosts, host_request
from hami_sdk.model.objects import Node, Pod
from hami_sdk.model.steps import Steps, finish
from hami_sdk.vendors.registry import Vendors

T = TypeVar("T")
_RANK_PER_CARD = 10  # so that ranks weigh about as much as the other policies' against a vendor's bonus


def _or_nothing(read: Callable[[T], Host], source: T) -> Host:
    """The API server takes quantities like 1e10000, which we do not read. Anyone's pod may have one."""
    try:
        return read(source)
    except HamiError:
        return NO_HOST


class Census:
    def __init__(self, ledger: Ledger, vendors: Vendors) -> None:
        self._ledger, self._vendors = ledger, vendors
        self.hosts, self.mix = Hosts(), Mix()
        self._appraisals: dict[str, Appraisal] = {}  # by family; made only once a pod asks for the policy

    def put_node(self, node: Node) -> None:
        """After the ledger has it."""
        books = self._ledger.nodes[node.metadata.name]
        self.hosts.put_node(
            books.name, books.row, len(self._ledger.by_row), _or_nothing(Host.of, node.status.allocatable)
        )

    def observe(self, pod: Pod) -> None:
        """A bound pod of any scheduler, after the ledger has its charge."""
        uid, host = pod.metadata.uid, _or_nothing(host_request, pod)
        self.hosts.book(uid, pod.spec.node_name, host)
        if uid in self._ledger.charges and uid not in self.mix:
            with suppress(ErrInvalidDeviceRequest):
                self.mix.add(uid, self._vendors.demand(pod), host)

    def expect(self, uid: str, demand: Demand, node: str = "") -> None:
        """A pod that waits, or has been given a node. Other policies' pods count once bound or turned away."""
        if demand.policy.least_waste:
            self.hosts.book(uid, node, demand.host)
            self.mix.add(uid, demand, demand.host)

    def turned_away(self, uid: str, pod: Pod, demand: Demand) -> None:
        """Room that a waiting pod cannot use is stranded, whatever its policy."""
        if uid not in self.mix:
            self.mix.add(uid, demand, _or_nothing(host_request, pod))

    def forget(self, uid: str) -> None:
        self.hosts.book(uid, "")
        self.mix.remove(uid)

    def advise(self, demand: Demand, screens: Sequence[Screen]) -> Floats:
        """The engine's `Advisor`."""
        lasting, waste = lasting_requests(demand), np.zeros(len(self._ledger.by_row))
        for family in self._ledger.tables:
            if family not in self._appraisals:
                self._appraisals[family] = Appraisal(family, self._ledger, self.mix, self.hosts)
            if (appraisal := self._appraisals[family]).refresh():
                own = [screen for screen in screens if screen.ask.vendor.family == family]
                for screen in own:
                    screen.ask.waste = appraisal.waste_on_card(screen.ask)
                own = [screen for screen in own if screen.ask.request in lasting]
                waste += appraisal.waste(own, demand.host)
        return (-_RANK_PER_CARD * waste).round(5)  # so that sums which differ only by rounding tie

    def steer(
        self, uid: str, demand: Demand, nodes: Sequence[str], placer: Placer, liking: Liking | None = None
    ) -> Sequence[str]:
        """For a pod without devices: the nodes where it does the least harm, for kube-scheduler to choose from."""
        self.forget(uid)
        if not (self.mix and nodes):
            return nodes
        rows, has_cards = self._ledger.rows(nodes), np.zeros(len(self._ledger.by_row), bool)
        for table in self._ledger.tables.values():
            has_cards |= table.listed.any(axis=0)
        liked = True if liking is None else liking[rows] == liking[rows].max()
        if harmless := np.flatnonzero(liked & ~has_cards[rows]).tolist():
            return [nodes[i] for i in harmless]
        if (placement := placer.offer(demand, nodes).best(liking)) is None:
            return nodes
        self.expect(uid, demand, placement.node)
        return [placement.node]

    def stranded(self) -> dict[str, float]:
        """By family, in cards: the free room that the mix cannot reach."""
        return finish(self.survey())

    def survey(self) -> Steps[dict[str, float]]:
        """`stranded`, a shape at a time."""
        found = {}
        for family, table in list(self._ledger.tables.items()):
            found[family] = yield from stranded(family, table, self.mix, self.hosts)
        return found
