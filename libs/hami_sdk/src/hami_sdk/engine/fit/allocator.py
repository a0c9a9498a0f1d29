"""Choosing a pod's cards on one node as HAMi does: container by container, and never taking a choice back.

The ledger is left as it was, because each container sees copies of the cards that the earlier ones have taken.
"""

from collections.abc import Sequence

from hami_sdk.engine.fit.context import CardKey, FitContext, NodeProgress
from hami_sdk.engine.fit.queue_limits import exceeds_queue_limit
from hami_sdk.engine.ledger.charge import DeviceAllocation, cards_counted
from hami_sdk.engine.ledger.ledger import NodeInfo
from hami_sdk.engine.reasons import Reason, ReasonCounts, Refusal, card_refusal, node_refusal
from hami_sdk.model.request import Role
from hami_sdk.model.steps import Steps
from hami_sdk.vendors.cards import NO_USAGE, Card, DeviceUsage

Allocations = list[DeviceAllocation]
_POD_BEING_FITTED = "pod being fitted"  # No real owner has this name.


def allocate_pod(fits: Sequence[FitContext], node: NodeInfo, card_key: CardKey) -> Steps[Allocations | Refusal]:
    """Returns the pod's shares on the node, or why the first container that fails does. Each container is a step."""
    allocations: Allocations = []
    for fit in fits:
        taken = allocate_container(fit, node, allocations, card_key)
        if isinstance(taken, Refusal):
            return taken
        allocations += taken
        if fit is not fits[-1]:
            node = as_later_containers_see_it(node, taken)
            yield
    return allocations


def allocate_container(
    fit: FitContext, node: NodeInfo, earlier: Allocations, card_key: CardKey
) -> Allocations | Refusal:
    """`earlier` are the shares of the pod's earlier containers, which the node's cards must show already."""
    device_pool = fit.vendor.device_pool
    if device_pool in node.closed:
        return node.closed[device_pool]
    if not node.cards:
        return node_refusal(Reason.UNREGISTERED)
    cards = node.cards.get(device_pool, [])
    if all(len(cards) < fit.min_cards(card) for card in cards):
        return node_refusal(Reason.TOO_FEW_CARDS)
    of_same_vendor = [allocation for allocation in earlier if allocation.vendor is fit.vendor]
    progress = NodeProgress(fit.request, node.name, cards, of_same_vendor)
    if refusal := _take_cards(fit.on_node(progress), progress, card_key):
        return refusal
    if fit.headroom is not None and fit.headroom.is_exceeded_by(
        0, 0, cards_counted(of_same_vendor + progress.allocations)
    ):
        return card_refusal(ReasonCounts({Reason.QUOTA: len(cards)}), len(cards))
    if fit.headroom is not None and exceeds_queue_limit(fit.headroom, node, earlier + progress.allocations):
        return card_refusal(ReasonCounts({Reason.QUEUE_LIMIT: len(cards)}), len(cards))
    return progress.allocations


def as_later_containers_see_it(node: NodeInfo, taken: Allocations) -> NodeInfo:
    """Returns a copy of the node that shows one container's shares."""
    added: dict[str, DeviceUsage] = {}
    for allocation in taken:
        # An init container has ended when the next container starts, and leaves only its tags behind.
        if allocation.role is not Role.INIT:
            added[allocation.card_id] = added.get(allocation.card_id, NO_USAGE) + allocation.usage
        elif allocation.usage.tags:
            added[allocation.card_id] = added.get(allocation.card_id, NO_USAGE) + DeviceUsage(
                tags=allocation.usage.tags
            )
    if not added:
        return node
    device_pool = taken[0].vendor.device_pool
    cards = [_with_more(card, added[card.id]) if card.id in added else card for card in node.cards[device_pool]]
    return node.with_cards({device_pool: cards})


def _with_more(card: Card, usage: DeviceUsage) -> Card:
    total = card.usage_by_owner.get(_POD_BEING_FITTED, NO_USAGE) + usage
    return card.copy_with(card.usage_by_owner | {_POD_BEING_FITTED: total})


def _take_cards(fit: FitContext, progress: NodeProgress, card_key: CardKey) -> Refusal | None:
    """Records one request's shares in `progress`."""
    allocations, failures = progress.allocations, ReasonCounts()
    for sequence in fit.card_sequences(fit.best_first(progress.cards, card_key), failures):
        if allocations:  # The sequence before this one had too few passing cards.
            failures[Reason.NUMA] += len(allocations)
            allocations.clear()
        if _take_from(sequence, fit, progress, failures):
            return None
    if allocations:
        failures[Reason.TOO_FEW_PASSED] += len(allocations)
    return card_refusal(failures, len(progress.cards))


def _take_from(sequence: Sequence[Card], fit: FitContext, progress: NodeProgress, failures: ReasonCounts) -> bool:
    """Returns whether the request now has all of its shares."""
    for card in sequence:
        rest = card
        while (reason := fit.failure_reason(rest)) is None:
            usage = fit.usage_on(rest)
            progress.allocations.append(progress.allocation_of(card.id, usage))
            shares = fit.shares_on(rest)
            if len(progress.allocations) == shares:
                return True
            if fit.min_cards(rest) == shares:
                break
            # This card can give several shares, so it is tried again without the part just taken.
            rest = _with_more(rest, DeviceUsage(mask=usage.mask, tags=usage.tags))
        if reason is not None:
            failures[reason] += 1
    return False
