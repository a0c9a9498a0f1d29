"""Gets a container cards on the NUMA nodes that the kubelet has chosen for it, if its pod asks for that."""

from collections.abc import Awaitable, Callable, Collection

import msgspec

from hami_node_agent.allocation.recorder import AllocationRecorder, PodReplaced
from hami_node_agent.node_cache import NodeCache
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.events import Events
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.plugin.driver import Tenant
from hami_sdk.vendors.nvidia.vendor import Nvidia
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.inventory import encode_json
from hami_sdk.wire.numa import ALIGNMENT, REFIT, STRICT, Refit, alignment_of

_ANSWER_TIMEOUT = 4  # The kubelet starts no other pod meanwhile.


class NumaAlignment:
    """Only the filter may choose cards. It is asked through an annotation on the pod, and answers there."""

    def __init__(
        self, api: Api, cache: NodeCache, recorder: AllocationRecorder, events: Events, vendors: Vendors
    ) -> None:
        self._api, self._cache, self._recorder, self._events, self._vendors = api, cache, recorder, events, vendors

    async def aligned(self, grant: Callable[[], Awaitable[Tenant]], cards: Collection[str]) -> Tenant:
        """`cards` are on the kubelet's NUMA nodes. Without any, those are not known. Raises HamiError."""
        tenant = await grant()
        if tenant.word != Nvidia.word:
            return tenant
        pod, mode = tenant.pod, alignment_of(tenant.pod.metadata.annotations)
        if mode and _is_elsewhere(tenant, cards):
            await self._ask(pod, Refit(tenant.position, frozenset(cards)))
        elif REFIT not in pod.metadata.annotations:
            return tenant
        # The grant cannot change once the request is gone. One that an earlier call left is withdrawn too.
        await self._annotate(pod, None)
        tenant = await grant()
        if tenant.pod.metadata.uid != pod.metadata.uid:
            raise PodReplaced(f"{pod.key} is gone")
        if mode and _is_elsewhere(tenant, cards):
            message = f"container {tenant.container.name!r} of {pod.key} got no cards on the NUMA node of its CPUs"
            if mode == STRICT:
                message = f"{message}, and its {ALIGNMENT} is {STRICT}"
                await self._recorder.record_failure(tenant.pod, self._vendors.by_word[tenant.word], message)
                raise HamiError(message)
            self._events.warning(pod.metadata, "NumaMisaligned", message)
        return tenant

    async def _ask(self, pod: Pod, request: Refit) -> None:
        """Returns once the request has been answered, or the time is up."""

        def is_answered() -> bool:
            current = self._cache.pods().get(pod.metadata.uid)
            return current is None or REFIT not in current.metadata.annotations

        # With a version, a request whose sender has died cannot land after the container has been given its cards.
        await self._annotate(pod, encode_json(request), resourceVersion=pod.metadata.resource_version)
        await self._cache.until(is_answered, _ANSWER_TIMEOUT)

    async def _annotate(self, pod: Pod, request: str | None, **preconditions: str) -> None:
        """Returns once the cache has the pod as it was written. PodReplaced makes the plugin start again."""
        meta = pod.metadata
        path = path_of("pods", meta.namespace, meta.name)
        try:
            reply = await self._api.annotate(path, {REFIT: request}, uid=meta.uid, **preconditions)
        except ApiError as error:
            if error.status in (400, 401, 403, 422):
                raise
            await self._cache.relist_pods()
            raise PodReplaced(f"writing {REFIT} on {pod.key}: {error}") from error
        await self._cache.catch_up(msgspec.json.decode(reply, type=Pod))


def _is_elsewhere(tenant: Tenant, cards: Collection[str]) -> bool:
    return bool(cards) and any(share.card not in cards for share in tenant.shares)
