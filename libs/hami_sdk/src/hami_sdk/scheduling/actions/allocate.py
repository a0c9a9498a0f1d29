"""The allocate action: where a pod or a gang would go in the room that is free."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.placement import Placement, Placer, SchedulingCycle
from hami_sdk.engine.reasons import Refusal
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.queue import QueuedPod
from hami_sdk.scheduling.state import SchedulingState


class PodPlan(NamedTuple):
    """Where one pod would go, or why each of its nodes refuses it."""

    placement: Placement | None
    refusals: Sequence[Refusal | None]
    cycle: SchedulingCycle


class GangPlan(NamedTuple):
    """Where the members of a gang would go. Only a complete plan may be carried out."""

    placements: dict[str, Placement]  # The key is the UID.
    is_complete: bool


def plan_pod(placer: Placer, pod: PendingPod, *, with_refusals: bool = False) -> PodPlan:
    """The pod must hold nothing. Refusals take time to work out, so they are given only on request."""
    cycle = placer.start_cycle(pod.pod_request, pod.nodes)
    placement = cycle.best(pod.preference_scores)
    refusals = cycle.refusals() if with_refusals and placement is None else []
    return PodPlan(placement, refusals, cycle)


def plan_gang(placer: Placer, members: Iterable[PendingPod], needed: int) -> GangPlan:
    """Plans for the first `needed` members that fit together, or for as many as do. The members must hold nothing.

    Each member is read only once those before it are booked, so a generator may offer it the nodes that are left.
    """
    placements: dict[str, Placement] = {}
    with Transaction(placer.ledger) as transaction:
        for member in members:
            if len(placements) >= needed:
                continue
            if placement := placer.start_cycle(member.pod_request, member.nodes).best(member.preference_scores):
                placements[member.uid] = placement
                transaction.book(member.uid, placement.booking(member.name, member.host))
    return GangPlan(placements, is_complete=len(placements) >= needed)


def has_room(state: SchedulingState, queued: QueuedPod, searches: dict[Hashable, bool]) -> bool:
    """True if a filter call would now find the pod room. `searches` collects results, for equal pods to share."""
    if queued.uid in state.reservations.by_uid and not state.reservations.awaits_victims(queued.uid):
        return True
    key = queued.pod_request, id(queued.nodes)
    if key not in searches:
        searches[key] = state.placer.start_cycle(queued.pod_request, queued.nodes).best() is not None
    return searches[key]
