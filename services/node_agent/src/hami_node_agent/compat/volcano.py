"""The annotations that Volcano's scheduler uses for its GPUs."""

from collections.abc import Sequence

from hami_node_agent.annotation_scheme import AnnotationScheme
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.inventory import CardRecord


def _encode_inventory(_: Vendor, cards: Sequence[CardRecord]) -> str:
    return "".join(
        f"{card.id},{card.slots},{card.memory},{card.model},{str(card.healthy).lower()},{card.mode}:" for card in cards
    )


VOLCANO = AnnotationScheme(
    node_key="volcano.sh/vgpu-node",
    phase_key="volcano.sh/bind-phase",
    success_annotations={"volcano.sh/vgpu-time": str(2**64 - 1)},
    node_label=None,
    encode_inventory=_encode_inventory,
    kubelet_counts_memory=True,
)
