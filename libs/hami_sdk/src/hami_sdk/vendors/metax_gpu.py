"""MetaX GPU: whole cards. The vendor's plugin picks the real ones, and tells us how good its links would be."""

import math
from collections.abc import Sequence
from contextlib import suppress

from hami_sdk.config.sections import MetaxSection
from hami_sdk.engine.ask import Ask
from hami_sdk.engine.charge import Pick
from hami_sdk.engine.ledger import NodeBooks
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Node
from hami_sdk.model.request import Resource
from hami_sdk.vendors.base import grant_keys
from hami_sdk.vendors.capacity import CapacityVendor
from hami_sdk.wire.inventory import CardRecord, decode_json

_TOPOLOGY = ("metax-tech.com/gpu.topology.losses", "metax-tech.com/gpu.topology.scores")  # for binpack; for spread


class MetaxGpuAsk(Ask):
    order_matters = True


class MetaxGpu(CapacityVendor):
    word = "Metax-GPU"
    id_infix = "metax"
    card_memory = 65536  # nominal
    allocated_key, pending_key = grant_keys("metax-gpu")
    ask_type = MetaxGpuAsk

    def __init__(self, config: MetaxSection) -> None:
        self.count = Resource(config.resource_count_name)

    def traits(self, record: CardRecord, node: Node) -> tuple[str | None, ...]:
        return tuple(map(node.metadata.annotations.get, _TOPOLOGY))

    def most_bonus(self, ask: Ask) -> float | None:
        return math.inf if any(map(any, ask.table.state.values)) else None

    def bonus(self, ask: Ask, node: NodeBooks, picks: Sequence[Pick]) -> float:
        spread = ask.policy.spread_nodes
        if not (text := node.cards[self.word][0].traits[spread]):
            return 0
        value = 0.0
        with suppress(WireError):
            value = decode_json(text, dict[int, float]).get(len(picks), 0)
        return value - 2000 if spread else 2000 - value
