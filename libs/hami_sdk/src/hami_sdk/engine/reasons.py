"""Why a card or a node was refused. The words are HAMi's, because people and dashboards search for them."""

from collections import Counter
from enum import StrEnum
from functools import lru_cache


class Reason(StrEnum):
    NOT_HEALTHY = "CardNotHealth"
    UNHEALTHY = "CardUnhealthy"  # MetaX sGPU's spelling
    CORDONED = "CardCordoned"
    TYPE_MISMATCH = "CardTypeMismatch"
    ID_MISMATCH = "CardUuidMismatch"
    NUMA = "NumaNotFit"
    MODE = "ModeNotFit"
    NO_SLOT = "CardTimeSlicingExhausted"
    EXCLUSIVE = "ExclusiveDeviceAllocateConflict"
    QUOTA = "ResourceQuotaNotFit"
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
    CLOSED = "NodeClosed"  # its books cannot be trusted
    GANG = "GangNotReady"


Tally = Counter[Reason]


class Refusal:
    """Why a node cannot take a pod. Equal refusals are mostly one object, so that thousands are cheap to group."""

    __slots__ = ("reasons", "text")

    def __init__(self, text: str, *reasons: Reason) -> None:
        self.text, self.reasons = text, reasons

    def __repr__(self) -> str:
        return f"Refusal({self.text!r})"


@lru_cache(maxsize=1024)
def node_refusal(reason: Reason, detail: str = "") -> Refusal:
    return Refusal(f"{reason}: {detail}" if detail else reason.value, reason)


def card_refusal(tally: Tally, cards: int) -> Refusal:
    """As in `1/4 CardNotHealth, 3/4 CardInsufficientMemory`."""
    return _card_refusal(frozenset(tally.items()), cards)


@lru_cache(maxsize=4096)
def _card_refusal(tally: frozenset[tuple[Reason, int]], cards: int) -> Refusal:
    text = ", ".join(sorted(f"{count}/{cards} {reason}" for reason, count in tally))
    return Refusal(text, *sorted(reason for reason, _ in tally))
