"""What describes a vendor: mostly data, and a few hooks whose defaults are the plain rule."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hami_sdk.engine import checks as fit_checks
from hami_sdk.engine.ask import Ask
from hami_sdk.engine.cards import Card, Load
from hami_sdk.engine.charge import Pick
from hami_sdk.engine.columns import Table
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Container, EnvVar, Node, Pod
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.quantity import Quantity, parse_quantity
from hami_sdk.model.request import NO_RESOURCE, Amounts, Request, Resource
from hami_sdk.wire import keys
from hami_sdk.wire.inventory import CardRecord, decode_json_inventory
from hami_sdk.wire.slots import Share

if TYPE_CHECKING:
    from hami_sdk.engine.ledger import NodeBooks

MAX_CARDS = 128  # of one vendor on one node; the most seen is 64, on eight partitioned MI300s
_CARD_ID = re.compile(r"[^,:;]+")  # those characters would break a slot list


class Given(NamedTuple):
    """One share of a new grant."""

    request: Request
    card: Card
    load: Load


class Grant(NamedTuple):
    """One vendor's part of a placement, as its annotations need it."""

    node: str
    slots: list[list[Given]]  # for each container of the pod
    now_ns: int

    @property
    def shares(self) -> list[Given]:
        return [given for slot in self.slots for given in slot]


class Origin(NamedTuple):
    """Where in a bound pod a share was written."""

    pod: Pod
    position: int
    index: int  # type: ignore[assignment]  # within the slot

    @property
    def container(self) -> Container:
        return next(iter(self.pod.containers[self.position :]), Container())


def grant_keys(prefix: str) -> tuple[str, str]:
    return f"hami.io/{prefix}-devices-allocated", f"hami.io/{prefix}-devices-to-allocate"


def uuid_keys(domain: str) -> tuple[tuple[str, str]]:
    return ((f"{domain}/use-gpuuuid", f"{domain}/nouse-gpuuuid"),)


def whole(quantities: Mapping[str, Quantity], name: str) -> int:
    return int(parse_quantity(quantities.get(name, 0)))


