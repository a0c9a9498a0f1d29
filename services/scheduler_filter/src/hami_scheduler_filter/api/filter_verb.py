"""POST /filter. A call that reserves cards goes to the leader, and any replica answers one that only simulates."""

from typing import NamedTuple

import msgspec

from hami_scheduler_filter.api.extender import Arguments, Extender, Result, decode_arguments
from hami_scheduler_filter.api.leader_proxy import LeaderProxy
from hami_scheduler_filter.api.permissions import CALLERS, RESERVE
from hami_scheduler_filter.cache.cluster_cache import ClusterCache


class FilterCall(NamedTuple):
    """A decoded call, with its original body for a standby to forward."""

    arguments: Arguments
    body: bytes


def decode_filter_call(body: bytes) -> FilterCall:
    return FilterCall(decode_arguments(body), body)


class FilterVerb:
    """Answers the filter calls of kube-scheduler and of the Cluster Autoscaler."""

    def __init__(self, cache: ClusterCache, extender: Extender, leader_proxy: LeaderProxy) -> None:
        self._cache, self._extender, self._leader_proxy = cache, extender, leader_proxy

    async def answer(self, call: FilterCall) -> Result | msgspec.Raw:
        arguments = call.arguments
        if arguments.nodes is not None:
            await self._cache.synced.wait()
            return await self._extender.simulate(arguments.pod, arguments.nodes)
        CALLERS.require(RESERVE)
        return await self._leader_proxy.filter(arguments.pod, arguments.names, call.body)
