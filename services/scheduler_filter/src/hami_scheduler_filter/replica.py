"""Wires together what places pods.

A `Replica` is handed its API client, its clock and its way to reach other replicas, so the fault tests run it on
simulated ones.
"""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from hami_scheduler_filter.api.extender import Extender
from hami_scheduler_filter.api.filter_verb import FilterVerb
from hami_scheduler_filter.api.leader_proxy import LeaderProxy
from hami_scheduler_filter.api.preempt_verb import answer_proposal
from hami_scheduler_filter.api.scheduler_service import SchedulerService
from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.cache.new_nodes import NewNodes
from hami_scheduler_filter.compat.handshakes import Handshakes
from hami_scheduler_filter.compat.legacy_scheduler import LegacySchedulerGuard
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.event_handlers import (
    follow_pods,
    watch_disruption_budgets,
    watch_kueue_workloads,
    watch_pod_groups,
    watch_volumes,
)
from hami_scheduler_filter.control.executor import Executor
from hami_scheduler_filter.control.gang_permit import GangPermit
from hami_scheduler_filter.control.gang_recovery import GangRecovery
from hami_scheduler_filter.control.hold_keeper import keep_holds
from hami_scheduler_filter.control.moves.defragmenter import Defragmenter
from hami_scheduler_filter.control.moves.mover import Mover
from hami_scheduler_filter.control.moves.store import MoveStore
from hami_scheduler_filter.control.moves.vacater import Vacater
from hami_scheduler_filter.control.nominator import Nominator
from hami_scheduler_filter.control.nominees import Nominees
from hami_scheduler_filter.control.numa_refits import NumaRefits
from hami_scheduler_filter.control.placeholder_keeper import PlaceholderKeeper
from hami_scheduler_filter.control.plan_runner import PlanRunner
from hami_scheduler_filter.control.pod_requests import PodRequestReader
from hami_scheduler_filter.control.preemption import Preemption
from hami_scheduler_filter.control.queue_controller import QueueController
from hami_scheduler_filter.control.reclaiming import Reclaiming
from hami_scheduler_filter.control.requeuer import Requeuer
from hami_scheduler_filter.control.scheduler import Scheduler
from hami_scheduler_filter.control.searcher import Searcher
from hami_scheduler_filter.control.unschedulable_pods import queue_unschedulable_pods
from hami_scheduler_filter.ha.fences import is_ours_to_place
from hami_scheduler_filter.ha.heartbeat import Heartbeat
from hami_scheduler_filter.ha.leadership import Leadership
from hami_scheduler_filter.ha.lease import Lease
from hami_scheduler_filter.ha.peer import Peer
from hami_scheduler_filter.ha.role_label import keep_role_label
from hami_scheduler_filter.ha.takeover import Takeover
from hami_scheduler_filter.settings import FilterSettings
from hami_scheduler_filter.telemetry.events import EventRecorder
from hami_scheduler_filter.usage.components import UsageComponents
from hami_sdk.kube.api import Api
from hami_sdk.kube.events import Events
from hami_sdk.kube.outbox import Outbox
from hami_sdk.model.steps import stopped_clock
from hami_sdk.scheduling.assemble import reserve_started_gangs
from hami_sdk.scheduling.reserve import reserve_where_volumes_are_made
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.victims.running_pods import Exemptions
from hami_sdk.service.measures import CallLatency
from hami_sdk.vendors.registry import Vendors


