"""The answer to each call, from this replica's ledger. Faults are ApiErrors, with the status that the caller gets."""

import heapq
import secrets
from collections.abc import Mapping, Sequence
from time import monotonic

import msgspec
import numpy as np

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.preemption import Preemption
from hami_scheduler_filter.insight.authorizer import Authorizer
from hami_scheduler_filter.insight.decision_log import DecisionLog
from hami_scheduler_filter.insight.kube_scheduler import read_scheduling_status
from hami_scheduler_filter.insight.time_slicer import TimeSlicer
from hami_scheduler_filter.insight.usage import UsageReader
from hami_sdk.explain import words
from hami_sdk.explain.findings import CardUse, Explanation, PodUsage, Remedy, State
from hami_sdk.explain.pods import check, explain
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.model import pod_keys
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.scheduling.queue import SchedulingQueue
from hami_sdk.scheduling.victims.planner import PreemptionPlan
from hami_sdk.service.insight_client import MAX_USAGE_NODES

_MAX_ENTRIES_PER_PAGE = 5000  # Nodes, cards and pods each count. A page then takes at most 2 MB of gRPC's 4.
_MAX_WAITING = 200
_SECONDS_BETWEEN_SURVEYS = 10  # A survey measures stranded capacity.
_MAX_POD_BYTES = 256 * 1024  # Each trial of an explanation copies the pod.


class _Node(msgspec.Struct, gc=False):
    name: str
    cards: list[CardUse]
    faults: list[str]


