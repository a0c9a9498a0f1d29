"""Answers the node agents that ask for a container's cards to be moved beside its CPUs.

An answer is one write, which names the version of the pod that carries the request. So the pod's next version shows
whether it took effect, and until the watch shows that version, the new cards are booked beside the old ones.
"""

import asyncio
import logging
from collections.abc import Callable

from msgspec.structs import replace

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.pod_requests import PodRequestReader
from hami_sdk.engine.ledger.charge import Booking, Charge
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.refit import refit
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.events import Events
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.holds import Holds
from hami_sdk.vendors.nvidia.vendor import Nvidia
from hami_sdk.vendors.pod_request import QuotaScope
from hami_sdk.wire.inventory import decode_json
from hami_sdk.wire.numa import REFIT, Refit

log = logging.getLogger(__name__)


class NumaRefits:
    """Every replica keeps track of the open requests, and the one that places pods answers them."""

    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        pod_requests: PodRequestReader,
        holds: Holds,
        events: Events,
        is_placing: Callable[[], bool],
    ) -> None:
        self._api, self._cache, self._pod_requests = api, cache, pod_requests
        self._holds, self._events, self._is_placing = holds, events, is_placing
        self._open: dict[str, Pod] = {}  # The key is the UID.
        self._inherited: set[str] = set()  # A predecessor may have answered these.
        self._draft = Draft(cache.ledger)
        self._unanswered = asyncio.Queue[Pod]()
        cache.on_bound.append(self._put_pod)
        cache.on_gone.append(lambda pod: self._close(pod.uid))

    def take_over(self) -> None:
        """A predecessor's answer may still land, on any card of the node, so no other pod is placed there meanwhile."""
        for uid, pod in self._open.items():
            self._inherited.add(uid)
            self._close_node(pod)
            self._unanswered.put_nowait(pod)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as writes:
            while True:
                pod = await self._unanswered.get()
                if self._open.get(pod.metadata.uid) is pod and self._is_placing():
                    writes.create_task(self._write(pod, *self._decide(pod)))
                await asyncio.sleep(0)

    def _put_pod(self, pod: Pod) -> None:
        meta = pod.metadata
        if meta.uid in self._open:
            if self._open[meta.uid].metadata.resource_version == meta.resource_version:
                return
            self._close(meta.uid)
        if REFIT in meta.annotations and Nvidia.word in self._cache.vendors.by_word:
            self._open[meta.uid] = pod
            self._unanswered.put_nowait(pod)

    def _close(self, uid: str) -> None:
        if self._open.pop(uid, None) is not None:
            self._inherited.discard(uid)
            self._draft.release(uid)
            self._cache.ledger.advance_generation()

    def _close_node(self, pod: Pod) -> None:
        unknown = ((self._cache.vendors.by_word[Nvidia.word], "its cards may be changing"),)
        self._book(pod, Charge(pod.metadata.name, QuotaScope.of(pod), pod.spec.node_name, (), unknown))

    def _book(self, pod: Pod, charge: Charge) -> None:
        self._draft.book(pod.metadata.uid, Booking(charge.node, charge=charge))

    def _decide(self, pod: Pod) -> tuple[dict[str, str], str]:
        """Returns the pod's new grant, or else why there is none. It books the new cards in the same step."""
        meta, cache = pod.metadata, self._cache
        # A successor that skips the list must have seen this request, to know that an answer may be on its way.
        cache.last_create_or_bind_version = max(cache.last_create_or_bind_version, int(meta.resource_version))
        self._draft.release(meta.uid)
        try:
            wanted = decode_json(meta.annotations[REFIT], Refit)
            pod_request = replace(self._pod_requests.read(pod), held_cards=self._holds.cards_refused_to(meta.uid, pod))
            allocations, grant = refit(cache.ledger, pod, pod_request, wanted)
            self._book(pod, Charge(meta.name, QuotaScope.of(pod), pod.spec.node_name, tuple(allocations)))
        except HamiError as error:
            return {}, str(error)
        finally:
            if meta.uid in self._inherited:
                self._close_node(pod)
        return grant, ""

    async def _write(self, pod: Pod, grant: dict[str, str], why_not: str) -> None:
        meta = pod.metadata
        path = path_of("pods", meta.namespace, meta.name)
        try:
            await self._api.annotate(path, {**grant, REFIT: None}, uid=meta.uid, resourceVersion=meta.resource_version)
        except ApiError as error:  # Either the pod has a newer version, or the node agent will withdraw its request.
            log.info("answering the NUMA refit of %s: %s", pod.key, error)
            return
        if grant:
            self._events.normal(meta, "NumaRefitSucceed", "moved a container's shares to the NUMA node of its CPUs")
        else:
            self._events.warning(meta, "NumaRefitFailed", f"a container gets no cards beside its CPUs: {why_not}")
