"""MetaX sGPU: slices, with one QoS policy for each card, online and offline classes, and link zones."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from hami_sdk.config.sections import MetaxSection
from hami_sdk.engine import checks
from hami_sdk.engine.ask import Ask, Runs
from hami_sdk.engine.cards import Card, Load
from hami_sdk.engine.charge import Pick
from hami_sdk.engine.columns import Cards, Column, each
from hami_sdk.engine.ledger import NodeBooks
from hami_sdk.engine.reasons import Reason, Tally
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Container, Model, Node
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.model.request import MIB, Amounts, Resource
from hami_sdk.vendors.base import Grant, Origin, Vendor, grant_keys, picked_cards, uuid_keys
from hami_sdk.vendors.groups import grouped
from hami_sdk.wire.inventory import CardRecord, Count, decode_json, encode_json
from hami_sdk.wire.keys import is_true
from hami_sdk.wire.slots import Share

_APP_CLASS = "metax-tech.com/sgpu-app-class"
_QOS = "metax-tech.com/sgpu-qos-policy"
_TOPOLOGY_AWARE = "metax-tech.com/sgpu-topology-aware"
_CHOICES = {_APP_CLASS: ("online", "offline"), _QOS: ("best-effort", "fixed-share", "burst-share")}


class _Listed(Model):
    uuid: str
    model: str = ""
    total_dev_count: Count = 0
    total_compute: Count = 0
    memory: Count = field(name="totalVRam", default=0)
    numa: int = 0
    healthy: bool = False
    qos_policy: str = ""
    link_zone: int = 0


class Tenant(NamedTuple):
    app_class: str
    qos: str  # empty if it does not bind the card to a policy

    @classmethod
    def of(cls, annotations: Mapping[str, str], cores: int) -> "Tenant":
        app_class = annotations.get(_APP_CLASS, "")
        return cls(app_class, "" if app_class == "online" or cores == 100 else annotations.get(_QOS, "best-effort"))


class Gpu(NamedTuple):
    zone: int
    qos: str
    online: int
    offline: int
    classless: int

    @property
    def idle(self) -> bool:
        return not (self.online or self.offline or self.classless)

    @property
    def crowding(self) -> tuple[bool, int, int]:
        """For an online pod; lower is better."""
        return bool(self.offline and not self.online), self.online, self.offline


def _zone(card: Card) -> int:
    return max(int(card.state.zone), 0)


def _linked_pairs(cards: Iterable[Card]) -> int:
    return sum(math.comb(len(zone), 2) for zone in grouped(filter(_zone, cards), _zone))


@checks.check(Reason.APP_CLASS)
def other_class(cards: Cards, ask: "SgpuAsk") -> Column:
    def clashes(gpu: Gpu) -> bool:
        rivals = {"": gpu.online + gpu.offline, "online": gpu.classless, "offline": gpu.classless + gpu.online}
        return rivals[ask.tenant.app_class] > 0

    return each(cards.state, clashes)


@checks.check(Reason.QOS)
def other_qos(cards: Cards, ask: "SgpuAsk") -> Column:
    qos = ask.tenant.qos
    return bool(qos) and each(cards.state, lambda gpu: not gpu.idle and gpu.qos not in ("", qos))


_ONLINE_CHECKS = (
    checks.unhealthy._replace(reason=Reason.UNHEALTHY),
    checks.cordoned,
    other_class,
    other_qos,
    *checks.AVAILABLE,
    checks.short_of_memory,
)


class SgpuAsk(Ask):
    def prepare(self) -> None:
        self.tenant = Tenant.of(self.options, self.amounts.cores)
        self.online = self.tenant.app_class == "online"
        self.order_matters = self.online or self.exclusive
        if self.online:
            self.checks = _ONLINE_CHECKS

    def runs(self, cards: Sequence[Card], tally: Tally) -> Runs:
        if self.online:
            return (sorted(cards, key=lambda card: card.state.crowding),)
        if not self.exclusive or self.tenant.app_class:
            return (cards,)
        passing = self.passing(cards, tally)
        zones = sorted(grouped(filter(_zone, passing), _zone), key=len)
        drained = [card for zone in zones for card in zone] + [card for card in passing if not _zone(card)]
        return (next((zone for zone in zones if len(zone) >= self.amounts.count), drained),)

    def load_on(self, card: Card) -> Load:
        return replace(super().load_on(card), tags=frozenset([self.tenant]))


class Sgpu(Vendor):
    word = "Metax-SGPU"
    inventory_key = "metax-tech.com/node-gpu-devices"
    allocated_key, pending_key = grant_keys("metax-sgpu")
    more_grant_keys = ("metax-tech.com/gpu-devices-allocated", "metax-tech.com/predicate-time")
    id_selectors = uuid_keys("metax-tech.com")
    more_options = (_APP_CLASS, _QOS, _TOPOLOGY_AWARE)
    checks = (*_ONLINE_CHECKS, checks.short_of_cores, *checks.EXCLUSIVITY)
    ask_type = SgpuAsk

    def __init__(self, config: MetaxSection) -> None:
        self.count = Resource(config.resource_v_count_name)
        self.memory = Resource.memory(config.resource_v_memory_name, 1024)._replace(takes_bytes=True)
        self.cores = Resource.percent(config.resource_v_core_name)
        self._topology_aware = config.sgpu_topology_aware

    def amounts(self, container: Container, count: int, annotations: Mapping[str, str]) -> Amounts:
        online = annotations.get(_APP_CLASS) == "online"
        for key in (_APP_CLASS,) if online else (_APP_CLASS, _QOS):
            if key in annotations and annotations[key] not in _CHOICES[key]:
                choices = ", ".join(_CHOICES[key])
                raise ErrInvalidDeviceRequest(f"annotation {key} is {annotations[key][:40]!r}; choose from {choices}")
        if _APP_CLASS in annotations and count > 1:
            raise self.count.invalid(container, f"must be 1 in a pod with {_APP_CLASS}")
        cores = self.cores.read(container)
        return Amounts(count, self._read_memory(container), cores=0 if online else 100 if cores is None else cores)

    def _read_memory(self, container: Container) -> int:
        """A bare number is GiB; with a suffix it is bytes."""
        if not any(map(str.isalpha, str(container.amount(self.memory.name) or 0))):
            return (self.memory.read(container) or 0) * self.memory.unit
        in_bytes = self.memory._replace(least=MIB, most=INT32_MAX * MIB)
        return (in_bytes.read(container) or 0) // MIB

    def mutate(self, edit: PodEdit, container: Container) -> None:
        annotations = edit.pod.metadata.annotations
        if self.read_request(container, annotations) and annotations.get(_APP_CLASS) != "online":
            edit.annotate(_QOS, annotations.get(_QOS, "best-effort"))

    def inventory(self, node: Node) -> list[CardRecord]:
        listed = decode_json(node.metadata.annotations.get(self.inventory_key) or "[]", list[_Listed])
        return [
            CardRecord(
                *(gpu.uuid, index, gpu.total_dev_count, gpu.memory, gpu.total_compute, gpu.model),
                numa=max(min(gpu.numa, INT32_MAX), -1),
                healthy=gpu.healthy,
                custom={"zone": gpu.link_zone, "qos": gpu.qos_policy},
            )
            for index, gpu in enumerate(listed)
        ]

    def traits(self, record: CardRecord, node: Node) -> tuple[int, str]:
        return record.info("zone"), record.info("qos")

    def state(self, card: Card) -> Hashable:
        zone, published_qos = card.traits
        shares = dict.fromkeys(("online", "offline", ""), 0)
        policies = []  # a new tenant's policy holds at once; the plugin publishes it later
        for load in card.tenants.values():
            tenants = [tag for tag in load.tags if isinstance(tag, Tenant) and load.slots]
            policies += [tenant.qos for tenant in tenants if tenant.app_class != "online"]
            if tenants:
                shares[tenants[0].app_class if tenants[0].app_class in shares else ""] += load.slots
        return Gpu(zone, max(policies, default=published_qos), *shares.values())

    def most_bonus(self, ask: Ask) -> float | None:
        assert isinstance(ask, SgpuAsk)
        aware = is_true(ask.options[_TOPOLOGY_AWARE]) if _TOPOLOGY_AWARE in ask.options else self._topology_aware
        return 0 if ask.online else math.inf if aware and ask.exclusive else None

    def bonus(self, ask: Ask, node: NodeBooks, picks: Sequence[Pick]) -> float:
        assert isinstance(ask, SgpuAsk)
        if ask.online:
            crowds = [card.state.crowding for cards in picked_cards(node, picks) for card in cards]
            return -10_000.0 * sum(100 * off if only_off else 20 * on + 2 * off for only_off, on, off in crowds)
        ids = {pick.card_id for pick in picks if pick.load.exclusive}
        idle = [card for card in node.cards[self.word] if card.state.idle]
        taken, left = (_linked_pairs(card for card in idle if (card.id in ids) is which) for which in (True, False))
        broken = _linked_pairs(idle) - taken - left
        return 100_000.0 * (10 * taken - broken)

    def read_load(self, share: Share, origin: Origin) -> Load:
        tenant = Tenant.of(origin.pod.metadata.annotations, share.cores)
        return replace(super().read_load(share, origin), tags=frozenset([tenant]))

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        def entry(card: Card, load: Load) -> dict[str, object]:
            fields = {"uuid": card.id, "compute": load.cores, "vRam": load.memory}
            return {key: value for key, value in fields.items() if value}

        containers = [[entry(card, load) for _, card, load in slot] for slot in grant.slots]
        yield from zip(self.more_grant_keys, (encode_json(containers), str(grant.now_ns)), strict=True)
