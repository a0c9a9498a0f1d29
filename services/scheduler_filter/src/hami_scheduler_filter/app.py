"""Adds to a `Replica` what needs a real process: listeners, metrics and the Insight API."""

import time
from functools import partial
from typing import cast

import grpc
from prometheus_client import Gauge

from hami_scheduler_filter.api.filter_verb import decode_filter_call
from hami_scheduler_filter.api.leader_proxy import decode_preempt_call
from hami_scheduler_filter.api.node_tokens import NodeTokens
from hami_scheduler_filter.api.permissions import CALLERS
from hami_scheduler_filter.api.usage_report_service import UsageReportService
from hami_scheduler_filter.gc_tuning import collect_forever
from hami_scheduler_filter.ha.peer import Peer
from hami_scheduler_filter.insight.authorizer import Authorizer
from hami_scheduler_filter.insight.decision_log import DecisionLog
from hami_scheduler_filter.insight.explainer import Explainer
from hami_scheduler_filter.insight.front_proxy import FrontProxyAuthenticator
from hami_scheduler_filter.insight.gateway import Gateway
from hami_scheduler_filter.insight.moves_service import MovesService
from hami_scheduler_filter.insight.refused_workloads import RefusedWorkloads
from hami_scheduler_filter.insight.remedies import Remedies
from hami_scheduler_filter.insight.router import InsightRouter
from hami_scheduler_filter.insight.service import InsightService
from hami_scheduler_filter.insight.servicer import InsightGrpcServicer, MovesGrpcServicer
from hami_scheduler_filter.insight.time_slicer import TimeSlicer
from hami_scheduler_filter.insight.turn_notes import TurnNotes
from hami_scheduler_filter.insight.usage import UsageReader
from hami_scheduler_filter.insight.workloads import Workloads
from hami_scheduler_filter.replica import Replica
from hami_scheduler_filter.settings import FilterSettings
from hami_scheduler_filter.telemetry.kube_scheduler_monitor import KubeSchedulerMonitor
from hami_scheduler_filter.telemetry.metrics import LedgerMetrics
from hami_scheduler_filter.telemetry.move_metrics import count_moves
from hami_scheduler_filter.telemetry.outcomes import OutcomeCounters
from hami_scheduler_filter.telemetry.queue_metrics import QueueMetrics
from hami_sdk.engine.placement import SchedulingCycle
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.kube.api import Api
from hami_sdk.kube.client import Client
from hami_sdk.kube.events import Events
from hami_sdk.model.errors import ConfigError
from hami_sdk.model.objects import Pod
from hami_sdk.proto import insight_pb2, moves_pb2, scheduler_pb2, usage_report_pb2
from hami_sdk.proto.insight_pb2_grpc import add_InsightServicer_to_server
from hami_sdk.proto.moves_pb2_grpc import add_MovesServicer_to_server
from hami_sdk.proto.scheduler_pb2_grpc import add_SchedulerServicer_to_server
from hami_sdk.proto.usage_report_pb2_grpc import add_UsageReportsServicer_to_server
from hami_sdk.service import rpc
from hami_sdk.service.http import json_handler, refuse_bad_request, refuse_extender_call
from hami_sdk.service.lifecycle import Service
from hami_sdk.service.measures import CallLatency
from hami_sdk.vendors.registry import Vendors


