"""What an explanation is made of. The fields are those of insight.proto, which describes each."""

from enum import StrEnum

from msgspec import Struct

from hami_sdk.engine.cards import Card
from hami_sdk.engine.ledger import Ledger


class State(StrEnum):
    WAITING = "waiting"
    FITS = "fits"
    PLACED = "placed"
    INVALID = "invalid"
    VALID = "valid"  # all that can be said with no cluster
    NOT_OURS = "not-ours"  # it has no devices, or is another scheduler's


class Tenant(Struct, gc=False):
    namespace: str
    name: str
    memory: int = 0
    cores: int = 0

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class CardUse(Struct, gc=False):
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
    tenants: list[Tenant]

    @classmethod
    def of(cls, card: Card, family: str, ledger: Ledger) -> "CardUse":
        charges = ledger.charges
        tenants = [
            Tenant(charges[uid].scope.namespace, charges[uid].name, load.memory, load.cores)
            for uid, load in sorted(card.tenants.items())  # an order that is stable, and tells nothing of the names
        ]
        return cls(
            *(family, card.id, card.index, card.model, card.mode, card.healthy, card.cordoned),
            *(card.slots, card.memory, card.cores, card.used_slots, card.used_memory, card.used_cores),
            tenants,
        )


class Wanted(Struct):
    container: str
    vendor: str
    text: str
    limits: dict[str, str]


class Granted(Struct):
    container: str
    vendor: str
    node: str
    card_id: str
    index: int
    model: str
    memory: int
    cores: int


class Obstacle(Struct):
    reason: str
    meaning: str
    nodes: int
    examples: list[str]


class NearCard(Struct):
    node: str
    card: CardUse
    container: str
    reason: str
    shortfall: str
    short_memory: int
    short_cores: int


class QuotaLine(Struct):
    quota: str
    resource: str
    is_memory: bool
    hard: int
    used: int
    asked: int = 0


class Edit(Struct, frozen=True):
    place: str  # "limit", "annotation" or "quota"
    name: str  # of the container or quota
    key: str
    before: str
    after: str


class Remedy(Struct):
    kind: str  # "change", "wait", "quota" or "preempt"
    text: str
    node: str
    cost: float
    edits: list[Edit] = []
    pods: list[Tenant] = []


class Explanation(Struct):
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

    @property
    def tenants(self) -> list[Tenant]:
        """Every mention of another pod."""
        holders = [tenant for near in self.nearest for tenant in near.card.tenants]
        return holders + [pod for remedy in self.remedies for pod in remedy.pods]
