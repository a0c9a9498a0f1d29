"""Sends the writes that wake pods. Nobody waits for them, so a pod whose writes fail or hang holds up no other."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.ha import fences
from hami_sdk.kube.api import Api, ApiError
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Pod

log = logging.getLogger(__name__)

# A webhook that hangs usually does so for a whole namespace, which must not take every connection to the API server.
_MAX_WRITES_PER_NAMESPACE = 16
_MAX_WRITES = 48
_INITIAL_BACKOFF = 1
_MAX_BACKOFF = 30


class _Backoff(NamedTuple):
    seconds: float
    until: float


class Waker:
    """Wakes pods in the background, and backs off from each pod whose write has failed."""

    def __init__(self, api: Api, cache: ClusterCache) -> None:
        self._api, self._cache = api, cache
        self._to_send: asyncio.Queue[Pod] = asyncio.Queue()
        self._in_flight: set[str] = set()
        self._in_flight_by_namespace: Counter[str] = Counter()
        self._backoffs: dict[str, _Backoff] = {}  # The key is the UID.
        self.on_failure: list[Callable[[Pod], None]] = []
        cache.on_gone.append(lambda pod: self._forget(pod.uid))

    def accepts(self, pod: Pod) -> bool:
        """True if the pod may be woken now."""
        meta = pod.metadata
        if meta.uid in self._backoffs and loop_time() < self._backoffs[meta.uid].until:
            return False
        return (
            meta.uid not in self._in_flight
            and len(self._in_flight) < _MAX_WRITES
            and self._in_flight_by_namespace[meta.namespace] < _MAX_WRITES_PER_NAMESPACE
        )

    def wake(self, pod: Pod) -> None:
        """Starts the write. The caller must have asked `accepts`."""
        self._in_flight.add(pod.metadata.uid)
        self._in_flight_by_namespace += Counter([pod.metadata.namespace])
        self._to_send.put_nowait(pod)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._send(await self._to_send.get()))

    async def _send(self, pod: Pod) -> None:
        uid = pod.metadata.uid
        try:
            await fences.wake(self._api, Ref.of(pod))
            self._forget(uid)
        except ApiError as error:
            if uid in self._cache.unbound:
                log.warning("waking %s: %s", pod.key, error)
                self._back_off(uid)
                for listener in self.on_failure:
                    listener(pod)
        finally:
            self._in_flight.remove(uid)
            self._in_flight_by_namespace -= Counter([pod.metadata.namespace])

    def _back_off(self, uid: str) -> None:
        earlier = self._backoffs.get(uid)
        seconds = min(2 * earlier.seconds, _MAX_BACKOFF) if earlier else _INITIAL_BACKOFF
        self._backoffs[uid] = _Backoff(seconds, loop_time() + seconds)

    def _forget(self, uid: str) -> None:
        self._backoffs.pop(uid, None)
