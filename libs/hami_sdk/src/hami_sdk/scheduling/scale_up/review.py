"""Finds the waiting pods that a new node would help, and that an autoscaler overlooks."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from msgspec.structs import replace

from hami_sdk.engine.constraints.rules import feasible
from hami_sdk.engine.ledger.ledger import NodeInfo
from hami_sdk.engine.node_fitter import NodeFitter
from hami_sdk.model.constraints import Constraints
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.scale_up.allowance import Allowance, Usages, estimate_usages
from hami_sdk.scheduling.scale_up.placeholder import Placeholder, terms_for_a_new_node
from hami_sdk.scheduling.scale_up.totals import Amounts, NodeTotals, Packing
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.pod_request import PodRequest

MAX_PLACEHOLDERS = 200
_NODES_PER_STEP = 200


class _Shape(NamedTuple):
    """Waiting pods that are alike."""

    pod_request: PodRequest
    constraints: Constraints
    pods: list[Pod]


class _Sample(NamedTuple):
    """One node, which stands for all of its instance type that have the same cards."""

    instance_type: str
    node: NodeInfo


class ScaleUpReview:
    """One review. The ledger may change between its steps, and the next review corrects what that has outdated."""

    def __init__(self, state: SchedulingState, totals: NodeTotals, instance_types: Mapping[str, str]) -> None:
        """`instance_types` has the instance type of each node that has one."""
        self._state, self._ledger, self._totals, self._instance_types = state, state.ledger, totals, instance_types
        self._packing = Packing(state.ledger, totals)
        self._allowance = Allowance(state.ledger)

    def run(self, waiting: Sequence[Pod]) -> Steps[list[Placeholder]]:
        """`waiting` has pods that kube-scheduler could not place, with the most important first."""
        shapes = yield from self._shapes(waiting)
        samples = (yield from self._samples()) if shapes else []
        by_namespace: dict[str, list[Placeholder]] = {}
        for shape in shapes:
            own = by_namespace.setdefault(shape.pod_request.scope.namespace, [])
            if len(own) < MAX_PLACEHOLDERS:
                own += yield from self._placeholders_of(shape, samples)
            yield
        # Namespaces take turns, so that one whose pods no autoscaler can help does not use up the placeholders.
        in_turns = chain.from_iterable(zip_longest(*filter(None, by_namespace.values())))
        return list(islice(filter(None, in_turns), MAX_PLACEHOLDERS))

    def _shapes(self, waiting: Sequence[Pod]) -> Steps[list[_Shape]]:
        shapes: dict[Hashable, _Shape] = {}
        for pod in waiting:
            yield
            try:
                pod_request, constraints = self._state.read_pod_request(pod), self._state.read_constraints(pod)
            except HamiError:  # No node would take it.
                continue
            if self._lacks_only_room(pod, pod_request, constraints):
                without_labels = constraints._replace(info=replace(constraints.info, labels=()))
                written = tuple(self._totals.written_by(pod).items())
                key = pod_request, without_labels, written, pod.metadata.uid in self._state.gangs.by_member
                shapes.setdefault(key, _Shape(pod_request, constraints, [])).pods.append(pod)
        return list(shapes.values())

    def _lacks_only_room(self, pod: Pod, pod_request: PodRequest, constraints: Constraints) -> bool:
        state, uid = self._state, pod.metadata.uid
        if not pod_request.requests or constraints.has_resource_claims or uid in state.reservations.by_uid:
            return False
        options = dict(pod_request.options)
        for request in pod_request.requests:
            if request.vendor.is_remote or any(options.get(wanted) for wanted, _ in request.vendor.id_selectors):
                return False  # It runs on cards that exist already.
        if (gang := state.gangs.by_member.get(uid)) and len(gang.pending) < state.gangs.needed(gang, pod):
            return False
        # A pod that kube-scheduler has never passed on to us may be waiting for its volumes.
        volumes, namespace = self._ledger.volumes, pod.metadata.namespace
        return uid in state.queue.by_uid or all(volumes.is_bound(namespace, claim) for claim in constraints.claims)

    def _samples(self) -> Steps[list[_Sample]]:
        samples: dict[Hashable, _Sample] = {}
        for number, node in enumerate(list(self._ledger.nodes.values())):
            cards = [card for in_pool in node.cards.values() for card in in_pool]
            # A node that has some trouble says nothing about a new one.
            if cards and not node.closed and all(c.healthy and not c.cordoned and not c.unbooked_memory for c in cards):
                hardware = tuple((card.model, card.mode, card.memory, card.slots) for card in cards)
                instance_type = self._instance_types.get(node.name, "")
                samples.setdefault((instance_type, hardware), _Sample(instance_type, node))
            if number % _NODES_PER_STEP == 0:
                yield
        return list(samples.values())

    def _placeholders_of(self, shape: _Shape, samples: Sequence[_Sample]) -> Steps[list[Placeholder]]:
        terms = terms_for_a_new_node(shape.constraints, self._ledger.volumes)
        if not terms:
            return []
        overlooked = self._overlooked(shape)
        if not overlooked or (yield from self._fits_now(shape)):
            return []
        fitting = yield from self._fitting_when_empty(shape.pod_request, samples)
        fitting_types = {each.instance_type for each in fitting}
        unfit_types = frozenset(each.instance_type for each in samples if each.instance_type) - fitting_types
        like_the_new_one = [each.node for each in fitting or samples]
        usages = estimate_usages(shape.pod_request, like_the_new_one)
        # If too few nodes come, single pods fill them and the rest ask again. A gang would leave them empty, and wait.
        is_gang = shape.pods[0].metadata.uid in self._state.gangs.by_member
        devices = self._device_amounts(estimate_usages(shape.pod_request, like_the_new_one, with_waste=is_gang))
        return [
            Placeholder(pod, shape.constraints, devices, terms, unfit_types)
            for pod in shape.pods[: min(overlooked, MAX_PLACEHOLDERS)]
            if self._allowance.take(shape.pod_request.scope, usages, like_the_new_one)
        ]

    def _overlooked(self, shape: _Shape) -> int:
        """Returns for how many of the pods an autoscaler adds no node. For the others, it needs no help."""
        written = self._totals.written_by(shape.pods[0])
        vendors = {request.vendor for request in shape.pod_request.requests}
        if not written.keys() <= {resource for vendor in vendors for resource in self._published(vendor)}:
            return len(shape.pods)
        return self._packing.add(written, len(shape.pods), feasible(self._ledger, shape.constraints))

    def _published(self, vendor: Vendor) -> Collection[str]:
        """Returns the vendor's resources that its nodes have. With no such node, it is those that we would publish."""
        names = [resource.name for resource in (vendor.count, vendor.memory, vendor.cores) if resource.name]
        table = self._ledger.tables.get(vendor.device_pool)
        if table is None or not table.listed.any():
            return names
        return [name for name in names if self._ledger.node_table.allocatable.get(name)]

    def _fits_now(self, shape: _Shape) -> Steps[bool]:
        """A gang's member may fit while its gang does not, so that says nothing."""
        state, pod = self._state, shape.pods[0]
        if pod.metadata.uid in state.gangs.by_member:
            return False
        pending = state.pending_pod(pod.metadata.uid, pod, shape.pod_request, list(self._ledger.nodes))
        allowed = feasible(self._ledger, shape.constraints)
        plan = yield from state.placer.place(pending.pod_request, pending.nodes, allowed=allowed)
        return plan.placement is not None

    def _fitting_when_empty(self, pod_request: PodRequest, samples: Sequence[_Sample]) -> Steps[list[_Sample]]:
        fitter, fitting = NodeFitter(self._ledger, pod_request, pod_request.requests), []
        for sample in samples:
            name = sample.node.name
            if (yield from fitter.fit(name, without=set(self._ledger.charges_on.get(name, ())))) is not None:
                fitting.append(sample)
            yield
        return fitting

    def _device_amounts(self, usages: Usages) -> Amounts:
        amounts: dict[str, int] = {}
        for vendor, usage in usages.items():
            totals = {
                vendor.count.name: usage.slots,
                vendor.memory.name: usage.memory // (vendor.memory.unit or 1),
                vendor.cores.name: usage.cores if vendor.cores_are_percent else 0,
            }
            amounts |= {name: totals[name] for name in self._published(vendor) if totals[name]}
        return amounts
