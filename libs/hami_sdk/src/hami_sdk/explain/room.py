"""What would let the pod in unchanged: some pods' end, or a larger quota."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from hami_sdk.engine.charge import Charge, loads_by_card
from hami_sdk.engine.ledger import Ledger, NodeBooks
from hami_sdk.engine.placement import Placement
from hami_sdk.engine.quota import least_bill
from hami_sdk.explain.findings import Edit, QuotaLine, Remedy, Tenant
from hami_sdk.explain.nearest import Near
from hami_sdk.explain.trials import Trials
from hami_sdk.explain.words import about_pods, listed
from hami_sdk.model.demand import Demand
from hami_sdk.model.request import Request
from hami_sdk.model.steps import Steps
from hami_sdk.vendors.registry import Vendors

_COST_OF_WAITING, _COST_OF_QUOTA = 0.6, 0.55  # so an amount is suggested first only if it keeps about half
_MOST_PODS = 32  # to wait for, for a quota's sake
_CHARGES_A_STEP = 2000


def quota_lines(demand: Demand, ledger: Ledger, placement: Placement | None) -> list[QuotaLine]:
    """With a placement, what the pod asks is what it would count there."""
    lines, loads = [], loads_by_card(placement.picks) if placement else {}
    for vendor in dict.fromkeys(request.vendor for request in demand.requests):
        own, least = [load for seat, load in loads.items() if seat.vendor is vendor], least_bill(demand, vendor)
        memory = sum(load.memory for load in own) or least.memory
        cores = sum(load.quota_cores for load in own) or least.cores
        for limit in ledger.quotas.limits(demand.scope.namespace, vendor, demand.scope):
            lines.append(QuotaLine(*limit, asked=memory if limit.is_memory else cores))
    return lines


def exceeded(lines: Iterable[QuotaLine]) -> list[QuotaLine]:
    return [line for line in lines if line.used + line.asked > line.hard]


def raise_quota(lines: Iterable[QuotaLine], node: str, vendors: Vendors) -> Remedy:
    edits = []
    for line in exceeded(lines):
        unit = vendors.by_resource[line.resource].memory.unit if line.is_memory else 1
        needed = -(-(line.used + line.asked) // unit)
        edits.append(Edit("quota", line.quota, f"limits.{line.resource}", str(line.hard // unit), str(needed)))
    text = listed([f"{edit.key} in quota {edit.name} to {edit.after}" for edit in edits])
    return Remedy("quota", f"raise {text}", node, _COST_OF_QUOTA, edits)


def namespaces_largest(demand: Demand, ledger: Ledger, *, by_memory: bool) -> Steps[list[str]]:
    """The UIDs of the pods whose end would do most for the pod's quota."""
    namespace, vendors = demand.scope.namespace, {request.vendor for request in demand.requests}

    def size(charge: Charge) -> int:
        return sum(p.load.memory if by_memory else p.load.quota_cores for p in charge.picks if p.vendor in vendors)

    sizes: list[tuple[int, str]] = []
    uids, charges = list(ledger.charges), list(ledger.charges.values())
    for start in range(0, len(uids), _CHARGES_A_STEP):
        batch = zip(uids[start : start + _CHARGES_A_STEP], charges[start : start + _CHARGES_A_STEP], strict=True)
        sizes += ((size(charge), uid) for uid, charge in batch if charge.scope.namespace == namespace)
        sizes = heapq.nlargest(_MOST_PODS, sizes)
        yield
    return [uid for amount, uid in sizes if amount]


class Departures:
    """Finds pods whose end would be enough, none of which can be spared."""

    def __init__(self, trials: Trials, demand: Demand, requests: Sequence[Request], for_quota: Sequence[str]) -> None:
        self._trials, self._demand, self._requests, self._for_quota = trials, demand, requests, for_quota

    def remedy(self, nodes: Iterable[Near]) -> Steps[Remedy | None]:
        best: tuple[list[str], str] | None = None
        for near in nodes:
            gone = yield from self._fewest_on(near)
            if gone and (best is None or len(gone) < len(best[0])):
                best = gone, near.node.name
            if best and len(best[0]) == 1:
                break
        charges = list(filter(None, map(self._trials.ledger.charges.get, best[0]))) if best else []
        if not (best and charges):
            return None
        pods = [Tenant(charge.scope.namespace, charge.name) for charge in charges]
        return Remedy("wait", about_pods("wait", pods), best[1], _COST_OF_WAITING, pods=pods)

    def _fewest_on(self, near: Near) -> Steps[list[str] | None]:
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

    def _candidates(self, near: Near) -> Iterator[list[str]]:
        """Those wanted most come first, and are the last to be spared."""
        yield list(self._for_quota)
        for card in chain.from_iterable(near.cards):
            loads = card.tenants
            yield sorted(loads, key=lambda uid: (loads[uid].memory, loads[uid].cores), reverse=True)

    def _fits(self, node: NodeBooks, gone: Sequence[str]) -> Steps[bool]:
        yield
        return self._trials.fits_without(self._demand, self._requests, node, gone)
