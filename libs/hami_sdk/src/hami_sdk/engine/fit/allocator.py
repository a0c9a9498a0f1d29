"""Choosing a pod's cards on one node, container by container, in plain Python. The ledger is left as it was."""

from collections.abc import Sequence

from hami_sdk.engine.fit.context import CardKey, FitContext, NodeProgress
from hami_sdk.engine.ledger.charge import DeviceAllocation
from hami_sdk.engine.ledger.ledger import Ledger, NodeInfo
from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.reasons import Reason, ReasonCounts, Refusal, card_refusal, node_refusal
from hami_sdk.model.request import Role
from hami_sdk.vendors.cards import Card, DeviceUsage


def allocate_pod(
    ledger: Ledger, fits: Sequence[FitContext], node: NodeInfo, card_key: CardKey
) -> list[DeviceAllocation] | Refusal:
    """Returns the pod's shares on the node, or why the first container that fails does. There is no backtracking."""
    allocations: list[DeviceAllocation] = []
    with Transaction(ledger) as transaction:
        for fit in fits:
            device_pool = fit.vendor.device_pool
            if device_pool in node.closed:
                return node.closed[device_pool]
            if not node.cards:
                return node_refusal(Reason.UNREGISTERED)
            cards = node.cards.get(device_pool, [])
            if all(len(cards) < fit.min_cards(card) for card in cards):
                return node_refusal(Reason.TOO_FEW_CARDS)
            earlier = [allocation for allocation in allocations if allocation.vendor is fit.vendor]
            progress = NodeProgress(fit.request, node.name, cards, earlier)
            allocator = NodeAllocator(ledger, fit, progress)
            if refusal := allocator.run(card_key):
                return refusal
            allocations += progress.allocations
            if fit is not fits[-1]:
                for card, allocation in zip(allocator.taken, progress.allocations, strict=True):
                    transaction.add_to_card(card, _seen_by_later_containers(allocation))
    return allocations


def _seen_by_later_containers(allocation: DeviceAllocation) -> DeviceUsage:
    """An init container has ended when the next container starts, and leaves only its tags behind."""
    return DeviceUsage(tags=allocation.usage.tags) if allocation.role is Role.INIT else allocation.usage


class NodeAllocator:
    """Takes cards on one node for one request, and records them in its `NodeProgress`."""

    def __init__(self, ledger: Ledger, fit: FitContext, progress: NodeProgress) -> None:
        self._ledger, self._fit, self._progress = ledger, fit.on_node(progress), progress
        self.taken: list[Card] = []  # This has the card of each allocation.

    def run(self, card_key: CardKey) -> Refusal | None:
        fit, cards, allocations = self._fit, self._progress.cards, self._progress.allocations
        failures = ReasonCounts()
        for sequence in fit.card_sequences(fit.best_first(cards, card_key), failures):
            if allocations:  # The sequence before this one had too few passing cards.
                failures[Reason.NUMA] += len(allocations)
                allocations.clear()
                self.taken.clear()
            if self._take_from(sequence, failures):
                return None
        if allocations:
            failures[Reason.TOO_FEW_PASSED] += len(allocations)
        return card_refusal(failures, len(cards))

    def _take_from(self, sequence: Sequence[Card], failures: ReasonCounts) -> bool:
        """Returns whether the request now has all of its shares."""
        fit, progress = self._fit, self._progress
        with Transaction(self._ledger) as transaction:
            for card in sequence:
                while (reason := fit.failure_reason(card)) is None:
                    usage = fit.usage_on(card)
                    self.taken.append(card)
                    progress.allocations.append(progress.allocation_of(card.id, usage))
                    shares = fit.shares_on(card)
                    if len(progress.allocations) == shares:
                        return True
                    if fit.min_cards(card) == shares:
                        break
                    # This card can give several shares, so it is tried again without the part just taken.
                    transaction.add_to_card(card, DeviceUsage(mask=usage.mask, tags=usage.tags))
                if reason is not None:
                    failures[reason] += 1
        return False
