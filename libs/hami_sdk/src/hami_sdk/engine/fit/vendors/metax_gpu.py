"""The fit rules of MetaX's whole cards."""

import math
from collections.abc import Sequence
from contextlib import suppress

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.context import CacheBy, FitContext
from hami_sdk.engine.ledger.charge import DeviceAllocation
from hami_sdk.engine.ledger.ledger import NodeInfo
from hami_sdk.model.errors import WireError
from hami_sdk.model.policy import SPREAD
from hami_sdk.wire.inventory import decode_json


class MetaxGpuFit(FitContext):
    """It prefers nodes by the link scores that the device plugin publishes."""

    checks = checks.PLAIN
    cache_by = CacheBy.CARD_STATES

    def max_bonus(self) -> float | None:
        return math.inf if any(map(any, self.table.state.values)) else None

    def bonus(self, node: NodeInfo, allocations: Sequence[DeviceAllocation]) -> float:
        spread = self.policy.node_scorer == SPREAD
        losses, scores = node.cards[self.vendor.word][0].traits
        if not (text := scores if spread else losses):
            return 0
        value = 0.0
        with suppress(WireError):
            value = decode_json(text, dict[int, float]).get(len(allocations), 0)
        return value - 2000 if spread else 2000 - value
