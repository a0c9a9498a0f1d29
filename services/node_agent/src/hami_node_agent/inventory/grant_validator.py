"""Checks that a grant agrees with its pod's spec and with the node's inventory, whichever scheduler wrote it."""

from collections.abc import Iterable, Sequence

from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.fit.vendors.table import new_fit_context
from hami_sdk.engine.grants import charge_of, read_allocations
from hami_sdk.engine.ledger.charge import DeviceAllocation, usage_by_card
from hami_sdk.engine.ledger.columns import CardTable
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Node, Pod
from hami_sdk.model.policy import DefaultPolicy
from hami_sdk.model.request import Role
from hami_sdk.vendors.cards import Card, DeviceUsage
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.nvidia.mig import Instance
from hami_sdk.vendors.pod_request import ContainerRequest, PodRequest, QuotaScope
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.claims import ClaimShare
from hami_sdk.wire.inventory import CardRecord
from hami_sdk.wire.slots import Share


class CardUnavailable(HamiError):
    """The grant is sound, but the card cannot take it now. That can be transient, so the caller retries."""


class GrantValidator:
    """Checks grants against one vendor's cards on this node."""

    def __init__(self, vendor: Vendor, vendors: Vendors, records: Sequence[CardRecord], node: Node) -> None:
        self._vendor, self._vendors = vendor, vendors
        self._records = {record.id: record for record in records}
        self._cards = {record.id: Card(record, vendor.traits(record, node), vendor.state) for record in records}
        self._table = CardTable(1)
        self._table.store_node(0, list(self._cards.values()))
        # This keeps each pod's usage by card, under its UID, so that only changed pods are decoded again.
        self._usage_cache: dict[str, tuple[Pod, dict[str, DeviceUsage]]] = {}

    def check(self, pod: Pod, position: int, pods_with_devices: Iterable[Pod], claimed: Iterable[Share] = ()) -> None:
        """Raises HamiError. Waiting pods do not count, so that a forged grant cannot fail a valid one ahead of it."""
        vendor, container = self._vendor, pod.containers[position]
        allocations = [allocation for allocation in read_allocations(pod, vendor) if allocation.position == position]
        quantities = vendor.read_request(container, pod.metadata.annotations)
        if quantities is None or len(allocations) != quantities.count:
            raise HamiError(
                f"its grant has {len(allocations)} shares, but it asks for {quantities.count if quantities else 0}"
            )
        request = ContainerRequest(vendor, position, container.name, Role.at(pod, position), quantities)
        options = tuple(pod.metadata.annotations.items())
        pod_request = PodRequest(
            (request,), len(pod.containers), QuotaScope.of(pod), DefaultPolicy().for_pod({}), options
        )
        fit = new_fit_context(request, pod_request, self._table, None)
        others = self._cached_usages([other for other in pods_with_devices if other.metadata.uid != pod.metadata.uid])
        others += self._usages_of_claims(claimed)
        own = self._usage_of(pod)
        for allocation in allocations:
            if (card := self._cards.get(allocation.card_id)) is None:
                raise CardUnavailable(f"its grant names {allocation.card_id[:80]}, which this node does not offer")
            if card.mode == "mig" or allocation.usage.mask:
                self._check_instance(allocation, allocations, fit)
            else:
                _check_share(allocation, allocations, fit, card)
            _check_room(
                card,
                own[card.id],
                [usages[card.id] for usages in others if card.id in usages],
                fit.core_budget_on(card),
            )

    def check_claim(self, shares: Iterable[ClaimShare], served: Sequence[Pod], claimed: Iterable[ClaimShare]) -> None:
        """Raises CardUnavailable unless a claim's shares fit beside the pods and the claims that have their cards."""
        others = [*map(self._usage_of, served), *self._usages_of_claims(claimed)]
        own = self._usages_of_claims(shares)
        for card_id in dict.fromkeys(card_id for usages in own for card_id in usages):
            card, wanted = self._cards[card_id], sum((each[card_id] for each in own if card_id in each), DeviceUsage())
            _check_room(card, wanted, [usages[card_id] for usages in others if card_id in usages], card.cores)

    def _usages_of_claims(self, shares: Iterable[Share | ClaimShare]) -> list[dict[str, DeviceUsage]]:
        return [{share.card: self._vendor.usage(share.memory, share.cores)} for share in shares]

    def _check_instance(
        self, allocation: DeviceAllocation, siblings: Sequence[DeviceAllocation], fit: FitContext
    ) -> None:
        usage = allocation.usage
        offered = (
            Instance(profile.name, placement).usage(profile.memory, profile.core)
            for profile in self._records[allocation.card_id].mig_profiles or ()
            for placement in profile.placements
        )
        if usage not in offered:
            raise HamiError(f"its share of {allocation.card_id} is no MIG instance that the card offers")
        if usage.memory < fit.quantities.memory:
            raise HamiError(f"its MIG instance has {usage.memory} MiB, but it asks for {fit.quantities.memory}")
        overlapping = [each for each in siblings if each.card_id == allocation.card_id and each.usage.mask & usage.mask]
        if len(overlapping) > 1:  # The siblings include the allocation itself.
            raise HamiError(f"its MIG instances on {allocation.card_id} overlap")

    def _cached_usages(self, pods: Sequence[Pod]) -> list[dict[str, DeviceUsage]]:
        previous, self._usage_cache = self._usage_cache, {}
        for pod in pods:
            decoded_pod, usages = previous.get(pod.metadata.uid, (None, {}))
            if decoded_pod is not pod:
                usages = self._usage_of(pod)
            self._usage_cache[pod.metadata.uid] = pod, usages
        return [usages for _, usages in self._usage_cache.values()]

    def _usage_of(self, pod: Pod) -> dict[str, DeviceUsage]:
        charge = charge_of(pod, self._vendors)
        # Claims are counted apart, since several pods may share one.
        usages = usage_by_card([each for each in charge.allocations if not each.is_of_claim] if charge else ())
        return {key.card_id: usage for key, usage in usages.items() if key.vendor is self._vendor}