class Vendor:
    word: str  # its name on the wire
    count: Resource
    memory: Resource = NO_RESOURCE
    cores: Resource = NO_RESOURCE
    more_resources: tuple[Resource, ...] = ()
    default_cores = 100
    cores_are_percent = True  # so that 100 means the card to itself

    inventory_key = ""
    decode_inventory: Callable[[str], list[CardRecord]] = staticmethod(decode_json_inventory)
    handshake_key = ""
    lock = keys.NODE_LOCK  # the node annotation that its plugin needs at bind; empty for none

    allocated_key: str  # the pod's grant
    pending_key = ""  # a copy of it, which the plugin empties as it serves
    more_grant_keys: tuple[str, ...] = ()  # those of `annotations`
    id_selectors: tuple[tuple[str, str], ...] = ()  # pod annotations that allow and deny cards
    model_selectors: tuple[tuple[str, str], ...] = ()
    more_options: tuple[str, ...] = ()  # other pod annotations that its fit reads

    checks: tuple[fit_checks.Check, ...] = fit_checks.PLAIN
    ask_type: type[Ask] = Ask
    pooled = False  # its cards are on other nodes than its pods

    visibility_variable = ""  # tells the container runtime which cards to expose
    limit_variables: tuple[str, ...] = ()  # prefixes of those that tell the limiter what a slice may use
    hide_with: str | None = None  # the value of `visibility_variable` for containers that asked for no card
    resource_keywords: tuple[str, ...] = ()  # Another plugin's resource with one of these in its name is its card too.

    def __repr__(self) -> str:
        return self.word

    @property
    def family(self) -> str:
        """Whose cards it hands out."""
        return self.word

    @property
    def resources(self) -> list[Resource]:
        return [each for each in (self.count, self.memory, self.cores, *self.more_resources) if each.name]

    @property
    def one_card(self) -> bool:
        return fit_checks.not_the_pods_card in self.checks

    # Requests

    def read_request(self, container: Container, annotations: Mapping[str, str]) -> Amounts | None:
        """None if the container wants no device. Raises ErrInvalidDeviceRequest."""
        count = self.count.read(container)
        if count is None:
            for resource in self.resources:
                # Without a count the kubelet calls no plugin, so the container would start with no device.
                if resource.managed and resource.sizes_share and resource.value(container):
                    raise resource.invalid(container, f"needs {self.count.name} beside it")
        return self.amounts(container, count, annotations) if count else None

    def amounts(self, container: Container, count: int, annotations: Mapping[str, str]) -> Amounts:
        memory, cores = self.memory.read(container) or 0, self.cores.read(container)
        return Amounts(count, memory * self.memory.unit, cores=self.default_cores if cores is None else cores)

    def mutate(self, edit: PodEdit, container: Container) -> None:
        """Admission's changes to a container that names one of its resources, with a count other than 0."""

    def lifts_limits(self, variable: EnvVar) -> bool:
        """Whether a container with a slice would escape it by setting that."""
        return variable.name.startswith(self.limit_variables)

    def pinned_variables(self, limiter_folder: str) -> Mapping[str, str]:
        """The variables that admission sets in a slice's `env`, because `envFrom` outranks the device plugin's."""
        return {}

    def may_be_its_card(self, resource: str) -> bool:
        """True if a resource that we do not manage looks like one of this vendor's cards, such as a MIG instance."""
        domain, is_extended, _ = resource.partition("/")
        if not is_extended:
            return False
        return domain == self.count.name.partition("/")[0] or any(w in resource.lower() for w in self.resource_keywords)

    # Inventory

    def inventory(self, node: Node) -> list[CardRecord]:
        text = node.metadata.annotations.get(self.inventory_key)
        return self.decode_inventory(text) if text else []

    def is_serving(self, node: Node) -> bool:
        """Without its plugin, a pod bound there fails for good, or starts with no device."""
        return whole(node.status.allocatable, self.count.name) > 0

    def traits(self, record: CardRecord, node: Node) -> object:
        """What its hooks need to know about a card beyond the common fields."""
        return None

    def state(self, card: Card) -> Hashable:
        """All that its own checks, choice and bonus read from a card. Cards should share few distinct values."""
        traits: Hashable = card.traits
        return traits

    def read_cards(self, node: Node) -> list[Card]:
        """Raises WireError."""
        if not (records := self.inventory(node)):
            return []
        ids = {record.id for record in records}
        if len(records) > MAX_CARDS:
            raise WireError(f"it lists more than {MAX_CARDS} cards")
        if len(ids) < len(records) or not all(map(_CARD_ID.fullmatch, ids)):
            raise WireError("card ids must be distinct, not empty, and free of ',', ':' and ';'")
        cordoned, describe = keys.comma_list(node.metadata.annotations.get(keys.CORDON, "")), self.state
        cards = [Card(record, self.traits(record, node), describe) for record in records]
        for card in cards:
            card.cordoned = card.id in cordoned
        return cards

    # Choosing a node

    def most_bonus(self, ask: Ask) -> float | None:
        """The most that one container adds to `bonus`, or None if there is no bonus."""
        return None

    def bonus(self, ask: Ask, node: "NodeBooks", picks: Sequence[Pick]) -> float:
        """How good these cards are for the pod; higher is better under either node policy."""
        raise NotImplementedError

    def servers(self, table: Table) -> NDArray[np.bool_]:
        """For a pooled vendor: which nodes hold its cards."""
        raise NotImplementedError

    # Grants

    def is_exclusive(self, cores: int) -> bool:
        return self.cores_are_percent and cores >= 100

    def load(self, memory: int, cores: int) -> Load:
        return Load(1, memory, cores, cores, self.is_exclusive(cores))

    def write_share(self, given: Given) -> Share:
        return Share(given.card.id, self.word, given.load.memory, given.load.cores)

    def read_share(self, share: Share, origin: Origin) -> tuple[str, str, Load]:
        """The node, card and load of a bound pod's share. It must undo `write_share`. Raises WireError."""
        return origin.pod.spec.node_name, share.card, self.read_load(share, origin)

    def read_load(self, share: Share, origin: Origin) -> Load:
        return self.load(share.memory, share.cores)

    def outlasts_init(self, load: Load) -> bool:
        """Whether an init container's share stays taken for as long as the pod lives."""
        return False

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        """What its plugin needs on the pod besides the slot list."""
        yield from ()


def picked_cards(node: "NodeBooks", picks: Sequence[Pick]) -> list[list[Card]]:
    """For each container that has picks, their cards."""
    by_id = {card.id: card for card in node.cards[picks[0].vendor.family]}
    containers: dict[int, list[Card]] = {}
    for pick in picks:
        containers.setdefault(pick.position, []).append(by_id[pick.card_id])
    return list(containers.values())
