"""The annotations that Volcano's scheduler uses for its GPUs."""

from collections.abc import Sequence

from hami_node_agent.annotation_scheme import AnnotationScheme
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.inventory import CardRecord


def _encode_inventory(_: Vendor, cards: Sequence[CardRecord]) -> str:
    entries = []
    for card in cards:
        slots = card.slots if card.healthy else 0  # Volcano reads a card's health, but does not go by it.
        entries.append(f"{card.id},{slots},{card.memory},{card.model},{str(card.healthy).lower()},{card.mode}:")
    return "".join(entries)


VOLCANO = AnnotationScheme(
    node_key="volcano.sh/vgpu-node",
    phase_key="volcano.sh/bind-phase",
    success_annotations={"volcano.sh/vgpu-time": str(2**64 - 1)},
    labels_pods=False,
    encode_inventory=_encode_inventory,
    kubelet_counts_memory=True,
)
