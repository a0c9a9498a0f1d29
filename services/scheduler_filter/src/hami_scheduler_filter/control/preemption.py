"""Preemption by device. kube-scheduler never starts it for a pod that only an extender rejects, so the filter does."""

import asyncio
import logging
from collections.abc import Callable
from typing import Literal

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.executor import Executor
from hami_sdk.kube.api import ApiError
from hami_sdk.kube.events import Events
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps, T
from hami_sdk.scheduling.actions import preempt
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.queue import QueuedPod
from hami_sdk.scheduling.reserve import reserve_preemptors
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.victims.planner import PreemptionPlan
from hami_sdk.vendors.pod_request import PodRequest

Mode = Literal["off", "report", "evict"]
log = logging.getLogger(__name__)

_MAX_PLANS_PER_ROUND = {"report": 1, "evict": 4}
_SECONDS_BETWEEN_PLANS = {"report": 30, "evict": 1}  # These are for one pod.
_SECONDS_AFTER_A_REFUSED_EVICTION = 10
_SECONDS_BETWEEN_STEPS = 0.005
_MAX_NODES_NAMED = 10


class Preemption:
    """Runs the preempt action for waiting pods, and reports its plans or has them carried out."""

    def __init__(
        self,
        cache: ClusterCache,
        state: SchedulingState,
        *,
        executor: Executor,
        events: Events,
        mode: Mode,
        budgets_are_synced: Callable[[], bool],
        is_placing: Callable[[], bool],
        unix_now: Callable[[], float],
    ) -> None:
        self.mode = mode
        self._cache, self._state, self._executor, self._events = cache, state, executor, events
        self._budgets_are_synced, self._is_placing, self._unix_now = budgets_are_synced, is_placing, unix_now

    async def run_round(self, in_order: list[QueuedPod]) -> None:
        if self.mode == "off":
            return
        plans_left = _MAX_PLANS_PER_ROUND[self.mode]
        for queued in in_order:
            if self._is_due(queued) and queued.uid in self._state.queue.by_uid:
                if plans_left == 0 or not self._is_placing():
                    return
                plans_left -= 1
                await self._preempt_for(queued)
                await asyncio.sleep(0)

    def amend_proposal(self, pod: Pod, pod_request: PodRequest, proposed: dict[str, set[str]]) -> dict[str, set[str]]:
        """kube-scheduler proposes victims on each node for its own reasons. Returns the sets that free cards too."""
        state = self._state
        if fitting := state.victim_planner.fitting_without(pod_request, proposed):
            return {node: proposed[node] for node in fitting}
        if not (self.mode == "evict" and self._budgets_are_synced() and preempt.may_preempt(state.running_pods, pod)):
            return {}
        preemptor = PendingPod(pod.metadata.uid, pod.metadata.name, pod_request, list(proposed))
        return preempt.extend_proposal(state, preemptor, pod.spec.priority, proposed, self._unix_now())

    def _is_due(self, queued: QueuedPod) -> bool:
        if self.mode == "evict" and not self._budgets_are_synced():
            return False
        return preempt.is_worth_planning(self._state, queued, loop_time()) and queued.uid in self._cache.unbound

    async def _preempt_for(self, queued: QueuedPod) -> None:
        state = self._state
        shortlists = await _with_pauses(preempt.shortlist_nodes(state, queued, self._unix_now()))
        if not (self._is_placing() and self._is_due(queued)):  # Either may have changed during the pauses.
            return
        plan = preempt.plan_preemption(state, queued, shortlists, self._unix_now())
        state.queue.note_preemption_plan(queued, plan, backoff_until=loop_time() + _SECONDS_BETWEEN_PLANS[self.mode])
        if plan is None or not plan.awaited:
            return
        if self.mode == "evict":
            await self._carry_out(plan, queued)
        elif plan.victims:
            self._events.normal(queued.pod.metadata, "PreemptionPossible", f"{_describe(plan)} (--preemption=report)")

    async def _carry_out(self, plan: PreemptionPlan, queued: QueuedPod) -> None:
        pod = queued.pod
        reserve_preemptors(self._state, plan, loop_time())
        try:
            await self._executor.evict(plan.victims)
        except ApiError as error:
            for uid in plan.placements:
                self._state.reservations.release_unless_prepared(uid)
            queued.preemption_backoff_until = loop_time() + _SECONDS_AFTER_A_REFUSED_EVICTION
            log.warning("evicting for %s: %s", pod.key, error)
            self._events.warning(pod.metadata, "PreemptionFailed", f"an eviction was refused (HTTP {error.status})")
            return
        for victim in plan.victims:
            victim.assume_terminating(self._unix_now())
            message = f"evicted to free its devices for a pod of priority {pod.spec.priority}"
            self._events.warning(Ref(victim.namespace, victim.name, victim.uid), "Preempted", message)
        if plan.victims:
            log.info("evicted %s for %s", [f"{victim.namespace}/{victim.name}" for victim in plan.victims], pod.key)
            self._events.normal(pod.metadata, "Preempting", _describe(plan))


async def _with_pauses(steps: Steps[T]) -> T:
    """Runs the steps, and lets filter calls be answered in between."""
    try:
        while True:
            next(steps)
            await asyncio.sleep(_SECONDS_BETWEEN_STEPS)
    except StopIteration as end:
        result: T = end.value
        return result


def _describe(plan: PreemptionPlan) -> str:
    """The text names no victim, because the preemptor's owner reads it."""
    nodes = ", ".join(sorted({placement.node for placement in plan.placements.values()})[:_MAX_NODES_NAMED])
    highest = max(victim.priority for victim in plan.victims)
    return f"it fits on {nodes} once {len(plan.victims)} pods of priority {highest} or lower are evicted"
