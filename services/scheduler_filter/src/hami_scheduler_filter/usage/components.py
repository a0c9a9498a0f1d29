"""Wires the parts of this package together."""

from collections.abc import Callable, Coroutine
from typing import Any

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.executor import Executor
from hami_scheduler_filter.control.plan_runner import PlanRunner
from hami_scheduler_filter.control.searcher import Searcher
from hami_scheduler_filter.settings import FilterSettings
from hami_scheduler_filter.usage.accounting import Accounting
from hami_scheduler_filter.usage.device_pods import DevicePods
from hami_scheduler_filter.usage.idle_evictions import IdleEvictions
from hami_scheduler_filter.usage.idle_pods import IdlePods
from hami_scheduler_filter.usage.metrics import UsageMetrics
from hami_scheduler_filter.usage.overruns import OverrunGuard
from hami_scheduler_filter.usage.tracker import UsageTracker
from hami_sdk.kube.events import Events
from hami_sdk.scheduling.state import SchedulingState


class UsageComponents:
    """What one replica does with the node agents' reports."""

    def __init__(
        self,
        settings: FilterSettings,
        cache: ClusterCache,
        state: SchedulingState,
        *,
        executor: Executor,
        runner: PlanRunner,
        searcher: Searcher,
        events: Events,
        is_placing: Callable[[], bool],
        budgets_are_synced: Callable[[], bool],
        unix_now: Callable[[], float],
    ) -> None:
        pods = DevicePods(cache, state.running_pods, state.exemptions)
        self.tracker = tracker = UsageTracker(cache, pods)
        self._guard = guard = OverrunGuard(
            tracker,
            pods,
            executor=executor,
            events=events,
            mode=settings.overrun,
            overrun_after=settings.overrun_after,
            is_placing=is_placing,
        )
        self.idle_evictions = IdleEvictions(
            state,
            IdlePods(state, tracker, pods, events, is_placing),
            pods,
            runner=runner,
            searcher=searcher,
            events=events,
            may_evict=lambda: is_placing() and budgets_are_synced(),
            unix_now=unix_now,
        )
        self.accounting = Accounting(cache, team_of=state.fairness.queue_of, is_leading=is_placing, unix_now=unix_now)
        evictions = {"overrun": guard.evictions, "idle": self.idle_evictions.evictions}
        self.metrics = UsageMetrics(tracker, guard, pods, evictions, is_placing)

    def background_tasks(self) -> list[Coroutine[Any, Any, None]]:
        return [self.tracker.drop_stale_forever(), self._guard.run(), self.idle_evictions.run()]
