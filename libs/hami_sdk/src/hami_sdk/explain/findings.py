"""What an explanation is made of. The fields are those of insight.proto, which describes each."""

from enum import StrEnum

from msgspec import Struct

from hami_sdk.engine.ledger.ledger import Ledger, NodeInfo
from hami_sdk.engine.ledger.quota import QuotaLimit
from hami_sdk.vendors.cards import Card, UnbookedMemory


class State(StrEnum):
    """Where a pod stands."""

    WAITING = "waiting"
    FITS = "fits"
    PLACED = "placed"
    INVALID = "invalid"
    VALID = "valid"  # Nothing more can be said without a cluster.
    NOT_OURS = "not-ours"  # The pod has no devices, is another scheduler's, or ended before it was placed.


class PodUsage(Struct, gc=False):
    """Another pod, and what it holds of a card."""

    namespace: str
    name: str
    memory: int = 0
    cores: int = 0

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class UnbookedUse(Struct, gc=False):
    """Who has some of a card's unbooked memory."""

    kind: str  # This is "over-share", "no-share", "foreign" or "unknown".
    namespace: str
    name: str
    process: str
    memory: int

    @classmethod
    def of(cls, unbooked: UnbookedMemory) -> "UnbookedUse":
        if unbooked.name:
            kind = "over-share" if unbooked.owner else "no-share"
        else:
            kind = "foreign" if unbooked.process else "unknown"
        return cls(kind, unbooked.namespace, unbooked.name, unbooked.process, unbooked.memory)


class CardUse(Struct, gc=False):
    """A card, with what is booked on it and by which pods."""

    vendor: str
    id: str
    index: int
    model: str
    mode: str
    healthy: bool
    cordoned: bool
    slots: int
    memory: int
    cores: int
    booked_slots: int
    booked_memory: int
    booked_cores: int
    tenants: list[PodUsage]  # These are the pods on the card. The name is part of the API.
    out_of_service: str
    unbooked_memory: int = 0

    @classmethod
    def of(cls, card: Card, device_pool: str, node: NodeInfo, ledger: Ledger) -> "CardUse":
        charges = ledger.charges
        pods = []
        # The order of UIDs is stable, and reveals nothing about hidden names.
        for uid, usage in sorted(card.usage_by_owner.items()):
            pods.append(PodUsage(charges[uid].scope.namespace, charges[uid].name, usage.memory, usage.cores))
        return cls(
            vendor=device_pool,
            id=card.id,
            index=card.index,
            model=card.model,
            mode=card.mode,
            healthy=card.healthy,
            cordoned=card.cordoned,
            slots=card.slots,
            memory=card.memory,
            cores=card.cores,
            booked_slots=card.used_slots,
            booked_memory=card.used_memory,
            booked_cores=card.used_cores,
            tenants=pods,
            out_of_service=_why_out_of_service(card, device_pool, node),
            unbooked_memory=card.unbooked_memory,
        )


def _why_out_of_service(card: Card, device_pool: str, node: NodeInfo) -> str:
    if not card.healthy:
        return "unhealthy"
    if node.out_of_service:
        return f"node {node.out_of_service}"
    if card.cordoned:
        return "cordoned"
    return "node closed" if device_pool in node.closed else ""


class Wanted(Struct):
    """What one container requests of one vendor."""

    container: str
    vendor: str
    text: str
    limits: dict[str, str]


class Granted(Struct):
    """One share that a container has or would get."""

    container: str
    vendor: str
    node: str
    card_id: str
    index: int
    model: str
    memory: int
    cores: int
    trouble: str = ""


class Obstacle(Struct):
    """One reason for refusing nodes, and how many nodes it applies to."""

    reason: str
    meaning: str
    nodes: int
    examples: list[str]


class NearCard(Struct):
    """A card that comes close to fitting, and what it lacks."""

    node: str
    card: CardUse
    container: str
    reason: str
    shortfall: str
    short_memory: int
    short_cores: int
    unbooked: list[UnbookedUse] = []


class QuotaLine(Struct):
    """One limit of one quota, and what the pod would add to it."""

    quota: str
    resource: str
    is_memory: bool
    hard: int
    used: int
    asked: int = 0
    key: str = ""
    enforced_by: str = ""  # This is "hami", "kubernetes" or, for a line that limits nothing, empty.
    warning: str = ""

    @classmethod
    def of(cls, limit: QuotaLimit, asked: int = 0) -> "QuotaLine":
        """Returns the line for a limit that HAMi enforces."""
        where = limit.quota, limit.resource, limit.is_memory
        return cls(*where, limit.hard, limit.used, asked, f"limits.{limit.resource}", "hami")


class Edit(Struct, frozen=True):
    """One change to a limit, an annotation or a quota."""

    place: str  # This is "limit", "annotation" or "quota".
    name: str  # This names the container or the quota.
    key: str
    before: str
    after: str


class Remedy(Struct):
    """One way to make the pod fit. The one with the lowest cost is shown first."""

    kind: str  # This is "change", "wait", "quota", "move" or "preempt".
    text: str
    node: str
    cost: float
    edits: list[Edit] = []
    pods: list[PodUsage] = []


class WorkloadPod(Struct):
    """One pod of a workload."""

    name: str
    state: str  # This is "waiting", "placed" or "ended".
    node: str
    trouble: str


class Explanation(Struct):
    """Everything that `hami explain` says about a pod or a workload."""

    namespace: str
    name: str
    state: State
    summary: str
    node: str = ""
    why_node: str = ""
    wanted: list[Wanted] = []
    granted: list[Granted] = []
    obstacles: list[Obstacle] = []
    ruled_out: list[str] = []
    nearest: list[NearCard] = []
    quota: list[QuotaLine] = []
    remedies: list[Remedy] = []
    notes: list[str] = []
    warnings: list[str] = []
    partial: bool = False
    kind: str = ""
    pods: list[WorkloadPod] = []

    @property
    def other_pods(self) -> list[PodUsage | UnbookedUse]:
        """Every mention of another pod or process."""
        holders = [pod for near in self.nearest for pod in near.card.tenants]
        unbooked = [use for near in self.nearest for use in near.unbooked]
        return [*holders, *unbooked, *(pod for remedy in self.remedies for pod in remedy.pods)]
