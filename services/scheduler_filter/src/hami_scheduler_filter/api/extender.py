"""kube-scheduler's filter call, and the Cluster Autoscaler's form of it, which only asks what would fit."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, NamedTuple

import msgspec

from hami_scheduler_filter.api.refused_offers import RefusedOffers
from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.pod_requests import PodRequestReader
from hami_scheduler_filter.control.scheduler import Scheduler
from hami_scheduler_filter.control.searcher import Searcher
from hami_scheduler_filter.telemetry.events import EventRecorder, RefusedOffer
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.placement import Placer, SchedulingCycle
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Node, Pod
from hami_sdk.model.steps import Steps
from hami_sdk.service import tracing
from hami_sdk.service.http import decode_pod, extender_fields
from hami_sdk.service.measures import CallLatency
from hami_sdk.vendors.pod_request import PodRequest
from hami_sdk.wire import keys

log = logging.getLogger(__name__)

MAX_NODES = 100_000  # This limit is for one call. Kubernetes supports 5,000.


class NodeList(msgspec.Struct):
    """Whole Node objects, kept as they were sent."""

    items: Annotated[list[msgspec.Raw], msgspec.Meta(max_length=MAX_NODES)] | None = None


class Arguments(NamedTuple):
    """kube-scheduler's ExtenderArgs."""

    pod: Pod
    names: Sequence[str]
    nodes: list[tuple[Node, msgspec.Raw]] | None  # Whole objects are sent only for a simulation.


class Result(msgspec.Struct, rename="pascal"):
    """kube-scheduler's ExtenderFilterResult."""

    nodes: NodeList | None = None
    node_names: Sequence[str] | None = None
    failed_nodes: dict[str, str] | None = None
    failed_and_unresolvable_nodes: dict[str, str] | None = None
    error: str = ""


_decode_names = msgspec.json.Decoder(Annotated[list[str], msgspec.Meta(max_length=MAX_NODES)] | None).decode
_decode_nodes = msgspec.json.Decoder(NodeList | None).decode


def decode_arguments(body: bytes) -> Arguments:
    fields = extender_fields(body)
    if (sent := bytes(fields.get("pod", b"null"))) == b"null":
        raise msgspec.ValidationError("extender args missing pod")
    pod = decode_pod(sent)
    listed = _decode_nodes(fields.get("nodes", b"null"))
    nodes = None if listed is None else [(msgspec.json.decode(raw, type=Node), raw) for raw in listed.items or ()]
    return Arguments(pod, _decode_names(fields.get("nodenames", b"null")) or [], nodes)


class Extender:
    """Turns the scheduler's decisions into the extender's replies, events and metrics."""

    def __init__(
        self,
        scheduler: Scheduler,
        pod_requests: PodRequestReader,
        cache: ClusterCache,
        recorder: EventRecorder,
        times: CallLatency,
        searcher: Searcher,
    ) -> None:
        self._scheduler, self._cache, self._recorder, self._times = scheduler, cache, recorder, times
        self._pod_requests, self._searcher = pod_requests, searcher
        self._refused_offers = RefusedOffers(cache.ledger)
        # These are called after the reply to a call that searched, with the chosen node or "".
        self.on_cycle: list[Callable[[Pod, SchedulingCycle, str], None]] = []
        self.on_no_room: list[Callable[[Pod], None]] = []  # These also hear of a pod that waits for its gang.
        self._lowest_priority = 0  # This is the lowest that a bound pod has had.
        cache.on_bound.append(self._note_priority)

    def _note_priority(self, pod: Pod) -> None:
        self._lowest_priority = min(self._lowest_priority, pod.spec.priority)

    def filter(self, pod: Pod, names: Sequence[str]) -> Result:
        after_reply = asyncio.get_running_loop().call_soon
        span = tracing.span("filter", pod.metadata.annotations.get(keys.TRACE_CONTEXT), pod=pod.key, nodes=len(names))
        with span, self._times.measure("filter") as measure:
            try:
                nodes, refusals, cycle = self._scheduler.filter(pod, names)
            except HamiError as error:
                measure.outcome = "refused"
                self._recorder.failed(pod, str(error))
                return Result(error=str(error))
            log.debug("%s: of %d nodes, it gets %s", pod.key, len(names), nodes[:3])
            if cycle is not None:
                for listener in self.on_cycle:
                    after_reply(partial(listener, pod, cycle, nodes[0] if nodes else ""))
            if not nodes and (refusals or cycle):
                measure.outcome = "no_room"
                offer = self._refused_offers.of(names, refusals, cycle.rows) if cycle else RefusedOffer(names, refusals)
                after_reply(self._recorder.unplaced, pod, offer)
                for told in self.on_no_room:
                    after_reply(told, pod)
                failed = offer.failed_nodes
                # kube-scheduler's search for victims asks no extender, so on these nodes it would end in an error. That
                # is worded differently each time, and each new wording in the pod's status has it tried again at once.
                may_preempt = pod.spec.priority > self._lowest_priority
                return Result(failed_nodes=failed, failed_and_unresolvable_nodes=failed if may_preempt else None)
            if cycle is not None:
                after_reply(self._recorder.placed, pod, nodes[0], len(names), cycle)
            return Result(node_names=nodes)

    async def simulate(self, pod: Pod, nodes: list[tuple[Node, msgspec.Raw]]) -> Result:
        """Answers which of these nodes would take the pod if they were empty. Only the quotas are the cluster's."""
        with self._times.measure("simulate"):
            try:
                pod_request = self._pod_requests.read(pod)
            except HamiError as error:
                return Result(error=str(error))
            failed = await self._searcher.run_alone(self._refuse_empty_nodes(pod_request, [node for node, _ in nodes]))
            if failed is None:
                return Result(error="the simulation failed; see the filter's log")
            fitting = [raw for node, raw in nodes if node.metadata.name not in failed]
            return Result(nodes=NodeList(fitting), failed_nodes=failed)

    def _refuse_empty_nodes(self, pod_request: PodRequest, nodes: Sequence[Node]) -> Steps[dict[str, str]]:
        ledger = Ledger(self._cache.vendors, self._cache.ledger.quotas)
        for node in nodes:
            ledger.put_node(node, trust_inventory=True)
            yield
        placer, failed = Placer(ledger, cpu_time=self._searcher.cpu_time), dict[str, str]()
        for name in ledger.nodes:
            plan = yield from placer.place(pod_request, [name], with_refusals=True)
            failed |= RefusedOffer([name], plan.refusals).failed_nodes if plan.placement is None else {}
            yield
        return failed
