"""Cards reserved for pods that are not bound yet.

A reservation starts in a filter call, and expires if no bind comes. Once a bind has been *prepared*, its Binding may
land at any time, so the reservation neither moves nor expires. It then ends when the watch shows the pod bound or
gone, or after a fence.
"""

import math
from dataclasses import dataclass

from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.placement import Placement
from hami_sdk.engine.score.least_waste.workload import WorkloadStats


@dataclass(slots=True)
class Reservation:
    """The placement that is booked for one unbound pod."""

    uid: str
    name: str
    placement: Placement
    deadline: float  # The reservation is revoked then, after a fence if a bind was prepared.
    victims: frozenset[str] = frozenset()  # A preemptor waits for the pods with these UIDs to end.
    prepared_binds: int = 0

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

    def reserve(
        self, uid: str, name: str, placement: Placement, now: float, victims: frozenset[str] = frozenset()
    ) -> Reservation:
        """Replaces any earlier reservation. The pod must not be bound, and no Binding of it may still land."""
        self._ledger.book(uid, placement.booking(name, placement.pod_request.host))
        self._workload.expect(uid, placement.pod_request)
        reservation = self.by_uid[uid] = Reservation(uid, name, placement, now + self._timeout, victims)
        return reservation

    def extend(self, reservation: Reservation, now: float) -> None:
        reservation.deadline = now + self._timeout

    def release(self, uid: str) -> None:
        """Frees the cards. No Binding of the pod may still land."""
        if self.by_uid.pop(uid, None):
            self._ledger.release(uid)

    def release_unless_prepared(self, uid: str) -> None:
        if not self.has_prepared_bind(uid):
            self.release(uid)

    def forget(self, uid: str) -> None:
        """Drops the record of a pod that is bound or gone. The ledger must have the pod's real charge already."""
        self.by_uid.pop(uid, None)

    def has_prepared_bind(self, uid: str) -> bool:
        reservation = self.by_uid.get(uid)
        return reservation is not None and reservation.prepared_binds > 0

    def awaits_victims(self, uid: str) -> bool:
        reservation = self.by_uid.get(uid)
        return reservation is not None and any(victim in self._ledger.charges for victim in reservation.victims)

    def extend_for_preemptors(self, now: float) -> None:
        """A preemptor's timeout starts only once its victims have ended."""
        for uid, reservation in self.by_uid.items():
            if self.awaits_victims(uid):
                self.extend(reservation, now)

    def overdue(self, now: float) -> list[Reservation]:
        return [reservation for reservation in self.by_uid.values() if reservation.deadline <= now]

    def finish_revoking(self, reservation: Reservation, fenced_binds: int, now: float, *, keep_room: bool) -> None:
        """Ends a reservation whose first `fenced_binds` binds can no longer land. `keep_room` ends only the binds."""
        # A bind that was prepared during the fence may carry the version that the fence wrote, so it can still land.
        if self.by_uid.get(reservation.uid) is not reservation or reservation.prepared_binds != fenced_binds:
            return
        if keep_room:
            self.reserve(reservation.uid, reservation.name, reservation.placement, now, reservation.victims)
        else:
            self.release(reservation.uid)