class Replica:
    """The components of one replica that take part in placing pods."""

    def __init__(
        self,
        settings: FilterSettings,
        vendors: Vendors,
        *,
        api: Api,
        outbox: Outbox,
        events: Events,
        times: CallLatency,
        connect: Callable[[str], Peer],
        now: Callable[[], float],
        cpu_time: Callable[[], float] = stopped_clock,
    ) -> None:
        self._settings, self._api, self._now = settings, api, now
        admission = settings.admission_config
        self._is_ours = partial(is_ours_to_place, admission=admission)
        self.cache = cache = ClusterCache(api, vendors, settings.node_label_selector, dra=settings.dra)
        vendors = cache.vendors
        self.pod_requests = pod_requests = PodRequestReader(vendors, settings.default_policy, admission)
        self.state = state = SchedulingState(
            cache.ledger,
            cache.workload,
            read_pod_request=pod_requests.read,
            read_constraints=vendors.read_constraints,
            cpu_time=cpu_time,
            reservation_timeout=settings.reservation_timeout,
            exemptions=_exemptions(settings),
            hold_after=settings.hold_after,
            unix_now=now,
        )
        # The cache calls its listeners in the order in which they are added. This one must be first, so that no other
        # sees a reservation of a pod that is bound already.
        follow_pods(cache, state)
        self._pod_groups = watch_pod_groups(api, state)
        self._budgets = watch_disruption_budgets(api, state)
        self._kueue_workloads = watch_kueue_workloads(api, state)
        self._searcher = Searcher(state.searches)
        self._executor = executor = Executor(api, state.reservations)

        takeover = Takeover(api, cache, state.reservations, executor, admission)
        self.leadership = leadership = Leadership(cache, takeover, _lease(api, settings, now), connect)
        is_placing = leadership.is_placing
        self._legacy_guard: LegacySchedulerGuard | None = None
        if settings.yield_to_hami_in:
            self._legacy_guard = LegacySchedulerGuard(api, cache, takeover, leadership, settings)

        nominees = Nominees(state)
        scheduler = _scheduler_class(settings)(
            api,
            cache,
            state,
            nominees=nominees,
            pod_requests=pod_requests,
            gang_permit=GangPermit(api, state.gangs, state.reservations),
            executor=executor,
            admission=admission,
            is_placing=is_placing,
            unix_now=now,
        )
        self._plan_runner = PlanRunner(
            state, executor=executor, searcher=self._searcher, events=events, is_placing=is_placing, unix_now=now
        )
        self.preemption = Preemption(
            cache,
            state,
            runner=self._plan_runner,
            searcher=self._searcher,
            events=events,
            nominees=nominees,
            mode=settings.preemption,
            budgets_are_synced=self._budgets.synced.is_set,
            is_placing=is_placing,
            unix_now=now,
        )
        self._add_moves(events, scheduler, takeover)
        self._gang_recovery = GangRecovery(
            api,
            state,
            executor=executor,
            events=events,
            timeout=settings.gang_recovery_timeout,
            may_evict=settings.preemption == "evict",
            is_placing=is_placing,
        )
        self.requeuer = Requeuer(
            api, cache, state, preemption=self.preemption, admission=admission, is_placing=is_placing
        )
        self._add_scale_up(events)
        takeover.on_not_woken.append(self.requeuer.requeue)
        self._numa_refits = NumaRefits(api, cache, pod_requests, state.holds, events, is_placing)
        leadership.on_started_leading.append(self._numa_refits.take_over)
        leadership.on_started_leading.append(self._resume_binds)

        self.extender = Extender(scheduler, pod_requests, cache, EventRecorder(events, cache), times, self._searcher)
        preempt = partial(answer_proposal, pod_requests, self.preemption)
        self.leader_proxy = LeaderProxy(scheduler, self.extender, preempt, leadership, settings.leader_wait)
        self.filter_verb = FilterVerb(cache, self.extender, self.leader_proxy)
        self.scheduler_service = SchedulerService(cache, self.leader_proxy, times)
        Handshakes(api, cache, outbox, is_placing, now)
        self._add_usage(events)
        self._add_queues(events)
        self._add_nominator(scheduler, nominees)
        self._serve_claims = self._claim_controller(scheduler, takeover) if settings.dra else None

    def _add_scale_up(self, events: Events) -> None:
        settings, is_placing = self._settings, self.leadership.is_placing
        self._new_nodes = NewNodes(
            self._api,
            self.cache,
            searcher=self._searcher,
            requeue=self.requeuer.requeue,
            admission=settings.admission_config,
            is_placing=is_placing,
        )
        self.placeholder_keeper: PlaceholderKeeper | None = None
        if settings.placeholder_namespace:
            self.placeholder_keeper = PlaceholderKeeper(
                self._api,
                self.cache,
                self.state,
                searcher=self._searcher,
                events=events,
                namespace=settings.placeholder_namespace,
                admission=settings.admission_config,
                is_placing=is_placing,
            )
        self.placeholders = self.placeholder_keeper.placeholders if self.placeholder_keeper else {}

    def _add_nominator(self, scheduler: Scheduler, nominees: Nominees) -> None:
        def may_reserve() -> bool:
            """Only a filter call knows a moved pod's replacement, and keeps off the room of a nominee."""
            return self.leadership.is_placing() and not (self.mover.tracker.by_pod or nominees.without_reservation())

        self.nominator = Nominator(
            self._api,
            self.cache,
            self.state,
            min_nodes=self._settings.nominate_from_nodes,
            is_ours=self._is_ours,
            may_reserve=may_reserve,
        )
        scheduler.on_call.append(self.nominator.note_call)
        self.extender.on_no_room.append(self.nominator.note_no_room)

    def _claim_controller(self, scheduler: Scheduler, takeover: Takeover) -> Callable[[], Coroutine[Any, Any, None]]:
        from hami_scheduler_filter.dra.controller import ClaimController

        controller = ClaimController(
            self._api,
            self.cache,
            self.state,
            scheduler=scheduler,
            extender=self.extender,
            takeover=takeover,
            admission=self._settings.admission_config,
            requeue=self.requeuer.requeue,
            is_placing=self.leadership.is_placing,
        )
        return controller.run

    def _add_usage(self, events: Events) -> None:
        self.usage = UsageComponents(
            self._settings,
            self.cache,
            self.state,
            executor=self._executor,
            runner=self._plan_runner,
            searcher=self._searcher,
            events=events,
            is_placing=self.leadership.is_placing,
            budgets_are_synced=self._budgets.synced.is_set,
            unix_now=self._now,
        )
        # An idle pod goes before a working one is moved or evicted.
        self.preemption.alternatives.insert(0, self.usage.idle_evictions.make_room)

    def _add_queues(self, events: Events) -> None:
        settings, is_placing = self._settings, self.leadership.is_placing
        self.queue_controller = QueueController(
            self._api, self.state, searcher=self._searcher, is_placing=is_placing, unix_now=self._now
        )
        self.cache.also_read.append(self.queue_controller.wait_until_read)
        self.reclaiming = Reclaiming(
            self.state,
            runner=self._plan_runner,
            searcher=self._searcher,
            events=events,
            alternatives=self.preemption.alternatives,
            may_evict=lambda: settings.reclaim and self._budgets.synced.is_set(),
            is_placing=is_placing,
            unix_now=self._now,
        )
        self.extender.on_no_room.append(self.reclaiming.note_no_room)
        self.preemption.may_yet_reclaim = self.reclaiming.has_yet_to_try

    def _add_moves(self, events: Events, scheduler: Scheduler, takeover: Takeover) -> None:
        settings, state, searcher = self._settings, self.state, self._searcher
        record = settings.leader_elect_resource_namespace, f"{settings.leader_elect_resource_name}-moves"
        self.mover = mover = Mover(
            self.cache,
            state,
            store=MoveStore(self._api, *record),
            executor=self._executor,
            events=events,
            limits=settings.move_limits,
            budgets_are_synced=self._budgets.synced.is_set,
            is_placing=self.leadership.is_placing,
            unix_now=self._now,
        )
        self.vacater = Vacater(state, mover, searcher, events)
        self.defragmenter = Defragmenter(
            state,
            mover,
            searcher=searcher,
            events=events,
            mode=settings.defrag,
            after=settings.defrag_after,
            unix_now=self._now,
        )
        if settings.defrag != "off":
            mover.follow_pods()
            scheduler.before_reserving.append(mover.before_filter)
            takeover.before_placing.append(mover.take_over)
            takeover.on_step_down.append(mover.step_down)
            self.preemption.alternatives.append(self.defragmenter.will_make_room)

    def _resume_binds(self) -> None:
        """Pods that a predecessor had on their way get their cards before any other pod is placed."""
        reserve_where_volumes_are_made(self.state, list(self.cache.unbound.values()), loop_time())
        reserve_started_gangs(self.state, loop_time())

    def background_tasks(self) -> list[Coroutine[Any, Any, None]]:
        settings = self._settings
        tasks = [
            self._new_nodes.run(),
            self.cache.run(),
            self._pod_groups.run(),
            self._searcher.run(),
            self._gang_recovery.run(),
            self._numa_refits.run(),
        ]
        is_placing, is_ours = (
            self.leadership.is_placing,
            self._is_ours,
        )
        tasks.append(keep_holds(self.state, self._searcher, is_placing, self._now))
        tasks.append(
            queue_unschedulable_pods(self.cache, self.state, self._searcher, is_ours=is_ours, is_placing=is_placing)
        )
        tasks += (watch.run() for watch in watch_volumes(self._api, self.cache.ledger))
        tasks += [self._budgets.run(), *(watch.run() for watch in self._kueue_workloads)]
        tasks += [self.preemption.run(), self._plan_runner.review_forever()]
        tasks += [self.queue_controller.run(), self.reclaiming.run(), self.nominator.run()]
        tasks += self.usage.background_tasks()
        if settings.defrag != "off":
            tasks += [self.mover.run(), self.defragmenter.run()]
            tasks += [self.vacater.drain_failed_cards_forever()] if settings.drain_failed_cards else []
        if self.placeholder_keeper:
            tasks.append(self.placeholder_keeper.run())
        if self._serve_claims:
            tasks.append(self._serve_claims())
        if self._legacy_guard:
            tasks.append(self._legacy_guard.run())
        tasks += [self.leadership.run(), self._executor.revoke_overdue_forever(), self.requeuer.run()]
        if settings.pod_namespace:
            tasks.append(keep_role_label(self._api, settings.pod_namespace, settings.pod_name, is_placing))
        return tasks

    def why_not_ready(self) -> str | None:
        if not self.cache.synced.is_set():
            return "reading the cluster"
        if self.leadership.is_cut_off:
            return "cannot reach the API server"
        # With an election, a replica that does not lead is ready too, because it forwards calls to the leader.
        if not self._settings.leader_elect and not self.leadership.is_leader:
            return "fencing pods"
        return None


def _scheduler_class(settings: FilterSettings) -> type[Scheduler]:
    if not settings.dra:
        return Scheduler
    from hami_scheduler_filter.dra.scheduler import ClaimScheduler  # It loads the CEL library.

    return ClaimScheduler


def _exemptions(settings: FilterSettings) -> Exemptions:
    return Exemptions(
        settings.scheduler_name, settings.preemption_exempt_namespaces, settings.preemption_exempt_priority_classes
    )


def _lease(api: Api, settings: FilterSettings, now: Callable[[], float]) -> Lease | Heartbeat:
    if not settings.leader_elect:
        return Heartbeat(api)
    return Lease(
        api,
        settings.leader_elect_resource_namespace,
        settings.leader_elect_resource_name,
        replica=settings.pod_name,
        address=settings.advertise_address or settings.grpc_bind,
        duration=settings.leader_elect_lease_duration,
        now=now,
    )
