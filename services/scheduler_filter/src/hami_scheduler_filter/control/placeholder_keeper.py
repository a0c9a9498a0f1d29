"""Creates and deletes the placeholders that make an autoscaler add nodes."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.searcher import Searcher
from hami_scheduler_filter.ha.fences import is_ours_to_place
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.events import Events
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Node, Pod
from hami_sdk.scheduling.scale_up.placeholder import INSTANCE_TYPE, PLACEHOLDER_FOR, Placeholder
from hami_sdk.scheduling.scale_up.review import ScaleUpReview
from hami_sdk.scheduling.scale_up.totals import NodeTotals
from hami_sdk.scheduling.state import SchedulingState

log = logging.getLogger(__name__)

_MIN_SECONDS_BETWEEN_REVIEWS = 2
_REST_PER_SECOND_OF_REVIEW = 9
_UNFIT_TYPES = "hami.io/unfit-instance-types"


class PlaceholderKeeper:
    """Keeps one placeholder for each waiting pod that an autoscaler overlooks, and no others.

    It remembers none of them. It finds them among the cluster's pods, so a new leader carries on with them.
    """

    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        state: SchedulingState,
        *,
        searcher: Searcher,
        events: Events,
        namespace: str,
        admission: AdmissionConfig,
        is_placing: Callable[[], bool],
    ) -> None:
        self._api, self._cache, self._state, self._searcher, self._events = api, cache, state, searcher, events
        self._namespace, self._admission, self._is_placing = namespace, admission, is_placing
        self._totals = NodeTotals(cache.ledger, cache.vendors)
        self._instance_types: dict[str, str] = {}  # The key is the node.
        self.placeholders: dict[str, Pod] = {}  # The key is the UID of the pod that waits.
        self._served: asyncio.Queue[Pod] = asyncio.Queue()  # The pods of these placeholders have been bound.
        self._overlooked_before: set[str] = set()
        cache.on_node.append(self._note_node)
        cache.on_unbound.append(self._note_unbound_pod)
        cache.on_bound.append(self._note_bound_pod)
        cache.on_gone.append(self._note_gone_pod)

    def _note_node(self, node: Node) -> None:
        self._instance_types[node.metadata.name] = node.metadata.labels.get(INSTANCE_TYPE, "")

    def _note_unbound_pod(self, pod: Pod) -> None:
        if pod.metadata.namespace == self._namespace and (uid := pod.metadata.labels.get(PLACEHOLDER_FOR)):
            self.placeholders[uid] = pod

    def _note_bound_pod(self, pod: Pod) -> None:
        self._totals.put_bound_pod(pod)
        if self._is_placing() and (placeholder := self.placeholders.get(pod.metadata.uid)):
            self._served.put_nowait(placeholder)

    def _note_gone_pod(self, pod: Ref) -> None:
        self._totals.drop_pod(pod.uid)
        if pod.namespace == self._namespace:
            for uid in [uid for uid, each in self.placeholders.items() if each.metadata.uid == pod.uid]:
                del self.placeholders[uid]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._delete_served_forever())
            took = 0.0
            while True:
                await asyncio.sleep(max(_MIN_SECONDS_BETWEEN_REVIEWS, _REST_PER_SECOND_OF_REVIEW * took))
                nodes = self._cache.ledger.nodes
                self._instance_types = {name: each for name, each in self._instance_types.items() if name in nodes}
                began = loop_time()
                wanted = await self._review() if self._is_placing() else None
                took = loop_time() - began
                if wanted is not None:
                    await self._apply(wanted)

    async def _delete_served_forever(self) -> None:
        """This waits for no review. The pod has just used the new node, so its placeholder would ask for another."""
        while True:
            with suppress(ApiError):  # The next review tries again.
                await self._delete(await self._served.get())

    async def _review(self) -> list[Placeholder] | None:
        waiting = [
            pod
            for pod in self._cache.unbound.values()
            if pod.is_unschedulable and is_ours_to_place(pod, self._admission)
            if pod.metadata.namespace != self._namespace
        ]
        # Of equal pods, those that have a placeholder keep it.
        waiting.sort(key=lambda pod: (-pod.spec.priority, pod.metadata.uid not in self.placeholders))
        review = ScaleUpReview(self._state, self._totals, self._instance_types)
        return await self._searcher.run_alone(review.run(waiting)) if waiting else []

    async def _apply(self, wanted: list[Placeholder]) -> None:
        by_uid = {each.pod.metadata.uid: each for each in wanted}
        for uid, existing in list(self.placeholders.items()):
            if uid not in by_uid and self._is_placing():
                await self._report_failure(existing, self._delete(existing))
        for uid, placeholder in by_uid.items():
            # Two reviews must agree, so that a pod which waits for a moment asks for no node.
            is_due = uid in self._overlooked_before or uid in self.placeholders
            if is_due and self._is_placing() and uid in self._cache.unbound:
                await self._report_failure(placeholder.pod, self._put(placeholder))
        self._overlooked_before = set(by_uid)

    async def _report_failure(self, about: Pod, write: Awaitable[None]) -> None:
        try:
            await write
        except ApiError as error:
            log.warning("writing a placeholder, for %s: %s", about.key, error)
            self._events.warning(about.metadata, "PlaceholderFailed", f"could not write a placeholder: {error}")

    async def _put(self, placeholder: Placeholder) -> None:
        existing = self.placeholders.get(placeholder.pod.metadata.uid)
        if existing is not None:
            # It goes on avoiding a type after the last such node is gone, or that type would be tried again and again.
            known = frozenset(existing.metadata.annotations.get(_UNFIT_TYPES, "").split())
            if placeholder.unfit_types - known or self._asks_for_less(existing, placeholder):
                await self._delete(existing)  # A pod's affinity and devices cannot be changed.
                existing, placeholder = None, placeholder._replace(unfit_types=placeholder.unfit_types | known)
        existing = existing or await self._create(placeholder)
        if existing is not None and not existing.is_unschedulable:
            await self._mark_unschedulable(existing, placeholder.pod)

    def _asks_for_less(self, existing: Pod, placeholder: Placeholder) -> bool:
        """How much a percentage or a gang's member needs is known only once a node with cards has come."""
        asked = self._totals.written_by(existing)
        return any(amount > asked.get(resource, 0) for resource, amount in placeholder.devices.items())

    async def _create(self, placeholder: Placeholder) -> Pod | None:
        """Returns None if it exists already, and the watch has yet to show it."""
        manifest = placeholder.manifest(self._namespace)
        manifest["metadata"]["annotations"][_UNFIT_TYPES] = " ".join(sorted(placeholder.unfit_types))
        try:
            reply = await self._api.call("POST", path_of("pods", self._namespace), manifest)
        except ApiError as error:
            if error.status != 409:
                raise
            return None
        created = msgspec.json.decode(reply, type=Pod)
        message = f"the placeholder {created.key} asks the autoscaler for a node with unused cards"
        self._events.normal(placeholder.pod.metadata, "NodeRequested", message)
        return created

    async def _mark_unschedulable(self, placeholder: Pod, waiting: Pod) -> None:
        """Autoscalers act only on pods with this condition, and no scheduler will write it."""
        message = f"it stands for pod {waiting.key}, which waits for cards"
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
        path = path_of("pods", self._namespace, placeholder.metadata.name)
        await self._api.call("PATCH", f"{path}/status", {"status": {"conditions": [condition]}})

    async def _delete(self, placeholder: Pod) -> None:
        path = path_of("pods", self._namespace, placeholder.metadata.name)
        try:
            await self._api.call("DELETE", path, {"preconditions": {"uid": placeholder.metadata.uid}})
        except ApiError as error:
            if error.status not in (404, 409):  # These mean that it is gone already.
                raise
