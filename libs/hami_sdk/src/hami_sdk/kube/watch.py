"""List and watch one kind of object, through disconnects, expired versions and restores of etcd.

After a restore, the API server accepts a watch from a version of the history that was lost, and never sends what the
restore undid. Versions cannot reveal that, because the new ones may have overtaken the old. But a restore stops the API
servers. So a watch is resumed only if the server ended it in good order, and any failure is followed by a list.
"""

import asyncio
import itertools
import logging
import math
import random
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import urlencode

import msgspec

from hami_sdk.kube.api import Api, ApiError
from hami_sdk.kube.notifier import Notifier
from hami_sdk.model.objects import Metadata, Model, Object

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
    digest: int  # This is a hash of its content, because after a restore a resourceVersion may be used again.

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


class _Identity(Model):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""


class _AnyObject(Model):
    metadata: _Identity


_decode_event = msgspec.json.Decoder(_Event).decode


class Watch(Generic[T]):
    """Calls `put` for each object as it appears or changes, and `drop` once it is gone or leaves the selection.

    An object that is replaced under the same name is dropped before its successor is put. What the callbacks see goes
    back in time only if the cluster does. An object that cannot be decoded, or for which a callback raises, is logged
    and skipped, so that it does not stop the others.
    """

    def __init__(
        self, api: Api, path: str, shape: type[T], put: Callable[[T], None], drop: Callable[[Ref], None], **query: str
    ) -> None:
        self._api, self._path, self._put, self._drop = api, path, put, drop
        self._query = {key: value for key, value in query.items() if value}
        self._decode = msgspec.json.Decoder(shape).decode
        self._known: dict[str, _KnownObject] = {}
        self._has_listed = False
        self._handled = itertools.count(1)
        self.version = ""  # This is the last resourceVersion seen. It is empty while a list is due.
        self.failing_since = math.inf  # This is the event loop's time of the first failure since a list's last page.
        self.synced = asyncio.Event()
        self.last_failure = 0  # This is the HTTP status.
        self.seconds_between_looks_for_its_kind: float = _MISSING_KIND_RETRY_SECONDS
        self.progress = Notifier()  # It notifies after a whole list, an event or a failure.
        self.on_listed: list[Callable[[], None]] = []  # These run when the callbacks have seen a whole list.
        self.on_skipped: list[Callable[[msgspec.Raw], None]] = []  # These get the JSON of an object that was not put.
        self._task: asyncio.Task[None] | None = None

    @property
    def kind_is_missing(self) -> bool:
        """True if the last failure was that the custom resource is not installed."""
        return self.last_failure == 404

    async def run(self) -> None:
        """Runs until cancelled."""
        while True:
            self._task = asyncio.create_task(self._list_and_watch())
            try:
                await self._task
            except asyncio.CancelledError:
                # `restart` cancels only the inner task, which is then started again.
                if (runner := asyncio.current_task()) and runner.cancelling():
                    raise

    def restart(self) -> None:
        """Drops the connection, and begins again with a consistent list."""
        self.version = ""
        self.synced.clear()
        if self._task:
            self._task.cancel()

    async def relist(self) -> None:
        """Returns once the callbacks have seen a consistent list that was begun after this call."""
        self.restart()
        await self.synced.wait()

    def invalidate(self, key: str) -> None:
        """Makes the next list put this object even if it is unchanged. For an owner that has seen a newer one."""
        if known := self._known.get(key):
            known.digest = 0

    async def _list_and_watch(self) -> None:
        clock, last_version, backoff = asyncio.get_running_loop().time, "", 0.0
        while True:
            began = clock()
            try:
                if not self.version:
                    await self._list(not_older_than=last_version)
                await self._watch()
                backoff = 0.0
            except ApiError as error:
                # 410 and 504 mean that the version is too old, or too new for a restored cluster.
                last_version = "" if error.status in (404, 410, 504) else self.version or last_version
                self.version, self.failing_since = "", min(self.failing_since, clock())
                self.last_failure = error.status
                self.progress.notify()
                if self.kind_is_missing:
                    await asyncio.sleep(self.seconds_between_looks_for_its_kind)
                    continue
                if clock() - began > _MAX_BACKOFF:
                    backoff = 0.0
                backoff = min(2 * backoff or 0.05, _MAX_BACKOFF)
                log.warning("watching %s: %s", self._path, error)
            await asyncio.sleep(0.01 + backoff * random.uniform(0.5, 1))

    def _url(self, **query: str | int) -> str:
        return f"{self._path}?{urlencode({**self._query, **query})}"

    async def _list(self, not_older_than: str) -> None:
        missing, url = set(self._known), self._url(limit=_PAGE_SIZE)
        if not_older_than and len(self._known) < _PAGE_SIZE:
            # Every release answers this form from its cache, so thousands of node agents can ask at once.
            url = self._url(resourceVersion=not_older_than, resourceVersionMatch="NotOlderThan")

        async def see_all(page: _Page) -> None:
            self.failing_since = math.inf
            for content in page.items or ():
                missing.discard(self._see(content).key)
                await self._yield_sometimes()

        page = await self._fetch(url)
        while page.metadata.next_page:
            # The API server writes the next page while this one is read.
            url = self._url(limit=_PAGE_SIZE, **{"continue": page.metadata.next_page})
            fetching = asyncio.create_task(self._fetch(url))
            try:
                await see_all(page)
                page = await fetching
            finally:
                fetching.cancel()
        await see_all(page)
        for key in sorted(missing):
            self._forget(key)
            await self._yield_sometimes()
        if self._has_listed:
            log.info("listed %s again", self._path)
        self._has_listed = True
        self.version = page.metadata.resource_version
        self.synced.set()
        for listener in self.on_listed:
            listener()
        self.progress.notify()

    async def _fetch(self, url: str) -> _Page:
        try:
            return msgspec.json.decode(await self._api.call("GET", url), type=_Page)
        except msgspec.DecodeError as error:
            raise ApiError(0, f"the answer is not a list: {error}") from error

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
            if event.type == "BOOKMARK":
                item = _identify(event.object)
            elif event.type == "DELETED":
                item = _identify(event.object)
                self._forget(item.key)
            else:
                item = self._see(event.object)
            self.version = item.metadata.resource_version
            self.progress.notify()
            await self._yield_sometimes()

    def _see(self, content: msgspec.Raw) -> Object:
        """Puts the object if it has changed. The result has at least its identity and version."""
        try:
            item = self._decode(content)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            identity = _identify(content)
            if self._remember(identity):
                log.error("skipping %s of %s: %s", identity.key, self._path, error)
                self._skip(content)
            return identity
        if self._remember(item):
            try:
                self._put(item)
            except Exception:
                log.exception("skipping %s of %s", item.key, self._path)
                self._skip(content)
        return item

    def _remember(self, item: Object) -> bool:
        """Returns False if the object is unchanged, as most of a repeated list are."""
        meta, key, digest = item.metadata, item.key, hash(msgspec.json.encode(item))
        before = self._known.get(key)
        if before is not None and before.uid == meta.uid:
            has_changed, before.digest = before.digest != digest, digest
            return has_changed
        self._forget(key)
        self._known[key] = _KnownObject(meta.namespace, meta.name, meta.uid, digest)
        return True

    def _skip(self, content: msgspec.Raw) -> None:
        for listener in self.on_skipped:
            listener(content)

    def _forget(self, key: str) -> None:
        if known := self._known.pop(key, None):
            try:
                self._drop(known.ref)
            except Exception:
                log.exception("dropping %s of %s", key, self._path)

    async def _yield_sometimes(self) -> None:
        if next(self._handled) % _OBJECTS_BETWEEN_YIELDS == 0:
            await asyncio.sleep(0)


def _identify(content: msgspec.Raw) -> Object:
    """Reads only the fields that the API server itself sets on an object of any kind. Raises ApiError."""
    try:
        meta = msgspec.json.decode(content, type=_AnyObject).metadata
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ApiError(0, f"the answer holds something that is not a Kubernetes object: {error}") from error
    return Object(Metadata(**msgspec.structs.asdict(meta)))


@asynccontextmanager
async def running(watches: Sequence[Watch[Any]]) -> AsyncIterator[None]:
    """Starts the watches, and enters once all have synced. They run until the calling task is cancelled."""
    async with asyncio.TaskGroup() as tasks:
        for watch in watches:
            tasks.create_task(watch.run())
        for watch in watches:
            await watch.synced.wait()
        yield
