"""No node is asked for on behalf of a pod that a quota or its queue's limit would keep waiting."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from hami_sdk.engine.ledger.charge import peak_usage
from hami_sdk.engine.ledger.holdings import CardModel, parts_named, parts_of
from hami_sdk.engine.ledger.ledger import Ledger, NodeInfo
from hami_sdk.vendors.cards import NO_USAGE, DeviceUsage
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.pod_request import PodRequest, QuotaScope

Usages = Mapping[Vendor, DeviceUsage]  # These are one pod's totals over its cards. The slots are its cards.


def estimate_usages(pod_request: PodRequest, nodes: Sequence[NodeInfo], *, with_waste: bool = False) -> Usages:
    """A percentage counts as that part of the smallest card of those nodes, and as nothing if there are none.

    `with_waste` adds to each share its part of what is left over on such a card when it is full of equal shares.
    """
    usages = {}
    for vendor in dict.fromkeys(request.vendor for request in pod_request.requests):
        smallest = min((card.memory for node in nodes for card in node.cards.get(vendor.device_pool, ())), default=0)
        by_container = []
        for request in pod_request.requests:
            if request.vendor is vendor:
                each = request.quantities
                memory = each.memory or smallest * each.percent // 100
                cores = each.cores
                if with_waste:
                    memory, cores = _with_waste(memory, smallest), _with_waste(cores, 100)
                usage = DeviceUsage(each.count, each.count * memory, each.count * cores)
                by_container.append((request.role, usage))
        usages[vendor] = peak_usage(by_container)
    return usages


def _with_waste(amount: int, of_a_card: int) -> int:
    return of_a_card // (of_a_card // amount) if 0 < amount <= of_a_card else amount


class Allowance:
    """What the quotas and the queues' limits have left, less what the pods with placeholders will take."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._of_quotas: defaultdict[tuple[str, Vendor], DeviceUsage] = defaultdict(lambda: NO_USAGE)
        self._of_queues: Counter[tuple[str, str]] = Counter()  # The keys are the queue and the limit's model.

    def take(self, scope: QuotaScope, usages: Usages, nodes: Sequence[NodeInfo]) -> bool:
        """Counts one more pod, if it would be allowed to run on a node like one of those."""
        with_it = {vendor: self._of_quotas[scope.namespace, vendor] + usage for vendor, usage in usages.items()}
        for vendor, usage in with_it.items():
            headroom = self._ledger.quotas.headroom(scope, vendor)
            if headroom is not None and headroom.is_exceeded_by(usage.memory, usage.cores, usage.slots):
                return False
        if not self._take_of_queues(scope.namespace, (_parts_on(node, usages) for node in nodes)):
            return False
        self._of_quotas.update({(scope.namespace, vendor): usage for vendor, usage in with_it.items()})
        return True

    def _take_of_queues(self, namespace: str, choices: Iterable[Mapping[CardModel, int]]) -> bool:
        limits = {(limit.queue, limit.model): limit for limit in self._ledger.holdings.limits(namespace)}
        if not limits:
            return True
        choices = list(filter(None, choices))
        for parts in choices:
            asked = Counter({key: parts_named(limit.model, parts) for key, limit in limits.items()})
            if all(
                self._of_queues[key] + asked[key] <= max(limit.left, 0) for key, limit in limits.items() if asked[key]
            ):
                self._of_queues += asked
                return True
        return not choices  # With no node to go by, the pod's part of a card is not known.


def _parts_on(node: NodeInfo, usages: Usages) -> dict[CardModel, int]:
    parts = {}
    for vendor, usage in usages.items():
        for card in node.cards.get(vendor.device_pool, ())[:1]:
            parts[CardModel(vendor.device_pool, card.model)] = parts_of(min(card.cards_worth(usage), usage.slots))
    return parts
