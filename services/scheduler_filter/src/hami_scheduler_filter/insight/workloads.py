"""Explains a workload, such as a Job: why its pods cannot be created, or else the pod that is worst off."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hami_scheduler_filter.insight.explainer import Explainer
from hami_scheduler_filter.insight.time_slicer import TimeSlicer
from hami_sdk.explain.controllers import (
    BUILT_IN_KINDS,
    INTERMEDIATE_KINDS,
    VALID_NAME,
    Controller,
    Kind,
    built_in_kind,
    is_kind,
)
from hami_sdk.explain.findings import Explanation, State, WorkloadPod
from hami_sdk.explain.gang_request import Template
from hami_sdk.explain.placed import trouble_of
from hami_sdk.explain.refusals import FAILED_CREATE, Event, creation_refusal, new_pod
from hami_sdk.explain.words import counted, listed
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.paging import list_all
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.model.steps import Steps

_MAX_PODS_LISTED = 20
_WORST_FIRST = ("waiting", "placed", "ended")


class _Workload(NamedTuple):
    kind: str
    root: Controller | None  # This is None for a custom kind, which the filter may not read.
    controllers: list[Controller]  # These are the root and all that it owns.
    pods: list[Pod]


class Workloads:
    """Follows owner references from a workload down to its pods. It reads them only when it is asked."""

    def __init__(self, api: Api, explainer: Explainer, slicer: TimeSlicer) -> None:
        self._api, self._explainer, self._context, self._slicer = api, explainer, explainer.context, slicer

    async def explain(self, namespace: str, kind: str, name: str) -> Explanation:
        """`kind` is spelt as kubectl takes it. Raises ApiError."""
        if not VALID_NAME.fullmatch(name):
            raise ApiError(404, f"no workload can have the name {name[:80]!r}")
        workload = await self._built_in(namespace, kind, name) or await self._custom(namespace, kind, name)
        if workload is None:
            if known := built_in_kind(kind):
                raise ApiError(404, f"there is no {known.name} {namespace}/{name}")
            raise ApiError(404, f"no pod, controller or event in namespace {namespace} belongs to {kind[:80]}/{name}")
        pods = [pod for pod in await self._slicer.map(self._summarise, workload.pods) if pod]
        pods.sort(key=lambda pod: (not pod.trouble, _WORST_FIRST.index(pod.state)))
        found = await self._refused(workload, namespace, name, pods) or await self._admitted(workload, namespace, pods)
        found.kind, found.name, found.pods = workload.kind, name, pods[:_MAX_PODS_LISTED]
        return found

    # Finding

    async def _built_in(self, namespace: str, typed: str, name: str) -> _Workload | None:
        if (kind := built_in_kind(typed)) is None:
            return None
        root = await self._api.get(path_of(kind.plural, namespace, name, group=kind.path), kind.shape)
        if root is None:
            return None
        selector = ",".join(map("=".join, root.pod_labels.items()))
        controllers = await self._controllers(BUILT_IN_KINDS[kind.owns], namespace, selector) if kind.owns else []
        pods = await list_all(self._api, path_of("pods", namespace), Pod, labelSelector=selector)
        controllers, pods = await self._slicer.run(_descendants([root.metadata.uid], controllers, pods))
        return _Workload(kind.name, root, [root, *controllers], pods)

    async def _custom(self, namespace: str, typed: str, name: str) -> _Workload | None:
        """A custom object is known by the references to it. So is Volcano's Job, which shares a built-in's name."""
        kinds = (*BUILT_IN_KINDS.values(), *INTERMEDIATE_KINDS)
        lists = await asyncio.gather(*(self._controllers(kind, namespace) for kind in kinds))
        controllers = [controller for each in lists for controller in each]
        pods = await list_all(self._api, path_of("pods", namespace), Pod)
        references = [event.involved_object for event in await self._failures(namespace, name)]
        owned: list[Controller | Pod] = [*controllers, *pods]
        references += (owner for each in owned for owner in each.metadata.owner_references if owner.name == name)
        built_in = {(kind.name, kind.api_version) for kind in BUILT_IN_KINDS.values()}
        roots = [
            each
            for each in {reference.uid: reference for reference in references}.values()
            if is_kind(typed, each.kind, each.api_version) and (each.kind, each.api_version) not in built_in
        ]
        if not roots:
            return None
        controllers, pods = await self._slicer.run(_descendants([root.uid for root in roots], controllers, pods))
        return _Workload(roots[0].kind, None, controllers, pods)

    async def _controllers(self, kind: Kind, namespace: str, selector: str = "") -> list[Controller]:
        try:
            return await list_all(
                self._api, path_of(kind.plural, namespace, group=kind.path), kind.shape, labelSelector=selector
            )
        except ApiError as error:
            if error.status == 404:  # The kind is not installed.
                return []
            raise

    async def _failures(self, namespace: str, name: str) -> list[Event]:
        """Returns the failures to create a pod, of any object with that name. The latest comes first."""
        events = await list_all(
            self._api, path_of("events", namespace), Event, fieldSelector=f"involvedObject.name={name}"
        )
        failures = [event for event in events if event.reason.startswith(FAILED_CREATE)]
        return sorted(failures, key=lambda event: event.time, reverse=True)

    # Explaining

    def _summarise(self, pod: Pod) -> WorkloadPod | None:
        if not self._context.vendors.concern(pod):
            return None
        state = "ended" if pod.finished else "placed" if pod.spec.node_name else "waiting"
        return WorkloadPod(pod.metadata.name, state, pod.spec.node_name, trouble_of(pod, self._context))

    async def _refused(
        self, workload: _Workload, namespace: str, name: str, pods: Sequence[WorkloadPod]
    ) -> Explanation | None:
        """Returns None unless the workload lacks pods because their creation is refused."""
        for controller in workload.controllers:
            if not (controller.missing_pods and (pod := new_pod(controller, self._context))):
                continue
            failures = await self._failures(namespace, controller.metadata.name)
            own = (event for event in failures if event.involved_object.uid == controller.metadata.uid)
            if refusal := creation_refusal(pod, next(own, None), self._context):
                # Members that exist already would be counted twice.
                gang = [] if pods else [Template(pod, controller.missing_pods)]
                found = await self._explainer.new_pod(pod, gang)
                if not refusal.is_ours:  # Our remedies would not be enough.
                    found = Explanation(namespace, name, State.WAITING, "", wanted=found.wanted)
                missing = counted(controller.missing_pods, "more pod" if pods else "pod")
                found.summary = f"{_tally(pods)} {missing} could not be created: {refusal.cause}.".lstrip()
                if found.remedies and controller.missing_pods > 1 and not (gang and gang_of(pod)):
                    found.notes.append("Each remedy lets in the next pod. The others may need more.")
                return found
        if workload.root is None:
            newest_pod = max((pod.metadata.creation_timestamp or "" for pod in workload.pods), default="")
            for event in await self._failures(namespace, name):
                if event.involved_object.kind == workload.kind and event.time >= newest_pod:
                    state = State.INVALID if ErrInvalidDeviceRequest.__name__ in event.cause else State.WAITING
                    summary = f"{_tally(pods)} At {event.time}, a pod could not be created: {event.cause}."
                    return Explanation(namespace, name, state, summary.lstrip())
        return None

    async def _admitted(self, workload: _Workload, namespace: str, pods: Sequence[WorkloadPod]) -> Explanation:
        root = workload.root
        if pods and (pods[0].state != "ended" or root is None or root.has_ended):
            found = await self._explainer.stored_pod(namespace, pods[0].name)
            found.summary = f"{_tally(pods)} Pod {pods[0].name}: {found.summary}"
            return found
        templates = (new_pod(controller, self._context) for controller in workload.controllers)
        if (pod := next(filter(None, templates), None)) is None:
            return Explanation(namespace, "", State.NOT_OURS, "None of its pods asks for a device of HAMi's.")
        found = await self._explainer.new_pod(pod, [Template(pod, 1)])
        because = f", as {root.why_idle}" if root and root.why_idle else ""
        found.summary = f"It has no pod that runs or waits{because}. If one were created: {found.summary}"
        return found


def _descendants(
    roots: Iterable[str], controllers: list[Controller], pods: list[Pod]
) -> Steps[tuple[list[Controller], list[Pod]]]:
    """Returns what the roots own, directly or not. A pod can own controllers too, as a LeaderWorkerSet's leaders do."""
    owned_by: defaultdict[str, list[str]] = defaultdict(list)
    everything: list[Controller | Pod] = [*controllers, *pods]
    for each in everything:
        for owner in each.metadata.owner_references:
            owned_by[owner.uid].append(each.metadata.uid)
        yield
    found, unvisited = set[str](), list(roots)
    while unvisited:
        owned = owned_by.pop(unvisited.pop(), [])
        found.update(owned)
        unvisited += owned
        yield
    return [each for each in controllers if each.metadata.uid in found], [p for p in pods if p.metadata.uid in found]


def _tally(pods: Sequence[WorkloadPod]) -> str:
    states = Counter(pod.state for pod in pods)
    parts = [f"{states[state]:,} {state}" for state in _WORST_FIRST if states[state]]
    return f"It has {counted(len(pods), 'device pod')}: {listed(parts)}." if pods else ""
