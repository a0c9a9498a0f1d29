"""Keeps kube-scheduler's preemption off the CPU and memory that one of our plans has cleared, which it cannot see."""

from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.actions.preempt import Proposal, nodes_taken_by_plans
from hami_sdk.scheduling.state import SchedulingState


class PostponedProposals:
    """A pod that was kept off a node is woken once the plans there are over, so that it can get other victims."""

    def __init__(self, state: SchedulingState) -> None:
        self._state = state
        self._by_node: dict[str, dict[str, Pod]] = {}  # The inner key is the UID.

    def leave_out_planned_nodes(self, pod: Pod, proposed: Proposal) -> Proposal:
        taken = nodes_taken_by_plans(self._state, pod, proposed)
        for node in taken:
            self._by_node.setdefault(node, {})[pod.metadata.uid] = pod
        return {node: uids for node, uids in proposed.items() if node not in taken}

    def take_pods_to_wake(self) -> list[Pod]:
        if not self._by_node:
            return []
        planned = {each.placement.node for each in self._state.reservations.planned.values() if each.victims}
        return [pod for node in sorted(self._by_node.keys() - planned) for pod in self._by_node.pop(node).values()]
