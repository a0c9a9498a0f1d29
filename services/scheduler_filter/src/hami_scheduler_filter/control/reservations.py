"""Cards held for pods that are not bound yet.

A reservation starts in a filter call and expires if no bind comes. Once *claimed*, a Binding for it may land at any
time, so it never moves or expires. It ends when the watch shows the pod bound or gone, or after a fence.
"""

import asyncio
import logging
from dataclasses import dataclass

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.ha.fences import fence
from hami_sdk.engine.placement import Placement
from hami_sdk.kube.api import Api, ApiError
from hami_sdk.kube.watch import Ref

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_SWEEPS = 1


@dataclass(slots=True)
class Reservation:
    """The placement that is held for one unbound pod."""

    pod: Ref
    placement: Placement
    due: float  # on the event loop's clock: when it expires or, if claimed, is fenced
    claims: int = 0
    victims: frozenset[str] = frozenset()  # for a preemptor: the pods whose room it is, by UID


class Reservations:
    """Books reservations in the ledger, and ends them."""

    def __init__(self, api: Api, cache: ClusterCache, timeout: float) -> None:
        self._api, self._cache, self._ledger, self._timeout = api, cache, cache.ledger, timeout
        self.by_uid: dict[str, Reservation] = {}
        # The cache has put the right charge in the ledger by then.
        cache.on_bound.append(lambda pod: self._forget(pod.metadata.uid))
        cache.on_gone.append(lambda pod: self._forget(pod.uid))

    def hold(self, pod: Ref, placement: Placement) -> Reservation:
        """For a pod that is neither bound nor claimed."""
        self._ledger.book(pod.uid, placement.booking(pod.name, placement.pod_request.host))
        self._cache.workload.expect(pod.uid, placement.pod_request)
        reservation = self.by_uid[pod.uid] = Reservation(pod, placement, self._due())
        return reservation

    def extend(self, reservation: Reservation) -> None:
        reservation.due = self._due()

    def release(self, uid: str) -> None:
        """Only for a reservation that no Binding can follow any more."""
        if self.by_uid.pop(uid, None):
            self._ledger.release(uid)

    def release_unclaimed(self, uid: str) -> bool:
        """False if it is claimed, and so stands."""
        if (reservation := self.by_uid.get(uid)) and reservation.claims:
            return False
        self.release(uid)
        return True

    def awaits_victims(self, uid: str) -> bool:
        reservation = self.by_uid.get(uid)
        return reservation is not None and any(victim in self._ledger.charges for victim in reservation.victims)

    async def revoke(self, reservation: Reservation, *, keep_room: bool = False) -> str:
        """Ends it, unless its Binding has landed; then returns the pod's node. Raises ApiError.

        With `keep_room`, only its claim ends.
        """
        claims, uid = reservation.claims, reservation.pod.uid
        pod = await fence(self._api, reservation.pod) if claims else None
        if pod is not None and pod.spec.node_name:
            return pod.spec.node_name  # it stands until the watch brings the pod's own charge
        # A claim made meanwhile may carry the version that the fence wrote.
        if self.by_uid.get(uid) is reservation and reservation.claims == claims:
            if keep_room:
                self.hold(reservation.pod, reservation.placement).victims = reservation.victims
            else:
                self.release(uid)
        return ""

    async def revoke_soon(self, reservation: Reservation) -> None:
        """Leaves a failure to the next sweep."""
        try:
            if await self.revoke(reservation):
                self.extend(reservation)
        except ApiError as error:
            log.warning("fencing %s/%s: %s", *reservation.pod[:2], error)

    async def sweep_forever(self) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)
            now = clock()
            for uid in filter(self.awaits_victims, self.by_uid):
                self.extend(self.by_uid[uid])
            await asyncio.gather(*(self.revoke_soon(each) for each in self.by_uid.values() if each.due <= now))

    def _due(self) -> float:
        return asyncio.get_running_loop().time() + self._timeout

    def _forget(self, uid: str) -> None:
        self.by_uid.pop(uid, None)
