"""What an explanation says about the moves that would let a pod in."""

from hami_scheduler_filter.control.moves.defragmenter import Defragmenter
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.explain import words
from hami_sdk.explain.findings import Explanation, PodUsage, Remedy, State
from hami_sdk.scheduling.actions.move import MovePlan
from hami_sdk.scheduling.queue import QueuedPod


def add_moves(found: Explanation, queued: QueuedPod, defragmenter: Defragmenter, ledger: Ledger) -> None:
    """A move comes first among the remedies, since it takes nothing from the pod and no room from the others."""
    if plan := defragmenter.plan_under_way(queued):
        if pods := _still_there(plan, ledger):
            node = _node_for(queued, plan)
            found.state, found.summary = State.WAITING, f"Pods are being moved to make room for it on {node}."
            found.node, found.granted = "", []
            found.remedies = [Remedy("wait", words.about_pods("wait", pods), node, 0, pods=pods)]
    elif found.state is State.WAITING and (finding := defragmenter.finding_for(queued)):
        if finding.plan and (pods := _still_there(finding.plan, ledger)):
            node = _node_for(queued, finding.plan)
            found.remedies.insert(0, Remedy("move", words.about_pods("move", pods), node, 0, pods=pods))
        if finding.note:
            found.notes.append(finding.note)


def _still_there(plan: MovePlan, ledger: Ledger) -> list[PodUsage]:
    return [PodUsage(move.pod.namespace, move.pod.name) for move in plan.moves if move.pod.uid in ledger.charges]


def _node_for(queued: QueuedPod, plan: MovePlan) -> str:
    """The plan may have been made for another pod like it."""
    return plan.placements.get(queued.uid, plan.placements[plan.members[0].uid]).node
