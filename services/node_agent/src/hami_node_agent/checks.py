"""Whether a grant agrees with its pod's spec and with the node's books, whichever scheduler wrote it."""

from collections.abc import Iterable, Sequence

from hami_sdk.engine.ask import Ask
from hami_sdk.engine.cards import Card, Load
from hami_sdk.engine.charge import Pick, loads_by_card
from hami_sdk.engine.columns import Table
from hami_sdk.engine.grants import charge_of, read_picks
from hami_sdk.model.demand import Demand, Scope
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Node, Pod
from hami_sdk.model.policy import DefaultPolicy
from hami_sdk.model.request import Request, Role
from hami_sdk.vendors.base import Vendor
from hami_sdk.vendors.nvidia.mig import Instance
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.inventory import CardRecord


class NoRoom(HamiError):
    """The grant is sound, but the card cannot take it. That may pass."""


class Books:
    """One vendor's cards on this node."""

    def __init__(self, vendor: Vendor, vendors: Vendors, records: Sequence[CardRecord], node: Node) -> None:
        self._vendor, self._vendors = vendor, vendors
        self._records = {record.id: record for record in records}
        self._cards = {record.id: Card(record, vendor.traits(record, node), vendor.state) for record in records}
        self._table = Table(1)
        self._table.store_node(0, list(self._cards.values()))
        self._held: dict[str, tuple[Pod, dict[str, Load]]] = {}

    def check(self, pod: Pod, position: int, admitted: Iterable[Pod]) -> None:
        """Raises HamiError. Only admitted pods count, so that a false grant cannot fail an honest one before it."""
        vendor, container = self._vendor, pod.containers[position]
        picks = [pick for pick in read_picks(pod, vendor) if pick.position == position]
        amounts = vendor.read_request(container, pod.metadata.annotations)
        if amounts is None or len(picks) != amounts.count:
            raise HamiError(f"its grant has {len(picks)} shares, but it asks for {amounts.count if amounts else 0}")
        request = Request(vendor, position, container.name, Role.at(pod, position), amounts)
        options = tuple(pod.metadata.annotations.items())
        demand = Demand((request,), len(pod.containers), Scope.of(pod), DefaultPolicy().for_pod({}), options)
        ask = vendor.ask_type(request, demand, self._table, None)
        others = self._loads([other for other in admitted if other.metadata.uid != pod.metadata.uid])
        own = self._loads_of(pod)
        for pick in picks:
            if (card := self._cards.get(pick.card_id)) is None:
                raise NoRoom(f"its grant names {pick.card_id[:80]}, which this node does not offer")
            if card.mode == "mig" or pick.load.mask:
                self._check_instance(pick, picks, ask)
            else:
                _check_share(pick, picks, ask, card)
            _check_room(card, own[card.id], [loads[card.id] for loads in others if card.id in loads], ask)

    def _check_instance(self, pick: Pick, siblings: Sequence[Pick], ask: Ask) -> None:
        load = pick.load
        offered = (
            Instance(profile.name, placement).load(profile.memory, profile.core)
            for profile in self._records[pick.card_id].mig_profiles or ()
            for placement in profile.placements
        )
        if load not in offered:
            raise HamiError(f"its share of {pick.card_id} is no MIG instance that the card offers")
        if load.memory < ask.amounts.memory:
            raise HamiError(f"its MIG instance has {load.memory} MiB, but it asks for {ask.amounts.memory}")
        if sum(each.card_id == pick.card_id and bool(each.load.mask & load.mask) for each in siblings) > 1:
            raise HamiError(f"its MIG instances on {pick.card_id} overlap")

    def _loads(self, pods: Sequence[Pod]) -> list[dict[str, Load]]:
        known, self._held = self._held, {}
        for pod in pods:
            entry = known.get(pod.metadata.uid)
            self._held[pod.metadata.uid] = entry if entry and entry[0] is pod else (pod, self._loads_of(pod))
        return [loads for _, loads in self._held.values()]

    def _loads_of(self, pod: Pod) -> dict[str, Load]:
        charge = charge_of(pod, self._vendors)
        loads = loads_by_card(charge.picks if charge else ())
        return {seat.card_id: load for seat, load in loads.items() if seat.vendor is self._vendor}


def _check_share(pick: Pick, siblings: Sequence[Pick], ask: Ask, card: Card) -> None:
    if sum(each.card_id == card.id for each in siblings) > 1:
        raise HamiError(f"its grant names {card.id} twice")
    # Other schedulers do not round up to the node's chunk.
    least = ask.amounts.memory or max(card.memory * ask.amounts.percent // 100, 1)
    most, cores = ask.memory_on(card), ask.cores_on(card)
    if not (min(least, most) <= pick.load.memory <= most and pick.load.cores == cores):
        given = f"memory {pick.load.memory} and cores {pick.load.cores}"
        raise HamiError(f"its grant gives {given} of {card.id}, but it asks for memory {most} and cores {cores}")


def _check_room(card: Card, own: Load, others: Sequence[Load], ask: Ask) -> None:
    if not card.healthy:
        raise NoRoom(f"{card.id} is unhealthy")
    taken = sum(others, Load())
    if own.mask:  # hardware keeps instances apart, and their rounded cores may sum to over 100
        if own.mask & taken.mask:
            raise NoRoom(f"its MIG instance on {card.id} overlaps another pod's")
        return
    for what, wanted, used, limit in (
        ("shares", own.slots, taken.slots, card.slots),
        ("memory", own.memory, taken.memory, card.memory),
        ("cores", own.cores, taken.cores, ask.core_budget_on(card)),
    ):
        if wanted and used + wanted > limit:
            raise NoRoom(f"its grant takes {wanted} {what} of {card.id}, where {used} of {limit} are in use")
