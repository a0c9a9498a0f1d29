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


class Executor:
    """Revokes reservations and evicts victims."""

    def __init__(self, api: Api, reservations: Reservations) -> None:
        self._api, self._reservations = api, reservations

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

    async def try_to_revoke(self, reservation: Reservation) -> None:
        """Like `revoke`, but a failure is left to the next sweep."""
        try:
            if await self.revoke(reservation):
                self._reservations.extend(reservation, loop_time())
        except ApiError as error:
            log.warning("fencing %s/%s: %s", reservation.namespace, reservation.name, error)

    async def revoke_overdue_forever(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)
            now = loop_time()
            self._reservations.extend_while_waiting(now)
            await asyncio.gather(*map(self.try_to_revoke, self._reservations.overdue(now)))

    async def mark_for_fencing(self, pod: Ref) -> Pod:
        """Makes later leaders fence another scheduler's pod too, and returns the changed pod. Raises ApiError."""
        path = path_of("pods", pod.namespace, pod.name)
        return msgspec.json.decode(await self._api.annotate(path, {keys.FENCE: ""}, uid=pod.uid), type=Pod)

    async def evict(self, victims: Sequence[RunningPod]) -> None:
        """No pod is evicted unless a dry run has passed for all of them. Raises ApiError."""
        for dry_run in (True, False):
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
