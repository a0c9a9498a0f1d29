"""A gang that has lost members and cannot replace them holds its cards idle. This reports it, or ends it."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from urllib.parse import urlencode

import msgspec

from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.executor import Executor
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.events import Events
from hami_sdk.kube.watch import Ref
from hami_sdk.model import pod_keys
from hami_sdk.model.objects import Model, Object
from hami_sdk.scheduling.gangs import Gang
from hami_sdk.scheduling.state import SchedulingState

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_CHECKS = 1
_MAX_PODS_TOLD = 10


class _PodList(Model):
    items: list[Object] | None = None


@dataclass
class _Shortfall:
    """One gang's time below its minimum."""

    due: float
    members: int = 0  # It had this many when its finished ones were last looked for.
    succeeded: set[str] = field(default_factory=set)


class GangRecovery:
    """Gives each gang that falls below its minimum some time to recover."""

    def __init__(
        self,
        api: Api,
        state: SchedulingState,
        *,
        executor: Executor,
        events: Events,
        timeout: float,
        may_evict: bool,
        is_placing: Callable[[], bool],
    ) -> None:
        self._api, self._state, self._executor, self._events = api, state, executor, events
        self._timeout, self._may_evict, self._is_placing = timeout, may_evict, is_placing
        self._shortfalls: dict[str, _Shortfall] = {}  # The key is the gang's.

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
            gangs = self._state.gangs
            short = [gang for gang in gangs.by_key.values() if self._is_placing() and gangs.is_short(gang)]
            due = loop_time() + self._timeout
            self._shortfalls = {gang.key: self._shortfalls.get(gang.key) or _Shortfall(due) for gang in short}
            for gang in short:
                try:
                    await self._check(gang, self._shortfalls[gang.key])
                except ApiError as error:
                    log.warning("checking gang %s: %s", gang.key, error)

    async def _check(self, gang: Gang, shortfall: _Shortfall) -> None:
        """Raises ApiError."""
        is_due, members = loop_time() >= shortfall.due, len(gang.others)
        if is_due:
            shortfall.due = loop_time() + self._timeout
        # The watch does not tell a member that has finished from one that is lost. A finished one may soon be deleted.
        if is_due or members != shortfall.members:
            shortfall.succeeded |= await self._succeeded_members(gang)
            shortfall.members = members
        gangs = self._state.gangs
        is_still_short = self._is_placing() and gangs.is_short(gang) and len(gang.others) == members
        if is_due and is_still_short and members + len(shortfall.succeeded) < gangs.min_size(gang):
            await self._report_or_end(gang)

    async def _succeeded_members(self, gang: Gang) -> set[str]:
        namespace, name = gang.key.split("/", 1)
        query = urlencode({"labelSelector": f"{pod_keys.POD_GROUP}={name}", "fieldSelector": "status.phase=Succeeded"})
        listed = msgspec.json.decode(
            await self._api.call("GET", f"{path_of('pods', namespace)}?{query}"), type=_PodList
        )
        return {pod.metadata.uid for pod in listed.items or ()}

    async def _report_or_end(self, gang: Gang) -> None:
        state = self._state
        problem = (
            f"gang {gang.key} needs {state.gangs.min_size(gang)} pods, and has had only {len(gang.others)} for a while"
        )
        holders = [(uid, state.ledger.charges[uid]) for uid in gang.others if uid in state.ledger.charges]
        for uid, charge in holders[:_MAX_PODS_TOLD]:
            self._events.warning(Ref(charge.scope.namespace, charge.name, uid), "GangBelowMinimum", problem)
        victims = state.running_pods.of_gang(gang.key)
        # Members may have finished and been deleted before this replica started. A waiting member rules that out.
        is_certain = gang.was_whole or bool(gang.pending)
        if self._may_evict and is_certain and not any(map(state.running_pods.is_exempt, victims)):
            await self._executor.evict(victims)
            log.info("ended gang %s, which was below its minimum", gang.key)
            for victim in victims:
                self._events.warning(
                    Ref(victim.namespace, victim.name, victim.uid), "GangEnded", f"evicted, as {problem}"
                )
