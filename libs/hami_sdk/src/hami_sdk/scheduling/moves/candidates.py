"""The running pods as one search for moves sees them, and what it has learnt about their destinations."""

import operator
from collections.abc import Collection, Iterable, Mapping, Sequence

from hami_sdk.scheduling.moves.movable import MovablePods, Template
from hami_sdk.scheduling.victims.running_pods import EXEMPT, LEAVING, Disruptions, RunningPod, RunningPods
from hami_sdk.vendors.pod_request import ContainerRequest

MOVABLE = 0  # Every pod that may move has this level, whatever its priority, since it loses no room.


class Candidates(RunningPods):
    """To the victims' planner, only the pods that may move can be victims."""

    def __init__(self, movable: MovablePods, left_alone: Mapping[str, str], staying: Collection[str] = ()) -> None:
        """No pod of a workload in `left_alone` moves, and none whose UID is in `staying`."""
        super().__init__(movable.running_pods.ledger)
        self.by_uid = movable.running_pods.by_uid
        self._movable, self._left_alone = movable, left_alone
        self.hopeless_nodes = frozenset[str]()
        self._failed_sets: list[frozenset[str]] = []
        self._too_large: list[tuple[Template, Collection[str]]] = []
        self._may_move = dict.fromkeys(staying, False)

    def rule_out_pods(self, uids: Iterable[str]) -> None:
        self._may_move.update(dict.fromkeys(uids, False))

    def rule_out_set(self, uids: Sequence[str]) -> None:
        """Takes pods of one node that must all move for the room to be made, and that have no destinations."""
        self._failed_sets.append(frozenset(uids))
        if len(uids) == 1:
            self._may_move[uids[0]] = False
        elif pod := self.by_uid.get(uids[0]):
            others = self.ledger.charges_on.get(pod.node, {}).keys() - uids
            if not any(self._may_move.get(uid) for uid in others):
                self.hopeless_nodes |= {pod.node}

    def rule_out_all_as_large_as(self, template: Template, except_on: Collection[str]) -> None:
        """The nodes in `except_on` lack only CPU or memory, which a pod that runs there would give back."""
        self._too_large.append((template, except_on))
        self._may_move = {uid: False for uid, may_move in self._may_move.items() if not may_move}

    def priorities_below(self, priority: int) -> list[int]:
        return [MOVABLE]

    def levels(self, uids: Iterable[str], unix_now: float) -> list[float]:
        def level(uid: str) -> float:
            if (pod := self.by_uid.get(uid)) is None:
                return EXEMPT
            if pod.leaves_by is not None:
                return LEAVING if self.is_leaving(uid, unix_now) else EXEMPT
            if uid not in self._may_move:
                self._may_move[uid] = self._judge(pod)
            return MOVABLE if self._may_move[uid] else EXEMPT

        return list(map(level, uids))

    def within_budgets(self, victims: Iterable[RunningPod], earlier: Disruptions | None = None) -> bool:
        """Moves take turns within a disruption budget, so it does not limit the size of a plan."""
        uids = {victim.uid for victim in victims}
        return not any(failed <= uids for failed in self._failed_sets)

    def _judge(self, running: RunningPod) -> bool:
        if self._movable.why_not(running.uid):
            return False
        pod = self._movable.by_uid[running.uid]
        if pod.workload in self._left_alone:
            return False
        for other, except_on in self._too_large:
            if running.node not in except_on and _needs_as_many_cards(pod.template, other):
                needs_as_much_host = all(map(operator.ge, pod.template.constraints.host, other.constraints.host))
                if needs_as_much_host or not except_on:
                    return False
        return True


def _needs_as_many_cards(pod: Template, other: Template) -> bool:
    """True if no node has cards for the pod, and admits it, unless it also has them for the other."""
    own, others = pod.pod_request, other.pod_request
    return (
        len(own.requests) == len(others.requests)
        and all(map(_is_as_large, own.requests, others.requests))
        and (own.options, own.policy.mutex) == (others.options, others.policy.mutex)
        and (pod.constraints.node_rules, pod.constraints.claims)
        == (other.constraints.node_rules, other.constraints.claims)
    )


def _is_as_large(request: ContainerRequest, other: ContainerRequest) -> bool:
    own, others = request.quantities, other.quantities
    if (
        own.count < others.count
        or own.memory < others.memory
        or own.percent < others.percent
        or own.cores < others.cores
    ):
        return False
    is_same_unit = bool(own.memory) == bool(others.memory)
    return is_same_unit and (request.vendor, request.role, own.detail) == (other.vendor, other.role, others.detail)
