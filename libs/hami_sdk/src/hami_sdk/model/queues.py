"""The Queue resource, through which teams share a cluster."""

from typing import Annotated

from msgspec import Meta, field

from hami_sdk.model.label_selectors import LabelSelector
from hami_sdk.model.objects import Metadata, Model, Object

QUEUE_GROUP = "scheduling.hami.io"
QUEUES_API = f"/apis/{QUEUE_GROUP}/v1alpha1"
VALID = "Valid"  # This is the type of a Queue's one condition.
Amount = Annotated[float, Meta(ge=0, le=1_000_000)]


class CardRule(Model):
    """One entry of a Queue's `cards`. Amounts are in cards, and without a model they cover every card."""

    model: str = ""
    guarantee: Amount = 0
    limit: Amount | None = None


class QueueSpec(Model):
    """A Queue's `spec`. A duration that is left empty is the parent's."""

    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    parent: str = ""
    weight: Amount = 1
    min_runtime: str = ""
    half_life: str = ""
    idle_limit: str = ""
    cards: tuple[CardRule, ...] = ()


class QueueCondition(Model):
    """One entry of a Queue's `conditions`."""

    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: str = ""
    observed_generation: int = 0


class CardFigures(Model, omit_defaults=False):
    """What a queue and its children are due, hold and wait for, in cards."""

    guarantee: float = 0
    fair_share: float = 0
    used: float = 0
    borrowed: float = 0  # This is what it holds beyond its guarantee.
    pending: float = 0


class ModelFigures(CardFigures, omit_defaults=False):
    """The figures for one entry of a Queue's `cards`."""

    model: str = ""
    limit: float | None = None


class RecentUse(Model):
    """The mean of the cards that a queue has borrowed, in which older use counts less."""

    cards: float
    time: str


class QueueStatus(CardFigures, omit_defaults=False):
    """A Queue's `status`. The filter reads only `recentUse` back."""

    pending_pods: int = 0
    effective_weight: float = 0
    cards: tuple[ModelFigures, ...] = ()
    recent_use: RecentUse | None = None
    conditions: tuple[QueueCondition, ...] = ()


class QueueMetadata(Metadata):
    """ObjectMeta with the generation of the spec, which conditions refer to."""

    generation: int = 0


class Queue(Object):
    """A team's part of the cluster."""

    metadata: QueueMetadata = field(default_factory=QueueMetadata)
    spec: QueueSpec = field(default_factory=QueueSpec)
    status: QueueStatus | None = None
