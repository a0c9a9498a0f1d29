"""Why a card or a node was refused. The words are HAMi's, because people and dashboards search for them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache


class Reason(StrEnum):
    """One cause of a refusal."""

    NOT_HEALTHY = "CardNotHealth"
    UNHEALTHY = "CardUnhealthy"  # MetaX sGPU's spelling
    CORDONED = "CardCordoned"
    HELD = "CardHeld"
    TYPE_MISMATCH = "CardTypeMismatch"
    ID_MISMATCH = "CardUuidMismatch"
    NOT_SELECTED = "CardNotSelected"  # This one and the next are for claims.
    CONSTRAINT = "CardBreaksConstraint"
    NUMA = "NumaNotFit"
    MODE = "ModeNotFit"
    NO_SLOT = "CardTimeSlicingExhausted"
    EXCLUSIVE = "ExclusiveDeviceAllocateConflict"
    QUOTA = "ResourceQuotaNotFit"
    QUEUE_LIMIT = "QueueLimitReached"
    MEMORY = "CardInsufficientMemory"
    CORES = "CardInsufficientCore"
    CORES_EXHAUSTED = "CardComputeUnitsExhausted"
    MIG = "CardMigTopologyInfeasible"
    APP_CLASS = "CardAppClassMismatch"
    QOS = "CardQosPolicyMismatch"
    CUSTOM_RULE = "CardNotFoundCustomFilterRule"
    TOO_FEW_PASSED = "AllocatedCardsInsufficientRequest"
    TOO_FEW_CARDS = "NodeInsufficientDevice"
    UNREGISTERED = "node unregistered"
    CLOSED = "NodeClosed"  # What is booked there is not fully known.
    GANG = "GangNotReady"
    RESERVED = "NodeReserved"  # kube-scheduler cannot see the reservations of gangs and preemptors.
    CLAIM = "ResourceClaim"
    SEARCHING = "StillSearching"


ReasonCounts = Counter[Reason]


class Refusal:
    """Why a node cannot take a pod. Equal refusals are mostly one object, so that thousands are cheap to group."""

    __slots__ = ("detail", "reasons", "text")

    def __init__(self, text: str, reasons: tuple[Reason, ...], detail: str = "") -> None:
        self.text = text  # It is only for showing. Code reads the other two.
        self.reasons = reasons
        self.detail = detail  # This is the cause in plain words, where the reason alone does not give it.

    def __repr__(self) -> str:
        return f"Refusal({self.text!r})"


@lru_cache(maxsize=1024)
def node_refusal(reason: Reason, detail: str = "") -> Refusal:
    return Refusal(f"{reason}: {detail}" if detail else reason.value, (reason,), detail)


def card_refusal(failures: ReasonCounts, cards: int) -> Refusal:
    """Returns a refusal such as `1/4 CardNotHealth, 3/4 CardInsufficientMemory`."""
    return _card_refusal(frozenset(failures.items()), cards)


@lru_cache(maxsize=4096)
def _card_refusal(failures: frozenset[tuple[Reason, int]], cards: int) -> Refusal:
    text = ", ".join(sorted(f"{count}/{cards} {reason}" for reason, count in failures))
    return Refusal(text, tuple(sorted(reason for reason, _ in failures)))


def nodes_by_refusal(nodes: Sequence[str], refusals: Sequence[Refusal | None]) -> dict[Refusal, list[str]]:
    """Groups the refused nodes, given each node's refusal or None."""
    groups: defaultdict[Refusal, list[str]] = defaultdict(list)
    for name, refusal in zip(nodes, refusals, strict=True):
        if refusal is not None:
            groups[refusal].append(name)
    return groups
