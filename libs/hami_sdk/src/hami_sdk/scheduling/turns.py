"""Whose turn it is. Room goes to the first waiting pod that fits it, whichever pod kube-scheduler asks about first."""

from collections.abc import Iterator
from contextlib import closing, suppress

from hami_sdk.engine.constraints.rules import feasible
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.assemble import reserve_gang
from hami_sdk.scheduling.holds import Claimant, hold_key
from hami_sdk.scheduling.queue import NEVER, QueuedPod
from hami_sdk.scheduling.state import SchedulingState

_SECONDS_FOR_A_TURN = 15  # This is more than kube-scheduler's longest back-off.


def serve_pods_ahead_of(state: SchedulingState, pod: Pod, now: float) -> bool:
    """Reserves room for the waiting pods that come before this one and fit. Returns whether there were any.

    It takes no longer than a call may, so with very many different pods waiting, only the first are served.
    """
    served: list[QueuedPod] = []
    if state.queue.groups:
        with closing(_serve(state, pod, now, served)) as steps:
            state.searches.run_briefly(steps)
    return bool(served)


def _serve(state: SchedulingState, pod: Pod, now: float, served: list[QueuedPod]) -> Steps[None]:
    queue, own_gang = state.queue, state.gangs.by_member.get(pod.metadata.uid)
    groups = {first.group for first in _first_of_each_group(state) if first.no_room_at != queue.generation}
    groups.discard(own_gang and own_gang.key)
    while groups:
        # Each reservation adds to what a namespace holds, and so may change the order.
        firsts = filter(None, (_first_of(state, group) for group in groups))
        first = min(firsts, key=lambda queued: queue.rank(queued.pod), default=None)
        if first is None or queue.rank(first.pod) >= queue.rank(pod):
            return
        if first.uid != pod.metadata.uid and (yield from _give_turn(state, first, now)):
            served.append(first)
        else:
            first.no_room_at = queue.generation
            groups.remove(first.group)
        yield


def _first_of_each_group(state: SchedulingState) -> Iterator[QueuedPod]:
    return filter(None, (_first_of(state, group) for group in state.queue.groups))


def _first_of(state: SchedulingState, group: object) -> QueuedPod | None:
    """A pod that has let its turn pass holds its group back, because kube-scheduler would refuse the others too."""
    for queued in state.queue.groups[group]:
        if queued.uid not in state.reservations.by_uid:
            return None if queued.has_had_turn else queued
    return None


def _give_turn(state: SchedulingState, queued: QueuedPod, now: float) -> Steps[bool]:
    if queued.uid in state.searches:
        return False
    gang = state.gangs.by_member.get(queued.uid)
    with suppress(HamiError):
        if gang and state.gangs.needed(gang, queued.pod) > 1:
            return gang.assembly is None and reserve_gang(state, queued.pod, now) is None
    pod = state.pending_pod(queued.uid, queued.pod, queued.pod_request, queued.nodes)
    allowed = feasible(state.ledger, pod.constraints)
    placement = (yield from state.placer.place(pod.pod_request, pod.nodes, pod.constraints, allowed)).placement
    if placement:
        state.reservations.reserve_ahead(pod, placement, now)
        state.reservations.by_uid[pod.uid].deadline = now + _SECONDS_FOR_A_TURN
        queued.has_had_turn, queued.tried_at = True, NEVER  # The next round of retries wakes it.
    return placement is not None


def reserve_gang_in_turn(state: SchedulingState, pod: Pod, now: float) -> str | None:
    """Like `reserve_gang`, but the pods that come before the gang are served first."""
    gang = state.gangs.by_member.get(pod.metadata.uid)
    if gang and gang.assembly is None and state.gangs.is_worth_planning(gang, now):
        needed = state.gangs.needed(gang, pod)
        if needed > 1 and not state.gangs.why_blocked(gang, needed, now):
            serve_pods_ahead_of(state, pod, now)
    return reserve_gang(state, pod, now)


def review_holds(state: SchedulingState, unix_now: float) -> Steps[None]:
    """Reviews the holds that exist, and tries one for a few of the first pods in line that have none."""
    holds, queue, now, slices_before = state.holds, state.queue, state.searches.now, state.searches.slices
    claimants = []
    for queued in holds.to_review(sorted(_first_of_each_group(state), key=lambda each: queue.rank(each.pod))):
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
