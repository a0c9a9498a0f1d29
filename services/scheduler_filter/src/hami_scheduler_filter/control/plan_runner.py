"""Carries out the plans of preemption and reclaim, whose room is reserved already."""

import asyncio
import logging
from collections.abc import Callable

from hami_scheduler_filter.control.executor import Executor
from hami_scheduler_filter.control.searcher import Searcher
from hami_sdk.kube.api import ApiError
from hami_sdk.kube.events import Events
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling import preemptors
from hami_sdk.scheduling.actions.move import MovePlan
from hami_sdk.scheduling.reservations import Reservation
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.victims.planner import PreemptionPlan

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_REVIEWS = 1
_MAX_NODES_NAMED = 10


def nodes_of(plan: PreemptionPlan | MovePlan) -> str:
    return ", ".join(sorted({placement.node for placement in plan.placements.values()})[:_MAX_NODES_NAMED])


class PlanRunner:
    """Has a plan's victims evicted, and gives up the plans that can no longer work."""

    def __init__(
        self,
        state: SchedulingState,
        *,
        executor: Executor,
        searcher: Searcher,
        events: Events,
        is_placing: Callable[[], bool],
        unix_now: Callable[[], float],
    ) -> None:
        self._state, self._executor, self._searcher, self._events = state, executor, searcher, events
        self._is_placing, self._unix_now = is_placing, unix_now

    async def evict_victims(self, plan: PreemptionPlan, pod: Pod) -> bool:
        """Returns whether they were evicted. If not, the plan's room is released."""
        reservations = (self._state.reservations.planned.get(preemptor.uid) for preemptor in plan.preemptors)
        awaited_by_each = [reservation.victims if reservation else None for reservation in reservations]
        if (awaited := next(filter(None, awaited_by_each), None)) is None:
            return False
        if awaited_by_each[0] is None:  # The others would wait for victims that nobody evicts.
            await self._searcher.run_alone(preemptors.call_off(self._state, awaited))
            return False
        try:
            if not self._is_placing():
                raise ApiError(503, "this replica is no longer the leader")
            await self._executor.evict(plan.victims)
        except ApiError as error:
            log.warning("evicting for %s: %s", pod.key, error)
            self._events.warning(pod.metadata, "PreemptionFailed", f"an eviction was refused (HTTP {error.status})")
            await self._searcher.run_alone(preemptors.call_off(self._state, awaited))
            return False
        for victim in plan.victims:
            victim.assume_terminating(self._unix_now())
        log.info("evicted %s for %s", [f"{victim.namespace}/{victim.name}" for victim in plan.victims], pod.key)
        return True

    async def review_forever(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_REVIEWS)
            if self._state.reservations.planned:
                steps = preemptors.review_plans(self._state, self._unix_now(), self._report_given_up)
                await self._searcher.run_alone(steps)

    def _report_given_up(self, reservation: Reservation, cause: str) -> None:
        pod = Ref(reservation.namespace, reservation.name, reservation.uid)
        self._events.warning(pod, "PreemptionFailed", f"the plan was given up, because {cause}")
