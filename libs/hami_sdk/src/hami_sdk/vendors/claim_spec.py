"""Reads what one claim asks of our cards, and refuses by name what we do not support."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from hami_sdk.model.claims import DeviceConfig, DeviceConstraint, ExactRequest, ResourceClaim
from hami_sdk.model.errors import ErrInvalidDeviceRequest, WireError
from hami_sdk.model.quantity import INT32_MAX, NotAQuantity, Quantity, parse_quantity
from hami_sdk.model.request import MIB, DeviceQuantities
from hami_sdk.model.selector_cost import MAX_LENGTH, MAX_SELECTORS, check_selectors
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.device_classes import DeviceClasses, OwnClass
from hami_sdk.wire import keys
from hami_sdk.wire.claims import CORES, MEMORY, ShareSize
from hami_sdk.wire.inventory import decode_json

# The API server has these limits too, but a manifest that is being checked has not been through it.
MAX_DEVICES, MAX_ALTERNATIVES, _MAX_SELECTORS, _MAX_CONSTRAINTS = 32, 8, 32, 32
Capacities = dict[str, dict[str, Quantity]]  # The keys are the request and then the capacity.


class Alternative(NamedTuple):
    """One way to satisfy a request."""

    name: str  # It is the request's name, or `request/alternative` in a prioritized list.
    quantities: DeviceQuantities
    expressions: tuple[str, ...]  # A card must match all of these, which are its class's and its own.
    is_sized: bool  # It is False if neither the claim nor its class says how much it takes.


class AttributeConstraint(NamedTuple):
    """The cards of some requests must all have the same value of an attribute, or all have different ones."""

    attribute: str
    is_distinct: bool
    alternatives: frozenset[str]


class ParsedClaim(NamedTuple):
    """A claim for one vendor's cards."""

    vendor: Vendor
    requests: dict[str, list[Alternative]]  # Each request's alternatives are in order of preference.
    constraints: list[AttributeConstraint]


def parse_claim(claim: ResourceClaim, classes: DeviceClasses, shown_as: str) -> ParsedClaim | None:
    """Returns None for another driver's claim. Raises ErrInvalidDeviceRequest, with `shown_as` in its message."""
    devices = claim.spec.devices
    written = {name: each for request in devices.requests for name, each in request.alternatives.items()}
    found = {name: classes.find(each.device_class_name) for name, each in written.items()}
    own = {name: its_class for name, its_class in found.items() if its_class}
    if not own:
        return None
    try:
        vendor = _only_vendor(own, written)
        _check_lengths(claim)
        check_selector_text([claim])
        capacities = written_capacities(claim)
        requests = {
            request.name: [
                _alternative(name, each, own[name], devices.config, capacities.get(name, {}))
                for name, each in request.alternatives.items()
            ]
            for request in devices.requests
        }
        if (most := sum(max(each.quantities.count for each in own) for own in requests.values())) > MAX_DEVICES:
            raise _Unsupported(f"asks for {most} devices; Kubernetes' limit is {MAX_DEVICES}")
        return ParsedClaim(vendor, requests, [_constraint(each, written) for each in devices.constraints])
    except (_Unsupported, WireError) as error:
        raise ErrInvalidDeviceRequest(f"{shown_as} {error}") from None


def check_selector_text(claims: Iterable[ResourceClaim]) -> None:
    """Raises ErrInvalidDeviceRequest if there is too much to compile."""
    requests = (each for claim in claims for r in claim.spec.devices.requests for each in r.alternatives.values())
    distinct = {selector.cel.expression for request in requests for selector in request.selectors if selector.cel}
    if len(distinct) > MAX_SELECTORS or sum(map(len, distinct)) > MAX_LENGTH:
        raise ErrInvalidDeviceRequest(
            f"the claims of one pod may have at most {MAX_SELECTORS} different selectors, of {MAX_LENGTH} characters "
            "together"
        )


def written_capacities(claim: ResourceClaim) -> Capacities:
    """The webhook keeps a copy in an annotation, since the API server may drop the originals. Raises WireError."""
    in_spec = {
        name: each.capacity.requests
        for request in claim.spec.devices.requests
        for name, each in request.alternatives.items()
        if each.capacity and each.capacity.requests
    }
    if in_spec or not (copy := claim.metadata.annotations.get(keys.CLAIM_CAPACITY)):
        return in_spec
    try:
        return decode_json(copy, Capacities)
    except WireError as error:
        raise WireError(f"has an unreadable annotation {keys.CLAIM_CAPACITY}: {error}") from None


class _Unsupported(Exception):
    """Its message follows the claim's name."""


def _only_vendor(own: Mapping[str, OwnClass], written: Mapping[str, ExactRequest]) -> Vendor:
    vendor = next(iter(own.values())).vendor
    for name, each in written.items():
        if name not in own or own[name].vendor is not vendor:
            raise _Unsupported(
                f"mixes cards of {vendor.dra_driver} with the class {each.device_class_name[:253]}, which is not "
                f"supported: put request {name[:127]!r} in a claim of its own"
            )
    return vendor


