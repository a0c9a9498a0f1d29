"""Takes borrowed cards back for the queues that lack them."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress

from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.plan_runner import PlanRunner, nodes_of
from hami_scheduler_filter.control.searcher import Searcher
from hami_sdk.kube.events import Events
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import only_while
from hami_sdk.scheduling.queue import NEVER, QueuedPod
from hami_sdk.scheduling.reclaimers import Alternative, Reclaimer, has_yet_to_try, next_reclaimer
from hami_sdk.scheduling.state import SchedulingState

_SECONDS_BETWEEN_ROUNDS = 0.25
_MIN_SECONDS_BETWEEN_ROUNDS = 0.02
_REST_PER_SECOND_OF_FRUITLESS_ROUND = 4
_MAX_PLANS_BEING_CARRIED_OUT = 16


class Reclaiming:
    """Makes one plan at a time, so that each sees what the earlier ones have taken from every queue."""

    def __init__(
        self,
        state: SchedulingState,
        *,
        runner: PlanRunner,
        searcher: Searcher,
        events: Events,
        alternatives: Sequence[Alternative],
        may_evict: Callable[[], bool],
        is_placing: Callable[[], bool],
        unix_now: Callable[[], float],
    ) -> None:
        self._state, self._runner, self._searcher = state, runner, searcher
        self._events, self._alternatives = events, alternatives
        self.may_evict, self._is_placing, self._unix_now = may_evict, is_placing, unix_now
        self._pod_found_no_room = asyncio.Event()
        self._being_carried_out = asyncio.Semaphore(_MAX_PLANS_BEING_CARRIED_OUT)
        self.reclaimed: Counter[str] = Counter()  # This counts the pods that each queue has lost.

    def note_no_room(self, _: Pod) -> None:
        if self._state.fairness.has_queues:
            self._pod_found_no_room.set()

    def has_yet_to_try(self, queued: QueuedPod) -> bool:
        return self.may_evict() and has_yet_to_try(self._state, queued, loop_time())

    async def run(self) -> None:
        state = self._state
        async with asyncio.TaskGroup() as tasks:
            while True:
                began, reclaimer = loop_time(), None
                self._pod_found_no_room.clear()
                if self._is_placing() and self.may_evict() and state.fairness.has_queues and state.queue.groups:
                    steps = next_reclaimer(state, self._unix_now, self._alternatives)
                    reclaimer = await self._searcher.run_alone(only_while(self._is_placing, steps))
                if reclaimer:
                    await self._being_carried_out.acquire()
                    tasks.create_task(self._carry_out(reclaimer))
                else:
                    await self._rest(loop_time() - began)

    async def _rest(self, took: float) -> None:
        await asyncio.sleep(min(max(_MIN_SECONDS_BETWEEN_ROUNDS, _REST_PER_SECOND_OF_FRUITLESS_ROUND * took), 1))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._pod_found_no_room.wait(), _SECONDS_BETWEEN_ROUNDS)

    async def _carry_out(self, reclaimer: Reclaimer) -> None:
        try:
            if await self._runner.evict_victims(reclaimer.plan, reclaimer.queued.pod):
                self._report(reclaimer)
        finally:
            self._being_carried_out.release()
            reclaimer.queued.tried_at = NEVER  # Its room may be free already.

    def _report(self, reclaimer: Reclaimer) -> None:
        """Each side's owner reads these events, so they name the other side's queue but not its pods."""
        queued, plan, is_for_guarantee = reclaimer
        queue_of = self._state.fairness.queue_of
        taker = queue_of(queued.pod.metadata.namespace)
        due = "guarantee" if is_for_guarantee else "fair share"
        for victim in plan.victims:
            donor = queue_of(victim.namespace)
            self.reclaimed[donor] += 1
            message = f"evicted because queue {donor} had borrowed its cards, and queue {taker} is below its {due}"
            self._events.warning(Ref(victim.namespace, victim.name, victim.uid), "Reclaimed", message)
        message = (
            f"queue {taker} is below its {due}; the pod fits on {nodes_of(plan)} "
            f"once {len(plan.victims)} pods of other queues are evicted"
        )
        self._events.normal(queued.pod.metadata, "Reclaiming", message)
