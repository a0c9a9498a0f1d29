"""The nodes as an autoscaler sees them: allocatable resources, less the requests that pods have written."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from hami_sdk.engine.ledger.columns import Floats, Mask
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.constraints import read_pod_info
from hami_sdk.model.objects import Pod
from hami_sdk.vendors.registry import Vendors

Amounts = Mapping[str, int]  # The key is the resource.


class NodeTotals:
    """Adds up the device resources that bound pods have written. The ledger has only what they were granted."""

    def __init__(self, ledger: Ledger, vendors: Vendors) -> None:
        self._ledger, self._vendors = ledger, vendors
        self._bound: dict[str, tuple[str, Amounts]] = {}  # Each UID maps to the node and the requests.
        self._requested: defaultdict[str, Counter[str]] = defaultdict(Counter)  # The keys are resource and node.

    def written_by(self, pod: Pod) -> Amounts:
        """Returns its device resources as kube-scheduler would count them, which is not multiplied by its cards."""
        everything = read_pod_info(pod, device_resources=()).other_resources
        return {resource: amount for resource, amount in everything if resource in self._vendors.by_resource}

    def put_bound_pod(self, pod: Pod) -> None:
        uid, node = pod.metadata.uid, pod.spec.node_name
        if uid in self._ledger.charges and uid not in self._bound:
            self._bound[uid] = node, self.written_by(pod)
            for resource, amount in self._bound[uid][1].items():
                self._requested[resource][node] += amount

    def drop_pod(self, uid: str) -> None:
        node, written = self._bound.pop(uid, ("", {}))
        for resource, amount in written.items():
            self._requested[resource][node] -= amount
            if not self._requested[resource][node]:
                del self._requested[resource][node]

    def free(self, resource: str) -> Floats:
        """Returns, for each row, how much of it seems to be left."""
        allocatable, requested = self._ledger.node_table.allocatable.get(resource, {}), self._requested[resource]
        free = np.zeros(len(self._ledger.by_row))
        free[list(allocatable)] = list(allocatable.values())
        free[self._ledger.rows(list(requested))] -= np.array(list(requested.values()), float)
        return free


class Packing:
    """An autoscaler's first step, which sets aside the waiting pods that seem to fit the nodes that there are."""

    def __init__(self, ledger: Ledger, totals: NodeTotals) -> None:
        self._ledger, self._totals = ledger, totals
        self._taken: defaultdict[str, Counter[str]] = defaultdict(Counter)  # The keys are resource and node.

    def add(self, written: Amounts, pods: int, allowed: Mask) -> int:
        """Packs that many equal pods on the allowed rows. Returns how many of them seem to fit."""
        copies = np.where(allowed, float(pods), 0)
        for resource, amount in written.items():
            free, taken = self._totals.free(resource), self._taken[resource]
            free[self._ledger.rows(list(taken))] -= np.array(list(taken.values()), float)
            copies = np.minimum(copies, free // amount)
        packed = 0
        for row in np.flatnonzero(copies > 0)[:pods].tolist():
            here = min(int(copies[row]), pods - packed)
            for resource, amount in written.items():
                self._taken[resource][self._ledger.by_row[row].name] += here * amount
            packed += here
        return packed