async def assemble(service: Service[FilterSettings]) -> None:
    settings, times = service.settings, CallLatency(service.metrics)
    if settings.drain_failed_cards and settings.defrag == "off":
        raise ConfigError("--drain-failed-cards moves pods, which --defrag=off forbids")
    service.require_trusted_callers("/filter", CALLERS)
    vendors = Vendors(service.config, ascend=settings.enable_ascend, iluvatar=settings.enable_iluvatar)
    api = await Client.connect(timeout=settings.kube_timeout)
    service.resources.push_async_callback(api.close)
    outbox, events = service.outbox_and_events(api, settings.scheduler_name)

    def connect(address: str) -> Peer:
        return Peer(cast(grpc.aio.Channel, rpc.connect_to_filter(address, service.mtls)), address)

    replica = Replica(
        settings,
        vendors,
        api=api,
        outbox=outbox,
        events=events,
        times=times,
        connect=connect,
        now=time.time,
        cpu_time=time.thread_time,
    )
    for task in replica.background_tasks():
        service.spawn(task)
    service.spawn(collect_forever(replica.cache))
    service.readiness.append(replica.why_not_ready)
    service.before_stop.append(replica.leadership.resign)

    _add_metrics(service, replica)
    _add_extender_routes(service, replica)
    monitor = _start_kube_scheduler_monitor(service, replica, api, events)
    insight = await _start_insight(service, replica, api, events, times, monitor)
    await _start_grpc(service, replica, insight, api, times)


def _add_metrics(service: Service[FilterSettings], replica: Replica) -> None:
    reserved, waiting, leadership = replica.state.reservations.by_uid, replica.state.queue.by_uid, replica.leadership
    gauge = partial(Gauge, registry=service.loop_metrics)
    gauge("hami_reservations", "Pods placed and not yet bound.").set_function(lambda: len(reserved))
    gauge("hami_waiting_pods", "Pods refused for lack of room.").set_function(lambda: len(waiting))
    holds = replica.state.holds.by_key
    held = gauge("hami_held_cards", "Cards that are held for large pods that wait.")
    held.set_function(lambda: sum(len(hold.cards) for hold in holds.values()))
    placeholders = gauge("hami_placeholder_pods", "Waiting pods for which an autoscaler is being asked for a node.")
    placeholders.set_function(lambda: len(replica.placeholders))
    gauge("hami_leader", "1 while this replica leads.").set_function(lambda: leadership.is_leader)
    leads = gauge("hami_scheduler_is_leader", "HAMi's name for hami_leader.", ["zone"])
    leads.labels("vGPU").set_function(lambda: leadership.is_leader)
    synced = gauge("hami_scheduler_cache_synced", "1 once this replica has read the cluster.", ["zone"])
    synced.labels("vGPU").set_function(replica.cache.synced.is_set)
    OutcomeCounters(replica.cache, service.loop_metrics).follow(replica.extender, replica.leader_proxy)
    count_moves(replica.mover.tracker, service.loop_metrics)
    ledger_metrics = LedgerMetrics(replica.cache, leadership.is_placing, legacy=service.settings.legacy_metrics)
    service.bulk_metrics += [ledger_metrics.render, replica.usage.metrics.render, replica.usage.accounting.render]
    service.bulk_metrics.append(QueueMetrics(replica.queue_controller, replica.reclaiming.reclaimed).render)


def _add_extender_routes(service: Service[FilterSettings], replica: Replica) -> None:
    router = service.http.router
    router.add_post("/filter", json_handler(decode_filter_call, replica.filter_verb.answer, refuse_extender_call))
    router.add_post("/preempt", json_handler(decode_preempt_call, replica.leader_proxy.preempt, refuse_bad_request))
    # kube-scheduler keeps its connection, and so would go on calling a replica that has left its Service.
    service.closes_connections.append(lambda: replica.leader_proxy.callers_should_leave)


def _start_kube_scheduler_monitor(
    service: Service[FilterSettings], replica: Replica, api: Api, events: Events
) -> KubeSchedulerMonitor:
    name, lease = service.settings.scheduler_name, service.settings.kube_scheduler_lease
    monitor = KubeSchedulerMonitor(
        api, replica.cache, events, scheduler_name=name, lease=lease, is_placing=replica.leadership.is_placing
    )
    for listeners in (replica.extender.on_cycle, replica.extender.on_no_room):
        listeners.append(lambda pod, *_: monitor.note_attempt(pod.metadata.uid))
    service.spawn(monitor.run())
    gauge = partial(Gauge, registry=service.loop_metrics)
    gauge("hami_unattended_pods", "Pods that nobody is scheduling.").set_function(lambda: monitor.unattended_pods)
    if lease:
        held = gauge("hami_kube_scheduler_lease_held", "1 while a kube-scheduler renews its Lease.")
        held.set_function(lambda: not monitor.has_lost_lease())
    return monitor


