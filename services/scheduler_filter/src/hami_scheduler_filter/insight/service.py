"""The answer to each call, from this replica's ledger. Faults are ApiErrors, with the status that the caller gets."""

import heapq
import secrets
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from time import monotonic

import msgspec
import numpy as np

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.insight.authorizer import Authorizer
from hami_scheduler_filter.insight.explainer import Explainer
from hami_scheduler_filter.insight.queue_list import list_queues
from hami_scheduler_filter.insight.refused_workloads import RefusedWorkloads
from hami_scheduler_filter.insight.remedies import Remedies
from hami_scheduler_filter.insight.time_slicer import TimeSlicer
from hami_scheduler_filter.insight.usage import UsageReader
from hami_scheduler_filter.insight.workloads import Workloads
from hami_scheduler_filter.telemetry.kube_scheduler_monitor import KubeSchedulerMonitor
from hami_sdk.explain import words
from hami_sdk.explain.findings import CardUse, Explanation
from hami_sdk.explain.gang_request import Template
from hami_sdk.explain.quota_report import quota_report
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.kube.api import ApiError
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.scheduling.moves.destinations import NO_QUOTA
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.service.insight_client import MAX_GANG_TEMPLATES, MAX_USAGE_NODES

_MAX_ENTRIES_PER_PAGE = 5000  # Nodes, cards and pods each count. A page then takes at most 2 MB of gRPC's 4.
_MAX_WAITING = 200
_MAX_SEARCH_LENGTH = 1024
_SECONDS_BETWEEN_SURVEYS = 10  # A survey measures stranded capacity.
_MAX_POD_BYTES = 256 * 1024  # Each trial of an explanation copies the pod.


class _Node(msgspec.Struct, gc=False):
    name: str
    cards: list[CardUse]
    faults: list[str]
    out_of_service: str


