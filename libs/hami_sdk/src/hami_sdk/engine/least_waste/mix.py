"""What the cluster's pods ask for: those that run, and those that have been offered nodes and wait."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Sequence
from operator import itemgetter
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from hami_sdk.engine.ask import Ask
from hami_sdk.engine.columns import Table
from hami_sdk.model.demand import Demand, Scope
from hami_sdk.model.hosts import Host
from hami_sdk.model.policy import DefaultPolicy
from hami_sdk.model.request import Amounts, Request, Role
from hami_sdk.vendors.base import Vendor

T = TypeVar("T")
_MOST_SHAPES = 128  # the rarer ones are left out, so that no workload can make a filter slow
MOST_HOSTS = 16  # for each shape; the commonest stand for the others
_RECENT = 64  # changes
_ANY_POLICY = DefaultPolicy().for_pod({})


class Shape(Struct, frozen=True, gc=False):
    """One container's request, apart from whose it is."""

    vendor: Vendor
    amounts: Amounts
    options: tuple[tuple[str, str], ...]

    def ask(self, table: Table) -> Ask:
        request = Request(self.vendor, 0, "", Role.APP, self.amounts)
        return self.vendor.ask_type(request, Demand((request,), 1, Scope(""), _ANY_POLICY, self.options), table, None)


def lasting_requests(demand: Demand) -> list[Request]:
    """Those that hold this node's cards while the pod runs. Init containers count only if nothing else does."""
    local = [request for request in demand.requests if not request.vendor.pooled]
    return [request for request in local if request.role is not Role.INIT] or local[:1]


def shapes_of(demand: Demand) -> list[Shape]:
    shapes = []
    for request in lasting_requests(demand):
        by_id = {key for pair in request.vendor.id_selectors for key in pair}  # says nothing about later pods
        shapes.append(Shape(request.vendor, request.amounts, tuple(o for o in demand.options if o[0] not in by_id)))
    return shapes


class _Part(Struct, frozen=True, gc=False):
    """A `Host` that is no work for the garbage collector."""

    cpu: int
    memory: int
    pods: int


class Mix:
    def __init__(self) -> None:
        self.changes = 0
        self._leaving = 0.0  # the part of the recent changes that were departures
        self._counts: defaultdict[str, dict[Shape, int]] = defaultdict(dict)  # by family
        self._hosts: dict[Shape, dict[_Part, int]] = {}
        self._of_pod: dict[str, tuple[_Part, *tuple[Shape, ...]]] = {}  # by UID

    def __len__(self) -> int:
        return len(self._of_pod)

    def __contains__(self, uid: str) -> bool:
        return uid in self._of_pod

    def add(self, uid: str, demand: Demand, host: Host) -> None:
        """A pod counts once, however often it is added."""
        if uid in self._of_pod or not (shapes := shapes_of(demand)):
            return
        part = _Part(host.cpu // len(shapes), host.memory // len(shapes), host.pods)
        self._of_pod[uid] = (part, *shapes)
        self._count(part, shapes, 1)

    def remove(self, uid: str) -> None:
        if counted := self._of_pod.pop(uid, None):
            self._count(counted[0], counted[1:], -1)

    @property
    def turnover(self) -> float:
        """From 0 where pods only arrive, to 1 where as many leave."""
        return min(2 * self._leaving, 1)

    def _count(self, part: _Part, shapes: Sequence[Shape], step: int) -> None:
        for shape in shapes:
            _tally(self._counts[shape.vendor.family], shape, step)
            _tally(hosts := self._hosts.setdefault(shape, {}), part, step)
            if not hosts:
                del self._hosts[shape]
        self.changes += 1
        self._leaving += ((step < 0) - self._leaving) / _RECENT

    def shapes(self, family: str) -> list[tuple[Shape, Counter[Host]]]:
        """The commonest first, each with how many of its requests come with what CPU and memory."""
        commonest = heapq.nlargest(_MOST_SHAPES, self._counts[family].items(), key=itemgetter(1))
        return [(s, Counter({Host(*astuple(part)): n for part, n in self._hosts[s].items()})) for s, _ in commonest]


def _tally(counts: dict[T, int], key: T, step: int) -> None:
    if count := counts.get(key, 0) + step:
        counts[key] = count
    else:
        del counts[key]