async def _start_insight(
    service: Service[FilterSettings],
    replica: Replica,
    api: Api,
    events: Events,
    times: CallLatency,
    monitor: KubeSchedulerMonitor,
) -> InsightRouter:
    """Insight is not a part of `Replica`, because it slices its work by real time, which no simulation can replay."""
    settings, cache, queue = service.settings, replica.cache, replica.state.queue
    pace, authorizer, decisions = TimeSlicer(), Authorizer(api), DecisionLog(cache)
    context = ExplainContext(
        cache.ledger,
        cache.vendors,
        settings.admission_config,
        settings.default_policy,
        time.thread_time,
        cache.resource_quotas,
    )
    turns = TurnNotes(replica.state, replica.queue_controller, reclaims=settings.reclaim)
    explainer = Explainer(
        api,
        context,
        cache,
        replica.state,
        replica.preemption,
        replica.defragmenter,
        turns,
        decisions,
        monitor,
        pace,
        replica.placeholders,
    )
    remedies, refused = Remedies(explainer, cache, queue, events), RefusedWorkloads(api, context)
    service.spawn(remedies.run())
    service.spawn(refused.run())

    def after_filter(pod: Pod, cycle: SchedulingCycle, node: str) -> None:
        pace.note_filter_call()
        if node:
            decisions.note(pod, cycle, node)

    replica.extender.on_cycle.append(after_filter)
    replica.extender.on_no_room.append(lambda pod: remedies.enqueue(pod.metadata.uid))
    usage = UsageReader(
        api, pace, settings.node_agent_namespace, settings.node_agent_selector, replica.usage.tracker.nodes
    )
    workloads = Workloads(api, explainer, pace)
    insight = InsightService(
        cache, replica.state, explainer, workloads, refused, remedies, usage, monitor, authorizer, pace
    )
    moves = MovesService(
        replica.state, replica.mover, replica.vacater, authorizer, pace, is_on=settings.defrag != "off"
    )
    router = InsightRouter(insight, moves, cache, replica.leadership, times)
    if settings.insight_bind:
        if not (settings.insight_cert_file and settings.insight_key_file):
            raise ConfigError("--insight-bind needs --insight-cert-file and --insight-key-file")
        authenticator = FrontProxyAuthenticator(api, settings.insight_cert_file, settings.insight_key_file)
        service.spawn(authenticator.watch.run())
        await service.listen(Gateway(router, authorizer, authenticator).app, settings.insight_bind, authenticator.tls)
    return router


async def _start_grpc(
    service: Service[FilterSettings], replica: Replica, insight: InsightRouter, api: Api, times: CallLatency
) -> None:
    account = service.settings.node_agent_account
    tokens = NodeTokens(api, account) if account else None
    usage_reports = UsageReportService(replica.usage.tracker, replica.leadership, tokens, times)

    def add_servicers(server: grpc.aio.Server) -> None:
        add_SchedulerServicer_to_server(replica.scheduler_service, server)
        add_InsightServicer_to_server(InsightGrpcServicer(insight), server)
        add_UsageReportsServicer_to_server(usage_reports, server)
        add_MovesServicer_to_server(MovesGrpcServicer(insight), server)

    contracts = [scheduler_pb2.DESCRIPTOR, insight_pb2.DESCRIPTOR, moves_pb2.DESCRIPTOR, usage_report_pb2.DESCRIPTOR]
    address = service.settings.grpc_bind
    server = rpc.grpc_server(address, contracts, add_servicers, service.is_ready, service.mtls, CALLERS)
    await service.resources.enter_async_context(server)
