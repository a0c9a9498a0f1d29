"""Decides which replica answers an Insight call, whether it came over gRPC or through the aggregated API."""

import asyncio
from collections import Counter
from typing import Any

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.ha.leadership import Leadership
from hami_scheduler_filter.ha.peer import Peer
from hami_scheduler_filter.insight.moves_service import MovesService
from hami_scheduler_filter.insight.service import InsightService
from hami_sdk.kube.api import ApiError
from hami_sdk.service.insight_client import MOVES_RESOURCES, Unreachable
from hami_sdk.service.measures import CallLatency

_MAX_CALLS_PER_USER = 32
_TIMEOUT = 45  # This is less than the clients' timeout, so that they get our message.


class InsightRouter:
    """Sends a call to the leader, which alone knows the reservations. If no leader can answer, this replica does."""

    def __init__(
        self,
        service: InsightService,
        moves: MovesService,
        cache: ClusterCache,
        leadership: Leadership,
        times: CallLatency,
    ) -> None:
        self._service, self._cache, self._leadership, self._times = service, cache, leadership, times
        self._moves = moves
        self._calls_in_flight: Counter[str] = Counter()

    async def answer(self, method: str, request: Any) -> Any:
        """`method` is its name in its .proto file, which the service and the stub share. Raises ApiError."""
        user = request.inquiry.viewer.user
        if self._calls_in_flight[user] >= _MAX_CALLS_PER_USER:
            raise ApiError(429, f"the filter is answering {_MAX_CALLS_PER_USER} calls of yours already; try again")
        self._calls_in_flight[user] += 1
        try:
            with self._times.measure(method):
                return await asyncio.wait_for(self._route(method, request), _TIMEOUT)
        except TimeoutError:
            raise ApiError(503, f"the filter could not work that out in {_TIMEOUT} s") from None
        finally:
            self._calls_in_flight[user] -= 1
            if not self._calls_in_flight[user]:
                del self._calls_in_flight[user]

    async def _route(self, method: str, request: Any) -> Any:
        leader = self._leadership.leader
        if leader and not request.inquiry.local:
            request.inquiry.local = True
            try:
                return await self._forward(leader, method, request)
            except Unreachable:
                pass
            except ApiError as error:
                if error.status < 500:  # The leader refused the request, as opposed to failing at it.
                    raise
        if not self._cache.synced.is_set():
            raise ApiError(503, "the filter is still reading the cluster")
        return await getattr(self._moves if method in MOVES_RESOURCES else self._service, method)(request)

    async def _forward(self, leader: Peer, method: str, request: Any) -> Any:
        """A leader that is frozen never answers, so the call is given up when that replica loses the lead."""
        leadership = self._leadership
        stub = leader.insight.moves if method in MOVES_RESOURCES else leader.insight.stub
        call = asyncio.ensure_future(getattr(stub, method)(request))
        replaced = asyncio.create_task(leadership.changes.wait_for(lambda: leadership.leader is not leader))
        try:
            await asyncio.wait([call, replaced], return_when=asyncio.FIRST_COMPLETED)
            if not call.done():
                raise Unreachable(f"{leader.address} no longer leads")
            return call.result()
        finally:
            call.cancel()
            replaced.cancel()
