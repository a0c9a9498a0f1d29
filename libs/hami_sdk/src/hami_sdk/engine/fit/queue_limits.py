"""What a pod would count against its queue, and the limits that it could pass."""

from collections.abc import Sequence

import numpy as np

from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.ledger.charge import DeviceAllocation, peak_usage, usage_by_card
from hami_sdk.engine.ledger.columns import Mask
from hami_sdk.engine.ledger.holdings import PARTS_OF_A_CARD, CardModel, QueueLimit, parts_of
from hami_sdk.engine.ledger.ledger import Ledger, NodeInfo
from hami_sdk.engine.ledger.quota import UNLIMITED, QuotaHeadroom
from hami_sdk.vendors.cards import Card, DeviceUsage
from hami_sdk.vendors.pod_request import PodRequest

_NO_QUOTA = QuotaHeadroom(UNLIMITED, UNLIMITED, UNLIMITED)


def parts_asked(fits: Sequence[FitContext], device_pool: str, card: Card) -> int:
    """Returns about what the requests for that pool would count on cards like this one. It errs on the low side."""
    usages = []
    for fit in fits:
        if fit.vendor.device_pool == device_pool:
            shares, count = fit.shares_on(card), fit.quantities.count
            memory = shares * min(fit.memory_on(card), card.memory)
            # Where the count is of cores, the last card gives only the remainder.
            cores = shares * fit.cores_on(card) if shares == count else count
            usages.append((fit.request.role, DeviceUsage(shares * fit.slots_on(card), memory, cores)))
    usage = peak_usage(usages)
    return parts_of(min(card.cards_worth(usage), usage.slots))


def near_limits(ledger: Ledger, pod_request: PodRequest) -> tuple[QueueLimit, ...]:
    """Returns the limits that the pod could pass. The others are left out, so that they cost its placement nothing."""
    if not (limits := ledger.holdings.limits(pod_request.scope.namespace)):
        return ()
    most = PARTS_OF_A_CARD * sum(request.quantities.count for request in pod_request.requests)
    takes_whole_server = any(request.vendor.is_remote for request in pod_request.requests)
    return tuple(limit for limit in limits if limit.left < most or takes_whole_server)


def with_queue_limits(ledger: Ledger, fits: list[FitContext], near: tuple[QueueLimit, ...]) -> list[FitContext]:
    """Returns the contexts with those limits in their headroom."""
    refused = frozenset(model for model, card in ledger.census.samples.items() if _must_exceed(near, fits, model, card))
    return [
        fit.with_headroom((fit.headroom or _NO_QUOTA)._replace(queue_limits=near, models_over_limit=refused))
        for fit in fits
    ]


def nodes_over_queue_limit(ledger: Ledger, fits: Sequence[FitContext]) -> Mask:
    """For each node, this is True if the pod would pass a limit whichever cards it got there."""
    is_over = np.zeros(len(ledger.by_row), bool)
    if near := fits and fits[0].headroom and fits[0].headroom.queue_limits:
        for model, sample, nodes in ledger.census.node_groups:
            if _must_exceed(near, fits, model, sample):
                is_over |= nodes
    return is_over


def _must_exceed(limits: Sequence[QueueLimit], fits: Sequence[FitContext], model: CardModel, card: Card) -> bool:
    parts = {model: parts_asked(fits, model.device_pool, card)}
    return any(limit.is_exceeded_by(parts) for limit in limits)


def exceeds_queue_limit(headroom: QuotaHeadroom, node: NodeInfo, allocations: Sequence[DeviceAllocation]) -> bool:
    """This is the exact test, for the shares that a pod would get on one node."""
    if not headroom.queue_limits:
        return False
    parts = node.parts_held(usage_by_card(allocations))
    return any(limit.is_exceeded_by(parts) for limit in headroom.queue_limits)
