import time
from functools import partial

import grpc
from prometheus_client import Gauge

from hami_scheduler_filter.api.extender import Arguments, decode_arguments
from hami_scheduler_filter.api.permissions import CALLERS, RESERVE
from hami_scheduler_filter.api.preempt_verb import answer_proposal, decode_proposal
from hami_scheduler_filter.cache.new_nodes import NewNodes
from hami_scheduler_filter.gc_tuning import collect_forever
from hami_scheduler_filter.ha.peer import Peer
from hami_scheduler_filter.ha.role_label import keep_role_label
from hami_scheduler_filter.insight.wiring import start_insight
from hami_scheduler_filter.replica import Replica
from hami_scheduler_filter.settings import FilterSettings
from hami_scheduler_filter.telemetry.metrics import BookMetrics
from hami_sdk.kube.client import Client
from hami_sdk.proto import insight_pb2, scheduler_pb2
from hami_sdk.proto.scheduler_pb2_grpc import add_SchedulerServicer_to_server
from hami_sdk.service import rpc
from hami_sdk.service.http import json_handler, refuse_bad_request, refuse_extender_call
from hami_sdk.service.lifecycle import Service, run
from hami_sdk.service.measures import CallTimes
from hami_sdk.vendors.registry import Vendors


async def assemble(service: Service[FilterSettings]) -> None:
    settings, times = service.settings, CallTimes(service.metrics)
    service.require_trusted_callers("/filter", CALLERS)
    vendors = Vendors(service.config, ascend=settings.enable_ascend, iluvatar=settings.enable_iluvatar)
    api = await Client.connect(timeout=settings.kube_timeout or 30)
    service.resources.push_async_callback(api.close)
    outbox, events = service.outbox_and_events(api, settings.scheduler_name)

    def connect(address: str) -> Peer:
        return Peer(rpc.connect(address, service.mtls), address)

    replica = Replica(
        settings, vendors, api=api, outbox=outbox, events=events, times=times, connect=connect, now=time.time
    )
    cache, reservations, leadership, front = replica.cache, replica.reservations, replica.leadership, replica.front

    for work in (NewNodes(api, cache, replica.requeuer.requeue_all).run(), *replica.work(), collect_forever(cache)):
        service.spawn(work)
    service.readiness.append(lambda: None if cache.filled.is_set() else "reading the cluster")
    service.readiness.append(lambda: None if settings.leader_elect or leadership.is_leader else "fencing pods")
    service.before_stop.append(leadership.resign)
    gauge = partial(Gauge, registry=service.metrics)
    gauge("hami_reservations", "Pods placed and not yet bound.").set_function(reservations.by_uid.__len__)
    gauge("hami_waiting_pods", "Pods refused for lack of room.").set_function(replica.scheduler.waiting.by_uid.__len__)
    gauge("hami_leader", "1 while this replica leads.").set_function(lambda: leadership.is_leader)
    service.bulk_metrics.append(BookMetrics(cache, leadership.is_placing, legacy=settings.legacy_metrics).render)
    if settings.pod_namespace:
        service.spawn(keep_role_label(api, settings.pod_namespace, settings.pod_name, leadership.is_placing))

    service.http.router.add_post("/filter", json_handler(_decode_allowed, front.post_filter, refuse_extender_call))
    preempt = partial(answer_proposal, replica.scheduler, replica.preemption)
    service.http.router.add_post("/preempt", json_handler(decode_proposal, preempt, refuse_bad_request))
    add_insight = await start_insight(service, api, replica, events, times)

    def add_servicers(server: grpc.aio.Server) -> None:
        add_SchedulerServicer_to_server(front, server)
        add_insight(server)

    contracts = [scheduler_pb2.DESCRIPTOR, insight_pb2.DESCRIPTOR]
    server = rpc.grpc_server(settings.grpc_bind, contracts, add_servicers, service.is_ready, service.mtls, CALLERS)
    await service.resources.enter_async_context(server)


def _decode_allowed(body: bytes) -> Arguments:
    if (arguments := decode_arguments(body)).nodes is None:
        CALLERS.require(RESERVE)
    return arguments


def main() -> None:
    run("hami-scheduler-filter", FilterSettings, assemble)


if __name__ == "__main__":
    main()
