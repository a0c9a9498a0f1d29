"""The cards that nodes offer to claims, and which of them each set of selectors matches."""

import sys
from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from hami_sdk.dra import cel_library
from hami_sdk.dra.selectors import SelectorFailed, compile_selector
from hami_sdk.engine.ledger.columns import Column
from hami_sdk.model.claims import Attribute, ResourceSlice, SliceDevice
from hami_sdk.model.quantity import parse_quantity
from hami_sdk.model.request import MIB
from hami_sdk.model.steps import Steps
from hami_sdk.vendors.cards import card_key
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.claims import CARD_ID, MEMORY, KnownDevice

_UNKNOWN, _MATCHES, _FAILS = range(3)
_NO_DEVICE = 0  # This number stands for every card that no slice lists.
_SELECTIONS_KEPT = 128  # So many outlive the pods that asked for them.
_DEVICES_PER_STEP = 500  # This is for devices whose result is known from another device.
_MAX_RESULTS_KEPT = 1024
Field = tuple[str, str, str]  # These are `attributes` or `capacity`, a domain and a name.


class Device(NamedTuple):
    """One card, as its node's ResourceSlice describes it."""

    key: int  # This is the `key` of its card in the ledger.
    node: str
    pool: str
    name: str
    card: str
    memory: int  # MiB
    is_shareable: bool  # It is False if the API server drops what concerns consumable capacity.
    fields: tuple[Field, ...]  # Devices of one kind share this tuple.
    values: tuple[Hashable, ...]  # These are the fields' values as selectors see them.


