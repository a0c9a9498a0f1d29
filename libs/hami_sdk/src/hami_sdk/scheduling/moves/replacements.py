"""Hands a move's destination to the pod that replaces the one evicted."""

from collections.abc import Sequence

from msgspec.structs import replace

from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.actions.vacate import cards_of
from hami_sdk.scheduling.moves.batches import UNDER_WAY, Move, request_key
from hami_sdk.scheduling.moves.movable import workload_of
from hami_sdk.scheduling.moves.tracker import MoveTracker
from hami_sdk.scheduling.reservations import Reservation
from hami_sdk.scheduling.reserve import ReservationRefused
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.vendors.pod_request import PodRequest


def reserve_destination(
    state: SchedulingState, tracker: MoveTracker, pod: Pod, pod_request: PodRequest, nodes: Sequence[str], now: float
) -> None:
    """If the pod is a replacement, turns its destination into its reservation, which its filter call then confirms.

    Raises ReservationRefused if it must wait for the quota, CPU or ports of the pod that it replaces.
    """
    uid = pod.metadata.uid
    if state.reservations.has_prepared_bind(uid) or (move := _move_for(tracker, pod, pod_request, nodes)) is None:
        return
    ledger, name = state.ledger, move.destination.node
    pending, placement = state.pending_pod(uid, pod, pod_request, [name]), None
    if name in ledger.nodes and name in nodes:
        wanted = move.card_ids
        others = frozenset(card.key for card in cards_of(ledger.nodes[name]) if card.id not in wanted)
        with Transaction(ledger) as transaction:
            transaction.release(move.owner)
            transaction.release(uid)
            placement = state.placer.start_cycle(replace(pod_request, held_cards=others), [name]).best()
    if placement is None and move.pod.uid in ledger.charges:
        raise ReservationRefused(f"its place on {name} is held until the pod that it replaces has ended")
    # Without a placement the pod is placed like any other, and can have whatever of its destination is still of use.
    ledger.release(move.owner)
    move.replacement = uid
    if placement is not None:
        state.reservations.reserve_ahead(pending, placement, now)


def hold_again(tracker: MoveTracker, workload: str, released: Reservation) -> None:
    """A replacement whose bind has failed, or never came, keeps its destination for its next try."""
    placement = released.placement
    for move in tracker.by_workload.get(workload, ()):
        was_there = placement.node == move.destination.node and {card.id for card in placement.cards} == set(
            move.card_ids
        )
        if move.replacement == released.uid and was_there:
            tracker.hold(move)


def _move_for(tracker: MoveTracker, pod: Pod, pod_request: PodRequest, nodes: Sequence[str]) -> Move | None:
    """The replacement has another UID and mostly another name, so it is known by its controller and its request."""
    moves, meta = tracker.by_workload.get(workload_of(pod)), pod.metadata
    if not moves:
        return None
    if own := next((move for move in moves if move.replacement == meta.uid), None):  # Its bind has failed.
        return own
    key = request_key(pod_request)
    unclaimed = [move for move in moves if move.phase in UNDER_WAY and move.may_be_evicted and not move.replacement]
    return min(
        (move for move in unclaimed if move.request_key == key),
        key=lambda move: (move.pod.name != meta.name, move.destination.node not in nodes),
        default=None,
    )
