"""Where the replacements of some running pods would go, in room that is free while those pods still run."""

from collections.abc import Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from hami_sdk.engine.constraints.rules import NODE_RULES, feasible
from hami_sdk.engine.ledger.charge import Booking
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.placement import Placement, Placer
from hami_sdk.model.constraints import PodInfo
from hami_sdk.model.hosts import NO_HOST
from hami_sdk.model.pod_affinity import NO_POD_RULES
from hami_sdk.model.steps import Steps, T, run_one
from hami_sdk.scheduling.actions.allocate import plan_gang
from hami_sdk.scheduling.members import hardest_first
from hami_sdk.scheduling.moves.movable import MovablePods, Template
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.victims.running_pods import RunningPod
from hami_sdk.vendors.pod_request import QuotaScope

# A destination counts against no quota. The pod's own charge does, and after it the replacement's.
NO_QUOTA = QuotaScope("")
_MAX_PODS_PLACED_TOGETHER = 16


class PlannedMove(NamedTuple):
    """A running pod, and the place for its replacement."""

    pod: RunningPod
    workload: str
    template: Template
    placement: Placement

    @property
    def booking(self) -> Booking:
        """This is what holds the destination."""
        constraints = self.template.constraints
        placement = self.placement._replace(pod_request=replace(self.placement.pod_request, scope=NO_QUOTA))
        return placement.booking(self.pod.name, constraints.host, constraints.info)

    def still_stands(self, ledger: Ledger) -> bool:
        """For a destination that is booked, this is True if the replacement could still start there."""
        with Transaction(ledger) as transaction:
            # Another search may be trying a pod out there, in place of some that still run.
            transaction.leave_out(list(ledger.drafted), self.placement.node, self.pod.namespace)
            return self._has_room(ledger)

    def _has_room(self, ledger: Ledger) -> bool:
        node = ledger.nodes.get(self.placement.node)
        if node is None or node.out_of_service or not self.placement.still_stands(ledger):
            return False
        # kube-scheduler does not see a destination, and so may have given its CPU and memory to other pods.
        if node.name != self.pod.node and (ledger.hosts.free[:, node.row] < 0)[np.flatnonzero(self.booking.host)].any():
            return False
        return bool(feasible(ledger, self.template.constraints, NODE_RULES)[node.row])


class Destinations:
    """Finds destinations under kube-scheduler's rules too, and books them in a draft under their pods' UIDs."""

    def __init__(self, placer: Placer, movable: MovablePods, draft: Draft) -> None:
        self._placer, self._ledger, self._movable, self._draft = placer, placer.ledger, movable, draft

    def nodes_in_service(self) -> list[str]:
        return [self._ledger.by_row[row].name for row in np.flatnonzero(self._ledger.in_service).tolist()]

    def find_all(
        self, pods: Sequence[RunningPod], nodes: Sequence[str], kept_off: frozenset[int]
    ) -> Steps[tuple[list[PlannedMove], list[str]]]:
        """Places all of the pods, node by node. If it cannot, it returns no moves, and the UIDs of one node's pods."""
        by_node: dict[str, list[str]] = {}
        for pod in pods:
            by_node.setdefault(pod.node, []).append(pod.uid)
        moves: list[PlannedMove] = []
        for uids in by_node.values():
            if found := (yield from self.find(uids, nodes, kept_off)):
                moves += found
                continue
            for move in moves:
                self._draft.release(move.pod.uid)
                yield
            # The pods of an earlier node may have taken the only places that these have.
            may_retry = moves and len(pods) <= _MAX_PODS_PLACED_TOGETHER
            return (yield from self.find([pod.uid for pod in pods], nodes, kept_off)) if may_retry else [], uids
        return moves, []

    def find(self, uids: Sequence[str], nodes: Sequence[str], kept_off: frozenset[int]) -> Steps[list[PlannedMove]]:
        """Places all of these pods, or none. `kept_off` has the keys of cards that they must not use."""
        running, controlled = self._movable.running_pods.by_uid, self._movable.by_uid
        if not all(uid in running and uid in controlled for uid in uids):
            return []
        pods = {uid: (running[uid], controlled[uid]) for uid in uids}
        replacements = []
        for uid, (pod, its) in pods.items():
            pod_request, constraints = its.template
            # A policy that spreads would undo what the moves are for.
            packing = replace(pod_request, policy=pod_request.policy.packing(), held_cards=kept_off)
            replacements.append(PendingPod(uid, pod.name, packing, nodes, constraints))
        moves = []
        with Draft(self._ledger) as trial:
            steps = plan_gang(self._placer, trial, hardest_first(replacements), len(replacements))
            for uid, placement in (yield from self._with_only_cards_of(replacements, steps)).placements.items():
                pod, its = pods[uid]
                moves.append(PlannedMove(pod, its.workload, its.template, placement))
                trial.release(uid)
                self._draft.book(uid, moves[-1].booking)
                yield
        return moves

    def _with_only_cards_of(self, pods: Sequence[PendingPod], steps: Steps[T]) -> Steps[T]:
        """Runs each step as if those pods held their cards, and no quota, CPU, port or label.

        A replacement can wait until its own pod has given those up. If it waited for cards too, or for a pod on another
        node, two could wait for each other. So pods of several nodes give up only their quota.
        """
        ledger, uids = self._ledger, [pod.uid for pod in pods]
        is_one_node = len({ledger.booking_of(uid).node for uid in uids}) == 1
        labels_matter = any(_concerns_other_pods(pod.constraints.info) for pod in pods)
        namespaces = {pod.pod_request.scope.namespace for pod in pods}
        has_limits = any(map(ledger.holdings.limits, namespaces))
        with closing(steps):
            while True:
                with Transaction(ledger) as transaction:
                    for uid in uids if is_one_node else ():
                        held = ledger.booking_of(uid)
                        transaction.book(uid, held._replace(host=NO_HOST, info=None if labels_matter else held.info))
                    for namespace in namespaces:
                        transaction.remove_from_quotas(namespace, uids)
                    if has_limits:
                        transaction.remove_from_queues(uids)
                    finished = run_one(steps)
                if finished:
                    return finished.result
                yield


def _concerns_other_pods(info: PodInfo) -> bool:
    return bool(info.rules != NO_POD_RULES or info.host_ports or info.other_resources)
