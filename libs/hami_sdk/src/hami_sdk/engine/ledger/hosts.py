"""Each node's CPU, memory and pod count. Without them a free card is useless."""

import math

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine.ledger.columns import Floats
from hami_sdk.model.hosts import NO_HOST, HostResources, total


class HostTable:
    """What each node has and has left, shaped (resource, row). Only the ledger changes it."""

    def __init__(self) -> None:
        self.allocatable: Floats = np.zeros((len(NO_HOST), 1))
        self.free = self.allocatable.copy()
        self._row_of: dict[str, int] = {}
        self._used_by_node: dict[str, HostResources] = {}
        self._held_by_owner: dict[str, tuple[str, int, int, int]] = {}  # The garbage collector skips plain tuples.

    def grow(self, rows: int) -> None:
        padding = [(0, 0), (0, rows - self.free.shape[1])]
        self.allocatable, self.free = np.pad(self.allocatable, padding), np.pad(self.free, padding)

    def put_node(self, name: str, row: int, allocatable: HostResources) -> None:
        self._row_of[name] = row
        self.allocatable[:, row] = allocatable
        self._add(name, NO_HOST)

    def drop_node(self, name: str) -> None:
        self._row_of.pop(name, None)

    def held_by(self, owner: str) -> tuple[str, HostResources]:
        """Returns the node and the amounts. The node is empty if the owner holds nothing."""
        if (held := self._held_by_owner.get(owner)) is None:
            return "", NO_HOST
        return held[0], HostResources(*held[1:])

    def set_held(self, owner: str, node: str, host: HostResources) -> None:
        """Replaces what the owner holds. The node need not be known yet."""
        node_before, host_before = self.held_by(owner)
        if (node_before, host_before) == (node, host):
            return
        if node_before:
            del self._held_by_owner[owner]
            self._add(node_before, HostResources(*(-amount for amount in host_before)))
        if node and host != NO_HOST:
            self._held_by_owner[owner] = (node, *host)
            self._add(node, host)

    def fitting(self, host: HostResources, rows: int | slice = slice(None)) -> NDArray[np.bool_]:
        """Returns, for each row, whether kube-scheduler would find room there for such a pod."""
        return _covers(self.free[:, rows], host)

    def fits_after(self, host: HostResources, row: int, freed: HostResources) -> bool:
        """True if such a pod would fit that node once that much has been freed there."""
        return bool(_covers(self.free[:, row] + freed, host))

    def large_enough(self, host: HostResources) -> NDArray[np.bool_]:
        """Returns, for each row, whether such a pod would fit if the node were empty."""
        return _covers(self.allocatable, host)

    def _add(self, node: str, change: HostResources) -> None:
        used = total([self._used_by_node.pop(node, NO_HOST), change])
        if used != NO_HOST:
            self._used_by_node[node] = used
        if (row := self._row_of.get(node)) is not None:
            for resource, amount in enumerate(used):  # For three numbers, this is faster than a slice.
                self.free[resource, row] = self.allocatable.item(resource, row) - amount


def _covers(available: Floats, host: HostResources) -> NDArray[np.bool_]:
    # As in kube-scheduler, a request for none of a resource fits even where that resource is overbooked.
    has_cpu = available[0] >= (host.cpu or -math.inf)
    has_memory = available[1] >= (host.memory or -math.inf)
    has_pods = available[2] >= (host.pods or -math.inf)
    covers: NDArray[np.bool_] = has_cpu & has_memory & has_pods
    return covers
