"""Makes the API writes that scheduling decisions call for. It decides nothing itself."""

import asyncio
import logging
from collections.abc import Sequence

import msgspec

from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.ha.fences import fence
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.reservations import Reservation, Reservations
from hami_sdk.scheduling.victims.running_pods import RunningPod
from hami_sdk.wire import keys

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_SWEEPS = 1
_MAX_BACKOFF = 30


class Executor:
    """Revokes reservations and evicts victims."""

    def __init__(self, api: Api, reservations: Reservations) -> None:
        self._api, self._reservations = api, reservations
        self._being_fenced: set[str] = set()

    async def revoke(self, reservation: Reservation, *, keep_room: bool = False) -> str:
        """Ends a reservation and returns "", or returns the pod's node if its Binding has landed. Raises ApiError.

        With `keep_room`, only its prepared binds end.
        """
        fenced_binds = reservation.prepared_binds
        if fenced_binds:
            pod = await fence(self._api, Ref(reservation.namespace, reservation.name, reservation.uid))
            if pod is not None and pod.spec.node_name:
                return pod.spec.node_name  # The reservation stands until the watch brings the pod's own charge.
        self._reservations.finish_revoking(reservation, fenced_binds, loop_time(), keep_room=keep_room)
        return ""

    async def try_to_revoke(self, reservation: Reservation) -> bool:
        """Like `revoke`, but it returns False after a failure."""
        try:
            if await self.revoke(reservation):
                self._reservations.extend(reservation, loop_time())
        except ApiError as error:
            log.warning("fencing %s/%s: %s", reservation.namespace, reservation.name, error)
            return False
        return True

    async def revoke_overdue_forever(self) -> None:
        """Each fence runs by itself, so a pod that takes no write keeps only its own reservation."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)
                now = loop_time()
                self._reservations.extend_while_waiting(now)
                for reservation in self._reservations.overdue(now):
                    if not reservation.prepared_binds:
                        self._reservations.release(reservation.uid)
                    elif reservation.uid not in self._being_fenced:
                        self._being_fenced.add(reservation.uid)
                        tasks.create_task(self._revoke_with_backoff(reservation))

    async def _revoke_with_backoff(self, reservation: Reservation) -> None:
        backoff = _SECONDS_BETWEEN_SWEEPS
        while self._is_overdue(reservation) and not await self.try_to_revoke(reservation):
            await asyncio.sleep(backoff)
            backoff = min(2 * backoff, _MAX_BACKOFF)
        self._being_fenced.remove(reservation.uid)

    def _is_overdue(self, reservation: Reservation) -> bool:
        return self._reservations.by_uid.get(reservation.uid) is reservation and reservation.deadline <= loop_time()

    async def mark_for_fencing(self, pod: Ref) -> Pod:
        """Makes later leaders fence another scheduler's pod too, and returns the changed pod. Raises ApiError."""
        path = path_of("pods", pod.namespace, pod.name)
        return msgspec.json.decode(await self._api.annotate(path, {keys.FENCE: ""}, uid=pod.uid), type=Pod)

    async def evict(self, victims: Sequence[RunningPod]) -> None:
        """No pod is evicted unless a dry run has passed for all of them. Raises ApiError."""
        await self.check_evictions(victims)
        await self._evict_all(victims, dry_run=False)

    async def check_evictions(self, victims: Sequence[RunningPod]) -> None:
        """Makes only the dry runs. Raises ApiError."""
        await self._evict_all(victims, dry_run=True)

    async def _evict_all(self, victims: Sequence[RunningPod], *, dry_run: bool) -> None:
        evictions = [self._evict_one(victim, dry_run=dry_run) for victim in victims]
        for error in await asyncio.gather(*evictions, return_exceptions=True):
            if error is not None:
                raise error

    async def _evict_one(self, victim: RunningPod, *, dry_run: bool) -> None:
        options: dict[str, object] = {"preconditions": {"uid": victim.uid}}
        if dry_run:
            options["dryRun"] = ["All"]
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": victim.name},
            "deleteOptions": options,
        }
        try:
            await self._api.call("POST", f"{path_of('pods', victim.namespace, victim.name)}/eviction", eviction)
        except ApiError as error:
            if error.status != 404:
                raise