def _check_share(
    allocation: DeviceAllocation, siblings: Sequence[DeviceAllocation], fit: FitContext, card: Card
) -> None:
    if [each.card_id for each in siblings].count(card.id) > 1:
        raise HamiError(f"its grant names {card.id} twice")
    # Our scheduler rounds memory up to the node's `memoryfactor`, and others do not, so a range is accepted.
    least = fit.quantities.memory or max(card.memory * fit.quantities.percent // 100, 1)
    most, cores = fit.memory_on(card), fit.cores_on(card)
    if not (min(least, most) <= allocation.usage.memory <= most and allocation.usage.cores == cores):
        given = f"memory {allocation.usage.memory} and cores {allocation.usage.cores}"
        raise HamiError(f"its grant gives {given} of {card.id}, but it asks for memory {most} and cores {cores}")


def _check_room(card: Card, own: DeviceUsage, others: Sequence[DeviceUsage], cores: int) -> None:
    """This is deliberately independent of the engine's checks, so that a bug there cannot pass here too.

    It also judges other schedulers' grants, so it enforces capacity only, and none of our rules on exclusivity.
    """
    if not card.healthy:
        raise CardUnavailable(f"{card.id} is unhealthy")
    taken = sum(others, DeviceUsage())
    if own.mask:  # The hardware keeps MIG instances apart, and their rounded cores may sum to over 100.
        if own.mask & taken.mask:
            raise CardUnavailable(f"its MIG instance on {card.id} overlaps another pod's")
        return
    for what, wanted, used, limit in (
        ("shares", own.slots, taken.slots, card.slots),
        ("memory", own.memory, taken.memory, card.memory),
        ("cores", own.cores, taken.cores, cores),
    ):
        if wanted and used + wanted > limit:
            raise CardUnavailable(f"its grant takes {wanted} {what} of {card.id}, where {used} of {limit} are in use")
