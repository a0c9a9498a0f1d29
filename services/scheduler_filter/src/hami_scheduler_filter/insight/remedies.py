"""Puts a one-line remedy in each waiting pod's events, in the filter's spare time."""

import asyncio
import logging
from collections.abc import Hashable
from time import monotonic

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.insight.time_slicer import TimeSlicer
from hami_sdk.explain import words
from hami_sdk.explain.pods import explain
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.kube.events import Events
from hami_sdk.scheduling.queue import SchedulingQueue

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_EVENTS = 30  # This is for one pod.
_SECONDS_FOR_THE_WATCH = 0.2  # A filter call may come before the watch has brought its pod.
_SECONDS_SHARED = 5  # For this long, equal pods, such as a Deployment's, get the same line.


class Remedies:
    """Explains waiting pods in the background, and posts each one's remedy as an event."""

    def __init__(
        self, context: ExplainContext, cache: ClusterCache, queue: SchedulingQueue, slicer: TimeSlicer, events: Events
    ) -> None:
        self._context, self._cache, self._queue, self._slicer, self._events = context, cache, queue, slicer, events
        self.lines: dict[str, str] = {}  # The key is the pod's UID.
        self._due: dict[str, None] = {}  # These are UIDs, oldest first.
        self._backing_off: dict[str, bool] = {}  # A UID maps to True if its pod was refused again since its event.
        self._shared: dict[Hashable, tuple[float, str]] = {}
        self._has_work = asyncio.Event()
        cache.on_bound.append(lambda pod: self._forget(pod.metadata.uid))
        cache.on_gone.append(lambda pod: self._forget(pod.uid))

    def enqueue(self, uid: str) -> None:
        if uid in self._backing_off:
            self._backing_off[uid] = True
        else:
            self._due[uid] = None
            self._has_work.set()

    def _forget(self, uid: str) -> None:
        self._due.pop(uid, None)
        self.lines.pop(uid, None)

    def _end_backoff(self, uid: str) -> None:
        if self._backing_off.pop(uid):
            self.enqueue(uid)

    async def run(self) -> None:
        while await self._has_work.wait():
            await asyncio.sleep(_SECONDS_FOR_THE_WATCH)
            while self._due:
                uid = next(iter(self._due))
                del self._due[uid]
                self._backing_off[uid] = False
                asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_EVENTS, self._end_backoff, uid)
                try:
                    await asyncio.wait_for(self._post_remedy(uid), _SECONDS_BETWEEN_EVENTS)
                except TimeoutError:  # The other pods are waiting for their remedies.
                    log.info("gave up on a remedy for the pod with UID %s", uid)
                except Exception:  # A fault in advice must not stop the scheduler.
                    log.exception("no remedy for the pod with UID %s", uid)
                await asyncio.sleep(0.001)
            self._shared.clear()
            self._has_work.clear()

    async def _post_remedy(self, uid: str) -> None:
        if (queued := self._queue.by_uid.get(uid)) is None or uid not in self._cache.unbound:
            return
        pod, meta, offered = queued.pod, queued.pod.metadata, queued.nodes
        alike = queued.pod_request, hash(tuple(offered))
        found_at, line = self._shared.get(alike, (float("-inf"), ""))
        if monotonic() - found_at > _SECONDS_SHARED:
            found = await self._slicer.run(explain(pod, self._context, offered), awaited=False)
            words.redact(found, [meta.namespace])
            if line := words.one_line(found):
                self._shared[alike] = monotonic(), line
        if line and meta.uid in self._cache.unbound:
            self.lines[meta.uid] = line
            self._events.warning(meta, "Remedy", f"{line} More: kubectl hami explain {pod.key}")