class InsightService:
    """Implements the calls of the Insight service."""

    def __init__(
        self,
        api: Api,
        context: ExplainContext,
        cache: ClusterCache,
        queue: SchedulingQueue,
        preemption: Preemption,
        decisions: DecisionLog,
        remedies: Mapping[str, str],
        usage: UsageReader,
        authorizer: Authorizer,
        slicer: TimeSlicer,
    ) -> None:
        self._api, self._context, self._ledger, self._decisions = api, context, context.ledger, decisions
        self._cache, self._queue, self._preemption = cache, queue, preemption
        self._remedies, self._usage, self._authorizer, self._slicer = remedies, usage, authorizer, slicer
        self._epoch = secrets.token_hex(8)
        self._stranded: tuple[float, Mapping[str, float]] = float("-inf"), {}

    async def Explain(self, request: pb.ExplainRequest) -> pb.Explanation:
        namespace, name = request.inquiry.namespace, request.name
        if not (namespace and name):
            raise ApiError(400, "a pod's namespace and name are needed")
        try:
            stored = await self._api.call("GET", path_of("pods", namespace, name))
        except ApiError as error:
            raise ApiError(404, f"there is no pod {namespace}/{name}") if error.status == 404 else error from None
        pod, status = msgspec.json.decode(stored, type=Pod), read_scheduling_status(stored)
        queued = self._queue.by_uid.get(pod.metadata.uid)
        offered: Sequence[str] | None = None
        if status.left_no_node:
            offered = []
        elif queued:
            offered = queued.nodes
        nodes = list(self._ledger.nodes) if offered is None else offered
        found = await self._slicer.run(explain(pod, self._context, nodes))
        # kube-scheduler repeats our own refusal, which is left out here.
        found.ruled_out = [reason for reason in status.reasons if found.summary not in reason]
        if status.gang and found.state is State.FITS and pod.metadata.uid not in self._ledger.charges:
            found.state, found.node, found.granted = State.WAITING, "", []
            found.summary = f"It would fit alone, but {status.gang}."
        elif queued and queued.preemption_plan:
            self._add_plan(found, queued.preemption_plan, pod.metadata.uid)
        if found.state is State.PLACED and found.granted:
            policy = pod.metadata.annotations.get(pod_keys.NODE_POLICY) or self._context.policy.node
            found.why_node = self._decisions.why_node(pod, policy.strip())
        elif offered is None and status.reasons and (found.remedies or found.state is State.FITS):
            found.notes.append("This counts all nodes: the filter has no record of which ones kube-scheduler left.")
        return await self._for_viewer(found, request.inquiry)

    def _add_plan(self, found: Explanation, plan: PreemptionPlan, uid: str) -> None:
        victims = [PodUsage(each.namespace, each.name) for each in plan.victims if each.uid in self._cache.bound]
        if not victims or uid not in plan.placements:
            return
        node = plan.placements[uid].node
        if self._preemption.mode == "report":
            found.notes.append("The filter only reports preemption. With --preemption=evict it would carry it out.")
        else:
            found.state, found.summary = State.WAITING, f"Pods are being preempted to make room for it on {node}."
        kind = "preempt" if self._preemption.mode == "report" else "wait"
        found.remedies.append(Remedy(kind, words.about_pods(kind, victims), node, 1, pods=victims))

    async def Check(self, request: pb.CheckRequest) -> pb.Explanation:
        if len(request.pod) > _MAX_POD_BYTES:
            raise ApiError(400, f"the pod is larger than the limit of {_MAX_POD_BYTES} bytes")
        try:
            pod = msgspec.json.decode(request.pod, type=Pod)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ApiError(400, f"that is no pod: {error}") from error
        pod.metadata.namespace = request.inquiry.namespace or "default"  # The caller may see this one's quota.
        return await self._for_viewer(await self._slicer.run(check(pod, self._context)), request.inquiry)

    async def _for_viewer(self, found: Explanation, inquiry: pb.Inquiry) -> pb.Explanation:
        words.redact(found, await self._authorizer.visible(inquiry, (pod.namespace for pod in found.other_pods)))
        return pb.Explanation(**msgspec.to_builtins(found))

    async def ListCards(self, request: pb.CardsRequest) -> pb.CardsPage:
        namespace = request.inquiry.namespace
        # A cursor from another process means nothing here, so the listing starts again.
        since = request.cursor.stamp if request.cursor.epoch == self._epoch else 0
        page = pb.CardsPage(cursor=pb.Cursor(epoch=self._epoch, stamp=since))
        nodes = await self._slicer.run(self._changed_nodes(page, namespace))
        pods = [pod for node in nodes for card in node.cards for pod in card.tenants]
        words.hide(pods, await self._authorizer.visible(request.inquiry, (pod.namespace for pod in pods)))
        await self._slicer.map(lambda node: page.nodes.add(**msgspec.to_builtins(node)), nodes)
        if not (namespace or page.more):
            page.all_nodes = len(self._ledger.nodes)
            if monotonic() - self._stranded[0] > _SECONDS_BETWEEN_SURVEYS:
                self._stranded = monotonic(), await self._slicer.run(self._cache.workload.survey())
            page.stranded.update(self._stranded[1])
        return page

    def _changed_nodes(self, page: pb.CardsPage, namespace: str) -> Steps[list[_Node]]:
        """Moves the page's cursor on. A node that changes meanwhile gets a later stamp, and so comes again."""
        ledger, node_generations = self._ledger, self._ledger.node_generations.copy()
        rows = np.flatnonzero(node_generations > page.cursor.stamp)
        nodes, entries = list[_Node](), 0
        for row in rows[np.argsort(node_generations[rows])].tolist():
            yield
            if entries >= _MAX_ENTRIES_PER_PAGE:
                page.more = True
                break
            page.cursor.stamp, node_info = int(node_generations[row]), ledger.by_row[row]
            charges = ledger.charges_on.get(node_info.name, {}).values()
            if node_info.name and (not namespace or any(charge.scope.namespace == namespace for charge in charges)):
                cards = [
                    CardUse.of(card, device_pool, ledger)
                    for device_pool, own in node_info.cards.items()
                    for card in own[::-1]
                ]
                nodes.append(_Node(node_info.name, cards, [why.detail for why in node_info.closed.values()]))
                entries += 1 + len(cards) + sum(len(card.tenants) for card in cards)
        return nodes

    async def ListQuotas(self, request: pb.ListRequest) -> pb.QuotaList:
        return await self._slicer.run(self._quotas(request.inquiry.namespace))

    def _quotas(self, only: str) -> Steps[pb.QuotaList]:
        quotas, reply = self._ledger.quotas, pb.QuotaList()
        for name in [only] if only else sorted(quotas.specs.keys() | quotas.used.keys()):
            entry, booked = pb.QuotaList.Namespace(name=name), dict[str, pb.QuotaList.Booked]()
            for (vendor, _), (memory, cores) in quotas.used.get(name, {}).items():
                total = booked.setdefault(vendor.word, pb.QuotaList.Booked(vendor=vendor.word))
                total.memory, total.cores = total.memory + memory, total.cores + cores
            entry.booked.extend(booked[word] for word in sorted(booked))
            for vendor in self._context.vendors:
                entry.quota.extend(pb.QuotaLine(**limit._asdict()) for limit in quotas.limits(name, vendor))
            if entry.booked or entry.quota:
                reply.namespaces.append(entry)
            yield
        return reply

    async def ListWaiting(self, request: pb.ListRequest) -> pb.WaitingList:
        pods = await self._slicer.run(self._waiting(request.inquiry.namespace))
        visible = await self._authorizer.visible(request.inquiry, (pod.metadata.namespace for pod in pods))
        pods = [pod for pod in pods if pod.metadata.namespace in visible]
        oldest = heapq.nsmallest(_MAX_WAITING, pods, lambda pod: pod.metadata.creation_timestamp or "")
        return pb.WaitingList(total=len(pods), pods=await self._slicer.map(self._waiting_entry, oldest))

    def _waiting(self, namespace: str) -> Steps[list[Pod]]:
        pods, context = [], self._context
        for pod in list(self._cache.unbound.values()):
            wanted = namespace in ("", pod.metadata.namespace) and context.rules.is_ours(pod)
            if wanted and _may_request_devices(pod, context):
                pods.append(pod)
            yield
        return pods

    def _waiting_entry(self, pod: Pod) -> pb.WaitingList.Pod:
        meta = pod.metadata
        entry = pb.WaitingList.Pod(namespace=meta.namespace, name=meta.name, created=meta.creation_timestamp)
        try:
            entry.wanted = "; ".join(
                words.wanted(pod, each).text for each in self._context.vendors.read_pod_request(pod).requests
            )
            entry.remedy = self._remedies.get(meta.uid, "")
        except ErrInvalidDeviceRequest as error:
            entry.remedy = str(error)
        return entry

    async def GetUsage(self, request: pb.UsageRequest) -> pb.Usage:
        if len(request.nodes) > MAX_USAGE_NODES:
            raise ApiError(400, f"ask for at most {MAX_USAGE_NODES} nodes at a time")
        only = request.inquiry.namespace
        readings = [each for each in await self._usage.read(request.nodes) if only in ("", each.namespace)]
        visible = await self._authorizer.visible(
            request.inquiry, (each.namespace for each in readings if each.namespace)
        )
        return pb.Usage(readings=[each for each in readings if not each.namespace or each.namespace in visible])


def _may_request_devices(pod: Pod, context: ExplainContext) -> bool:
    named = ((vendor, container) for container in pod.containers for vendor in context.vendors.named_by(container))
    return any(str(container.amount(vendor.count.name)) != "0" for vendor, container in named)