def _check_lengths(claim: ResourceClaim) -> None:
    devices = claim.spec.devices
    if len(devices.requests) > MAX_DEVICES or len(devices.constraints) > _MAX_CONSTRAINTS:
        raise _Unsupported(f"has more than Kubernetes' limit of {MAX_DEVICES} requests or constraints")
    for request in devices.requests:
        if not 1 <= len(request.alternatives) <= MAX_ALTERNATIVES:
            raise _Unsupported(f"needs `exactly`, or 1 to {MAX_ALTERNATIVES} entries of `firstAvailable`, in a request")


def _alternative(
    name: str, written: ExactRequest, own: OwnClass, configs: Iterable[DeviceConfig], capacity: Mapping[str, Quantity]
) -> Alternative:
    where = f"in request {name[:127]!r}"
    if written.admin_access:
        raise _Unsupported(f"sets adminAccess {where}, which is not supported")
    if written.allocation_mode != "ExactCount":
        raise _Unsupported(f"sets allocationMode: {written.allocation_mode[:40]} {where}, which is not supported")
    if written.count < 1 or len(written.selectors) > _MAX_SELECTORS:
        raise _Unsupported(f"needs a count of 1 or more, and at most {_MAX_SELECTORS} selectors, {where}")
    expressions = []
    for selector in (*own.spec.selectors, *written.selectors):
        if selector.cel is None:
            raise _Unsupported(f"has a selector other than `cel` {where}, which is not supported")
        expressions.append(selector.cel.expression)
    if problem := check_selectors(expressions):
        raise _Unsupported(f"has selectors {where} that {problem}")
    driver = own.vendor.dra_driver
    applying = [each for each in (*own.spec.config, *configs) if _covers(each.requests, name)]
    sizes = [_size(each.opaque.parameters, where) for each in applying if each.opaque.driver == driver]
    amounts = {key.removeprefix(f"{driver}/"): amount for key, amount in capacity.items()}
    if unknown := sorted(amounts.keys() - {MEMORY, CORES}):
        raise _Unsupported(f"asks for the capacity {unknown[0][:80]!r} {where}; a card has {MEMORY} and {CORES}")
    # Under `capacity` the cores default to all, as with HAMi's driver. In config they default as beside gpumem.
    memory, cores = None, None
    for size in sizes:
        memory = memory if size.memory is None else size.memory
        cores = cores if size.cores is None else size.cores
    if cores is None and memory is not None:
        cores = own.vendor.default_cores
    quantities = _quantities(written.count, amounts.get(MEMORY, memory), amounts.get(CORES, cores), where)
    return Alternative(name, quantities, tuple(expressions), bool(sizes or amounts))


def _covers(named: tuple[str, ...], alternative: str) -> bool:
    return not named or alternative in named or alternative.partition("/")[0] in named


def _size(parameters: object, where: str) -> ShareSize:
    try:
        size = msgspec.convert(parameters, ShareSize)
    except msgspec.ValidationError as error:
        raise _Unsupported(f"has config {where} that takes only {MEMORY} and {CORES}: {str(error)[:200]}") from None
    if size.kind != ShareSize().kind:
        raise _Unsupported(f"has config of the kind {size.kind[:80]!r} {where}; only Share is supported")
    return size


def _quantities(count: int, memory: Quantity | None, cores: Quantity | None, where: str) -> DeviceQuantities:
    try:
        in_bytes = None if memory is None else parse_quantity(memory)
        percent = 100 if cores is None else parse_quantity(cores)
    except NotAQuantity as error:
        raise _Unsupported(f"has a size {where} that cannot be read: {error}") from None
    if in_bytes is not None and not MIB <= in_bytes <= INT32_MAX * MIB:
        hint = f"; the unit is a byte, so for MiB write {in_bytes}Mi" if 1 <= in_bytes < MIB else ""
        raise _Unsupported(f"asks for {MEMORY}: {str(memory)[:40]} {where}, which must be from 1Mi to a card's{hint}")
    if not 0 <= percent <= 100:
        raise _Unsupported(f"asks for {CORES}: {str(cores)[:40]} {where}, which must be from 0 to 100")
    return DeviceQuantities(count, -(-in_bytes // MIB) if in_bytes else 0, cores=math.ceil(percent))


def _constraint(written: DeviceConstraint, alternatives: Iterable[str]) -> AttributeConstraint:
    if not (attribute := written.match_attribute or written.distinct_attribute):
        raise _Unsupported("has a constraint other than matchAttribute and distinctAttribute, which is not supported")
    covered = frozenset(name for name in alternatives if _covers(written.requests, name))
    return AttributeConstraint(attribute, not written.match_attribute, covered)
