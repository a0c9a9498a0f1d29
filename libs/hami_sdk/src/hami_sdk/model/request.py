"""What one container requests of one vendor. A request is none, valid (`DeviceQuantities`) or invalid (an error)."""

import math
from collections.abc import Hashable
from enum import Enum
from fractions import Fraction
from typing import NamedTuple

from msgspec import Struct

from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Container, Pod
from hami_sdk.model.quantity import INT32_MAX, parse_quantity

MIB = 2**20
# No card has this many MiB. An amount such as `512Mi` or `1G` is larger, and was meant as bytes.
_MAX_MEMORY_WRITTEN = MIB - 1


class Role(Enum):
    """When a container runs. Containers are fitted in this order, so that each sees all that runs beside it."""

    SIDECAR = 0
    INIT = 1
    APP = 2

    @classmethod
    def at(cls, pod: Pod, position: int) -> "Role":
        inits = pod.spec.init_containers
        if position >= len(inits):
            return cls.APP
        return cls.SIDECAR if inits[position].restart_policy == "Always" else cls.INIT


class Resource(NamedTuple):
    """An extended resource and the values it accepts. With an empty name, no container has it."""

    name: str
    minimum: int = 0
    maximum: int = INT32_MAX
    unit: int = 0  # MiB per unit, for memory
    managed: bool = True  # False if the kubelet really has it, so that kube-scheduler must go on checking it
    takes_bytes: bool = False  # If true, a value such as `16Gi` is no mistake.
    sizes_share: bool = True  # False if it alone asks for no device
    percent_name: str = ""  # For a count of cards, this names the resource that asks for a part of one.

    @classmethod
    def memory(cls, name: str, unit: int = 1, *, managed: bool = True) -> "Resource":
        unit = max(unit, 1)
        return cls(name, 0, min(INT32_MAX // unit, _MAX_MEMORY_WRITTEN), unit, managed)

    @classmethod
    def percent(cls, name: str, *, minimum: int = 0, managed: bool = True) -> "Resource":
        return cls(name, minimum, 100, 0, managed)

    def value(self, container: Container) -> int | Fraction | None:
        """The exact number that the container wrote, whatever its range."""
        if (quantity := container.amount(self.name)) is None:
            return None
        try:
            return parse_quantity(quantity)
        except ValueError:
            raise self.out_of_range(container) from None

    def read(self, container: Container) -> int | None:
        """The number that the container wrote, or None if it wrote none. Raises if it is out of range."""
        value = self.value(container)
        if value is None or (isinstance(value, int) and self.minimum <= value <= self.maximum):
            return value
        raise self.out_of_range(container)

    def read_per_card(self, container: Container, cards: int) -> int | None:
        """For a resource that is written as the total over all cards."""
        total = self._replace(maximum=min(self.maximum * cards, INT32_MAX // (self.unit or 1))).read(container)
        if total is not None and total % cards:
            raise self.invalid(container, f"is a total, and does not divide evenly among {cards} cards")
        return total and total // cards

    def out_of_range(self, container: Container) -> ErrInvalidDeviceRequest:
        rule = f"must be a whole number from {self.minimum} to {self.maximum}"
        hint = self.unit_hint(container) or self._fraction_hint(container)
        return self.invalid(container, f"{rule}; {hint}" if hint else rule)

    def _fraction_hint(self, container: Container) -> str:
        """For a count such as `0.5`: how to ask for that much."""
        try:
            cards = parse_quantity(container.amount(self.name) or 0)
        except ValueError:
            return ""
        if not (self.percent_name and 0 < cards < self.maximum):
            return ""
        count = math.ceil(cards)
        percent = math.ceil(100 * Fraction(cards) / count)
        return f"for a part of a card, write {self.name}: {count} and {self.percent_name}: {percent}"

    def invalid(self, container: Container, rule: str) -> ErrInvalidDeviceRequest:
        written = str(container.amount(self.name))[:40]
        return ErrInvalidDeviceRequest(f"container {container.name!r} asks for {self.name}: {written}, which {rule}")

    def unit_hint(self, container: Container) -> str:
        """For memory written as bytes, as in `16Gi`: what was meant."""
        written = str(container.amount(self.name))
        if self.takes_bytes or not (self.unit and written.endswith(("Mi", "Gi", "M", "G"))):
            return ""
        unit = "MiB" if self.unit == 1 else f"{self.unit} MiB"
        try:
            return f"the unit is {unit}, so for {written} write {-(-parse_quantity(written) // (MIB * self.unit))}"
        except ValueError:
            return f"the unit is {unit}"


NO_RESOURCE = Resource("")


class DeviceQuantities(Struct, frozen=True, gc=False):
    """How many cards one container requests, and how much of each."""

    count: int
    memory: int = 0  # MiB on each card; if 0, `percent` of each card
    percent: int = 100
    cores: int = 0  # This is for each card, on the vendor's scale.
    detail: Hashable = None  # This holds anything else that the vendor needs.

    @property
    def whole_cards(self) -> bool:
        return not self.memory and self.percent == 100

    @property
    def size(self) -> tuple[int, ...]:
        """A request with a greater one is likely to be harder to fit."""
        return self.whole_cards, self.cores >= 100, self.memory, self.percent, self.cores, self.count
