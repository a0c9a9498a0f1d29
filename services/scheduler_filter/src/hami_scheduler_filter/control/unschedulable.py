"""The pods that were refused for lack of room, with what kube-scheduler last offered them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.gangs import Applicant
from hami_sdk.scheduling.preemption.planner import Plan
from hami_sdk.vendors.pod_request import PodRequest


class _Names(list[str]):
    """A list that thousands of waiting pods can share for as long as one needs it."""


def digest_of(nodes: Sequence[str]) -> int:
    """Their order differs from call to call, and the sum of their hashes does not."""
    return sum(map(hash, nodes))


@dataclass(slots=True)
class Waiter:
    """One pod that found no room."""

    pod: Pod
    pod_request: PodRequest
    nodes: Sequence[str]
    tried_at: int  # the cache's `generation` when it last did not fit
    planned_for: int = -1  # the same, for its last search for victims
    plan_after: float = -math.inf  # on the event loop's clock
    plan: Plan | None = None


class UnschedulablePods:
    """The pods that found no room, until they are placed or gone."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.by_uid: dict[str, Waiter] = {}
        self._offers: WeakValueDictionary[int, _Names] = WeakValueDictionary()
        cache.on_bound.append(lambda pod: self.forget(pod.metadata.uid))
        cache.on_gone.append(lambda pod: self.forget(pod.uid))

    def note(self, pod: Pod, pod_request: PodRequest, nodes: Sequence[str]) -> None:
        nodes = self._offers.get(digest := digest_of(nodes)) or self._offers.setdefault(digest, _Names(nodes))
        waiter = self.by_uid.setdefault(pod.metadata.uid, Waiter(pod, pod_request, nodes, 0))
        waiter.pod, waiter.pod_request, waiter.nodes, waiter.tried_at = pod, pod_request, nodes, self._cache.generation

    def forget(self, uid: str) -> None:
        self.by_uid.pop(uid, None)

    def applicant(self, pod: Pod, pod_request: PodRequest) -> Applicant:
        """A pod that has not been filtered yet is given the benefit of the doubt: every node."""
        waiter, meta = self.by_uid.get(pod.metadata.uid), pod.metadata
        nodes = waiter.nodes if waiter else list(self._cache.ledger.nodes)
        return Applicant(meta.uid, meta.name, pod_request, nodes, self._cache.preferences.of(pod))
