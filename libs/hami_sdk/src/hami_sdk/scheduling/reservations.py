"""Cards reserved for pods that are not bound yet.

A reservation starts in a filter call or a plan, and expires if no bind comes. Once a bind has been *prepared*, its
Binding may land at any time, so the reservation neither moves nor expires. It then ends when the watch shows the pod
bound or gone, or after a fence.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.placement import Placement
from hami_sdk.engine.score.least_waste.workload import WorkloadStats
from hami_sdk.scheduling.pending import PendingPod

# Before it binds a pod, kube-scheduler waits this long for its volumes, and as long for the devices of its claims.
_PREBIND_TIMEOUT = 600


class AwaitedPods:
    """The pods that must end before the preemptors of one plan can be bound."""

    def __init__(self, ledger: Ledger, uids: Iterable[str], *, are_moved: bool = False) -> None:
        self._ledger, self.uids = ledger, sorted(uids)
        self.are_moved = are_moved  # Their replacements will take the quota that they give back.

    def any_left(self) -> bool:
        # Every member of a gang asks, so the pods that have ended are looked at only once.
        while self.uids and self.uids[-1] not in self._ledger.charges:
            self.uids.pop()
        return bool(self.uids)


@dataclass(slots=True)
class Reservation:
    """The placement that is booked for one unbound pod."""

    pod: PendingPod
    placement: Placement
    created: float
    deadline: float  # The reservation is revoked then, after a fence if a bind was prepared.
    victims: AwaitedPods | None = None
    prepared_binds: int = 0

    @property
    def uid(self) -> str:
        return self.pod.uid

    @property
    def name(self) -> str:
        return self.pod.name

    @property
    def namespace(self) -> str:
        return self.placement.pod_request.scope.namespace

    @property
    def is_called_off(self) -> bool:
        return self.deadline == -math.inf

    def make_overdue(self) -> None:
        self.deadline = -math.inf


class Reservations:
    """Books reservations in the ledger, and ends them."""

    def __init__(self, ledger: Ledger, workload: WorkloadStats, timeout: float) -> None:
        self._ledger, self._workload, self._timeout = ledger, workload, timeout
        self.by_uid: dict[str, Reservation] = {}
        # These were made by a plan, and kube-scheduler has not been given their nodes yet, so it cannot see them.
        self.planned: dict[str, Reservation] = {}
        self.on_released: list[Callable[[Reservation], None]] = []  # These run before any other pod can have the cards.
        self.term = 0  # It grows when all are released, so that a search which has reserved a part does not go on.

    def reserve(self, pod: PendingPod, placement: Placement, now: float) -> Reservation:
        """Replaces any earlier reservation. The pod must not be bound, and no Binding of it may still land."""
        self._ledger.book(pod.uid, pod.booking(placement))
        self._workload.expect(pod.uid, placement.pod_request)
        self.planned.pop(pod.uid, None)
        reservation = self.by_uid[pod.uid] = Reservation(pod._replace(nodes=()), placement, now, now + self._timeout)
        return reservation

    def reserve_ahead(
        self, pod: PendingPod, placement: Placement, now: float, victims: AwaitedPods | None = None
    ) -> None:
        """Like `reserve`, but outside a filter call. The pod's next call confirms it."""
        reservation = self.planned[pod.uid] = self.reserve(pod, placement, now)
        reservation.victims = victims

    def confirm(self, reservation: Reservation, now: float) -> None:
        self.planned.pop(reservation.uid, None)
        reservation.victims, reservation.created = None, now
        self.extend(reservation, now)

    def extend(self, reservation: Reservation, now: float) -> None:
        reservation.deadline = now + self._timeout

    def extend_unprepared(self, uids: Iterable[str], now: float) -> None:
        for reservation in filter(None, map(self.by_uid.get, uids)):
            if not reservation.prepared_binds:
                self.extend(reservation, now)

    def release(self, uid: str) -> None:
        """Frees the cards. No Binding of the pod may still land."""
        if reservation := self.by_uid.get(uid):
            self.forget(uid)
            self._ledger.release(uid)
            for listener in self.on_released:
                listener(reservation)

    def release_all(self) -> None:
        """This is for a leader that steps down."""
        self.term += 1
        for uid in list(self.by_uid):
            self.release(uid)

    def release_unless_prepared(self, uid: str) -> None:
        if not self.has_prepared_bind(uid):
            self.release(uid)

    def forget(self, uid: str) -> None:
        """Drops the record of a pod that is bound or gone. The ledger must have the pod's real charge already."""
        self.by_uid.pop(uid, None)
        self.planned.pop(uid, None)

    def has_prepared_bind(self, uid: str) -> bool:
        reservation = self.by_uid.get(uid)
        return reservation is not None and reservation.prepared_binds > 0

    def awaits_victims(self, uid: str) -> bool:
        reservation = self.by_uid.get(uid)
        return reservation is not None and reservation.victims is not None and reservation.victims.any_left()

    def victims_for(self, namespace: str) -> set[str]:
        """Returns the pods that are giving their quota up to that namespace's preemptors, which count already."""
        plans = {each.victims for each in self.planned.values() if each.victims and each.namespace == namespace}
        return {uid for victims in plans if not victims.are_moved for uid in victims.uids}

    def still_stands(self, reservation: Reservation) -> bool:
        """Like `Placement.still_stands`, for a pod whose victims, if any, have ended.

        Until another plan's victims have ended, they and their preemptors both count against cards, quotas and limits.
        Only the victims run, so the preemptors are left out here, as drafts are. Each is checked before its own bind.
        """
        placement = reservation.placement
        if placement.still_stands(self._ledger):
            return True
        preemptors = [uid for uid in self.planned if uid != reservation.uid and self.awaits_victims(uid)]
        with Transaction(self._ledger) as transaction:
            transaction.leave_out([*preemptors, *self._ledger.drafted], placement.node, reservation.namespace)
            return placement.still_stands(self._ledger)

    def extend_while_waiting(self, now: float) -> None:
        """A timeout starts only once the pod's victims have ended, and once its volumes are ready."""
        waiting = (
            uid for uid, each in self.by_uid.items() if self.awaits_victims(uid) or self._may_be_in_prebind(each, now)
        )
        self.extend_unprepared(waiting, now)

    def _may_be_in_prebind(self, reservation: Reservation, now: float) -> bool:
        if reservation.uid in self.planned or now > reservation.created + _PREBIND_TIMEOUT:
            return False
        constraints, volumes = reservation.pod.constraints, self._ledger.volumes
        has_volumes = all(volumes.is_bound(reservation.namespace, claim) for claim in constraints.claims)
        return constraints.has_resource_claims or not has_volumes

    def overdue(self, now: float) -> list[Reservation]:
        return [reservation for reservation in self.by_uid.values() if reservation.deadline <= now]

    def finish_revoking(self, reservation: Reservation, fenced_binds: int, now: float, *, keep_room: bool) -> None:
        """Ends a reservation whose first `fenced_binds` binds can no longer land. `keep_room` ends only the binds."""
        # A bind that was prepared during the fence may carry the version that the fence wrote, so it can still land.
        if self.by_uid.get(reservation.uid) is not reservation or reservation.prepared_binds != fenced_binds:
            return
        if keep_room:
            self.reserve_ahead(reservation.pod, reservation.placement, now, reservation.victims)
        else:
            self.release(reservation.uid)
