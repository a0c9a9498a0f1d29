"""Reads the Queues, and keeps their status up to date."""

import asyncio
import logging
from collections.abc import Callable
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import replace

from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.event_handlers import watch_namespaces
from hami_scheduler_filter.control.searcher import Searcher
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.notifier import Notifier
from hami_sdk.kube.watch import Ref, Watch
from hami_sdk.model.queues import QUEUES_API, Queue, QueueStatus
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.fairness.recent_use import Mean
from hami_sdk.scheduling.fairness.status import queue_statuses
from hami_sdk.scheduling.fairness.tree import build_tree
from hami_sdk.scheduling.state import SchedulingState

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LOOKS_FOR_THE_CRD = 3
_MIN_SECONDS_BETWEEN_UPDATES = 1
_REST_PER_SECOND_OF_WORK = 9
_MAX_WRITES_PER_UPDATE = 50
_MAX_SECONDS_OF_UNSAVED_USE = 60


async def _wait_for_list(watch: Watch[Any]) -> None:
    """Without the CRD, or without the right to read the kind, there is nothing to wait for."""
    await watch.progress.wait_for(lambda: watch.synced.is_set() or watch.last_failure in (403, 404))


class QueueController:
    """Every replica keeps the tree, so a standby can take over at once. Only the leader writes."""

    def __init__(
        self,
        api: Api,
        state: SchedulingState,
        *,
        searcher: Searcher,
        is_placing: Callable[[], bool],
        unix_now: Callable[[], float],
    ) -> None:
        self._api, self._state, self._searcher = api, state, searcher
        self._is_placing, self._unix_now = is_placing, unix_now
        self._queues: dict[str, Queue] = {}
        self._tree_is_stale, self._is_building, self._built = asyncio.Event(), False, Notifier()
        self._written_at: dict[str, float] = {}
        self._watch = Watch(api, path_of("queues", group=QUEUES_API), Queue, self._put, self._drop)
        self._watch.seconds_between_looks_for_its_kind = _SECONDS_BETWEEN_LOOKS_FOR_THE_CRD
        self._namespaces = watch_namespaces(api, state.ledger, self._note_change_of_namespace)
        self.statuses: dict[str, QueueStatus] = {}  # These are the latest that the leader has worked out.

    async def run(self) -> None:
        await asyncio.gather(self._watch.run(), self._namespaces.run(), self._keep_tree(), self._keep_statuses())

    async def wait_until_read(self) -> None:
        """No pod may be placed before the limits are known."""
        await _wait_for_list(self._watch)
        if self._has_selectors:
            await _wait_for_list(self._namespaces)
        await self._built.wait_for(lambda: not self._is_behind)

    @property
    def _has_selectors(self) -> bool:
        return any(queue.spec.namespace_selector for queue in self._queues.values())

    @property
    def _is_behind(self) -> bool:
        return self._is_building or self._tree_is_stale.is_set()

    def _note_change_of_namespace(self) -> None:
        if not self._tree_is_stale.is_set() and self._has_selectors:
            self._tree_is_stale.set()

    def _put(self, queue: Queue) -> None:
        name, fairness = queue.metadata.name, self._state.fairness
        earlier, self._queues[name] = self._queues.get(name), queue
        if earlier is None or earlier.spec != queue.spec:
            self._tree_is_stale.set()
        elif name in fairness.tree.queues and not self._is_behind:
            fairness.tree.queues[name] = queue
        if queue.status and (stored := queue.status.recent_use):
            fairness.recent_use.restore(name, Mean(stored.cards, datetime.fromisoformat(stored.time).timestamp()))

    def _drop(self, queue: Ref) -> None:
        self._queues.pop(queue.name, None)
        self._written_at.pop(queue.name, None)
        self._state.fairness.recent_use.by_queue.pop(queue.name, None)
        self._tree_is_stale.set()

    async def _keep_tree(self) -> None:
        while await self._tree_is_stale.wait():
            self._tree_is_stale.clear()
            self._is_building = True
            await self._searcher.run_alone(self._rebuild_tree())
            self._is_building = False
            self._built.notify()

    def _rebuild_tree(self) -> Steps[None]:
        state = self._state
        tree = yield from build_tree(self._queues.values(), state.ledger.pods.namespace_labels)
        for name, queue in self._queues.items():  # A status may have been written meanwhile.
            if name in tree.queues and tree.queues[name].spec == queue.spec:
                tree.queues[name] = queue
        state.fairness.set_tree(tree)

    async def _keep_statuses(self) -> None:
        took = 0.0
        while True:
            await asyncio.sleep(max(_MIN_SECONDS_BETWEEN_UPDATES, _REST_PER_SECOND_OF_WORK * took))
            if not (self._is_placing() and self._state.fairness.has_queues):
                self.statuses = {}
                continue
            began = loop_time()
            self.statuses = await self._searcher.run_alone(self.work_out_statuses()) or {}
            took = loop_time() - began
            await self._write_changes()

    def work_out_statuses(self) -> Steps[dict[str, QueueStatus]]:
        fairness = self._state.fairness
        fairness.advance_recent_use(self._unix_now())
        return (yield from queue_statuses(fairness, (yield from self._state.fair_shares()), self._unix_now()))

    async def _write_changes(self) -> None:
        """The queues that have gone longest without a write come first, so that busy ones do not crowd them out."""
        changed = [name for name, status in self.statuses.items() if self._needs_write(name, status)]
        for name in sorted(changed, key=lambda name: self._written_at.get(name, 0))[:_MAX_WRITES_PER_UPDATE]:
            if (queue := self._queues.get(name)) is None or not self._is_placing():
                continue
            self._written_at[name] = loop_time()
            patch = {"metadata": {"uid": queue.metadata.uid}, "status": msgspec.to_builtins(self.statuses[name])}
            try:
                await self._api.call("PATCH", f"{path_of('queues', name=name, group=QUEUES_API)}/status", patch)
            except ApiError as error:
                log.warning("writing the status of queue %s: %s", name, error)

    def _needs_write(self, name: str, status: QueueStatus) -> bool:
        queue, branch = self._queues.get(name), self._state.fairness.tree.by_name.get(name)
        if queue is None or branch is None:
            return False
        if (stored := queue.status) is None or replace(stored, recent_use=status.recent_use) != status:
            return True
        if status.recent_use is None or stored.recent_use is None:
            return status.recent_use != stored.recent_use
        is_due = loop_time() >= self._written_at.get(name, 0) + min(branch.half_life / 10, _MAX_SECONDS_OF_UNSAVED_USE)
        return is_due and status.recent_use.cards != stored.recent_use.cards
