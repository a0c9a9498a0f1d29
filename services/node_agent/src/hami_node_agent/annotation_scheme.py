"""The annotations through which a scheduler and the node tell each other about cards and pods."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from hami_sdk.model.objects import Pod
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire import keys
from hami_sdk.wire.inventory import LOCK_FREE, CardRecord, decode_text_inventory, encode_json, encode_text_inventory


class AnnotationScheme(NamedTuple):
    """All that the agent does differently for one scheduler. The keys of a grant belong to its vendor."""

    node_key: str  # This pod annotation names the node that the scheduler chose.
    phase_key: str  # This pod annotation says `allocating`, `success` or `failed`.
    success_annotations: Mapping[str, str]  # These are written on a pod together with the phase `success`.
    labels_pods: bool  # If True, a served pod gets a label with the node's name as its value.
    encode_inventory: Callable[[Vendor, Sequence[CardRecord]], str]
    kubelet_counts_memory: bool  # If True, memory and cores are devices, so the kubelet publishes their totals.

    def phase(self, pod: Pod) -> str:
        return pod.metadata.annotations.get(self.phase_key, "")


def _encode_hami_inventory(vendor: Vendor, cards: Sequence[CardRecord]) -> str:
    if vendor.decode_inventory is decode_text_inventory:
        return encode_text_inventory(cards)
    # The mark tells our binder that this node needs no node lock. The text format has no room for it.
    return encode_json([replace(card, custom={**(card.custom or {}), LOCK_FREE: True}) for card in cards])


HAMI = AnnotationScheme(
    node_key=keys.ASSIGNED_NODE,
    phase_key=keys.BIND_PHASE,
    success_annotations={},
    labels_pods=True,
    encode_inventory=_encode_hami_inventory,
    kubelet_counts_memory=False,
)


def has_pending_slots(annotations: Mapping[str, str], vendor: Vendor) -> bool:
    """True if a container still waits for that vendor's plugin. Only a slot that holds a share has a comma."""
    return "," in annotations.get(vendor.pending_key, "")
