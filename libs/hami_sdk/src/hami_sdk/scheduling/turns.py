"""Whose turn it is. Room goes to the first waiting pod that fits it, whichever pod kube-scheduler asks about first."""

import bisect
import heapq
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import closing, suppress
from operator import itemgetter

from hami_sdk.engine.constraints.rules import feasible
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.assemble import reserve_gang
from hami_sdk.scheduling.offers import offer_may_be_outdated
from hami_sdk.scheduling.queue import NEVER, QueuedPod, Rank
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.vendors.pod_request import PodRequest

_SECONDS_FOR_A_TURN = 15  # This is more than kube-scheduler's longest back-off.
_SECONDS_AFTER_A_MISSED_TURN = 300
_GROUPS_PER_STEP = 200


def serve_pods_ahead_of(state: SchedulingState, pod: Pod, pod_request: PodRequest, now: float) -> bool:
    """Reserves room for the waiting pods that come before this one and fit. Returns whether there were any.

    It takes no longer than a call may, so with very many different pods waiting, only the first are served.
    """
    served: list[QueuedPod] = []
    if state.queue.groups:
        with closing(_serve(state, pod, pod_request, now, served)) as steps:
            state.searches.run_briefly(steps)
    return bool(served)


def _serve(
    state: SchedulingState, pod: Pod, pod_request: PodRequest, now: float, served: list[QueuedPod]
) -> Steps[None]:
    queue, own_gang = state.queue, state.gangs.by_member.get(pod.metadata.uid)

    def may_fit(first: QueuedPod) -> bool:
        return first.no_room_at != queue.generation and not (own_gang and first.group == own_gang.key)

    line = deque((yield from in_line(state, may_fit)))
    while line and queue.rank_of(line[0]) < queue.rank(pod, pod_request):
        first = line.popleft()
        if first.uid != pod.metadata.uid and (yield from _give_turn(state, first, now)):
            served.append(first)
            line = deque((yield from in_line(state, may_fit)))  # Its reservation may have changed the order.
        else:
            first.no_room_at = queue.generation
        yield


def in_line(state: SchedulingState, is_wanted: Callable[[QueuedPod], bool] = bool) -> Steps[list[QueuedPod]]:
    """Returns the first pod of each group, in the order of their turns."""
    groups, rank = list(state.queue.groups), itemgetter(0)
    runs: list[list[tuple[Rank, QueuedPod]]] = []
    # Thousands of groups are too many to sort in one step, so they are sorted in runs, which are then merged.
    for start in range(0, len(groups), _GROUPS_PER_STEP):
        if start:
            yield
        firsts = filter(None, (first_of_group(state, group) for group in groups[start : start + _GROUPS_PER_STEP]))
        runs.append(sorted(((state.queue.rank_of(first), first) for first in firsts if is_wanted(first)), key=rank))
    line: list[QueuedPod] = []
    for _, first in heapq.merge(*runs, key=rank):
        line.append(first)
        if len(line) % _GROUPS_PER_STEP == 0:
            yield
    return line


def place_in_line(state: SchedulingState, queued: QueuedPod) -> Steps[int]:
    """The first has place 1. The order of queues and namespaces changes with each placement, so it is only a guide."""
    queue, rank, place = state.queue, state.queue.rank_of(queued), 1
    for count, (group, members) in enumerate(list(queue.groups.items()), start=1):
        if group == queued.group:
            place += members.index(queued) if queued in members else 0
        elif members and queue.rank_of(members[0]) < rank:
            # The pods of a group differ only in age, and are about in order of it.
            place += bisect.bisect_left(members, rank, key=queue.rank_of)
        if count % _GROUPS_PER_STEP == 0:
            yield
    return place


def first_of_group(state: SchedulingState, group: Hashable) -> QueuedPod | None:
    """A pod that has let its turn pass holds its group back, because kube-scheduler would refuse the others too."""
    for queued in state.queue.groups.get(group, ()):
        if not (queued.uid in state.reservations.by_uid or queued.lacks_more_than_room):
            return queued if state.searches.now >= queued.next_turn_at else None
    return None


def _give_turn(state: SchedulingState, queued: QueuedPod, now: float) -> Steps[bool]:
    if queued.uid in state.searches:
        return False
    gang = state.gangs.by_member.get(queued.uid)
    with suppress(HamiError):
        if gang and state.gangs.needed(gang, queued.pod) > 1:
            return gang.assembly is None and reserve_gang(state, queued.pod, now) is None
    nodes = list(state.ledger.nodes) if offer_may_be_outdated(state, queued, now) else queued.nodes
    pod = state.pending_pod(queued.uid, queued.pod, queued.pod_request, nodes)
    allowed = feasible(state.ledger, pod.constraints)
    placement = (yield from state.placer.place(pod.pod_request, pod.nodes, pod.constraints, allowed)).placement
    if placement:
        state.reservations.reserve_ahead(pod, placement, now)
        state.reservations.by_uid[pod.uid].deadline = now + _SECONDS_FOR_A_TURN
        queued.next_turn_at = now + _SECONDS_AFTER_A_MISSED_TURN
        queued.tried_at = NEVER  # The next round of retries wakes it.
    return placement is not None


def reserve_gang_in_turn(state: SchedulingState, pod: Pod, now: float) -> str | None:
    """Like `reserve_gang`, but the pods that come before the gang are served first."""
    gang = state.gangs.by_member.get(pod.metadata.uid)
    if gang and gang.assembly is None and state.gangs.is_worth_planning(gang, now):
        needed = state.gangs.needed(gang, pod)
        member = gang.pending.get(pod.metadata.uid)
        if member and needed > 1 and not state.gangs.why_blocked(gang, needed, now):
            serve_pods_ahead_of(state, pod, member.pod_request, now)
    return reserve_gang(state, pod, now)
