"""The inventory that a node publishes for each vendor, as JSON or as `:`-separated records."""

from collections.abc import Iterable
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Model
from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.wire.keys import is_true
from hami_sdk.wire.slots import read_count

T = TypeVar("T")
Count = Annotated[int, Meta(ge=0, le=INT32_MAX)]
MAX_ANNOTATION = 256 * 1024  # The API server has this limit too, but a simulation's nodes have not been through it.

# Keys of `custominfo` that our own plugins write.
LOCK_FREE = "lockFree"  # If true, the node finds the pod being admitted without HAMi's node lock.
MEMORY_CHUNK = "memoryFactor"  # The node hands out memory in whole multiples of this many MiB.


class MigPlacement(Struct, frozen=True):
    """The slices of a card that one MIG instance covers."""

    start: Annotated[int, Meta(ge=0, le=31)]
    size: Annotated[int, Meta(ge=1, le=31)]

    @property
    def mask(self) -> int:
        return ((1 << self.size) - 1) << self.start


class MigProfile(Struct, rename="camel", frozen=True):
    """One size of MIG instance, and where on the card it can go."""

    name: str
    memory: Count = field(name="memoryMB", default=0)
    core: Count = 0
    slice_count: Count = 0
    placements: Annotated[tuple[MigPlacement, ...], Meta(max_length=32)] = ()


class CardRecord(Model):
    """Zero values are left out on the wire, so a card with no `health` is unhealthy."""

    id: str
    index: Count = 0
    slots: Count = field(name="count", default=0)  # The card takes at most this many shares.
    memory: Count = field(name="devmem", default=0)  # MiB
    cores: Count = field(name="devcore", default=0)
    model: str = field(name="type", default="")
    numa: Annotated[int, Meta(ge=-1, le=INT32_MAX)] = 0
    mode: str = ""
    mig_profiles: Annotated[tuple[MigProfile, ...], Meta(max_length=64)] | None = None
    healthy: bool = field(name="health", default=False)
    custom: dict[str, Any] | None = field(name="custominfo", default=None)

    def info(self, key: str) -> Any:
        return self.custom.get(key) if self.custom else None


def _check_length(text: str) -> None:
    if len(text) > MAX_ANNOTATION:
        raise WireError(f"it is longer than the limit of {MAX_ANNOTATION // 1024} KiB")


def decode_json(text: str, shape: type[T]) -> T:
    _check_length(text)
    try:
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise WireError(str(error)) from error


def encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def decode_json_inventory(text: str) -> list[CardRecord]:
    if text.startswith("GPU-") and text.rstrip().endswith(":"):
        # That plugin reads grants in another way, so a pod placed there could get the share of another container.
        raise WireError("it is from HAMi v2.7 or earlier; upgrade the node's device plugin, or replace it with ours")
    return decode_json(text, list[CardRecord])


def encode_text_inventory(cards: Iterable[CardRecord]) -> str:
    return "".join(
        f"{c.id},{c.slots},{c.memory},{c.cores},{c.model},{c.numa},{str(c.healthy).lower()},{c.index},{c.mode}:"
        for c in cards
    )


def decode_text_inventory(text: str) -> list[CardRecord]:
    _check_length(text)
    if ":" not in text:
        raise WireError("it has no record ended by ':'")
    return [_decode_record(record) for record in text.split(":") if "," in record]


def _decode_record(record: str) -> CardRecord:
    fields = record.split(",")
    if len(fields) not in (7, 9):
        raise WireError(f"record {record[:120]!r} has {len(fields)} fields, not 7 or 9")
    card, slots, memory, cores, model, numa, health, index, mode = [*fields, "0", "hami-core"][:9]
    return CardRecord(
        id=card,
        index=read_count(index),
        slots=read_count(slots),
        memory=read_count(memory),
        cores=read_count(cores),
        model=model,
        numa=-1 if numa == "-1" else read_count(numa),
        mode=mode,
        healthy=is_true(health),
    )
