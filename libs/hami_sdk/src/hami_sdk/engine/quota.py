"""ResourceQuotas on device memory and cores: `limits.nvidia.com/gpumem` and its kin, which Kubernetes ignores."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from hami_sdk.engine.cards import Load
from hami_sdk.engine.charge import peak
from hami_sdk.model.demand import Demand, Scope
from hami_sdk.model.objects import QuotaSpec, ResourceQuota, ScopeExpression
from hami_sdk.model.quantity import parse_quantity

if TYPE_CHECKING:
    from hami_sdk.vendors.base import Vendor

UNLIMITED = 2**62


class Room(NamedTuple):
    """What a pod may still take of one vendor. Negative after a quota was lowered."""

    memory: int  # MiB
    cores: int


class Limit(NamedTuple):
    """One line of one quota. Memory is in MiB, whatever the resource's unit."""

    quota: str
    resource: str
    is_memory: bool
    hard: int
    used: int


def _covers(spec: QuotaSpec, scope: Scope) -> bool:
    expressions = spec.scope_selector.match_expressions if spec.scope_selector else []
    return all(_matches(rule, scope) for rule in [*map(ScopeExpression, spec.scopes), *expressions])


def _matches(rule: ScopeExpression, scope: Scope) -> bool:
    if rule.scope_name == "PriorityClass":
        named, listed = bool(scope.priority_class), scope.priority_class in rule.values
        return {"In": listed, "NotIn": not listed, "Exists": named, "DoesNotExist": not named}.get(rule.operator, False)
    return {
        "Terminating": scope.terminating,
        "NotTerminating": not scope.terminating,
        "BestEffort": scope.best_effort,
        "NotBestEffort": not scope.best_effort,
        "CrossNamespacePodAffinity": scope.cross_namespace_affinity,
    }.get(rule.scope_name, False)


def least_bill(demand: Demand, vendor: "Vendor") -> Load:
    """What the pod counts against a quota on any node. Amounts that depend on the card count as 0."""
    own = [(request.role, request.amounts) for request in demand.requests if request.vendor is vendor]
    return peak((role, Load(0, each.memory * each.count, each.cores * each.count)) for role, each in own)


class Quotas:
    def __init__(self) -> None:
        self.specs: dict[str, dict[str, QuotaSpec]] = {}  # by namespace, then name
        self.used: dict[str, dict[tuple[Vendor, Scope], tuple[int, int]]] = {}  # memory and cores, by namespace

    def put(self, quota: ResourceQuota) -> None:
        self.specs.setdefault(quota.metadata.namespace, {})[quota.metadata.name] = quota.spec

    def drop(self, namespace: str, name: str) -> None:
        self.specs.get(namespace, {}).pop(name, None)
        if not self.specs.get(namespace):
            self.specs.pop(namespace, None)

    def add(self, scope: Scope, vendor: "Vendor", memory: int, cores: int) -> None:
        """For the ledger alone to call, with negative amounts on release."""
        used = self.used.setdefault(scope.namespace, {})
        memory_before, cores_before = used.pop((vendor, scope), (0, 0))
        if any(total := (memory_before + memory, cores_before + cores)):
            used[vendor, scope] = total
        if not used:
            del self.used[scope.namespace]

    def limits(self, namespace: str, vendor: "Vendor", scope: Scope | None = None) -> Iterator[Limit]:
        """The namespace's limits on a vendor; with a scope, only those that cover such a pod."""
        for name, spec in sorted(self.specs.get(namespace, {}).items()):
            if scope is not None and not _covers(spec, scope):
                continue
            for which, resource in enumerate((vendor.memory, vendor.cores)):
                if resource.name and (quantity := spec.hard.get(f"limits.{resource.name}")) is not None:
                    hard = min(math.floor(parse_quantity(quantity) * (resource.unit or 1)), UNLIMITED)
                    entries = self.used.get(namespace, {}).items()
                    used = sum(amounts[which] for (v, s), amounts in entries if v is vendor and _covers(spec, s))
                    yield Limit(name, resource.name, which == 0, hard, used)

    def room(self, scope: Scope, vendor: "Vendor") -> Room | None:
        """None if no quota limits it."""
        if scope.namespace not in self.specs or not (limits := list(self.limits(scope.namespace, vendor, scope))):
            return None
        memory, cores = ([x.hard - x.used for x in limits if x.is_memory is kind] for kind in (True, False))
        return Room(min(memory, default=UNLIMITED), min(cores, default=UNLIMITED))

    def excess(self, demand: Demand) -> str | None:
        """Why a new pod cannot fit its quota on any node. Amounts that depend on the card are left to the filter."""
        if demand.scope.namespace not in self.specs:
            return None
        for vendor in dict.fromkeys(request.vendor for request in demand.requests):
            total = least_bill(demand, vendor)
            for limit in self.limits(demand.scope.namespace, vendor, demand.scope):
                asked, unit = (total.memory, " MiB") if limit.is_memory else (total.cores, "")
                if limit.used + asked > limit.hard:
                    return (
                        f"{limit.quota} allows {limit.hard}{unit} of {limit.resource}, "
                        f"{limit.used} are in use and this pod asks for {asked}"
                    )
        return None
