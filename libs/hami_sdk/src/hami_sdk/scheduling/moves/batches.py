"""A move that is being carried out, and the batch that it belongs to."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

from hami_sdk.engine.ledger.charge import Booking
from hami_sdk.scheduling.moves.destinations import PlannedMove
from hami_sdk.scheduling.victims.running_pods import RunningPod
from hami_sdk.vendors.pod_request import PodRequest


class Phase(StrEnum):
    """How far a move has come. The API shows these words."""

    HELD = "held"  # Its destination is held, and its pod runs on.
    EVICTING = "evicting"
    EVICTED = "evicted"
    STARTING = "starting"  # Its replacement has a node.
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"  # We did not evict its pod.


UNDER_WAY = (Phase.EVICTING, Phase.EVICTED, Phase.STARTING)


def request_key(pod_request: PodRequest) -> str:
    """Tells apart the templates of one controller. It is the same in every process."""
    parts = []
    for request in pod_request.requests:
        asked = request.quantities
        parts.append(f"{request.vendor.word}:{asked.count}:{asked.memory}:{asked.percent}:{asked.cores}")
    return ",".join(parts)


@dataclass(eq=False)
class Move:
    """One pod on its way to its destination."""

    batch: "Batch"
    pod: RunningPod
    workload: str
    request_key: str
    destination: Booking
    planned: PlannedMove | None = None  # It is None for a move that an earlier leader began.
    phase: Phase = Phase.HELD
    detail: str = ""  # This says what it waits for, or why it has ended.
    due: float = -math.inf  # A held move waits until then, and one that is under way must have moved on by then.
    may_be_evicted: bool = False  # An eviction has been sent, and has not been refused.
    neighbours: frozenset[str] = frozenset()  # These replicas were on the destination's node before the eviction.
    replacement: str = ""  # This is a UID.
    replacement_name: str = ""
    replacement_is_ready: bool = False
    claim_by: float = math.inf  # The destination is given up then, if no replacement has come.

    @property
    def owner(self) -> str:
        """The destination is booked under this name."""
        return f"destination of {self.pod.uid}"

    @property
    def card_ids(self) -> list[str]:
        charge = self.destination.charge
        return list(dict.fromkeys(each.card_id for each in charge.allocations)) if charge else []

    @property
    def has_ended(self) -> bool:
        return self.phase is not Phase.HELD and self.phase not in UNDER_WAY


@dataclass(eq=False)
class Batch:
    """The moves of one plan. If one fails, the pods of the others stay where they are."""

    id: str
    cause: str  # This names the waiting pod or gang, the drained node, or the request.
    purpose: str = ""  # This completes the sentence "The pod is moved ...", and names no other pod.
    is_drain: bool = False
    why_unwanted: Callable[[], str] = lambda: ""  # It is asked before each eviction.
    is_needless: Callable[[Move], bool] = lambda _: False  # Such a move is left out, and the others go on.
    moves: list[Move] = field(default_factory=list)
    is_checked: bool = False  # It is True once a dry run of every eviction has passed.
    last_progress: float = 0
    stopped: str = ""  # This says why no further pod is evicted.
    has_failed: bool = False
    is_inherited: bool = False  # An earlier leader began it, so it has only the moves that were under way.

    @property
    def has_ended(self) -> bool:
        return all(move.has_ended for move in self.moves)
