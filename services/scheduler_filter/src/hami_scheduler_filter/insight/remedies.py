"""Works out a one-line remedy for each waiting pod, in the filter's spare time, for its events and the dashboard."""

import asyncio
import logging
from collections.abc import Hashable
from time import monotonic
from typing import NamedTuple

from msgspec.structs import replace

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.insight.explainer import Explainer
from hami_sdk.explain import words
from hami_sdk.explain.findings import Explanation, State
from hami_sdk.kube.api import ApiError
from hami_sdk.kube.events import Events
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.scheduling.queue import SchedulingQueue

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_EVENTS = 30  # This is for one pod.
_SECONDS_FOR_THE_WATCH = 0.2  # A filter call may come before the watch has brought its pod.
_SECONDS_BETWEEN_EXPLANATIONS = 0.02  # Each one reads its pod from the API server.
_MIN_AGE = 3  # A line is kept this long although the cluster changes, and equal pods share it.
_MAX_AGE = 30  # A line also depends on the pod's status, of which the ledger knows nothing.


class _Line(NamedTuple):
    gist: Explanation  # This keeps only what `one_line` reads.
    found_at: float
    cluster_version: Hashable
    waits_for: frozenset[str]  # These are the keys of the pods whose end it counts on.


class Remedies:
    """Explains waiting pods in the background: after the filter has refused one, and while somebody looks."""

    def __init__(self, explainer: Explainer, cache: ClusterCache, queue: SchedulingQueue, events: Events) -> None:
        self._explainer, self._cache, self._queue, self._events = explainer, cache, queue, events
        self._lines: dict[str, _Line] = {}  # The key is the pod's UID.
        self._waiting_for: dict[str, set[str]] = {}  # A pod's key maps to the UIDs whose lines count on its end.
        self._due: dict[str, bool] = {}  # These are UIDs, oldest first. True asks for an event too.
        self._backing_off: dict[str, bool] = {}  # A UID maps to True if another event is due after the back-off.
        self._shared: dict[Hashable, _Line] = {}
        self._has_work = asyncio.Event()
        cache.on_bound.append(lambda pod: self._forget(pod.metadata.uid))
        cache.on_gone.append(self._note_gone)

    def enqueue(self, uid: str) -> None:
        """Asks for an event with the pod's remedy."""
        if uid in self._backing_off:
            self._backing_off[uid] = True
        else:
            self._due[uid] = True
            self._has_work.set()

    def gist_for(self, uid: str) -> Explanation | None:
        """Returns the pod's remedies, if it has any yet. Those that may be out of date are worked out again."""
        line = self._lines.get(uid)
        if line is None or not self._is_current(line):
            self._due.setdefault(uid, False)
            self._has_work.set()
        return line.gist if line else None

    def _is_current(self, line: _Line) -> bool:
        age = monotonic() - line.found_at
        return age < _MIN_AGE or (age < _MAX_AGE and line.cluster_version == self._cluster_version())

    def _cluster_version(self) -> Hashable:
        return self._queue.generation, self._cache.ledger.node_generations.max()

    def _note_gone(self, pod: Ref) -> None:
        self._forget(pod.uid)
        for uid in list(self._waiting_for.get(f"{pod.namespace}/{pod.name}", ())):
            self._drop_line(uid)
            self._shared.clear()
            self.enqueue(uid)

    def _forget(self, uid: str) -> None:
        self._due.pop(uid, None)
        self._drop_line(uid)

    def _drop_line(self, uid: str) -> None:
        if line := self._lines.pop(uid, None):
            for key in line.waits_for:
                self._waiting_for[key].remove(uid)
                if not self._waiting_for[key]:
                    del self._waiting_for[key]

    def _end_backoff(self, uid: str) -> None:
        if self._backing_off.pop(uid):
            self.enqueue(uid)

    async def run(self) -> None:
        while await self._has_work.wait():
            await asyncio.sleep(_SECONDS_FOR_THE_WATCH)
            while self._due:
                uid = next(iter(self._due))
                if needs_event := self._due.pop(uid):
                    self._backing_off[uid] = False
                    asyncio.get_running_loop().call_later(_SECONDS_BETWEEN_EVENTS, self._end_backoff, uid)
                try:
                    await asyncio.wait_for(self._update(uid, needs_event), _SECONDS_BETWEEN_EVENTS)
                except (TimeoutError, ApiError) as error:  # The other pods are waiting for their remedies.
                    log.info("gave up on a remedy for the pod with UID %s: %r", uid, error)
                except Exception:  # A fault in advice must not stop the scheduler.
                    log.exception("no remedy for the pod with UID %s", uid)
                await asyncio.sleep(0.001)
            self._shared.clear()
            self._has_work.clear()

    async def _update(self, uid: str, needs_event: bool) -> None:
        if (pod := self._cache.unbound.get(uid)) is None:
            return
        queued = self._queue.by_uid.get(uid)
        alike = (queued.pod_request, hash(tuple(queued.nodes)), pod.spec.priority, gang_of(pod)) if queued else uid
        line = self._shared.get(alike)
        if line is None or line.gist.state is not State.WAITING or not self._is_current(line):
            line = self._shared[alike] = await self._explain(pod)
        if uid not in self._cache.unbound:
            return
        self._drop_line(uid)
        self._lines[uid] = line
        for key in line.waits_for:
            self._waiting_for.setdefault(key, set()).add(uid)
        if needs_event and queued and (text := words.one_line(line.gist, [pod.metadata.namespace])):
            self._events.warning(pod.metadata, "Remedy", f"{text} More: kubectl hami explain {pod.key}")

    async def _explain(self, pod: Pod) -> _Line:
        await asyncio.sleep(_SECONDS_BETWEEN_EXPLANATIONS)
        version, meta = self._cluster_version(), pod.metadata
        found = await self._explainer.stored_pod(meta.namespace, meta.name, awaited=False)
        waits_for = frozenset(str(other) for remedy in found.remedies for other in remedy.pods)
        gist = replace(found, wanted=[], granted=[], obstacles=[], nearest=[], quota=[])
        return _Line(gist, monotonic(), version, waits_for)
