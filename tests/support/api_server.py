"""A small API server in memory, for tests on simulated time.

It has what the ledger relies on: versions, preconditions, paged lists, watches, Bindings, Evictions and restores.
`test_api_model.py` runs the same calls against it and a real one.
"""

import asyncio
import copy
import itertools
import math
from functools import lru_cache
from urllib.parse import parse_qsl, unquote, urlsplit

import msgspec

from hami_sdk.kube.api import Api, ApiError
from hami_sdk.wire.lock import rfc3339
from tests.support.virtual_time import news_after, outside, wall_clock

_KINDS = ("pods", "nodes", "resourcequotas", "leases", "events", "poddisruptionbudgets", "configmaps", "queues")
_KINDS += ("resourceclaims", "resourceclaimtemplates", "resourceslices", "deviceclasses")


def _merged(old, patch):
    if not isinstance(patch, dict):
        return copy.deepcopy(patch) if isinstance(patch, list) else patch
    new = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        new[key] = _merged(new.get(key), value)
    return {key: value for key, value in new.items() if value is not None}


@lru_cache(1024)
def _parse(url):
    parts = urlsplit(url)
    words = parts.path.split("/")[3 if parts.path.startswith("/api/") else 4 :]
    namespace, words = (words[1], words[2:]) if words[0] == "namespaces" and len(words) > 1 else ("", words)
    kind, name, action = [*map(unquote, words), "", ""][:3]
    if kind not in _KINDS:
        raise ApiError(404, "the server could not find the requested resource")
    return kind, (namespace, name), action, dict(parse_qsl(parts.query))


def _is_finished(item):
    return item.get("status", {}).get("phase") in ("Succeeded", "Failed")


class ApiServer:
    def __init__(self):
        self.objects = {kind: {} for kind in _KINDS}  # stored objects are never changed in place
        self.history = {kind: [] for kind in _KINDS}  # (version, event type, object)
        self.version = self.oldest_watchable = 1
        self.observers = []  # called with kind, the object before and the object after
        self._waiting = {kind: [] for kind in _KINDS}
        self._pages, self._numbers = {}, itertools.count()
        self.restores, self.is_down = 0, False
        # A webhook of each namespace here is down. It covers writes to these parts of a pod: "" and perhaps "status".
        self.broken_webhooks = {}
        self.dead_nodes = set()  # Their pods never finish terminating.
        self.eviction_checks = []  # These are called with the pod, in a dry run too, and may raise ApiError.
        self.on_eviction = []  # These are called with the pod, before it is changed.

    @property
    def pods(self):
        return list(self.objects["pods"].values())

    def pod(self, name, namespace="default"):
        return self.objects["pods"].get((namespace, name))

    def node(self, name):
        return self.objects["nodes"]["", name]

    def create(self, kind, item):
        key = (item["metadata"].get("namespace", ""), item["metadata"]["name"])
        if key in self.objects[kind]:
            raise ApiError(409, f"{kind} {key[1]} already exists")
        return self._store(kind, key, _merged(item, {"metadata": {"uid": f"{key[1]}-{next(self._numbers)}"}}))

    def patch(self, kind, key, patch):
        current, wanted = self._get(kind, key), patch.get("metadata", {})
        if wanted.get("resourceVersion") not in (None, "", current["metadata"]["resourceVersion"]):
            raise ApiError(409, "the object has been modified")
        if wanted.get("uid") not in (None, current["metadata"]["uid"]):
            raise ApiError(422, "metadata.uid: field is immutable")
        new = _merged(current, patch)
        return current if new == current else self._store(kind, key, new)

    def delete(self, kind, key):
        if key in self.objects[kind]:
            self._store(kind, key, None)

    def seconds_to_end(self):
        """This is how long an evicted pod takes."""
        return 3

    def terminate(self, key, seconds):
        """A graceful deletion."""
        if not self._get("pods", key)["metadata"].get("deletionTimestamp"):
            ends = {
                "deletionTimestamp": rfc3339(wall_clock() + seconds),
                "deletionGracePeriodSeconds": math.ceil(seconds),
            }
            self.patch("pods", key, {"metadata": ends})
        outside(seconds, self._end, key, self._get("pods", key)["metadata"]["uid"])

    def _end(self, key, uid):
        pod = self.objects["pods"].get(key)
        if pod and pod["metadata"]["uid"] == uid and pod["spec"].get("nodeName") not in self.dead_nodes:
            self.delete("pods", key)

    def compact(self):
        self.oldest_watchable = self.version
        self._pages.clear()

    def snapshot(self):
        return {kind: dict(objects) for kind, objects in self.objects.items()}, self.version

    def restore(self, snapshot):
        """Requests and watches in flight are lost. Observers hear nothing, as no watch would."""
        objects, self.version = snapshot
        for kind in _KINDS:
            self.objects[kind] = dict(objects[kind])
            self.history[kind] = [entry for entry in self.history[kind] if entry[0] <= self.version]
        self.restores += 1
        self.compact()
        for kind in _KINDS:
            self._wake_watches(kind)

    def handle(self, method, url, body):
        kind, key, action, query = _parse(url)
        if (method, kind) == ("PATCH", "pods") and action in self.broken_webhooks.get(key[0], ()):
            raise ApiError(500, "failed calling webhook")
        if action in ("binding", "eviction"):
            return {"binding": self._bind, "eviction": self._evict}[action](key, body)
        if method == "POST":
            return self.create(kind, _merged(body, {"metadata": {"namespace": key[0] or None}}))
        if method == "DELETE":
            self._check(self._get(kind, key), body["preconditions"])
            self.delete(kind, key)
            return {}
        if method == "PATCH":
            return self.patch(kind, key, body)
        return self._get(kind, key) if key[1] else self._list(kind, query)

    async def watch(self, url):
        kind, _, _, query = _parse(url)
        version, history, hide_finished = int(query["resourceVersion"]), self.history[kind], "fieldSelector" in query
        if version < self.oldest_watchable:
            yield {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}
            return
        seen, restores = sum(entry[0] <= version for entry in history), self.restores
        while self.restores == restores:
            while seen < len(history):
                stored_at, change, item = history[seen]
                seen += 1
                if stored_at > version:  # A watch from a version that is still to come is silent until then.
                    yield {"type": "DELETED" if hide_finished and _is_finished(item) else change, "object": item}
            empty = {"metadata": {"resourceVersion": str(self.version)}, "spec": {"containers": None}}
            if seen % 3 == 0 and self.version >= version and self.restores == restores:
                yield {"type": "BOOKMARK", "object": empty}
            if seen < len(history) or self.restores != restores:
                continue
            self._waiting[kind].append(news := asyncio.get_running_loop().create_future())
            await news

    def _get(self, kind, key):
        if key not in self.objects[kind]:
            raise ApiError(404, f'{kind} "{key[1]}" not found')
        return self.objects[kind][key]

    def _list(self, kind, query):
        if int(query.get("resourceVersion", 0)) > self.version:
            raise ApiError(504, "Too large resource version")
        if token := query.get("continue"):
            if token not in self._pages:
                raise ApiError(410, "the continue token is too old")
            version, items = self._pages.pop(token)
        else:
            everything = [item for _, item in sorted(self.objects[kind].items())]
            version, items = self.version, [i for i in everything if not ("fieldSelector" in query and _is_finished(i))]
        metadata, size = {"resourceVersion": str(version)}, 7  # a server may send less than the limit
        if items[size:]:
            metadata["continue"] = str(next(self._numbers))
            self._pages[metadata["continue"]] = version, items[size:]
        return {"metadata": metadata, "items": items[:size]}

    def _check(self, pod, preconditions):
        if any(preconditions.get(key) not in (None, "", pod["metadata"][key]) for key in ("uid", "resourceVersion")):
            raise ApiError(409, "Precondition failed")

    def _bind(self, key, binding):
        self._check(pod := self._get("pods", key), binding["metadata"])
        if pod["spec"].get("nodeName") or pod["metadata"].get("deletionTimestamp"):
            raise ApiError(409, f"pod {key[1]} is already assigned, or is being deleted")
        annotations = binding["metadata"].get("annotations", {})
        self.patch(
            "pods", key, {"metadata": {"annotations": annotations}, "spec": {"nodeName": binding["target"]["name"]}}
        )
        return {}

    def _evict(self, key, eviction):
        self._check(self._get("pods", key), eviction["deleteOptions"]["preconditions"])
        for check in self.eviction_checks:
            check(self._get("pods", key))
        if not eviction["deleteOptions"].get("dryRun"):
            for listener in self.on_eviction:
                listener(self._get("pods", key))
            self.terminate(key, self.seconds_to_end())
        return {}

    def _store(self, kind, key, new):
        self.version += 1
        old = self.objects[kind].pop(key, None)
        item = _merged(new or old, {"metadata": {"resourceVersion": str(self.version)}})
        if new is not None:
            self.objects[kind][key] = item
        self.history[kind].append((self.version, "DELETED" if new is None else "MODIFIED" if old else "ADDED", item))
        self._wake_watches(kind)
        for observer in self.observers:
            observer(kind, old, new and item)
        return item

    def _wake_watches(self, kind):
        waiting, self._waiting[kind] = self._waiting[kind], []
        for news in waiting:
            news.done() or news.set_result(None)


