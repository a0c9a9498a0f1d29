"""List and watch one kind of object, through disconnects and expired versions."""

import asyncio
import itertools
import logging
import random
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import urlencode

import msgspec

from hami_sdk.kube.api import Api, ApiError
from hami_sdk.kube.notifier import Notifier
from hami_sdk.model.objects import Model, Object

T = TypeVar("T", bound=Object)
log = logging.getLogger(__name__)

_PAGE_SIZE = 500
_OBJECTS_BETWEEN_YIELDS = 8  # A long list or a flood of changes must not hold up requests on the event loop.
_WATCH_SECONDS = 120
_GRACE_SECONDS = 15  # If the server has not ended a watch this long after it was due to, the connection is dead.
_MAX_BACKOFF = 2.0
_MISSING_KIND_RETRY_SECONDS = 30


class Ref(NamedTuple):
    """The identity of an object, like Kubernetes' ObjectReference."""

    namespace: str
    name: str
    uid: str

    @classmethod
    def of(cls, item: Object) -> "Ref":
        return cls(item.metadata.namespace, item.metadata.name, item.metadata.uid or item.key)


class _KnownObject(Model):
    """What a watch remembers of an object. Unlike a `Ref`, it is not tracked by the garbage collector."""

    namespace: str
    name: str
    uid: str
    version: int  # This is a hash of the resourceVersion, which takes less memory.

    @property
    def ref(self) -> Ref:
        return Ref(self.namespace, self.name, self.uid)


class _PageMetadata(Model):
    resource_version: str = ""
    next_page: str = msgspec.field(name="continue", default="")


class _Page(Model):
    metadata: _PageMetadata
    items: list[msgspec.Raw] | None = None


class _Event(Model):
    type: str
    object: msgspec.Raw


class _Status(Model):
    code: int = 0
    message: str = ""


_decode_event = msgspec.json.Decoder(_Event).decode


class Watch(Generic[T]):
    """Calls `put` for each object as it appears or changes, and `drop` once it is gone or leaves the selection.

    An object that is replaced under the same name is dropped before its successor is put. Lists are consistent reads,
    so what the callbacks see never goes back in time.
    """

    def __init__(
        self, api: Api, path: str, shape: type[T], put: Callable[[T], None], drop: Callable[[Ref], None], **query: str
    ) -> None:
        self._api, self._path, self._put, self._drop = api, path, put, drop
        self._query = {key: value for key, value in query.items() if value}
        self._decode = msgspec.json.Decoder(shape).decode
        self._known: dict[str, _KnownObject] = {}
        self._handled = itertools.count(1)
        self.version = ""  # This is the last resourceVersion seen. It is empty while a list is due.
        self.synced = asyncio.Event()
        self.progress = Notifier()  # It notifies when the callbacks have seen a whole list or an event.
        self._task: asyncio.Task[None] | None = None

    async def run(self) -> None:
        """Runs until cancelled."""
        while True:
            self._task = asyncio.create_task(self._list_and_watch())
            try:
                await self._task
            except asyncio.CancelledError:
                # `relist` cancels only the inner task, which is then started again.
                if (runner := asyncio.current_task()) and runner.cancelling():
                    raise

    async def relist(self) -> None:
        """Returns once the callbacks have seen a list that was begun after this call."""
        self.synced.clear()
        if self._task:
            self._task.cancel()
        await self.synced.wait()

    async def _list_and_watch(self) -> None:
        self.version, backoff = "", 0.0
        while True:
            try:
                if not self.version:
                    await self._list()
                await self._watch()
                backoff = 0.0
            except ApiError as error:
                if error.status == 404:  # The kind is a custom resource that is not installed yet.
                    self.version = ""
                    await asyncio.sleep(_MISSING_KIND_RETRY_SECONDS)
                    continue
                if error.status in (410, 504):  # Our version is too old, or too new for a restored cluster.
                    self.version = ""
                backoff = min(2 * backoff or 0.05, _MAX_BACKOFF)
                log.warning("watching %s: %s", self._path, error)
            await asyncio.sleep(0.01 + backoff * random.uniform(0.5, 1))

    def _url(self, **query: str | int) -> str:
        return f"{self._path}?{urlencode({**self._query, **query})}"

    async def _list(self) -> None:
        missing, paging = set(self._known), dict[str, str]()
        while True:
            page = msgspec.json.decode(await self._api.call("GET", self._url(limit=_PAGE_SIZE, **paging)), type=_Page)
            for item in map(self._decode, page.items or ()):
                missing.discard(item.key)
                self._see(item)
                await self._yield_sometimes()
            if not page.metadata.next_page:
                break
            paging = {"continue": page.metadata.next_page}
        for key in sorted(missing):
            self._drop(self._known.pop(key).ref)
            await self._yield_sometimes()
        if self.synced.is_set():
            log.info("listed %s again", self._path)
        self.version = page.metadata.resource_version
        self.synced.set()
        self.progress.notify()

    async def _watch(self) -> None:
        url = self._url(
            watch="true", allowWatchBookmarks="true", resourceVersion=self.version, timeoutSeconds=_WATCH_SECONDS
        )
        async for line in self._api.stream(url, _WATCH_SECONDS + _GRACE_SECONDS):
            try:
                event = _decode_event(line)
            except msgspec.DecodeError as error:
                raise ApiError(0, f"an event was cut short: {error}") from error
            if event.type == "ERROR":
                failure = msgspec.json.decode(event.object, type=_Status)
                raise ApiError(failure.code, failure.message)
            if event.type == "BOOKMARK":  # Its object has only a version, and would not decode as the watched kind.
                self.version = msgspec.json.decode(event.object, type=Object).metadata.resource_version
                self.progress.notify()
                continue
            item = self._decode(event.object)
            if event.type == "DELETED":
                if known := self._known.pop(item.key, None):
                    self._drop(known.ref)
            else:
                self._see(item)
            self.version = item.metadata.resource_version
            self.progress.notify()
            await self._yield_sometimes()

    def _see(self, item: T) -> None:
        meta, key = item.metadata, item.key
        before = self._known.get(key)
        now = _KnownObject(meta.namespace, meta.name, meta.uid, hash(meta.resource_version))
        if before is not None and before.uid == now.uid:
            if before.version == now.version:  # Most objects of a repeated list are unchanged.
                return
            before.version = now.version
        else:
            if before is not None:
                self._drop(before.ref)
            self._known[key] = now
        self._put(item)

    async def _yield_sometimes(self) -> None:
        if next(self._handled) % _OBJECTS_BETWEEN_YIELDS == 0:
            await asyncio.sleep(0)


@asynccontextmanager
async def running(watches: Sequence[Watch[Any]]) -> AsyncIterator[None]:
    """Starts the watches, and enters once all have synced. They run until the calling task is cancelled."""
    async with asyncio.TaskGroup() as tasks:
        for watch in watches:
            tasks.create_task(watch.run())
        for watch in watches:
            await watch.synced.wait()
        yield
