"""Warnings about lasting conditions, which the device plugins repeat in every report."""

import logging
import time

from hami_sdk.kube.events import Events
from hami_sdk.model.objects import Metadata

log = logging.getLogger(__name__)
_REPEAT_INTERVAL = 1800  # Kubernetes deletes an event after an hour.


class WarningEvents:
    """Logs a warning and records it as an event, but not again until the event is half an hour old."""

    def __init__(self, events: Events) -> None:
        self._events = events
        self._muted_until: dict[tuple[str, str, str], float] = {}

    def warn(self, about: Metadata, reason: str, message: str) -> None:
        now, key = time.monotonic(), (about.uid, reason, message)
        if now < self._muted_until.get(key, 0):
            return
        self._muted_until = {other: until for other, until in self._muted_until.items() if until > now}
        self._muted_until[key] = now + _REPEAT_INTERVAL
        log.warning("%s: %s", about.name, message)
        self._events.warning(about, reason, message)
