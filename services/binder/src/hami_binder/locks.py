"""HAMi's node locks, for device plugins other than ours. Binds to one node queue for its locks instead of failing."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Ref
from hami_sdk.model.errors import HamiError, WireError
from hami_sdk.model.objects import Object, Pod
from hami_sdk.wire import keys
from hami_sdk.wire.lock import NodeLock

log = logging.getLogger(__name__)

_CAMBRICON_EXPIRY = 120
_MIN_BACKOFF, _MAX_BACKOFF = 0.01, 0.1
_SECONDS_BETWEEN_HOLDER_CHECKS = 0.5
_RELEASE_ATTEMPTS = 5


class LockContention(HamiError):
    """A node's lock did not become free within the timeout."""


class _BindQueue(asyncio.Lock):
    """This process's binds to one node."""

    # This is the namespace and name of the pod that held the node's lock when the first bind in the queue last looked.
    blocked_by = ("", "")


class NodeLocks:
    """Takes and releases the locks, which are node annotations. A lock older than `expiry` may be taken over."""

    def __init__(self, api: Api, now: Callable[[], float], *, expiry: float, timeout: float) -> None:
        self._api, self._now, self._expiry, self._timeout = api, now, expiry, timeout
        self._queues: WeakValueDictionary[str, _BindQueue] = WeakValueDictionary()

    @asynccontextmanager
    async def queue_for(self, node: str, pod: Ref) -> AsyncIterator[float]:
        """Lets this process's binds to a node go in order of arrival, so that only one of them polls its locks.

        It yields the time, on the event loop's clock, at which the bind must stop waiting.
        """
        deadline = asyncio.get_running_loop().time() + self._timeout
        queue = self._queues.setdefault(node, _BindQueue())
        # If an earlier bind of this pod left the lock behind, the whole queue waits for this pod. So it goes first.
        if queue.blocked_by == (pod.namespace, pod.name):
            yield deadline
            return
        try:
            async with asyncio.timeout_at(deadline):
                await queue.acquire()
        except TimeoutError:
            raise LockContention(f"node {node} has a queue of earlier binds: node lock contention") from None
        try:
            yield deadline
        finally:
            queue.release()

    def values_for(self, pod: Ref, locks: Sequence[str]) -> dict[str, str]:
        """Returns the annotations that take those locks. Cambricon's lock holds a time and names no pod."""
        with_pod = NodeLock(self._now(), pod.namespace, pod.name).encode()
        time_only = NodeLock(self._now()).encode()
        return {key: time_only if key == keys.CAMBRICON_LOCK else with_pod for key in locks}

    async def take(self, node: str, pod: Ref, wanted: Sequence[str], held: dict[str, str], deadline: float) -> None:
        """Takes all the wanted locks in one write, so that two binds never hold one each.

        They go into `held` before that write, since it may take effect even if it is never answered.
        """
        clock, path = asyncio.get_running_loop().time, path_of("nodes", name=node)
        backoff, check_holder_at = _MIN_BACKOFF, clock()
        while True:
            if (current := await self._api.get(path, Object)) is None:
                raise HamiError(f"node {node} does not exist")
            annotations, check_holder = current.metadata.annotations, clock() >= check_holder_at
            others = [key for key in wanted if annotations.get(key) not in (None, held.get(key))]
            busy = [key for key in others if await self._is_live(key, annotations[key], node, pod, check_holder)]
            if not busy and await self._write(path, current, self.values_for(pod, wanted), held):
                return
            if busy and check_holder:
                check_holder_at = clock() + _SECONDS_BETWEEN_HOLDER_CHECKS
            if clock() + backoff >= deadline:
                holders = ", ".join(annotations[key] for key in busy)
                raise LockContention(f"node {node} has been locked ({holders}): node lock contention")
            await asyncio.sleep(backoff)
            backoff = min(backoff * 1.2, _MAX_BACKOFF)

    async def are_held(self, node: str, held: dict[str, str]) -> bool:
        """True if the node still has each of these locks with the value that we wrote."""
        if not held:
            return True
        current = await self._api.get(path_of("nodes", name=node), Object)
        return current is not None and held.items() <= current.metadata.annotations.items()

    async def release(self, node: str, held: dict[str, str]) -> None:
        """Removes those of the locks that are still ours. One that cannot be removed is left to expire."""
        if not held:
            return
        path = path_of("nodes", name=node)
        for attempt in range(_RELEASE_ATTEMPTS):
            try:
                current = await self._api.get(path, Object) or Object()
                if ours := [key for key, value in held.items() if current.metadata.annotations.get(key) == value]:
                    version = current.metadata.resource_version
                    await self._api.annotate(path, dict.fromkeys(ours), resourceVersion=version)
                return
            except ApiError as error:
                log.warning("releasing the lock of node %s: %s", node, error)
                await asyncio.sleep(_MIN_BACKOFF * 2**attempt)

    async def _write(self, path: str, current: Object, values: dict[str, str], held: dict[str, str]) -> bool:
        """Returns False if the node has changed since it was read."""
        before = dict(held)
        held.update(values)
        try:
            await self._api.annotate(path, values, resourceVersion=current.metadata.resource_version)
        except ApiError as error:
            if error.status != 409:
                raise
            held.clear()
            held.update(before)
            return False
        return True

    async def _is_live(self, key: str, text: str, node: str, pod: Ref, check_holder: bool) -> bool:
        """True if a plugin may still need the lock for another pod. With `check_holder`, that pod is read too."""
        try:
            lock = NodeLock.decode(text)
        except WireError:
            return False
        expiry = _CAMBRICON_EXPIRY if key == keys.CAMBRICON_LOCK else self._expiry
        if abs(self._now() - lock.taken_at) > expiry or (lock.namespace, lock.pod) == (pod.namespace, pod.name):
            return False
        if queue := self._queues.get(node):
            queue.blocked_by = lock.namespace, lock.pod
        if not (lock.pod and check_holder):
            return True
        holder = await self._api.get(path_of("pods", lock.namespace, lock.pod), Pod)
        if holder is None or holder.status.phase not in ("", "Pending"):
            return False
        if not holder.spec.node_name:
            return True
        plugin_is_done = holder.metadata.annotations.get(keys.BIND_PHASE) in ("success", "failed")
        return holder.spec.node_name == node and not plugin_is_done
