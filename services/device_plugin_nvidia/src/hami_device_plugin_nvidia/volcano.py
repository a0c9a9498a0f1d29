"""The resources that Volcano counts. A unit of memory is one listed device, so the list's limit bounds it."""

import base64
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from hami_sdk.config.reader import convert_document, load_document
from hami_sdk.config.sections import NvidiaSection
from hami_sdk.model.errors import ConfigError
from hami_sdk.plugin.driver import Offer, Reply, Units
from hami_sdk.plugin.listing import LIST_LIMIT, entry_bytes
from hami_sdk.plugin.volcano import VolcanoGpu
from hami_sdk.service.settings import read_config_file
from hami_sdk.wire.inventory import CardRecord

_MAX_UNITS = LIST_LIMIT // entry_bytes("four")


class _File(Struct):
    nvidia: dict[str, Any]


def read_section(path: str) -> NvidiaSection:
    """Volcano's `nvidia` section is HAMi's, with another name for the factor and with MIG geometries."""
    section = convert_document(load_document(read_config_file(path), path), _File, path).nvidia
    section.pop("knownMigGeometries", None)
    section["memoryFactor"] = section.pop("gpuMemoryFactor", 1)
    return convert_document(section, NvidiaSection, f"{path}, section nvidia")


def in_units(cards: Sequence[CardRecord], factor: int) -> list[CardRecord]:
    """The cards as Volcano's inventory has them. Raises ConfigError."""

    def fits(unit: int) -> bool:
        return sum(card.memory // unit for card in cards) <= _MAX_UNITS

    if not fits(factor):
        total = sum(card.memory for card in cards)
        smallest = next(filter(fits, count(max(total // (_MAX_UNITS + len(cards)), factor))))
        raise ConfigError(
            f"with a memory factor of {factor}, this node's {total} MiB are more devices than the kubelet can be told "
            f"of; the smallest that works is {smallest}: set `memoryfactor` in its nodeconfig, or --gpu-memory-factor"
        )
    return [replace(card, memory=card.memory // factor, custom=None) for card in cards]


def counted_offers(cards: Sequence[CardRecord]) -> list[Offer]:
    """The kubelet only counts these. Volcano places no pod that asks for a resource which the node lacks."""
    offers = []
    for resource, kind, amounts in (
        (VolcanoGpu.memory.name, "memory", tuple((card.id, card.memory) for card in cards)),
        (VolcanoGpu.cores.name, "core", tuple((card.id, card.cores) for card in cards)),
        (VolcanoGpu.percent.name, "percentage", tuple((card.id, 100) for card in cards)),
    ):
        units = [Units(card.id, ids, card.healthy) for card, ids in zip(cards, _ids(kind, amounts), strict=True)]
        offers.append(Offer(resource, f"vgpu-{kind}.sock", units, direct=lambda _: Reply()))
    return offers


@lru_cache(maxsize=2)
def _ids(kind: str, amounts: tuple[tuple[str, int], ...]) -> list[Sequence[str]]:
    """Those of Volcano's own plugin where they fit, as the kubelet remembers them for running pods. Else short ones."""
    if sum(amount * entry_bytes(f"{card}-{kind}-{amount}") for card, amount in amounts) <= LIST_LIMIT:
        return [[f"{card}-{kind}-{unit}" for unit in range(amount)] for card, amount in amounts]
    if sum(amount for _, amount in amounts) > _MAX_UNITS:
        raise ConfigError(f"the cards have more units of {kind} than the kubelet can be told of ({_MAX_UNITS})")
    serial = (base64.urlsafe_b64encode(number.to_bytes(3)).decode() for number in count())
    return [[next(serial) for _ in range(amount)] for _, amount in amounts]
