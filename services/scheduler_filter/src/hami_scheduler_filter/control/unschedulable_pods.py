"""Queues the pods that kube-scheduler refuses by itself, so that they get turns, holds, reclaim and moves too."""

import asyncio
from collections.abc import Callable

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.searcher import Searcher
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps, only_while
from hami_sdk.scheduling.offers import queue_unschedulable
from hami_sdk.scheduling.state import SchedulingState

_SECONDS_BETWEEN_ROUNDS = 0.25
_PODS_PER_STEP = 50


async def queue_unschedulable_pods(
    cache: ClusterCache,
    state: SchedulingState,
    searcher: Searcher,
    *,
    is_ours: Callable[[Pod], bool],
    is_placing: Callable[[], bool],
) -> None:
    def one_round() -> Steps[None]:
        for count, uid in enumerate(list(cache.unbound), start=1):
            pod, queued = cache.unbound.get(uid), state.queue.by_uid.get(uid)
            is_up_to_date = queued and (queued.nodes or queued.pod is pod)
            if pod and not is_up_to_date and pod.is_unschedulable and is_ours(pod):
                queue_unschedulable(state, pod, state.searches.now)
                yield
            elif count % _PODS_PER_STEP == 0:
                yield

    while True:
        await asyncio.sleep(_SECONDS_BETWEEN_ROUNDS)
        if is_placing() and cache.unbound:
            await searcher.run_alone(only_while(is_placing, one_round()))
