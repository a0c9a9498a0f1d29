"""ResourceQuotas on cards, memory and cores, such as `limits.nvidia.com/gpumem`, which Kubernetes ignores."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hami_sdk.engine.ledger.charge import Charge, DeviceKey, cards_counted, peak_usage
from hami_sdk.engine.ledger.columns import Column
from hami_sdk.engine.ledger.holdings import CardModel, QueueLimit
from hami_sdk.model.objects import QuotaSpec, ResourceQuota, ScopeExpression
from hami_sdk.model.quantity import parse_quantity
from hami_sdk.vendors.cards import DeviceUsage
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.pod_request import PodRequest, QuotaScope

UNLIMITED = 2**62


class QuotaHeadroom(NamedTuple):
    """What a pod may still take of one vendor. It is negative after a quota was lowered below its usage."""

    memory: int  # MiB
    cores: int
    cards: int
    queue_limits: tuple[QueueLimit, ...] = ()  # These are the limits of its queue that the pod could pass.
    models_over_limit: frozenset[CardModel] = frozenset()  # On these it would certainly pass one.

    def is_exceeded_by(self, memory: Column, cores: Column, cards: int = 0) -> Column:
        """This is the one statement of quota. It takes numbers or columns."""
        return (memory > self.memory) | (cores > self.cores) | (cards > self.cards)


class QuotaLimit(NamedTuple):
    """One line of one quota. Memory is in MiB, whatever the resource's unit."""

    quota: str
    resource: str
    is_memory: bool
    hard: int
    used: int
    is_count: bool = False  # A line that is about neither memory nor cards is about cores.

    @property
    def headroom(self) -> QuotaHeadroom:
        left = self.hard - self.used
        if self.is_count:
            return QuotaHeadroom(UNLIMITED, UNLIMITED, left)
        return (
            QuotaHeadroom(left, UNLIMITED, UNLIMITED) if self.is_memory else QuotaHeadroom(UNLIMITED, left, UNLIMITED)
        )

    def amount_of(self, memory: int, cores: int, cards: int) -> int:
        """Picks the amount that this line limits."""
        return cards if self.is_count else memory if self.is_memory else cores

    def is_exceeded_by(self, amount: int) -> bool:
        """`amount` is of the resource that this line limits."""
        return bool(self.headroom.is_exceeded_by(amount, amount, amount))


def covers(spec: QuotaSpec, scope: QuotaScope) -> bool:
    expressions = spec.scope_selector.match_expressions if spec.scope_selector else []
    return all(_matches(rule, scope) for rule in [*map(ScopeExpression, spec.scopes), *expressions])


def _matches(rule: ScopeExpression, scope: QuotaScope) -> bool:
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


def min_quota_usage(pod_request: PodRequest, vendor: Vendor) -> DeviceUsage:
    """Returns what the pod counts against a quota on any node. Its `slots` are its cards.

    Amounts that depend on the card count as 0.
    """
    usages = []
    for request in pod_request.requests:
        if request.vendor is vendor:
            each, cards = request.quantities, vendor.fewest_cards(request.quantities)
            usages.append((request.role, DeviceUsage(cards, each.memory * each.count, each.cores * each.count)))
    return peak_usage(usages)


class Quotas:
    """Every namespace's ResourceQuotas, and the cards, device memory and cores that its pods hold."""

    def __init__(self) -> None:
        self.specs: dict[str, dict[str, QuotaSpec]] = {}  # The keys are the namespace and then the quota's name.
        self.used: dict[str, dict[tuple[Vendor, QuotaScope], tuple[int, int, int]]] = {}  # It has memory, cores, cards.
        self.generation = 0  # It grows whenever a ResourceQuota changes.

    def put(self, quota: ResourceQuota) -> None:
        self.specs.setdefault(quota.metadata.namespace, {})[quota.metadata.name] = quota.spec
        self.generation += 1

    def drop(self, namespace: str, name: str) -> None:
        self.specs.get(namespace, {}).pop(name, None)
        if not self.specs.get(namespace):
            self.specs.pop(namespace, None)
        self.generation += 1

    def count(self, charge: Charge, usages: Mapping[DeviceKey, DeviceUsage], sign: int) -> None:
        """Adds an owner's usage, or with a sign of -1 takes it away. Only the ledger and its transactions call it."""
        scope, allocations = charge.scope, charge.allocations
        used = self.used.setdefault(scope.namespace, {})
        for vendor in dict.fromkeys(key.vendor for key in usages):
            memory, cores, cards = used.pop((vendor, scope), (0, 0, 0))
            for key, usage in usages.items():
                if key.vendor is vendor:
                    memory, cores = memory + sign * usage.memory, cores + sign * usage.quota_cores
            # Most pods have one share, and this runs for every booking.
            cards += (
                sign if len(allocations) == 1 else sign * cards_counted(a for a in allocations if a.vendor is vendor)
            )
            if cards:
                used[vendor, scope] = memory, cores, cards
        if not used:
            del self.used[scope.namespace]

    def limits(self, namespace: str, vendor: Vendor, scope: QuotaScope | None = None) -> Iterator[QuotaLimit]:
        """The namespace's limits on a vendor; with a scope, only those that cover such a pod."""
        for name, spec in sorted(self.specs.get(namespace, {}).items()):
            if scope is not None and not covers(spec, scope):
                continue
            for resource in (vendor.memory, vendor.cores, vendor.count):
                if resource.name and (quantity := spec.hard.get(f"limits.{resource.name}")) is not None:
                    hard = min(math.floor(parse_quantity(quantity) * (resource.unit or 1)), UNLIMITED)
                    limit = QuotaLimit(
                        name, resource.name, resource is vendor.memory, hard, 0, resource is vendor.count
                    )
                    used = 0
                    for (its_vendor, its_scope), amounts in self.used.get(namespace, {}).items():
                        if its_vendor is vendor and covers(spec, its_scope):
                            used += limit.amount_of(*amounts)
                    yield limit._replace(used=used)

    def headroom(self, scope: QuotaScope, vendor: Vendor) -> QuotaHeadroom | None:
        """Returns None if no quota limits the vendor for such a pod."""
        if scope.namespace not in self.specs:
            return None
        headrooms = [limit.headroom for limit in self.limits(scope.namespace, vendor, scope)]
        if not headrooms:
            return None
        return QuotaHeadroom(*map(min, zip(*headrooms, strict=True)))

    def excess(self, pod_request: PodRequest) -> str | None:
        """Why a new pod cannot fit its quota on any node. Amounts that depend on the card are left to the filter."""
        if pod_request.scope.namespace not in self.specs:
            return None
        for vendor in dict.fromkeys(request.vendor for request in pod_request.requests):
            total = min_quota_usage(pod_request, vendor)
            for limit in self.limits(pod_request.scope.namespace, vendor, pod_request.scope):
                asked, unit = limit.amount_of(total.memory, total.cores, total.slots), " MiB" if limit.is_memory else ""
                if limit.is_exceeded_by(asked):
                    return (
                        f"{limit.quota} allows {limit.hard}{unit} of {limit.resource}, "
                        f"{limit.used} are in use and this pod asks for {asked}"
                    )
        return None
