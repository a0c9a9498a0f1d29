"""ResourceSlices for nodes that no plugin of ours describes, as in a simulation."""

from collections.abc import Iterable
from typing import Any

from hami_sdk.model.objects import Node
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.slices import slice_manifest


def slices_of(node: Node, vendors: Iterable[Vendor]) -> list[dict[str, Any]]:
    """Returns the slices that our agent would publish for a node's inventory. Raises WireError."""
    slices = []
    for vendor in (vendor for vendor in vendors if vendor.dra_driver):
        described = (vendor.simulated_device(card) for card in vendor.inventory(node) if card.healthy)
        # An inventory may give all of its cards the same index, and a slice needs a name for each.
        if devices := list({device.name: device for device in described if device}.values()):
            slices.append(slice_manifest(node.metadata.name, vendor.dra_driver, devices))
    return slices
