"""What a leader stores of its moves, so that its successor can finish them and keeps to the same limits."""

from hami_sdk.engine.ledger.charge import Booking, Charge, DeviceAllocation
from hami_sdk.model.hosts import HostResources
from hami_sdk.model.objects import Model
from hami_sdk.model.request import Role
from hami_sdk.scheduling.moves.batches import UNDER_WAY, Batch, Move, Phase
from hami_sdk.scheduling.moves.destinations import NO_QUOTA
from hami_sdk.scheduling.moves.limits import PastMove
from hami_sdk.scheduling.moves.movable import MovablePods
from hami_sdk.scheduling.moves.tracker import SECONDS_FOR_AN_EVICTION, MoveTracker
from hami_sdk.scheduling.victims.running_pods import RunningPod
from hami_sdk.vendors.cards import DeviceUsage
from hami_sdk.vendors.registry import Vendors


class _Share(Model):
    vendor: str
    position: int
    role: Role
    card: str
    slots: int
    memory: int
    cores: int
    exclusive: bool = False
    mask: str = "0"  # It may have more bits than a number in JSON.


class _StoredMove(Model):
    batch: str
    cause: str
    namespace: str
    name: str
    uid: str
    source: str
    workload: str
    request: str
    node: str
    host: HostResources
    shares: list[_Share]
    neighbours: list[str] = []
    replacement: str = ""


class MoveRecord(Model):
    """The moves that are under way, and those that have ended lately, with their times in Unix seconds."""

    moves: list[_StoredMove] = []
    past: list[PastMove] = []


def record_of(tracker: MoveTracker, now: float, unix_now: float) -> MoveRecord:
    past = [move._replace(ended=round(move.ended - now + unix_now)) for move in tracker.history.past]
    return MoveRecord([_stored(move) for move in tracker.by_pod.values() if move.phase in UNDER_WAY], past)


def _stored(move: Move) -> _StoredMove:
    pod, destination, shares = move.pod, move.destination, []
    for each in destination.charge.allocations if destination.charge else ():
        usage = each.usage
        amounts = usage.slots, usage.memory, usage.cores, usage.exclusive, str(usage.mask)
        shares.append(_Share(each.vendor.word, each.position, each.role, each.card_id, *amounts))
    return _StoredMove(
        batch=move.batch.id,
        cause=move.batch.cause,
        namespace=pod.namespace,
        name=pod.name,
        uid=pod.uid,
        source=pod.node,
        workload=move.workload,
        request=move.request_key,
        node=destination.node,
        host=destination.host,
        shares=shares,
        neighbours=sorted(move.neighbours),
        replacement=move.replacement,
    )


def restore(
    record: MoveRecord, tracker: MoveTracker, movable: MovablePods, vendors: Vendors, now: float, unix_now: float
) -> None:
    """Holds the destinations again. No pod is evicted for a stored move: one that still runs after a while stays."""
    tracker.history.past.clear()
    tracker.history.past += (move._replace(ended=min(move.ended - unix_now, 0) + now) for move in record.past)
    for stored in record.moves:
        if stored.uid in tracker.by_pod:
            continue
        batch = tracker.batches.get(stored.batch) or Batch(stored.batch, stored.cause, is_inherited=True)
        batch.stopped = "the filter's leader has changed"
        pod = RunningPod(stored.namespace, stored.name, stored.uid, stored.source, priority=0)
        move = Move(batch, pod, stored.workload, stored.request, _booking(stored, vendors), may_be_evicted=True)
        move.phase, move.due = Phase.EVICTING, now + SECONDS_FOR_AN_EVICTION
        move.neighbours = frozenset(stored.neighbours)
        tracker.add(move, now)
        charges, replicas = movable.running_pods.ledger.charges, movable.replicas_of(move.workload)
        taken = {other.replacement for other in tracker.by_workload[move.workload]}
        arrived = sorted(uid for uid in replicas - move.neighbours - taken if charges[uid].node == stored.node)
        if replacement := stored.replacement if stored.replacement in replicas else next(iter(arrived), ""):
            tracker.note_replacement(
                move, replacement, charges[replacement].name, is_ready=movable.is_ready(replacement)
            )
        else:
            tracker.hold(move)


def _booking(stored: _StoredMove, vendors: Vendors) -> Booking:
    allocations = []
    for share in stored.shares:
        if vendor := vendors.by_word.get(share.vendor):
            mask = int(share.mask) if share.mask.isdecimal() else 0
            usage = DeviceUsage(share.slots, share.memory, share.cores, exclusive=share.exclusive, mask=mask)
            allocations.append(DeviceAllocation(vendor, share.position, share.role, stored.node, share.card, usage))
    return Booking(stored.node, stored.host, Charge(stored.name, NO_QUOTA, stored.node, tuple(allocations)))
