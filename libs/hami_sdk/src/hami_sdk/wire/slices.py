"""The ResourceSlice in which a node lists its cards for claims."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from hami_sdk.model.claims import Attribute, Capacity, Pool, SliceDevice, SliceSpec
from hami_sdk.wire.claims import CARD_ID, CORES, MEMORY
from hami_sdk.wire.inventory import CardRecord

_MAX_NODE_NAME = 180  # With a driver's name, this stays within the 253 characters of an object's name.
_MAX_VALUE_LENGTH = 64


def text_attribute(text: str) -> Attribute:
    return Attribute(string=text[:_MAX_VALUE_LENGTH])


def slice_device(name: str, card: CardRecord, attributes: Mapping[str, Attribute]) -> SliceDevice:
    """Its capacities have the defaults and steps of HAMi's own driver, under which no size means the whole card."""
    memory, cores = f"{card.memory}Mi", str(card.cores)
    most_cores = str(min(card.cores, 100))  # Cores may be oversold, but a share has at most those of one card.
    capacity = {
        MEMORY: Capacity(memory, {"default": memory, "validRange": {"min": "1Mi", "max": memory, "step": "1Mi"}}),
        CORES: Capacity(cores, {"default": most_cores, "validRange": {"min": "0", "max": most_cores, "step": "1"}}),
    }
    return SliceDevice(name, {CARD_ID: Attribute(string=card.id), **attributes}, capacity, True)


def slice_name(node: str, driver: str) -> str:
    if len(node) > _MAX_NODE_NAME:
        node = f"{node[:_MAX_NODE_NAME].rstrip('.')}{zlib.crc32(node.encode()):x}"
    return f"{node}-{driver}"


def slice_manifest(node: str, driver: str, devices: Sequence[SliceDevice], generation: int = 1) -> dict[str, Any]:
    """A node's cards are one pool with the node's name, in one slice."""
    spec = msgspec.to_builtins(SliceSpec(driver, node, Pool(node, generation), tuple(devices)))
    metadata = {"name": slice_name(node, driver)}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": metadata, "spec": spec}
