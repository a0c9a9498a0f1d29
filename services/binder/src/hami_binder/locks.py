"""HAMi's node locks, for device plugins other than ours. Binds to one node wait their turn instead of failing."""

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
_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.1
_SECONDS_BETWEEN_HOLDER_CHECKS = 0.5
_RELEASE_ATTEMPTS = 5


class LockBusy(HamiError):
    pass


class _Queue(asyncio.Lock):
    """This process's binds to one node."""

    waits_for = ("", "")  # the namespace and name in the lock that its first bind last found taken


class NodeLocks:
    def __init__(self, api: Api, now: Callable[[], float], *, expiry: float, patience: float) -> None:
        self._api, self._now, self._expiry, self._patience = api, now, expiry, patience
        self._turns: WeakValueDictionary[str, _Queue] = WeakValueDictionary()

    @asynccontextmanager
    async def turn(self, node: str, pod: Ref) -> AsyncIterator[float]:
        """Lets this process's binds to a node go in order of arrival, so that only one of them polls its locks.

        It gives the time, on the event loop's clock, at which the bind must stop waiting.
        """
        deadline = asyncio.get_running_loop().time() + self._patience
        queue = self._turns.setdefault(node, _Queue())
        if queue.waits_for == (pod.namespace, pod.name):  # an earlier bind of it left the lock, and nobody else can go
            yield deadline
            return
        try:
            async with asyncio.timeout_at(deadline):
                await queue.acquire()
        except TimeoutError:
            raise LockBusy(f"node {node} has a queue of earlier binds: node lock contention") from None
        try:
            yield deadline
        finally:
            queue.release()

    def values_for(self, pod: Ref, locks: Sequence[str]) -> dict[str, str]:
        owned, bare = NodeLock(self._now(), pod.namespace, pod.name), NodeLock(self._now())
        return {key: (bare if key == keys.CAMBRICON_LOCK else owned).encode() for key in locks}

    async def take(self, node: str, pod: Ref, wanted: Sequence[str], held: dict[str, str], deadline: float) -> None:
        """Takes all of them in one write, so that two binds never hold one each.

        They go into `held` before that write, since it may take effect even if it is never answered.
        """
        clock, path = asyncio.get_running_loop().time, path_of("nodes", name=node)
        pause, check_holder_at = _FIRST_PAUSE, clock()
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
            if clock() + pause >= deadline:
                holders = ", ".join(annotations[key] for key in busy)
                raise LockBusy(f"node {node} has been locked ({holders}): node lock contention")
            await asyncio.sleep(pause)
            pause = min(pause * 1.2, _LONGEST_PAUSE)

    async def are_held(self, node: str, held: dict[str, str]) -> bool:
        current = await self._api.get(path_of("nodes", name=node), Object) if held else Object()
        return current is not None and held.items() <= current.metadata.annotations.items()

    async def release(self, node: str, held: dict[str, str]) -> None:
        """Removes those of the locks that are still ours. One that cannot be removed is left to expire."""
        path = path_of("nodes", name=node)
        for attempt in range(_RELEASE_ATTEMPTS if held else 0):
            try:
                current = await self._api.get(path, Object) or Object()
                if ours := [key for key, value in held.items() if current.metadata.annotations.get(key) == value]:
                    version = current.metadata.resource_version
                    await self._api.annotate(path, dict.fromkeys(ours), resourceVersion=version)
                return
            except ApiError as error:
                log.warning("releasing the lock of node %s: %s", node, error)
                await asyncio.sleep(_FIRST_PAUSE * 2**attempt)

    async def _write(self, path: str, current: Object, values: dict[str, str], held: dict[str, str]) -> bool:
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
        """Whether a plugin may still need that lock for another pod."""
        try:
            lock = NodeLock.decode(text)
        except WireError:
            return False
        expiry = _CAMBRICON_EXPIRY if key == keys.CAMBRICON_LOCK else self._expiry
        if abs(self._now() - lock.taken_at) > expiry or (lock.namespace, lock.pod) == (pod.namespace, pod.name):
            return False
        if queue := self._turns.get(node):
            queue.waits_for = lock.namespace, lock.pod
        if not (lock.pod and check_holder):
            return True
        holder = await self._api.get(path_of("pods", lock.namespace, lock.pod), Pod)
        if holder is None or holder.status.phase not in ("", "Pending"):
            return False
        served = holder.metadata.annotations.get(keys.BIND_PHASE) in ("success", "failed")
        return not holder.spec.node_name or (holder.spec.node_name == node and not served)
