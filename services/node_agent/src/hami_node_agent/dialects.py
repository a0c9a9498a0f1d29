"""The annotations in which a scheduler and the node talk: HAMi's for every vendor, and Volcano's for its GPUs."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hami_sdk.config.sections import DeviceConfig
from hami_sdk.model.objects import Pod
from hami_sdk.plugin.volcano import VolcanoGpu
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire import keys
from hami_sdk.wire.inventory import (
    LOCK_FREE,
    CardRecord,
    decode_text_inventory,
    encode_json,
    encode_text_inventory,
)


class Dialect(NamedTuple):
    """The annotations in which one scheduler records a pod's node and the phase of its bind."""

    node_key: str
    phase_key: str
    when_served: Mapping[str, str]

    def phase(self, pod: Pod) -> str:
        return pod.metadata.annotations.get(self.phase_key, "")


HAMI = Dialect(keys.ASSIGNED_NODE, keys.BIND_PHASE, {})
VOLCANO = Dialect("volcano.sh/vgpu-node", "volcano.sh/bind-phase", {"volcano.sh/vgpu-time": str(2**64 - 1)})


def dialect_of(vendor: Vendor) -> Dialect:
    return VOLCANO if isinstance(vendor, VolcanoGpu) else HAMI


def known_vendors(config: DeviceConfig) -> Vendors:
    """Every vendor that a plugin could speak for, whichever the scheduler has turned on."""
    if section := config.vnpus:  # Volcano's config has no key for the cores' resource: it always spells it so
        chips = (
            replace(c, resource_core_name=c.resource_core_name or f"{c.resource_name}-core") for c in section.configs
        )
        config = replace(config, vnpus=replace(section, configs=tuple(chips)))
    vendors, volcano = Vendors(config, ascend=True, iluvatar=True), VolcanoGpu()
    vendors.by_word[volcano.word] = vendors.by_allocated_key[volcano.allocated_key] = volcano
    return vendors


def encode_inventory(vendor: Vendor, cards: Sequence[CardRecord]) -> str:
    if isinstance(vendor, VolcanoGpu):
        return "".join(f"{c.id},{c.slots},{c.memory},{c.model},{str(c.healthy).lower()},{c.mode}:" for c in cards)
    if vendor.decode_inventory is decode_text_inventory:
        return encode_text_inventory(cards)
    return encode_json([replace(card, custom={**(card.custom or {}), LOCK_FREE: True}) for card in cards])


def has_pending_slots(annotations: Mapping[str, str], vendor: Vendor) -> bool:
    return "," in annotations.get(vendor.pending_key, "")
