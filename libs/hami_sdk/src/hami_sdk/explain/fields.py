"""What a pod's owner can lower or drop: each amount, in the vendor's own unit, and each annotation that narrows it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from hami_sdk.admission.admit import Forbidden, make_admissible
from hami_sdk.explain.findings import Edit
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.model import pod_keys
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Container, Pod
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.request import MIB, Resource
from hami_sdk.model.text import comma_list
from hami_sdk.vendors.pod_request import ContainerRequest, PodRequest
from hami_sdk.wire.claims import CORES, MEMORY

_COUNT = "count"  # This is a field of a claim's request, like MEMORY and CORES.


class AdjustableField(NamedTuple):
    """A limit, a size in a claim or an annotation, as a whole number. For an annotation, 1 keeps it and 0 drops it."""

    place: str
    name: str
    key: str
    written: str
    asked: int  # This is the value with which the pod does not fit.
    request: ContainerRequest | None = None
    spelling: str = "{}"

    @property
    def is_count(self) -> bool:
        return self.request is not None and self.key in (self.request.vendor.count.name, _COUNT)

    @property
    def is_default_cores(self) -> bool:
        """True for cores that the pod's owner never asked for."""
        return self.request is not None and self.key == self.request.vendor.cores.name and not self.written

    def edit(self, value: int) -> Edit:
        after = self.spelling.format(value) if self.request else self.spelling
        return Edit(self.place, self.name, self.key, self.written, after)


FieldValues = Mapping[AdjustableField, int]


def adjustable_fields(pod: Pod, pod_request: PodRequest, context: ExplainContext) -> list[AdjustableField]:
    """Returns the fields, starting with those that an owner would least like to change."""
    quantities = [
        field
        for request in pod_request.requests
        for field in (_claim_fields(request, context) if request.claim else _quantity_fields(pod, request, context))
        if field.asked > 1
    ]
    annotations = [AdjustableField("annotation", "", key, value, 1, spelling="") for key, value in pod_request.options]
    if pod_request.policy.mutex:
        written = pod.metadata.annotations.get(pod_keys.CARD_POLICY, "")
        rest = ",".join(word for word in comma_list(written or context.policy.card) if word != "mutex")
        annotations.append(
            AdjustableField("annotation", "", pod_keys.CARD_POLICY, written, 1, spelling=rest or "spread")
        )
    counts = [field for field in quantities if field.is_count]
    defaults = [field for field in quantities if field.is_default_cores]
    amounts = [field for field in quantities if not (field.is_count or field.is_default_cores)]
    return counts + defaults + annotations + amounts


def _container(pod: Pod, name: str) -> Container:
    """Admission may add an init container, so a request's position need not hold for the pod as it was written."""
    return next(container for container in pod.containers if container.name == name)


