"""What would let the pod in unchanged: some pods' end, or a larger quota."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby

from msgspec.structs import replace

from hami_sdk.engine.ledger.charge import Charge, cards_counted, usage_by_card
from hami_sdk.engine.ledger.ledger import Ledger, NodeInfo
from hami_sdk.engine.ledger.quota import QuotaLimit, min_quota_usage
from hami_sdk.engine.placement import Placement
from hami_sdk.explain.findings import Edit, PodUsage, QuotaLine, Remedy
from hami_sdk.explain.nearest import NearNode
from hami_sdk.explain.what_if import WhatIf
from hami_sdk.explain.words import about_pods, listed
from hami_sdk.model.steps import Steps
from hami_sdk.vendors.pod_request import ContainerRequest, PodRequest
from hami_sdk.vendors.registry import Vendors

# With these costs, a lower amount is suggested first only if about half of it is kept.
_COST_OF_WAITING, _COST_OF_QUOTA = 0.6, 0.55
_MAX_PODS = 32  # A remedy waits for at most this many pods to free up a quota.
_CHARGES_PER_STEP = 2000


def quota_lines(pod_request: PodRequest, ledger: Ledger, placements: Sequence[Placement]) -> list[QuotaLine]:
    """Returns the limits that cover the pod. With placements, `asked` is what they would count together."""
    lines = []
    for vendor in dict.fromkeys(request.vendor for request in pod_request.requests):
        least = min_quota_usage(pod_request, vendor)
        memory = cores = cards = 0
        for _, equal in groupby(placements, id):  # A large gang has one placement, thousands of times.
            placement, *copies = equal
            own, times = [each for each in placement.allocations if each.vendor is vendor], 1 + len(copies)
            usages = usage_by_card(own).values()
            memory += times * sum(usage.memory for usage in usages)
            cores += times * sum(usage.quota_cores for usage in usages)
            cards += times * cards_counted(own)
        for limit in ledger.quotas.limits(pod_request.scope.namespace, vendor, pod_request.scope):
            asked = limit.amount_of(memory or least.memory, cores or least.cores, cards or least.slots)
            lines.append(QuotaLine.of(limit, asked))
    return lines


def exceeded(lines: Iterable[QuotaLine]) -> list[QuotaLine]:
    return [
        line
        for line in lines
        if QuotaLimit(line.quota, line.resource, line.is_memory, line.hard, line.used).is_exceeded_by(line.asked)
    ]


def least_over_quota(what_if: WhatIf, pod_request: PodRequest) -> Steps[Placement | None]:
    """Returns the placement that needs the smallest raise of the pod's quotas, or None if no raise is enough.

    A request for whole cards, or for a percentage, counts less on a smaller card.
    """
    ledger, vendors = what_if.ledger, what_if.context.vendors
    specs = dict(ledger.quotas.specs.get(pod_request.scope.namespace, {}))
    placement = (yield from what_if.place(pod_request, quotas={})) if specs else None
    settled: set[tuple[str, str]] = set()
    while placement:
        edits = _raises(quota_lines(pod_request, ledger, what_if.placed_with(placement)), vendors)
        lowered = next((edit for edit in edits if (edit.name, edit.key) not in settled), None)
        if lowered is None:
            break
        edits.append(replace(lowered, after=str(int(lowered.after) - 1)))
        tried = {
            name: replace(spec, hard=spec.hard | {edit.key: edit.after for edit in edits if edit.name == name})
            for name, spec in specs.items()
        }
        if smaller := (yield from what_if.place(pod_request, tried)):
            placement = smaller
        else:
            settled.add((lowered.name, lowered.key))
    return placement


def _raises(lines: Iterable[QuotaLine], vendors: Vendors) -> list[Edit]:
    edits = []
    for line in exceeded(lines):
        unit = vendors.by_resource[line.resource].memory.unit if line.is_memory else 1
        needed = -(-(line.used + line.asked) // unit)
        edits.append(Edit("quota", line.quota, line.key, str(line.hard // unit), str(needed)))
    return edits


def raise_quota(lines: Iterable[QuotaLine], node: str, vendors: Vendors) -> Remedy:
    edits = _raises(lines, vendors)
    text = listed([f"{edit.key} in quota {edit.name} to {edit.after}" for edit in edits])
    return Remedy("quota", f"raise {text}", node, _COST_OF_QUOTA, edits)


def namespaces_largest(pod_request: PodRequest, ledger: Ledger, *, by_memory: bool) -> Steps[list[str]]:
    """The UIDs of the pods whose end would do most for the pod's quota."""
    namespace, vendors = pod_request.scope.namespace, {request.vendor for request in pod_request.requests}

    def size(charge: Charge) -> int:
        return sum(
            p.usage.memory if by_memory else p.usage.quota_cores for p in charge.allocations if p.vendor in vendors
        )

    sizes: list[tuple[int, str]] = []
    uids, charges = list(ledger.charges), list(ledger.charges.values())
    for start in range(0, len(uids), _CHARGES_PER_STEP):
        batch = zip(uids[start : start + _CHARGES_PER_STEP], charges[start : start + _CHARGES_PER_STEP], strict=True)
        sizes += ((size(charge), uid) for uid, charge in batch if charge.scope.namespace == namespace)
        sizes = heapq.nlargest(_MAX_PODS, sizes)
        yield
    return [uid for amount, uid in sizes if amount]


def wait_for(ledger: Ledger, uids: Iterable[str], node: str) -> list[Remedy]:
    """Returns the remedy of waiting for those pods, unless they have all ended meanwhile."""
    pods = [PodUsage(charge.scope.namespace, charge.name) for charge in filter(None, map(ledger.charges.get, uids))]
    return [Remedy("wait", about_pods("wait", pods), node, _COST_OF_WAITING, pods=pods)] if pods else []


class BlockingPods:
    """Finds a set of pods whose end would let the pod in, and in which every pod is needed."""

    def __init__(
        self,
        what_if: WhatIf,
        pod_request: PodRequest,
        requests: Sequence[ContainerRequest],
        nodes: Sequence[NearNode],
        for_quota: Sequence[str],
    ) -> None:
        self._what_if, self._pod_request, self._requests = what_if, pod_request, requests
        self._nodes, self._for_quota = nodes, for_quota

    def remedies(self) -> Steps[list[Remedy]]:
        best: tuple[list[str], str] | None = None
        for near in self._nodes:
            gone = yield from self._fewest_on(near)
            if gone and (best is None or len(gone) < len(best[0])):
                best = gone, near.node.name
            if best and len(best[0]) == 1:
                break
        return wait_for(self._what_if.ledger, *best) if best else []

    def _fewest_on(self, near: NearNode) -> Steps[list[str] | None]:
        gone: list[str] = []
        for more in self._candidates(near):
            gone += (uid for uid in more if uid not in gone)
            if more and (yield from self._fits(near.node, gone)):
                break
        else:
            return None
        for uid in gone[::-1]:
            rest = [other for other in gone if other != uid]
            if rest and (yield from self._fits(near.node, rest)):
                gone = rest
        return gone

    def _candidates(self, near: NearNode) -> Iterator[list[str]]:
        """Yields groups of UIDs. The pods that help most come first, and are the last to be dropped from the set."""
        yield list(self._for_quota)
        for card in chain.from_iterable(near.cards):
            usages = card.usage_by_owner
            yield sorted(usages, key=lambda uid: (usages[uid].memory, usages[uid].cores), reverse=True)

    def _fits(self, node: NodeInfo, gone: Sequence[str]) -> Steps[bool]:
        yield
        return (yield from self._what_if.fits_without(self._pod_request, self._requests, node, gone))
