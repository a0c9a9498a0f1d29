"""Host CPU and memory, counted as kube-scheduler counts them. Without them a free card is useless."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod, Resources
from hami_sdk.model.quantity import Quantity, parse_quantity

_MOST = 2**53  # what a float holds exactly


class Host(NamedTuple):
    cpu: int = 0  # thousandths of a core
    memory: int = 0  # bytes
    pods: int = 0

    @classmethod
    def of(cls, quantities: Mapping[str, Quantity]) -> "Host":
        """Raises HamiError."""
        return _parsed(quantities.get("cpu", 0), quantities.get("memory", 0), quantities.get("pods", 0))


@lru_cache(maxsize=1024)
def _parsed(*quantities: Quantity) -> Host:
    try:
        cpu, memory, pods = map(parse_quantity, quantities)
    except ValueError as error:
        raise HamiError(f"cpu, memory or pods: {error}") from None
    return Host(*(min(max(math.ceil(amount), 0), _MOST) for amount in (cpu * 1000, memory, pods)))


NO_HOST = Host()
_ONE_POD = Host(pods=1)


def total(hosts: Iterable[Host]) -> Host:
    return Host(*map(sum, zip(*hosts, strict=True)))


def _asked(resources: Resources) -> Host:
    return Host.of(resources.limits | resources.requests)


def host_request(pod: Pod) -> Host:
    """The most that its containers ask for at one time, or the pod's own request, plus its overhead."""
    sidecars, moments = NO_HOST, []
    for init in pod.spec.init_containers:
        if init.restart_policy == "Always":
            sidecars = total([sidecars, _asked(init.resources)])
        else:
            moments.append(total([sidecars, _asked(init.resources)]))
    peak = total([sidecars, *(_asked(container.resources) for container in pod.spec.containers)])
    if moments:
        peak = Host(*map(max, peak, *moments))
    if pod.spec.resources:
        peak = Host(*(own or summed for own, summed in zip(Host.of(pod.spec.resources.requests), peak, strict=True)))
    return total([peak, Host.of(pod.spec.overhead) if pod.spec.overhead else NO_HOST, _ONE_POD])


def _holds(amounts: NDArray[np.float64], host: Host) -> NDArray[np.bool_]:
    cpu, memory, pods = (amount >= (asked or -math.inf) for amount, asked in zip(amounts, host, strict=True))
    holds: NDArray[np.bool_] = cpu & memory & pods
    return holds


class Hosts:
    """What each node has and has left, shaped (resource, the ledger's row). Nodes and pods come in any order."""

    def __init__(self) -> None:
        self.allocatable: NDArray[np.float64] = np.zeros((len(NO_HOST), 1))
        self.free = self.allocatable.copy()
        self._row_of: dict[str, int] = {}
        self._used: defaultdict[str, Host] = defaultdict(Host)  # by node
        self._held: dict[str, tuple[str, int, int, int]] = {}  # by pod UID; the garbage collector skips plain tuples

    def put_node(self, name: str, row: int, rows: int, allocatable: Host) -> None:
        if more := rows - self.free.shape[1]:
            self.allocatable, self.free = (np.pad(a, [(0, 0), (0, more)]) for a in (self.allocatable, self.free))
        self._row_of[name], self.allocatable[:, row] = row, allocatable
        self._add(name, NO_HOST)

    def drop_node(self, name: str) -> None:
        self._row_of.pop(name, None)

    def book(self, uid: str, node: str, host: Host = NO_HOST) -> None:
        """Sets what a pod holds, in place of anything earlier. With no node it holds nothing."""
        if (before := self._held.get(uid)) == (node, *host):
            return
        if before:
            del self._held[uid]
            self._add(before[0], Host(*(-amount for amount in before[1:])))
        if node:
            self._held[uid] = (node, *host)
            self._add(node, host)

    def fitting(self, host: Host, rows: int | slice = slice(None)) -> NDArray[np.bool_]:
        """For each row: whether kube-scheduler would offer it to such a pod."""
        return _holds(self.free[:, rows], host)

    def large_enough(self, host: Host) -> NDArray[np.bool_]:
        return _holds(self.allocatable, host)

    def _add(self, node: str, change: Host) -> None:
        used = self._used[node] = total([self._used[node], change])
        if used == NO_HOST:
            del self._used[node]
        if (row := self._row_of.get(node)) is not None:
            self.free[:, row] = self.allocatable[:, row] - used