def _quantity_fields(pod: Pod, request: ContainerRequest, context: ExplainContext) -> Iterator[AdjustableField]:
    vendor, container = request.vendor, _container(pod, request.container)

    def field(resource: Resource, asked: int, spelling: str = "{}") -> AdjustableField:
        written = container.amount(resource.name)
        return AdjustableField(
            "limit", container.name, resource.name, "" if written is None else str(written), asked, request, spelling
        )

    def value(resource: Resource) -> int:
        # The vendor did not need to read this resource, so it may be malformed.
        with suppress(ErrInvalidDeviceRequest):
            return int(resource.value(container) or 0)
        return 0

    others = [resource for resource in vendor.more_resources if resource.sizes_share and value(resource)]
    memory, table = vendor.memory, context.ledger.tables.get(vendor.device_pool)
    yield field(vendor.count, value(vendor.count))
    if memory.takes_bytes and value(memory) and not str(container.amount(memory.name)).isdecimal():
        yield field(memory, value(memory) // MIB, "{}Mi")
    elif value(memory):
        yield field(memory, value(memory))
    elif memory.name and table is not None and not others and (request.quantities.memory or request.quantities.percent):
        # A slice with all of a card's memory may fit where a whole card does not, since it needs no cores.
        too_much = request.quantities.memory or int(table.memory.max(initial=0)) + 1
        yield field(memory, -(-too_much // memory.unit))
    yield from (field(resource, value(resource)) for resource in others)
    if vendor.cores.name:
        yield field(vendor.cores, value(vendor.cores) or request.quantities.cores)


def _claim_fields(request: ContainerRequest, context: ExplainContext) -> Iterator[AdjustableField]:
    name, quantities, table = (
        _name_in_claim(request),
        request.quantities,
        context.ledger.tables.get(request.vendor.device_pool),
    )
    yield AdjustableField("claim", name, _COUNT, str(quantities.count), quantities.count, request)
    if table is not None:
        too_much = quantities.memory or int(table.memory.max(initial=0)) + 1
        written = f"{quantities.memory}Mi" if quantities.memory else ""
        yield AdjustableField("claim", name, MEMORY, written, too_much, request, "{}Mi")
    yield AdjustableField("claim", name, CORES, str(quantities.cores), quantities.cores, request)


def _name_in_claim(request: ContainerRequest) -> str:
    return f"{request.claim.claim}/{request.claim.request}" if request.claim else ""


def _with_claim_values(pod_request: PodRequest, field_values: FieldValues) -> PodRequest:
    """A claim is no part of the pod, so its values are changed in the request that was read from it."""

    def changed(request: ContainerRequest) -> ContainerRequest:
        own = (field for field in field_values if field.place == "claim" and field.name == _name_in_claim(request))
        return replace(
            request, quantities=replace(request.quantities, **{each.key: field_values[each] for each in own})
        )

    return replace(pod_request, requests=tuple(map(changed, pod_request.requests)))


class Variant(NamedTuple):
    """A changed pod's request, and the edits that lead to it."""

    edits: list[Edit]
    pod_request: PodRequest


def variant(pod: Pod, field_values: FieldValues, context: ExplainContext) -> Variant | None:
    """Returns the pod as it would be admitted with those values, or None if it would be refused."""
    edits = [field.edit(value) for field, value in field_values.items()]
    # Some vendors write cores, or also memory, as a total over all cards, which must then shrink with their number.
    for totals in ((), ("cores",), ("cores", "memory")):
        companions = [
            edit
            for field in field_values
            if field.is_count and field.place == "limit"
            for edit in _scaled(pod, field, field_values, totals)
        ]
        if totals and not companions:
            continue
        changed = edited(pod, edits + companions)
        with suppress(ErrInvalidDeviceRequest, Forbidden):
            pod_request = make_admissible(PodEdit(changed), context.vendors, context.rules, context.policy)
            pod_request = pod_request or context.vendors.read_pod_request(changed, context.policy)
            return Variant(edits + companions, _with_claim_values(pod_request, field_values))
    return None


def _scaled(pod: Pod, count: AdjustableField, field_values: FieldValues, totals: tuple[str, ...]) -> Iterator[Edit]:
    assert count.request is not None
    container = _container(pod, count.name)
    for resource in (getattr(count.request.vendor, name) for name in totals):
        turned = any((field.name, field.key) == (count.name, resource.name) for field in field_values)
        if not turned and (total := resource.value(container)):
            scaled = str(total * field_values[count] // count.asked)
            yield Edit("limit", count.name, resource.name, str(container.amount(resource.name)), scaled)


def edited(pod: Pod, edits: list[Edit]) -> Pod:
    """Returns a copy of the pod with the edits made."""
    pod = msgspec.json.decode(msgspec.json.encode(pod), type=Pod)
    resources = {container.name: container.resources for container in pod.containers}
    for edit in (edit for edit in edits if edit.place != "claim"):
        if edit.place == "limit":
            resources[edit.name].limits[edit.key] = resources[edit.name].requests[edit.key] = edit.after
        elif edit.after:
            pod.metadata.annotations[edit.key] = edit.after
        else:
            pod.metadata.annotations.pop(edit.key, None)
    return pod
