"""What a pod takes from cards and from its namespace's quota."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from hami_sdk.engine.cards import NO_LOAD, Load
from hami_sdk.model.demand import Scope
from hami_sdk.model.request import Role

if TYPE_CHECKING:
    from hami_sdk.vendors.base import Vendor


class Pick(Struct, frozen=True, gc=False):
    """One container's share of one card."""

    vendor: "Vendor"
    position: int
    role: Role
    node: str  # where the card is
    card_id: str
    load: Load


class Seat(NamedTuple):
    vendor: "Vendor"
    node: str
    card_id: str


def peak(loads: Iterable[tuple[Role, Load]]) -> Load:
    """The most in use at one time: the sidecars, beside either the largest init container or all app containers."""
    sidecars = inits = apps = NO_LOAD
    for role, load in loads:
        if role is Role.APP:
            apps += load
        elif role is Role.INIT:
            inits |= load
        else:
            sidecars += load
    return sidecars + (inits | apps)


def loads_by_card(picks: Iterable[Pick]) -> dict[Seat, Load]:
    # A container may have several shares of one card (MIG instances), which it uses at once.
    containers: dict[Seat, dict[int, tuple[Role, Load]]] = {}
    for pick in picks:
        on_card = containers.setdefault(Seat(pick.vendor, pick.node, pick.card_id), {})
        _, so_far = on_card.get(pick.position, (pick.role, NO_LOAD))
        on_card[pick.position] = (pick.role, so_far + pick.load)
    return {seat: peak(on_card.values()) for seat, on_card in containers.items()}


class Charge(Struct, frozen=True, gc=False):
    name: str
    scope: Scope
    node: str
    picks: tuple[Pick, ...]
    unreadable: tuple[tuple["Vendor", str], ...] = ()  # grants whose size is unknown, each with the cause

    @property
    def nodes(self) -> set[str]:
        return {self.node, *(pick.node for pick in self.picks)}
