"""The parts that serve claims, put together for `replica.py`."""

import asyncio
from collections.abc import Callable, Iterable

from hami_scheduler_filter.api.extender import Extender
from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.scheduler import Scheduler
from hami_scheduler_filter.dra.abandoned import AbandonedClaims
from hami_scheduler_filter.dra.pods import ClaimPods
from hami_scheduler_filter.dra.scheduler import ClaimScheduler
from hami_scheduler_filter.dra.strays import Strays
from hami_scheduler_filter.dra.writer import ClaimWriter
from hami_scheduler_filter.ha.takeover import Takeover
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.kube.api import Api
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.state import SchedulingState


class ClaimController:
    """Connects the scheduler to the cache's claims, and runs the loops that look after claims and their pods."""

    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        state: SchedulingState,
        *,
        scheduler: Scheduler,
        extender: Extender,
        takeover: Takeover,
        admission: AdmissionConfig,
        requeue: Callable[[Iterable[Pod]], None],
        is_placing: Callable[[], bool],
    ) -> None:
        claims, watch = cache.claims, cache.claim_watch
        assert claims is not None and watch is not None and isinstance(scheduler, ClaimScheduler)
        scheduler.serve_claims(claims, ClaimWriter(api, claims, watch.progress))
        self._strays = Strays(api, claims, watch, is_placing)
        self._abandoned = AbandonedClaims(api, claims, is_placing)
        takeover.before_placing.insert(0, self._strays.fence_at_takeover)
        takeover.on_step_down.append(self._strays.step_down)
        watch.on_listed.append(takeover.call_off_prepared_binds)
        self._pods = ClaimPods(
            api,
            cache,
            claims,
            state,
            scheduler=scheduler,
            extender=extender,
            admission=admission,
            requeue=requeue,
            is_placing=is_placing,
        )

    async def run(self) -> None:
        await asyncio.gather(self._strays.run(), self._abandoned.run(), self._pods.run())