class Link(Api):
    """One process's way to the server. The defaults are a sound network; a test overrides them to make faults."""

    def __init__(self, server):
        self.host, self.calls = server, []
        self.server = server  # A test may put a view of the host here, such as one with field selectors.

    def fate(self, method, path):
        """Seconds until the request takes effect, and until the caller hears. None for each means never."""
        return 0.001, 0.002

    async def hiccup(self):
        """Before each event of a watch."""

    async def before_reset(self):
        """Between the death of a watch's API server and the moment that the client learns of it."""

    def repeats(self):
        """Whether a watch sends its last event again."""
        return False

    def applied(self, method, path):
        """Right after a request has taken effect."""

    async def call(self, method, path, body=None):
        self.calls.append((method, path))
        await self._connect()
        (lands_after, heard_after), outcome, restores = self.fate(method, path), [], self.host.restores

        def land():
            if self.host.restores != restores:
                return
            try:
                outcome.append(msgspec.json.encode(self.server.handle(method, path, body)))
            except ApiError as error:
                outcome.append(error)
            self.applied(method, path)

        if lands_after is not None:
            outside(lands_after, land)
        await news_after(heard_after or 5)
        if heard_after is None or not outcome:
            raise ApiError(0, "no answer from the API server")
        if isinstance(outcome[0], ApiError):
            raise outcome[0]
        return outcome[0]

    async def stream(self, path, seconds):
        await self._connect()
        restores = self.host.restores
        async for event in self.server.watch(path):
            await self.hiccup()
            for _ in range(1 + self.repeats()):
                yield msgspec.json.encode(event)
        if self.host.restores != restores:
            await self.before_reset()
            raise ApiError(0, "connection reset")

    async def _connect(self):
        if self.host.is_down:
            await news_after(0.002)
            raise ApiError(0, "connection refused")
