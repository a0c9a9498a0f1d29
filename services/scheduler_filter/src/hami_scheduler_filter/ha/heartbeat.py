"""Tells a filter that runs without an election whether it reaches the API server, as the Lease tells the others."""

import asyncio
import logging
from collections.abc import Callable

from hami_scheduler_filter.control.clock import loop_time
from hami_sdk.kube.api import Api, ApiError

log = logging.getLogger(__name__)

_PERIOD = 2
_TIMEOUT = 3
_SECONDS_UNTIL_UNREACHABLE = 9


class Heartbeat:
    """Asks the API server for its version, again and again. A watch alone would stay silent on a dead route."""

    def __init__(self, api: Api) -> None:
        self._api, self._answered_at = api, loop_time()
        self.on_gap: list[Callable[[], None]] = []  # These run after a failure or a pause. etcd may have been restored.

    @property
    def is_reachable(self) -> bool:
        return loop_time() - self._answered_at < _SECONDS_UNTIL_UNREACHABLE

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PERIOD)
            was_paused = loop_time() - self._answered_at > _PERIOD + _TIMEOUT
            if was_paused:
                self._report_gap()
            try:
                async with asyncio.timeout(_TIMEOUT):
                    await self._api.call("GET", "/version")
                self._answered_at = loop_time()
            except (ApiError, TimeoutError) as error:
                log.warning("reaching the API server: %r", error)
                self._report_gap()

    def _report_gap(self) -> None:
        for listener in self.on_gap:
            listener()
