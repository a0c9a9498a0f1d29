"""What the cluster's pods ask for: those that run, and those that have been offered nodes and wait."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import itemgetter
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.fit.vendors.table import new_fit_context
from hami_sdk.engine.ledger.columns import CardTable
from hami_sdk.model.hosts import HostResources
from hami_sdk.model.policy import DefaultPolicy
from hami_sdk.model.request import DeviceQuantities, Role
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.pod_request import ContainerRequest, Options, PodRequest, QuotaScope

T = TypeVar("T")
_MAX_SHAPES = 128  # Rarer shapes are left out, so that no workload can make a filter call slow.
MAX_HOST_SIZES = 16  # Of one shape's CPU and memory sizes, the commonest stand for the others.
_RECENT_CHANGES = 64  # Turnover is averaged over about this many changes.
_ANY_POLICY = DefaultPolicy().for_pod({})


class RequestShape(Struct, frozen=True, gc=False):
    """What one container requests, without saying which pod it is in."""

    vendor: Vendor
    quantities: DeviceQuantities
    options: Options

    def fit_context(self, table: CardTable) -> FitContext:
        request = ContainerRequest(self.vendor, 0, "", Role.APP, self.quantities)
        return new_fit_context(request, PodRequest((request,), 1, QuotaScope(""), _ANY_POLICY, self.options), table)


def lasting_requests(requests: Sequence[ContainerRequest]) -> list[ContainerRequest]:
    """Returns the requests that hold local cards while the pod runs. An init container counts only if no other does."""
    local = [request for request in requests if not request.vendor.is_remote]
    return [request for request in local if request.role is not Role.INIT] or local[:1]


def shapes_of(pod_request: PodRequest) -> list[RequestShape]:
    return shapes_in(pod_request.requests, pod_request.options)


def shapes_in(requests: Sequence[ContainerRequest], options: Options) -> list[RequestShape]:
    return [
        RequestShape(request.vendor, request.quantities, options and _without_ids(options, request.vendor))
        for request in lasting_requests(requests)
    ]


def _without_ids(options: Options, vendor: Vendor) -> Options:
    """A list of card ids says nothing about later pods."""
    by_id = {key for pair in vendor.id_selectors for key in pair}
    return tuple(option for option in options if option[0] not in by_id)


class _HostPart(Struct, frozen=True, gc=False):
    """A `HostResources` that is no work for the garbage collector."""

    cpu: int
    memory: int
    pods: int


class RequestDistribution:
    """How many of the cluster's pods request each shape, and with how much CPU and memory."""

    def __init__(self) -> None:
        self.changes = 0
        self._leaving = 0.0  # This fraction of the recent changes were departures.
        self._counts: defaultdict[str, dict[RequestShape, int]] = defaultdict(dict)  # The key is the device pool.
        self._hosts: dict[RequestShape, dict[_HostPart, int]] = {}
        # For each device pool, this has the entries of the last answer of `shapes` that have not changed since.
        self._host_counts: dict[str, dict[RequestShape, Counter[HostResources]]] = {}
        self._of_pod: dict[str, tuple[_HostPart, *tuple[RequestShape, ...]]] = {}  # The key is the pod's UID.

    def __len__(self) -> int:
        return len(self._of_pod)

    def __contains__(self, uid: str) -> bool:
        return uid in self._of_pod

    def add(self, uid: str, pod_request: PodRequest, host: HostResources) -> None:
        """A pod counts once, however often it is added."""
        if uid not in self._of_pod:
            self.add_shapes(uid, shapes_of(pod_request), host)

    def add_shapes(self, uid: str, shapes: Sequence[RequestShape], host: HostResources) -> None:
        if uid in self._of_pod or not shapes:
            return
        part = _HostPart(host.cpu // len(shapes), host.memory // len(shapes), host.pods)
        self._of_pod[uid] = (part, *shapes)
        self._count(part, shapes, 1)

    def remove(self, uid: str) -> None:
        if counted := self._of_pod.pop(uid, None):
            self._count(counted[0], counted[1:], -1)

    @property
    def turnover(self) -> float:
        """From 0 where pods only arrive, to 1 where as many leave."""
        return min(2 * self._leaving, 1)

    def _count(self, part: _HostPart, shapes: Sequence[RequestShape], step: int) -> None:
        for shape in shapes:
            _add_count(self._counts[shape.vendor.device_pool], shape, step)
            _add_count(hosts := self._hosts.setdefault(shape, {}), part, step)
            if not hosts:
                del self._hosts[shape]
            if known := self._host_counts.get(shape.vendor.device_pool):
                known.pop(shape, None)
        self.changes += 1
        is_departure = 1 if step < 0 else 0
        self._leaving += (is_departure - self._leaving) / _RECENT_CHANGES

    def shapes(self, device_pool: str) -> list[tuple[RequestShape, Counter[HostResources]]]:
        """Returns the commonest shapes first, each with a count of the CPU and memory sizes that come with it."""
        commonest = heapq.nlargest(_MAX_SHAPES, self._counts[device_pool].items(), key=itemgetter(1))
        known = self._host_counts.get(device_pool, {})
        counts = self._host_counts[device_pool] = {s: known.get(s) or self._count_hosts(s) for s, _ in commonest}
        return list(counts.items())

    def _count_hosts(self, shape: RequestShape) -> Counter[HostResources]:
        return Counter({HostResources(*astuple(part)): n for part, n in self._hosts[shape].items()})


def _add_count(counts: dict[T, int], key: T, step: int) -> None:
    if count := counts.get(key, 0) + step:
        counts[key] = count
    else:
        del counts[key]