class DeviceIndex:
    """One driver's devices. Each has a *number*, which is its place in the arrays of the selections."""

    def __init__(self, vendor: Vendor) -> None:
        self.vendor = vendor
        self.devices: list[Device | None] = [None]
        self.memory = np.zeros(1, np.int64)
        self.is_listed = np.zeros(1, bool)
        self._number_of: dict[int, int] = {}  # The key is the card's.
        self._free_numbers: list[int] = []
        self._by_slice: dict[str, list[int]] = {}
        self._by_name: dict[tuple[str, str], Device] = {}  # The key is the pool and the device's name.
        self._shared: dict[Hashable, Any] = {}
        self._selections: WeakValueDictionary[tuple[str, ...], Selection] = WeakValueDictionary()
        self._recent: deque[Selection] = deque(maxlen=_SELECTIONS_KEPT)
        self._numbers_of_table: tuple[Column, NDArray[np.intp]] | None = None
        self.drops_capacity = False  # It is True if the latest slice shows that DRAConsumableCapacity is off.

    def put(self, resource_slice: ResourceSlice) -> set[str]:
        """Returns the nodes whose devices have changed."""
        nodes, spec = self.drop(resource_slice.metadata.name), resource_slice.spec
        numbers = self._by_slice[resource_slice.metadata.name] = []
        for listed in spec.devices:
            if device := self._read(listed, spec.node_name, spec.pool.name):
                numbers.append(number := self._free_numbers.pop() if self._free_numbers else self._add_numbers())
                self.devices[number], self.memory[number], self._number_of[device.key] = device, device.memory, number
                self._by_name[device.pool, device.name], self.drops_capacity = device, not device.is_shareable
        self.is_listed[numbers] = True
        self._note_change(numbers, _UNKNOWN)
        return nodes | {spec.node_name}

    def drop(self, slice_name: str) -> set[str]:
        """Returns the nodes whose devices have changed."""
        numbers, nodes = self._by_slice.pop(slice_name, []), set()
        for number in numbers:
            device, self.devices[number] = self.devices[number], None
            assert device is not None
            nodes.add(device.node)
            if self._number_of.get(device.key) == number:  # A newer slice may list the card too.
                del self._number_of[device.key]
            if self._by_name.get((device.pool, device.name)) is device:
                del self._by_name[device.pool, device.name]
        self._free_numbers += numbers
        self.is_listed[numbers] = False
        self._note_change(numbers, _FAILS)
        return nodes

    def of_card(self, key: int) -> Device | None:
        return self.devices[self._number_of.get(key, _NO_DEVICE)]

    def named(self, pool: str, name: str) -> KnownDevice | None:
        device = self._by_name.get((pool, name))
        return device and KnownDevice(device.card, device.memory)

    def numbers(self, keys: Column) -> Column:
        """Returns the number of one card, or of each card in a table."""
        if not isinstance(keys, np.ndarray):
            return self._number_of.get(keys, _NO_DEVICE)
        if self._numbers_of_table is None or not np.array_equal(self._numbers_of_table[0], keys):
            numbers = [self._number_of.get(key, _NO_DEVICE) for key in keys.ravel().tolist()]
            self._numbers_of_table = keys.copy(), np.array(numbers, np.intp).reshape(keys.shape)
        return self._numbers_of_table[1]

    def select(self, expressions: tuple[str, ...]) -> "Selection":
        """Raises ErrInvalidDeviceRequest."""
        if (selection := self._selections.get(expressions)) is None:
            selection = self._selections[expressions] = Selection(self, expressions)
            self._recent.append(selection)
        return selection

    def _add_numbers(self) -> int:
        """Returns one of the new numbers. The others are free."""
        first, count = len(self.devices), len(self.devices) // 4 + 16
        self.devices += [None] * count
        self.memory, self.is_listed = np.pad(self.memory, (0, count)), np.pad(self.is_listed, (0, count))
        self._free_numbers += reversed(range(first + 1, first + count))
        for selection in self._selections.values():
            selection.results = np.pad(selection.results, (0, count), constant_values=_FAILS)
        return first

    def _note_change(self, numbers: list[int], result: int) -> None:
        if numbers:
            self._numbers_of_table = None
            for selection in self._selections.values():
                selection.results[numbers] = result

    def _read(self, listed: SliceDevice, node: str, pool: str) -> Device | None:
        """Returns None for a device that is no card of a node."""
        driver = self.vendor.dra_driver
        values: dict[Field, Hashable] = {}
        for name, attribute in listed.attributes.items():
            with suppress(ValueError):
                values[_field("attributes", name, driver)] = _value(attribute)
        for name, capacity in listed.capacity.items():
            values[_field("capacity", name, driver)] = cel_library.quantity(capacity.value)
        card = values.get(("attributes", driver, CARD_ID))
        if not (node and isinstance(card, str)):
            return None
        memory = int(parse_quantity(listed.capacity[MEMORY].value) // MIB) if MEMORY in listed.capacity else 0
        fields = self._shared.setdefault(tuple(values), tuple(values))
        identity = card_key(node, self.vendor.word, card), node, pool, listed.name, card
        return Device(*identity, memory, listed.allow_multiple_allocations, fields, tuple(values.values()))


class Selection:
    """The cards that match some selectors. It follows the index, and judges each device only when it is asked to."""

    def __init__(self, index: DeviceIndex, expressions: tuple[str, ...]) -> None:
        self._index, self._selectors = index, [compile_selector(expression) for expression in expressions]
        self.results = np.where(index.is_listed, np.int8(_UNKNOWN), np.int8(_FAILS))
        self._fields_read: dict[tuple[Field, ...], list[int]] = {}
        self._result_of: dict[Hashable, int] = {}  # Devices that agree in all that the selectors read share a result.
        self._evaluations = 0
        self.error = ""  # A selector gave this error for some device, which therefore does not match.

    @property
    def is_complete(self) -> bool:
        return bool(self.results.all())

    def complete(self) -> Steps[None]:
        while len(unknown := np.flatnonzero(self.results == _UNKNOWN)):
            for count, number in enumerate(unknown.tolist(), start=1):
                evaluations = self._evaluations
                self._judge(number)
                if self._evaluations != evaluations or count % _DEVICES_PER_STEP == 0:
                    yield

    def excludes(self, keys: Column) -> Column:
        numbers = self._index.numbers(keys)
        return self.results[numbers] == _FAILS if isinstance(numbers, np.ndarray) else self._judge(numbers) == _FAILS

    def has_card_with(self, memory: int) -> bool:
        return bool(((self.results != _FAILS) & (self._index.memory >= memory)).any())

    def attribute(self, key: int, name: str) -> Hashable:
        device, field = self._index.of_card(key), _field("attributes", name, self._index.vendor.dra_driver)
        return device.values[device.fields.index(field)] if device and field in device.fields else None

    def _judge(self, number: int) -> int:
        if self.results[number] == _UNKNOWN and (device := self._index.devices[number]):
            if (read := self._fields_read.get(device.fields)) is None:
                read = self._fields_read[device.fields] = [
                    place
                    for place, (_, _, name) in enumerate(device.fields)
                    if any(selector.may_read(name) for selector in self._selectors)
                ]
            inputs = id(device.fields), *(device.values[place] for place in read)
            if (result := self._result_of.get(inputs)) is None:
                if len(self._result_of) >= _MAX_RESULTS_KEPT:
                    self._result_of.clear()
                result = self._result_of[inputs] = self._evaluate(device)
            self.results[number] = result
        return int(self.results[number])

    def _evaluate(self, device: Device) -> int:
        self._evaluations += 1
        variable: dict[str, Any] = {"driver": self._index.vendor.dra_driver, "attributes": {}, "capacity": {}}
        for (kind, domain, name), value in zip(device.fields, device.values, strict=True):
            variable[kind].setdefault(domain, {})[name] = value
        try:
            return _MATCHES if all(selector.matches(variable) for selector in self._selectors) else _FAILS
        except SelectorFailed as error:
            self.error = str(error)
            return _FAILS


def _field(kind: str, qualified_name: str, driver: str) -> Field:
    domain, _, name = qualified_name.rpartition("/")
    return kind, domain or driver, name


def _value(attribute: Attribute) -> Hashable:
    """Raises ValueError."""
    if attribute.version is not None:
        return cel_library.semver(attribute.version)
    if attribute.string is not None:
        return sys.intern(attribute.string)
    if attribute.number is None and attribute.flag is None:
        raise ValueError("it has a kind of value that is newer than this release")
    return attribute.flag if attribute.number is None else attribute.number
