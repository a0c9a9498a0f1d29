"""What a pod and its containers request, as the vendors have read it."""

from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from hami_sdk.model.hosts import NO_HOST, HostResources
from hami_sdk.model.objects import Pod
from hami_sdk.model.policy import Policy
from hami_sdk.model.request import DeviceQuantities, Role
from hami_sdk.model.steps import Steps
from hami_sdk.vendors.contract.vendor import Vendor

Options = tuple[tuple[str, str], ...]  # These are the annotations of a pod that its vendors read.


class QuotaScope(Struct, frozen=True, gc=False):
    """The facts that decide which ResourceQuotas cover a pod."""

    namespace: str
    priority_class: str = ""
    terminating: bool = False
    best_effort: bool = False
    cross_namespace_affinity: bool = False

    @classmethod
    def of(cls, pod: Pod) -> "QuotaScope":
        spec = pod.spec
        return cls(
            pod.metadata.namespace,
            spec.priority_class_name,
            spec.active_deadline_seconds is not None,
            not any(c.amount(name) not in (None, "0", 0) for c in pod.containers for name in ("cpu", "memory")),
            bool(spec.affinity) and _looks_across_namespaces(spec.affinity),
        )


def _looks_across_namespaces(affinity: object) -> bool:
    parts = [affinity]
    for part in parts:  # The list grows as it is read. With recursion, a caller could choose the depth of our stack.
        if isinstance(part, dict):
            if part.get("namespaces") or part.get("namespaceSelector") is not None:
                return True
            parts += part.values()
        elif isinstance(part, list):
            parts += part
    return False


class CardSelection(Protocol):
    """The cards that match a claim's selectors. Cards are named by their keys."""

    error: str  # A selector gave this error for some card.

    @property
    def is_complete(self) -> bool:
        """True if every card has been judged."""

    def complete(self) -> Steps[None]:
        """Judges the cards that are new."""

    def excludes(self, keys: Any) -> Any:
        """Takes one key or a column. In a column, a card that has not been judged is not excluded."""

    def has_card_with(self, memory: int) -> bool:
        """False if it is certain that no card of that many MiB matches."""

    def attribute(self, key: int, name: str) -> Hashable:
        """Returns None if the card lacks the attribute."""


class ClaimConstraint(NamedTuple):
    """The cards of the requests at these positions must all have one value of an attribute, or all differ in it."""

    attribute: str
    is_distinct: bool
    positions: frozenset[int]


class ClaimPart(Struct, frozen=True, gc=False):
    """What a request of a ResourceClaim has beyond its size."""

    claim: str  # This is the claim's name within the pod.
    request: str
    containers: tuple[int, ...]  # These are the positions of the containers that use it.
    cards: CardSelection | None  # It is None where no cluster is known, as in the webhook.
    constraints: tuple[ClaimConstraint, ...]


class ContainerRequest(Struct, frozen=True, gc=False):
    """What one container requests of one vendor, or one request of a claim."""

    vendor: Vendor
    position: int  # This is the container's index in `Pod.containers`. A claim's is past them; see `wire.claims`.
    container: str
    role: Role
    quantities: DeviceQuantities
    claim: ClaimPart | None = None

    @property
    def container_positions(self) -> tuple[int, ...]:
        """These containers get its cards."""
        return self.claim.containers if self.claim else (self.position,)


class PodRequest(Struct, frozen=True):
    """Everything about a pod that its placement depends on. Two pods with equal requests are placed alike."""

    requests: tuple[ContainerRequest, ...]  # They are fitted in this order. A pod without devices has none.
    containers: int  # This counts all of the pod's containers, with or without devices.
    scope: QuotaScope
    policy: Policy
    options: Options
    host: HostResources = NO_HOST  # It is read only under least-waste.
    held_cards: frozenset[int] = frozenset()  # The cards with these keys are held for other pods.
    # With prioritized lists in its claims, these are tried in order before `requests`, which are its last resort.
    preferred: tuple[tuple[ContainerRequest, ...], ...] = ()
    joined: tuple[ContainerRequest, ...] = ()  # These belong to claims that other pods have brought, and need no room.
