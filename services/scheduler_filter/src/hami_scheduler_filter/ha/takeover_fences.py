"""The fences of a new leader. It fences every unbound pod, because any of them may have a Binding on its way.

Some pod may take no write at all, as when its namespace has a webhook that is down. That must not stop the others, so
once a fence has failed, two more facts are used:

- A predecessor kept the room of each bind that it prepared. So a pod that fits nowhere has no Binding on its way.
- The binder and the API server give up on a Binding after `BINDING_LIFETIME`.
"""

import asyncio
import itertools
import logging
import math
from collections.abc import Callable, Iterable

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.ha.fences import fence
from hami_sdk.kube.api import Api, ApiError
from hami_sdk.kube.notifier import Notifier
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Pod
from hami_sdk.service.scheduler_client import BINDING_LIFETIME
from hami_sdk.wire import keys

log = logging.getLogger(__name__)

_MAX_CONCURRENT_FENCES = 16
_ATTEMPT_TIMEOUT = 4
_MAX_BACKOFF = 2
_GRACE_SECONDS = 3  # This allows for a Binding's way to the API server, and from there to etcd.


class TakeoverFences:
    """One takeover's fences. `fits_somewhere` says whether the ledger has room for a pod, whatever its quota."""

    def __init__(self, api: Api, cache: ClusterCache, fits_somewhere: Callable[[Pod], bool], pods: list[Pod]) -> None:
        self._api, self._cache, self._fits_somewhere = api, cache, fits_somewhere
        self._in_doubt = {pod.metadata.uid: pod for pod in _by_turns_of_namespaces(pods)}
        self._not_woken = dict(self._in_doubt)
        self._limit, self._changes = asyncio.Semaphore(_MAX_CONCURRENT_FENCES), Notifier()
        self._last_failure_began = -math.inf

    async def run(self) -> list[Pod]:
        """Returns once the ledger has every earlier Binding that can take effect. The result still needs waking."""
        bindings_expire_at = loop_time() + BINDING_LIFETIME + _GRACE_SECONDS
        async with asyncio.TaskGroup() as tasks:
            fences = [tasks.create_task(self._fence_with_retries(pod)) for pod in self._in_doubt.values()]
            await self._changes.wait_for(lambda: not self._in_doubt or self._last_failure_began > -math.inf)
            await self._rule_out_pods_without_room()
            await self._changes.wait_for(lambda: not self._in_doubt or self._last_failure_began > bindings_expire_at)
            for task in fences:
                task.cancel()
        if self._in_doubt:
            log.warning("going on without %d fences, because any earlier Binding has expired", len(self._in_doubt))
            await self._cache.pods.relist()
        return list(self._not_woken.values())

    async def _rule_out_pods_without_room(self) -> None:
        for uid, pod in list(self._in_doubt.items()):
            if uid in self._in_doubt and self._cache.is_current and not self._fits_somewhere(pod):
                del self._in_doubt[uid]
            await asyncio.sleep(0)

    async def _fence_with_retries(self, pod: Pod) -> None:
        uid, backoff = pod.metadata.uid, 0.1
        while uid in self._in_doubt and uid in self._cache.unbound and not await self._try_to_fence(pod):
            backoff = min(2 * backoff, _MAX_BACKOFF)
            await asyncio.sleep(backoff)
        self._in_doubt.pop(uid, None)
        self._changes.notify()

    async def _try_to_fence(self, pod: Pod) -> bool:
        """Returns True once no earlier Binding of the pod can take effect, and the ledger has any that did."""
        uid = pod.metadata.uid
        async with self._limit:
            if uid not in self._in_doubt:
                return True
            began = loop_time()
            try:
                async with asyncio.timeout(_ATTEMPT_TIMEOUT):
                    after = await fence(self._api, Ref.of(pod))
            except (ApiError, TimeoutError) as error:
                log.warning("fencing %s: %r", pod.key, error)
                self._note_failure(began)
                return False
        if after is not None and after.spec.node_name:
            await self._cache.pods.progress.wait_for(lambda: uid not in self._cache.unbound)
        elif after is None or after.metadata.annotations.get(keys.FENCE) != pod.metadata.annotations.get(keys.FENCE):
            del self._not_woken[uid]
        else:  # Only its status could be written, perhaps after a long wait. There may be thousands like it.
            self._note_failure(began)
        return True

    def _note_failure(self, began: float) -> None:
        self._last_failure_began = max(self._last_failure_began, began)
        self._changes.notify()


def _by_turns_of_namespaces(pods: Iterable[Pod]) -> list[Pod]:
    """Takes one pod of each namespace in turn, so that one whose writes hang does not keep the others waiting."""
    by_namespace: dict[str, list[Pod]] = {}
    for pod in pods:
        by_namespace.setdefault(pod.metadata.namespace, []).append(pod)
    return [pod for turn in itertools.zip_longest(*by_namespace.values()) for pod in turn if pod is not None]
