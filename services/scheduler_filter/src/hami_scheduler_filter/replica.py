"""One replica's logic, wired together. It is handed its API client and its clock, so tests run it on simulated ones."""

from collections.abc import Callable, Coroutine
from typing import Any

from hami_scheduler_filter.desk import Desk
from hami_scheduler_filter.extender import Extender
from hami_scheduler_filter.front import Front
from hami_scheduler_filter.handshakes import Handshakes
from hami_scheduler_filter.leadership import Leadership
from hami_scheduler_filter.lease import Lease
from hami_scheduler_filter.mirror import Mirror
from hami_scheduler_filter.peer import Peer
from hami_scheduler_filter.preemption import Preemption
from hami_scheduler_filter.reports import Reports
from hami_scheduler_filter.reservations import Reservations
from hami_scheduler_filter.retries import Retries
from hami_scheduler_filter.rival import Rival
from hami_scheduler_filter.settings import FilterSettings
from hami_scheduler_filter.takeover import Takeover
from hami_sdk.core.preemption.occupants import Exemptions
from hami_sdk.core.vendors.registry import Vendors
from hami_sdk.kube.api import Api
from hami_sdk.kube.events import Events
from hami_sdk.kube.outbox import Outbox
from hami_sdk.runtime.measures import CallTimes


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
        self.mirror = mirror = Mirror(api, vendors, settings.node_label_selector)
        self.reservations = reservations = Reservations(api, mirror, settings.reservation_timeout)
        takeover = Takeover(api, mirror, reservations, rules)
        self.leadership = Leadership(takeover, _lease(api, settings, now), connect)
        self._rival = Rival(api, mirror, takeover, self.leadership, settings) if settings.yield_to_hami_in else None
        is_placing = self.leadership.is_placing
        self.desk = desk = Desk(
            api, mirror, reservations, rules, settings.default_policy, is_placing, lambda: int(now() * 1e9)
        )
        exemptions = Exemptions(
            settings.scheduler_name, settings.preemption_exempt_namespaces, settings.preemption_exempt_priority_classes
        )
        self.preemption = Preemption(
            api, mirror, reservations, desk, events, mode=settings.preemption, exemptions=exemptions, now=now
        )
        self.retries = Retries(api, mirror, reservations, desk, self.preemption, rules, is_placing)
        takeover.on_handover.append(self.retries.recall)
        self.extender = Extender(desk, mirror, Reports(events, mirror), times)
        self.front = Front(mirror, desk, self.extender, self.leadership, times)
        Handshakes(api, mirror, outbox, is_placing, now)
        self.leadership.on_taking_office.append(desk.gangs.resume_started)

    def work(self) -> list[Coroutine[Any, Any, None]]:
        """What must run in the background."""
        watches = [self.mirror.run(), self.desk.gangs.pod_groups.run()]
        if self.preemption.mode != "off":
            watches.append(self.preemption.budgets.run())
        if self._rival:
            watches.append(self._rival.run())
        return [*watches, self.leadership.run(), self.reservations.sweep_forever(), self.retries.run()]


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
