"""Makes the bind of a gang's member wait for the others, like kube-scheduler's Permit stage."""

import asyncio
from contextlib import suppress
from weakref import WeakKeyDictionary

from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.event_handlers import POD_GROUPS_API
from hami_sdk.kube.api import Api, path_of
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import PodGroup, gang_of
from hami_sdk.scheduling.gangs import Assembly, Gang, Gangs
from hami_sdk.scheduling.reservations import Reservations
from hami_sdk.service.scheduler_client import Refused

_WAIT_TIMEOUT = 2


class GangPermit:
    """Lets a member be bound only once enough of its gang is confirmed."""

    def __init__(self, api: Api, gangs: Gangs, reservations: Reservations) -> None:
        self._api, self._gangs, self._reservations = api, gangs, reservations
        self._decided: WeakKeyDictionary[Assembly, asyncio.Event] = WeakKeyDictionary()
        gangs.on_decided.append(self._wake_binds)

    async def acquire(self, pod: Pod) -> bool:
        """Returns True if the pod may be bound, and False, after a short wait, if the binder must ask again.

        Raises Refused if the pod must be filtered again first, and ApiError if its PodGroup cannot be read.
        """
        uid, key = pod.metadata.uid, gang_of(pod)
        if not key:
            return True
        if uid not in self._gangs.by_member:
            self._gangs.put_pod(pod, loop_time())
        gang = self._gangs.by_member.get(uid)
        if gang is None:
            return True
        if key not in self._gangs.min_members and not gang.pod_group_was_read:
            await self._read_pod_group(gang, key)
        assembly = gang.assembly
        if assembly is None:
            if self._gangs.needed(gang, pod) == 1:
                return True
            self._reservations.release_unless_prepared(uid)
        elif assembly.is_decided:
            return True
        elif uid in assembly.confirmed:
            decided = self._decided.setdefault(assembly, asyncio.Event())
            with suppress(TimeoutError):
                await asyncio.wait_for(decided.wait(), _WAIT_TIMEOUT)
            return False
        raise Refused(f"gang {key} has not assembled; try again")

    async def _read_pod_group(self, gang: Gang, key: str) -> None:
        """The watch may not have brought the PodGroup yet, and without it the pod would be bound alone."""
        namespace, name = key.split("/", 1)
        if group := await self._api.get(path_of("podgroups", namespace, name, group=POD_GROUPS_API), PodGroup):
            self._gangs.put_pod_group(group.key, group.spec.min_member)
        gang.pod_group_was_read = True

    def _wake_binds(self, assembly: Assembly) -> None:
        if decided := self._decided.pop(assembly, None):
            decided.set()
