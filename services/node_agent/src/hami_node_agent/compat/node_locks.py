"""We need no node lock, but other schedulers take one, and bind nothing more here until it is released."""

import asyncio
import logging
import time

from hami_node_agent.annotation_scheme import HAMI
from hami_node_agent.node_cache import NodeCache
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Pod
from hami_sdk.plugin.volcano import VolcanoGpu
from hami_sdk.wire import keys
from hami_sdk.wire.lock import NodeLock

log = logging.getLogger(__name__)
_LOCK_KEYS = (keys.NODE_LOCK, VolcanoGpu.lock)
_MAX_WATCH_LAG_SECONDS = 5  # The watch may show a lock only after its pod has been served.
_CONFLICT_RETRY_INTERVAL, _ERROR_RETRY_INTERVAL = 0.02, 0.5


class NodeLockReleaser:
    """Releases another scheduler's node lock once the pod that holds it has been served or refused."""

    def __init__(self, api: Api, cache: NodeCache) -> None:
        self._api, self._cache = api, cache
        self._release_unowned_until: dict[str, float] = {}  # The key is the lock's annotation.

    def note_pod_done(self, lock_key: str) -> None:
        """Some locks hold only a time and name no pod. Such a lock is taken to belong to the pod that is now done."""
        self._release_unowned_until[lock_key] = time.monotonic() + _MAX_WATCH_LAG_SECONDS
        self._cache.notify()

    async def run(self) -> None:
        while True:
            change = self._cache.next_change
            try:
                await self.release()
                await change.wait()
            except ApiError as error:
                is_conflict = error.status == 409
                log.log(logging.DEBUG if is_conflict else logging.WARNING, "releasing the lock: %s", error)
                await asyncio.sleep(_CONFLICT_RETRY_INTERVAL if is_conflict else _ERROR_RETRY_INTERVAL)

    async def release(self) -> None:
        for key in _LOCK_KEYS:
            node = self._cache.node.metadata
            if key in node.annotations and await self._can_release(key, node.annotations[key]):
                await self._cache.annotate_node({key: None}, resourceVersion=node.resource_version)
                self._release_unowned_until.pop(key, None)

    async def _can_release(self, key: str, text: str) -> bool:
        try:
            lock = NodeLock.decode(text)
        except WireError:
            return False
        if not lock.pod:
            return time.monotonic() < self._release_unowned_until.get(key, 0)
        owner = f"{lock.namespace}/{lock.pod}"
        if not any(pod.key == owner and self._is_done(pod) for pod in self._cache.pods().values()):
            return False
        # The lock may belong to a new pod of the same name, which the watch cannot show before it is bound.
        pod = await self._api.get(path_of("pods", lock.namespace, lock.pod), Pod)
        return pod is None or self._is_done(pod)

    def _is_done(self, pod: Pod) -> bool:
        if pod.spec.node_name != self._cache.node_name:
            return False
        return pod.finished or HAMI.phase(pod) in ("success", "failed")
