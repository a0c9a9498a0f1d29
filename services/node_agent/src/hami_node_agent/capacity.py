"""Publishes the cards' memory and cores as the node's capacity, for queues and autoscalers that read only that."""

import asyncio
import logging
from collections.abc import Iterator, Sequence

from hami_node_agent.desk import Desk
from hami_node_agent.node_state import NodeState
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.model.quantity import parse_quantity
from hami_sdk.plugin.volcano import VolcanoGpu
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.inventory import CardRecord

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_WRITES = 1


def totals(vendor: Vendor, cards: Sequence[CardRecord]) -> Iterator[tuple[str, int]]:
    """In the units that pods ask in. Unhealthy cards count: a restarted kubelet ends the pods that exceed a total."""
    if isinstance(vendor, VolcanoGpu) or not cards:  # Volcano's are devices, which the kubelet counts itself
        return
    if vendor.memory.name:
        yield vendor.memory.name, sum(card.memory for card in cards) // vendor.memory.unit
    if vendor.cores.name:
        yield vendor.cores.name, sum(_cores(card) if vendor.cores_are_percent else 100 for card in cards)


def _cores(card: CardRecord) -> int:
    """MIG profiles round their cores up, so a card full of them has more than 100."""
    return max(100, card.cores, *(profile.core * len(profile.placements) for profile in card.mig_profiles or ()))


async def publish_capacity(api: Api, state: NodeState, desk: Desk) -> None:
    """The kubelet copies capacity to allocatable, and zeroes both when it registers afresh."""

    def changes() -> dict[str, str]:
        actual = state.node.status.capacity
        wanted = (total for stock in desk.stocks.values() for total in totals(stock.vendor, stock.cards))
        return {name: str(amount) for name, amount in wanted if parse_quantity(actual.get(name, 0)) != amount}

    while await state.until(changes):
        try:
            await api.call("PATCH", f"{path_of('nodes', name=state.name)}/status", {"status": {"capacity": changes()}})
        except ApiError as error:
            log.warning("publishing capacity: %s", error)
        await asyncio.sleep(_SECONDS_BETWEEN_WRITES)
