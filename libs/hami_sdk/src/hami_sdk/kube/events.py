"""Kubernetes events, sent off the request path. Repeats raise the count of one event."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.outbox import Lane, Outbox
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Metadata
from hami_sdk.wire.lock import rfc3339

# Few normal events are remembered, because most are about one pod's placement and never repeat.
_MAX_SERIES = {"Warning": 8192, "Normal": 256}
_SECONDS_BETWEEN_REPEATS = 30
_MAX_MESSAGE_LENGTH = 1024


@dataclass(slots=True)
class _Series:
    """The repeats of one event."""

    about: Ref
    about_kind: str
    type: str
    reason: str
    message: str
    first_seen: float
    posted_at: float = float("-inf")
    count: int = 0
    name: str = ""


class Events:
    """Records events about pods and nodes, like client-go's EventRecorder."""

    def __init__(self, api: Api, outbox: Outbox, component: str, now: Callable[[], float]) -> None:
        self._api, self._outbox, self._component, self._now = api, outbox, component, now
        self._series: dict[str, dict[tuple[Ref, str, str], _Series]] = {kind: {} for kind in _MAX_SERIES}

    def normal(self, about: Metadata | Ref, reason: str, message: str) -> None:
        """`about` is a pod, or a node if it has no namespace."""
        self._record("Normal", about, reason, message, Lane.URGENT)

    def warning(self, about: Metadata | Ref, reason: str, message: str, about_kind: str = "") -> None:
        """`about_kind` is for an object of the core API that is neither a pod nor a node."""
        self._record("Warning", about, reason, message, Lane.URGENT, about_kind)

    def placed(self, about: Metadata | Ref, reason: str, message: str) -> None:
        """Records a normal event of the kind that every placed pod gets. It waits for a burst of placements to end."""
        self._record("Normal", about, reason, message, Lane.AFTER_BURST)

    def _record(
        self, kind: str, about: Metadata | Ref, reason: str, message: str, lane: Lane, about_kind: str = ""
    ) -> None:
        now, ref = self._now(), Ref(about.namespace, about.name, about.uid)
        message = message[:_MAX_MESSAGE_LENGTH]
        key, known = (ref, reason, message), self._series[kind]
        about_kind = about_kind or ("Pod" if ref.namespace else "Node")
        series = known.setdefault(key, _Series(ref, about_kind, kind, reason, message, now))
        if len(known) > _MAX_SERIES[kind]:
            oldest = next(iter(known))
            del known[oldest]
        series.count += 1
        if now - series.posted_at < _SECONDS_BETWEEN_REPEATS:
            return
        series.posted_at = now
        if series.name:  # The event exists, and only its count changes.
            lane = Lane.ROUTINE
        # Reasons and namespaces take turns, so that one team's 5,000 refusals hold up no other news.
        flow = None if lane is Lane.AFTER_BURST else (reason, ref.namespace)
        self._outbox.post(key, partial(self._send, series), lane, flow)

    async def _send(self, series: _Series) -> None:
        about = series.about
        namespace = about.namespace or "default"
        latest = {"count": series.count, "lastTimestamp": rfc3339(series.posted_at)}
        if series.name:
            try:
                await self._api.call("PATCH", path_of("events", namespace, series.name), latest)
                return
            except ApiError as error:
                if error.status != 404:  # Events expire after an hour, and an expired one is created again.
                    raise
        series.name = f"{about.name[:200].rstrip('.-')}.{secrets.token_hex(8)}"
        event = {
            "metadata": {"name": series.name},
            "involvedObject": {"apiVersion": "v1", "kind": series.about_kind, **about._asdict()},
            "type": series.type,
            "reason": series.reason,
            "message": series.message,
            "source": {"component": self._component},
            "firstTimestamp": rfc3339(series.first_seen),
        }
        await self._api.call("POST", path_of("events", namespace), event | latest)