class InsightService:
    """Implements the calls of the Insight service."""

    def __init__(
        self,
        cache: ClusterCache,
        state: SchedulingState,
        explainer: Explainer,
        workloads: Workloads,
        refused: RefusedWorkloads,
        remedies: Remedies,
        usage: UsageReader,
        monitor: KubeSchedulerMonitor,
        authorizer: Authorizer,
        slicer: TimeSlicer,
    ) -> None:
        self._cache, self._context, self._ledger = cache, explainer.context, cache.ledger
        self._explainer, self._workloads, self._refused, self._monitor = explainer, workloads, refused, monitor
        self._remedies, self._usage, self._authorizer, self._slicer = remedies, usage, authorizer, slicer
        self._state = state
        self._epoch = secrets.token_hex(8)
        self._stranded: tuple[float, Mapping[str, float]] = float("-inf"), {}

    async def Explain(self, request: pb.ExplainRequest) -> pb.Explanation:
        namespace, name = request.inquiry.namespace, request.name
        if not (namespace and name):
            raise ApiError(400, "a namespace and a name are needed")
        if request.kind:
            found = await self._workloads.explain(namespace, request.kind, name)
        else:
            found = await self._explainer.stored_pod(namespace, name)
        return await self._for_viewer(found, request.inquiry)

    async def Check(self, request: pb.CheckRequest) -> pb.Explanation:
        if len(request.gang) > MAX_GANG_TEMPLATES:
            raise ApiError(400, f"a gang may have at most {MAX_GANG_TEMPLATES} other templates")
        namespace = request.inquiry.namespace or "default"  # The caller may see this one's quota.
        written = [(request.pod, request.replicas), *((each.pod, each.replicas) for each in request.gang)]
        templates = await self._slicer.map(lambda each: Template(_pod(each[0], namespace), max(each[1], 1)), written)
        return await self._for_viewer(await self._explainer.new_pod(templates[0].pod, templates), request.inquiry)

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
                    CardUse.of(card, device_pool, node_info, ledger)
                    for device_pool, own in node_info.cards.items()
                    for card in own[::-1]
                ]
                faults = [why.detail for why in node_info.closed.values()]
                nodes.append(_Node(node_info.name, cards, faults, node_info.out_of_service))
                entries += 1 + len(cards) + sum(len(card.tenants) for card in cards)
        return nodes

    async def ListQuotas(self, request: pb.ListRequest) -> pb.QuotaList:
        return await self._slicer.run(self._quotas(request.inquiry.namespace))

    def _quotas(self, only: str) -> Steps[pb.QuotaList]:
        quotas, reply = self._ledger.quotas, pb.QuotaList()
        for name in [only] if only else sorted((quotas.specs.keys() | quotas.used.keys()) - {NO_QUOTA.namespace}):
            entry, booked = pb.QuotaList.Namespace(name=name), dict[str, pb.QuotaList.Booked]()
            for (vendor, _), (memory, cores, _) in quotas.used.get(name, {}).items():
                total = booked.setdefault(vendor.word, pb.QuotaList.Booked(vendor=vendor.word))
                total.memory, total.cores = total.memory + memory, total.cores + cores
            entry.booked.extend(booked[word] for word in sorted(booked))
            for _, quota in sorted(self._cache.resource_quotas.get(name, {}).items()):
                for line in quota_report(quota, quotas, self._context.vendors):
                    entry.quota.add(**msgspec.to_builtins(line))
            if entry.booked or entry.quota:
                reply.namespaces.append(entry)
            yield
        return reply

    async def ListQueues(self, request: pb.ListRequest) -> pb.QueueList:
        return await self._slicer.run(list_queues(self._state, request.inquiry.namespace))

    async def ListWaiting(self, request: pb.ListRequest) -> pb.WaitingList:
        if len(request.search) > _MAX_SEARCH_LENGTH:
            raise ApiError(400, f"a search may have at most {_MAX_SEARCH_LENGTH} characters")
        only, terms = request.inquiry.namespace, request.search.lower().split()
        refused, refused_unknown = await self._refused.current()
        refused = [each for each in refused if only in ("", each.namespace)]
        pods = await self._slicer.run(self._waiting(only))
        namespaces = {pod.metadata.namespace for pod in pods} | {each.namespace for each in refused}
        visible = await self._authorizer.visible(request.inquiry, namespaces)
        pods = [pod for pod in pods if pod.metadata.namespace in visible]
        matching = await self._slicer.run(self._matching(pods, terms)) if terms else pods
        oldest = heapq.nsmallest(_MAX_WAITING, matching, lambda pod: (pod.metadata.creation_timestamp or "", pod.key))
        gists = await self._slicer.map(lambda pod: self._remedies.gist_for(pod.metadata.uid), oldest)
        blocking = (pod.namespace for gist in gists if gist for pod in gist.other_pods)
        visible |= await self._authorizer.visible(request.inquiry, blocking)
        refused = [
            each
            for each in refused
            if each.namespace in visible and _has_all(f"{each.kind} {each.namespace}/{each.name} {each.wanted}", terms)
        ]
        causes = await self._slicer.map(lambda pod: self._monitor.why_unattended(pod.metadata.uid), pods)
        return pb.WaitingList(
            total=len(pods),
            unattended=sum(map(bool, causes)),
            matching=len(matching),
            pods=await self._slicer.map(
                lambda each: self._waiting_entry(*each, visible), zip(oldest, gists, strict=True)
            ),
            refused=refused[:_MAX_WAITING],
            refused_unknown=refused_unknown or ("Search to see the others." if len(refused) > _MAX_WAITING else ""),
        )

    def _matching(self, pods: Sequence[Pod], terms: Sequence[str]) -> Steps[list[Pod]]:
        matching = []
        for pod in pods:
            text = pod.key
            with suppress(ErrInvalidDeviceRequest):
                text += f" {words.all_wanted(pod, self._context.vendors)}"
            if _has_all(text, terms):
                matching.append(pod)
            yield
        return matching

    def _waiting(self, namespace: str) -> Steps[list[Pod]]:
        pods, context = [], self._context
        for pod in list(self._cache.unbound.values()):
            wanted = namespace in ("", pod.metadata.namespace) and context.rules.is_ours(pod)
            if wanted and _may_request_devices(pod, context):
                pods.append(pod)
            yield
        return pods

    def _waiting_entry(self, pod: Pod, gist: Explanation | None, visible: Collection[str]) -> pb.WaitingList.Pod:
        meta = pod.metadata
        entry = pb.WaitingList.Pod(namespace=meta.namespace, name=meta.name, created=meta.creation_timestamp)
        entry.queue = self._state.fairness.queue_of(meta.namespace)
        if queued := self._state.queue.by_uid.get(meta.uid):
            entry.hold = self._explainer.turn_notes.about_hold(queued)
        try:
            entry.wanted = words.all_wanted(pod, self._context.vendors)
            entry.remedy = words.one_line(gist, visible) if gist else ""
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


def _pod(pod_json: bytes, namespace: str) -> Pod:
    if len(pod_json) > _MAX_POD_BYTES:
        raise ApiError(400, f"the pod is larger than the limit of {_MAX_POD_BYTES} bytes")
    try:
        pod = msgspec.json.decode(pod_json, type=Pod)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ApiError(400, f"that is no pod: {error}") from error
    pod.metadata.namespace = namespace
    return pod


def _has_all(text: str, terms: Sequence[str]) -> bool:
    return all(map(text.lower().__contains__, terms))


def _may_request_devices(pod: Pod, context: ExplainContext) -> bool:
    if pod.spec.resource_claims and (claims := context.vendors.claims):
        with suppress(ErrInvalidDeviceRequest):  # Such a pod is listed, with the cause.
            if not claims.own_claims(pod):
                return _has_device_limits(pod, context)
        return True
    return _has_device_limits(pod, context)


def _has_device_limits(pod: Pod, context: ExplainContext) -> bool:
    named = ((vendor, container) for container in pod.containers for vendor in context.vendors.named_by(container))
    return any(str(container.amount(vendor.count.name)) != "0" for vendor, container in named)
