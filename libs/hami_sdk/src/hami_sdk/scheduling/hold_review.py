"""Picks the waiting pods and gangs that may need a hold, and has their holds reviewed."""

from contextlib import suppress

from hami_sdk.model.errors import HamiError
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.holds import Claimant, hold_key
from hami_sdk.scheduling.queue import QueuedPod
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.turns import in_line


def review_holds(state: SchedulingState, unix_now: float) -> Steps[None]:
    """Reviews the holds that exist, and tries one for a few of the first pods in line that have none."""
    holds, queue, now, slices_before = state.holds, state.queue, state.searches.now, state.searches.slices
    claimants = []
    for queued in holds.to_review((yield from in_line(state)), queue):
        with suppress(HamiError):
            if claimant := (yield from _claimant(state, queued)):
                claimants.append(claimant)
    yield from holds.review(claimants, now, unix_now)
    if holds.take_opened_nodes():
        queue.advance_generation()
    elif any(claimant.needed > 1 for claimant in claimants) and state.searches.slices != slices_before:
        state.gangs.note_discarded_draft()


def _claimant(state: SchedulingState, queued: QueuedPod) -> Steps[Claimant | None]:
    """Returns None for a pod that lacks more than room."""
    if state.ledger.quotas.excess(queued.pod_request):
        return None
    gang = state.gangs.by_member.get(queued.uid)
    needed = state.gangs.needed(gang, queued.pod) if gang else 1
    if state.fairness.limit_in_the_way(queued.pod_request, needed):
        return None
    if gang and needed > 1:
        if gang.assembly or state.gangs.why_blocked(gang, needed, state.searches.now):
            return None
        members = yield from state.pending_members(gang, first=queued.uid)
    else:
        members = [state.pending_pod(queued.uid, queued.pod, queued.pod_request, queued.nodes)]
    # The pods that it waits for give back CPU and memory too, so nodes that kube-scheduler has not offered may do.
    everywhere = list(state.ledger.nodes)
    members = [member._replace(nodes=everywhere) for member in members]
    return Claimant(hold_key(queued.uid, queued.pod), members, needed, queued.pod.spec.priority, queued.waiting_since)
