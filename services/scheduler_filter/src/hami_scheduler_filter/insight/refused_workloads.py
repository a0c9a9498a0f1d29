"""Finds the workloads whose device pods are refused at creation, but only while somebody looks."""

import asyncio
import logging
from contextlib import suppress
from time import monotonic

from hami_sdk.explain import words
from hami_sdk.explain.controllers import BUILT_IN_KINDS, VALID_NAME, Controller
from hami_sdk.explain.refusals import FAILED_CREATE, Event, creation_refusal, new_pod
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Ref, Watch
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.proto.insight_pb2 import WaitingList

log = logging.getLogger(__name__)
_SECONDS_UNTIL_IDLE = 60  # The API server has no cache for events, so a watch on them costs it for every event.
_SECONDS_BETWEEN_ROUNDS = 1
_SECONDS_BETWEEN_READS = 0.02
_SECONDS_FOR_THE_FIRST_ROUND = 1
_SECONDS_FOR_A_STATUS = 3
_STILL_READING = "The filter has not read the controllers' events yet."


class RefusedWorkloads:
    """Watches FailedCreate events, and asks each controller whether it still lacks pods."""

    def __init__(self, api: Api, context: ExplainContext) -> None:
        self._api, self._context = api, context
        self._events: dict[str, Event] = {}  # Each controller's UID maps to its latest event, until that is settled.
        self._received_at: dict[str, float] = {}  # This and the next have the same keys.
        self._refused: dict[str, WaitingList.Refused] = {}
        self._why_incomplete = _STILL_READING
        self._asked_at = float("-inf")
        self._is_wanted, self._first_round_is_over = asyncio.Event(), asyncio.Event()

    async def current(self) -> tuple[list[WaitingList.Refused], str]:
        """Returns the workloads, and why some may be missing."""
        self._asked_at = monotonic()
        if not self._is_wanted.is_set():
            self._is_wanted.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._first_round_is_over.wait(), _SECONDS_FOR_THE_FIRST_ROUND)
        # In a rollout, several ReplicaSets of one Deployment may be refused.
        by_name = {(each.namespace, each.name, each.kind): each for each in self._refused.values()}
        return [by_name[key] for key in sorted(by_name)], self._why_incomplete

    async def run(self) -> None:
        while await self._is_wanted.wait():
            selector = f"reason={FAILED_CREATE}"
            watch = Watch(self._api, path_of("events"), Event, self._put_event, _ignore, fieldSelector=selector)
            async with asyncio.TaskGroup() as tasks:
                running = [tasks.create_task(watch.run()), tasks.create_task(self._review_forever(watch))]
                while (time_left := self._asked_at + _SECONDS_UNTIL_IDLE - monotonic()) > 0:  # noqa: ASYNC110
                    await asyncio.sleep(time_left)
                for task in running:
                    task.cancel()
            self._events, self._received_at, self._refused, self._why_incomplete = {}, {}, {}, _STILL_READING
            self._first_round_is_over.clear()
            self._is_wanted.clear()

    def _put_event(self, event: Event) -> None:
        about = event.involved_object
        kind = BUILT_IN_KINDS.get(about.kind)
        if not (kind and kind.api_version == about.api_version and VALID_NAME.fullmatch(about.name)):
            return
        if event.time >= self._events.get(about.uid, event).time:
            self._events[about.uid], self._received_at[about.uid] = event, monotonic()

    async def _review_forever(self, watch: Watch[Event]) -> None:
        await watch.synced.wait()
        while True:
            fault = ""
            for uid, event in list(self._events.items()):
                try:
                    await self._review(uid, event)
                except ApiError as error:
                    fault = "The filter could not read every workload. Its log has the cause."
                    log.warning("reading the workload of the event %s: %s", event.key, error)
                except Exception:  # A fault in advice must not stop the scheduler.
                    log.exception("the workload of the event %s", event.key)
                await asyncio.sleep(_SECONDS_BETWEEN_READS)
            self._why_incomplete = fault
            self._first_round_is_over.set()
            await asyncio.sleep(_SECONDS_BETWEEN_ROUNDS)

    async def _review(self, uid: str, event: Event) -> None:
        kind = BUILT_IN_KINDS[event.involved_object.kind]
        path = path_of(kind.plural, event.metadata.namespace, event.involved_object.name, group=kind.path)
        controller = await self._api.get(path, kind.shape)
        if controller and controller.metadata.uid == uid and (entry := self._entry(kind.name, controller, event)):
            self._refused[uid] = entry
            return
        self._refused.pop(uid, None)
        # A DaemonSet writes the status that shows its missing pods after its event, so a new event is read again.
        if self._events[uid] is event and monotonic() - self._received_at[uid] > _SECONDS_FOR_A_STATUS:
            del self._events[uid], self._received_at[uid]

    def _entry(self, kind: str, controller: Controller, event: Event) -> WaitingList.Refused | None:
        pod = new_pod(controller, self._context) if controller.missing_pods else None
        if pod is None or not self._context.rules.is_ours(pod):
            return None
        refusal = creation_refusal(pod, event, self._context)
        meta = controller.metadata
        entry = WaitingList.Refused(namespace=meta.namespace, kind=kind, name=meta.name)
        entry.cause = refusal.cause if refusal else event.cause
        for owner in meta.owner_references[:1]:  # People know a ReplicaSet by its Deployment.
            entry.kind, entry.name = words.shortened(owner.kind), words.shortened(owner.name)
        with suppress(ErrInvalidDeviceRequest):  # The cause says what is wrong with the request.
            entry.wanted = words.all_wanted(pod, self._context.vendors)
        return entry


def _ignore(_: Ref) -> None:
    """An event may expire while its controller is still backing off."""
