"""One replica's logic, wired together. It is handed its API client and its clock, so tests run it on simulated ones."""

from collections.abc import Callable, Coroutine
from typing import Any

from hami_scheduler_filter.api.extender import Extender
from hami_scheduler_filter.api.scheduler_service import SchedulerService
from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.compat.handshakes import Handshakes
from hami_scheduler_filter.compat.legacy_scheduler import LegacySchedulerGuard
from hami_scheduler_filter.control.preemption import Preemption
from hami_scheduler_filter.control.requeuer import Requeuer
from hami_scheduler_filter.control.reservations import Reservations
from hami_scheduler_filter.control.scheduler import Scheduler
from hami_scheduler_filter.ha.leadership import Leadership
from hami_scheduler_filter.ha.lease import Lease
from hami_scheduler_filter.ha.peer import Peer
from hami_scheduler_filter.ha.takeover import Takeover
from hami_scheduler_filter.settings import FilterSettings
from hami_scheduler_filter.telemetry.events import EventRecorder
from hami_sdk.kube.api import Api
from hami_sdk.kube.events import Events
from hami_sdk.kube.outbox import Outbox
from hami_sdk.scheduling.preemption.occupants import Exemptions
from hami_sdk.service.measures import CallTimes
from hami_sdk.vendors.registry import Vendors


class Replica:
    def __init__(
        self,
        settings: FilterSettings,
        vendors: Vendors,
        *,
        api: Api,
        outbox: Outbox,
        events: Events,
        times: CallTimes,
        connect: Callable[[str], Peer],
        now: Callable[[], float],
    ) -> None:
        rules = settings.rules
        self.cache = cache = ClusterCache(api, vendors, settings.node_label_selector)
        self.reservations = reservations = Reservations(api, cache, settings.reservation_timeout)
        takeover = Takeover(api, cache, reservations, rules)
        self.leadership = Leadership(takeover, _lease(api, settings, now), connect)
        self._rival = (
            LegacySchedulerGuard(api, cache, takeover, self.leadership, settings) if settings.yield_to_hami_in else None
        )
        is_placing = self.leadership.is_placing
        self.scheduler = scheduler = Scheduler(
            api, cache, reservations, rules, settings.default_policy, is_placing, lambda: int(now() * 1e9)
        )
        exemptions = Exemptions(
            settings.scheduler_name, settings.preemption_exempt_namespaces, settings.preemption_exempt_priority_classes
        )
        self.preemption = Preemption(
            api, cache, reservations, scheduler, events, mode=settings.preemption, exemptions=exemptions, now=now
        )
        self.requeuer = Requeuer(api, cache, reservations, scheduler, self.preemption, rules, is_placing)
        takeover.on_handover.append(self.requeuer.requeue_all)
        self.extender = Extender(scheduler, cache, EventRecorder(events, cache), times)
        self.front = SchedulerService(cache, scheduler, self.extender, self.leadership, times)
        Handshakes(api, cache, outbox, is_placing, now)
        self.leadership.on_taking_office.append(scheduler.gangs.resume_started)

    def work(self) -> list[Coroutine[Any, Any, None]]:
        """What must run in the background."""
        watches = [self.cache.run(), self.scheduler.gangs.pod_groups.run()]
        if self.preemption.mode != "off":
            watches.append(self.preemption.budgets.run())
        if self._rival:
            watches.append(self._rival.run())
        return [*watches, self.leadership.run(), self.reservations.sweep_forever(), self.requeuer.run()]


def _lease(api: Api, settings: FilterSettings, now: Callable[[], float]) -> Lease | None:
    if not settings.leader_elect:
        return None
    return Lease(
        api,
        settings.leader_elect_resource_namespace,
        settings.leader_elect_resource_name,
        replica=settings.pod_name,
        address=settings.advertise_address or settings.grpc_bind,
        seconds=settings.leader_elect_lease_duration,
        now=now,
    )
