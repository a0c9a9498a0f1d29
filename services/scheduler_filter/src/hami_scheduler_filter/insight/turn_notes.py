"""What an explanation says about a waiting pod's place in line, its hold and its queue."""

from collections.abc import Iterator

from hami_scheduler_filter.control.queue_controller import QueueController
from hami_sdk.engine.ledger.holdings import PARTS_OF_A_CARD
from hami_sdk.engine.reasons import Reason
from hami_sdk.explain.findings import Explanation, Remedy, State
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.holds import hold_key
from hami_sdk.scheduling.queue import QueuedPod, ReclaimDelay
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.turns import place_in_line

_DELAYS = {
    ReclaimDelay.MIN_RUNTIME: "The pods that it could reclaim are younger than their queue's minRuntime.",
    ReclaimDelay.TURNOVER: "Pods are ending often enough to make room for it, so nobody is evicted yet.",
}


class TurnNotes:
    """Adds to explanations what only the leader's scheduling state knows."""

    def __init__(self, state: SchedulingState, queues: QueueController, *, reclaims: bool) -> None:
        self._state, self._queues, self._reclaims = state, queues, reclaims

    def add_limit(self, found: Explanation, pod: Pod) -> None:
        """If a queue's limit keeps the pod off every card that it could use, that is what it waits for."""
        if found.state is not State.WAITING or all(each.reason != Reason.QUEUE_LIMIT for each in found.obstacles):
            return
        try:
            pod_request = self._state.read_pod_request(pod)
        except HamiError:
            return
        if limit := self._state.fairness.limit_in_the_way(pod_request):
            what, held = f"{limit.model} cards".strip(), limit.parts - limit.left
            found.summary = f"Queue {limit.queue} holds {_cards(held)} {what}, and its limit is {_cards(limit.parts)}."
            needed = held + min(self._state.fairness.request_of(pod_request).parts.values())
            text = f"raise that limit of queue {limit.queue} to {_cards(needed)}, if there is room for the pod"
            found.remedies.append(Remedy("quota", text, "", 1))

    def add_turn(self, found: Explanation, queued: QueuedPod) -> Steps[None]:
        place = yield from place_in_line(self._state, queued)
        if place > 1 or self._state.fairness.has_queues:
            waiting = max(len(self._state.queue.by_uid), place)
            found.notes.append(
                f"It is number {place:,} of {waiting:,} in line. Room goes to the first pod that fits it."
            )
        found.notes += filter(None, [self.about_hold(queued), *self._about_its_queue(queued)])

    def about_hold(self, queued: QueuedPod) -> str:
        if (hold := self._state.holds.by_key.get(hold_key(queued.uid, queued.pod))) is None:
            return ""
        nodes = hold.nodes[0] if len(hold.nodes) == 1 else f"{len(hold.nodes)} nodes"
        cards = "1 card is" if len(hold.cards) == 1 else f"{len(hold.cards)} cards are"
        return f"{cards} held for it on {nodes}. Pods that must end there first: {len(hold.awaited)}."

    def _about_its_queue(self, queued: QueuedPod) -> Iterator[str]:
        fairness, namespace = self._state.fairness, queued.pod.metadata.namespace
        if not (name := fairness.queue_of(namespace)):
            if fairness.has_queues:
                yield f"Namespace {namespace} belongs to no Queue, so nothing is reclaimed for it."
            return
        if (status := self._queues.statuses.get(name)) is None:
            return
        guarantee = f"its guarantee is {status.guarantee:g}, and " if status.guarantee else ""
        held = "1 card" if status.used == 1 else f"{status.used:g} cards"
        yield f"Its queue {name} holds {held}; {guarantee}its fair share is {status.fair_share:g}."
        if queued.uid in self._state.reservations.by_uid:
            return
        if status.used >= max(status.fair_share, status.guarantee):
            yield "The queue has what it is due, so the pod waits for others to end."
        else:
            yield self._why_not_reclaimed(queued)

    def _why_not_reclaimed(self, queued: QueuedPod) -> str:
        if queued.pod.spec.preemption_policy == "Never":
            return "Nothing is reclaimed for it, because its preemptionPolicy is Never."
        if not self._reclaims:
            return "Nothing is reclaimed for it, because the filter runs with --reclaim=false."
        # Only the first pod of a group tries, and does so for the others too.
        tried = (each.reclaim_delay for each in self._state.queue.groups.get(queued.group, ()))
        if delay := next(filter(None, tried), None):
            return _DELAYS[delay]
        return (
            "No pods that may be reclaimed would make room for it. A queue keeps what it is due, and pods of no queue, "
            "exempt pods and those that a disruption budget protects are never taken."
        )


def _cards(parts: int) -> str:
    return f"{round(parts / PARTS_OF_A_CARD, 2):g}"
