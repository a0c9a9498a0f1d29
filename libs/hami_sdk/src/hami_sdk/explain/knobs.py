"""What a pod's owner can turn down: each amount, in the vendor's own unit, and each annotation that narrows it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from hami_sdk.admission.admit import Forbidden, make_admissible
from hami_sdk.explain.findings import Edit
from hami_sdk.explain.trials import World
from hami_sdk.model.demand import Demand
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.request import MIB, Request, Resource
from hami_sdk.wire import keys


class Knob(NamedTuple):
    """It has a whole number as its value. For an annotation, 1 keeps it and 0 gives it up."""

    place: str
    name: str
    key: str
    written: str
    asked: int  # the value that does not fit
    request: Request | None = None
    spelling: str = "{}"

    @property
    def is_count(self) -> bool:
        return self.request is not None and self.key == self.request.vendor.count.name

    def edit(self, value: int) -> Edit:
        after = self.spelling.format(value) if self.request else self.spelling
        return Edit(self.place, self.name, self.key, self.written, after)


Settings = Mapping[Knob, int]


def knobs_of(pod: Pod, demand: Demand, world: World) -> list[Knob]:
    """Those that an owner would least like to turn come first."""
    amounts = [knob for request in demand.requests for knob in _amounts(pod, request, world) if knob.asked > 1]
    annotations = [Knob("annotation", "", key, value, 1, spelling="") for key, value in demand.options]
    if demand.policy.mutex:
        written = pod.metadata.annotations.get(keys.CARD_POLICY, "")
        rest = ",".join(word for word in keys.comma_list(written or world.policy.card) if word != "mutex")
        annotations.append(Knob("annotation", "", keys.CARD_POLICY, written, 1, spelling=rest or "spread"))
    return [knob for knob in amounts if knob.is_count] + annotations + [knob for knob in amounts if not knob.is_count]


def _amounts(pod: Pod, request: Request, world: World) -> Iterator[Knob]:
    vendor, container = request.vendor, pod.containers[request.position]

    def knob(resource: Resource, asked: int, spelling: str = "{}") -> Knob:
        written = container.amount(resource.name)
        return Knob(
            "limit", container.name, resource.name, "" if written is None else str(written), asked, request, spelling
        )

    def value(resource: Resource) -> int:
        with suppress(ErrInvalidDeviceRequest):  # in a resource that the vendor did not need to read
            return int(resource.value(container) or 0)
        return 0

    others = [resource for resource in vendor.more_resources if resource.sizes_share and value(resource)]
    memory, table = vendor.memory, world.ledger.tables.get(vendor.family)
    yield knob(vendor.count, value(vendor.count))
    if memory.takes_bytes and value(memory) and not str(container.amount(memory.name)).isdecimal():
        yield knob(memory, value(memory) // MIB, "{}Mi")
    elif value(memory):
        yield knob(memory, value(memory))
    elif memory.name and table is not None and not others and (request.amounts.memory or request.amounts.percent):
        yield knob(memory, -(-(request.amounts.memory or int(table.memory.max(initial=0))) // memory.unit))
    yield from (knob(resource, value(resource)) for resource in others)
    if vendor.cores.name:
        yield knob(vendor.cores, value(vendor.cores) or request.amounts.cores)


class Variant(NamedTuple):
    edits: list[Edit]
    demand: Demand


def variant(pod: Pod, settings: Settings, world: World) -> Variant | None:
    """The pod as it would be admitted with those settings, or None if it would be refused."""
    edits = [knob.edit(value) for knob, value in settings.items()]
    # Some vendors write cores, or also memory, as a total over all cards, which must then shrink with their number.
    for totals in ((), ("cores",), ("cores", "memory")):
        companions = [edit for knob in settings if knob.is_count for edit in _scaled(pod, knob, settings, totals)]
        if totals and not companions:
            continue
        changed = edited(pod, edits + companions)
        with suppress(ErrInvalidDeviceRequest, Forbidden):
            demand = make_admissible(PodEdit(changed), world.vendors, world.rules, world.policy)
            return Variant(edits + companions, demand or world.vendors.demand(changed, world.policy))
    return None


def _scaled(pod: Pod, count: Knob, settings: Settings, totals: tuple[str, ...]) -> Iterator[Edit]:
    assert count.request is not None
    container = pod.containers[count.request.position]
    for resource in (getattr(count.request.vendor, name) for name in totals):
        turned = any((knob.name, knob.key) == (count.name, resource.name) for knob in settings)
        if not turned and (total := resource.value(container)):
            scaled = str(total * settings[count] // count.asked)
            yield Edit("limit", count.name, resource.name, str(container.amount(resource.name)), scaled)


def edited(pod: Pod, edits: list[Edit]) -> Pod:
    """A copy."""
    pod = msgspec.json.decode(msgspec.json.encode(pod), type=Pod)
    for edit in edits:
        if edit.place == "limit":
            container = next(container for container in pod.containers if container.name == edit.name)
            PodEdit(pod).set_resource(container, edit.key, edit.after)
        elif edit.after:
            pod.metadata.annotations[edit.key] = edit.after
        else:
            pod.metadata.annotations.pop(edit.key, None)
    return pod
