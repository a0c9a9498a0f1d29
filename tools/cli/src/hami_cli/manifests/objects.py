"""Nodes and quotas from users' files, and the likely mistakes in them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec

from hami_cli.manifests.files import Json, Manifest, ManifestError, typed
from hami_cli.manifests.templates import section
from hami_sdk.engine.ledger.quota import Quotas
from hami_sdk.explain.quota_report import quota_report
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import ResourceQuota
from hami_sdk.vendors.nvidia.vendor import Nvidia
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.inventory import decode_text_inventory, encode_json

T = TypeVar("T")


def convert(manifest: Manifest, shape: type[T]) -> T:
    try:
        return typed(manifest.content, shape)
    except msgspec.ValidationError as error:
        raise ManifestError(f"{manifest.source}: {manifest.title}: {error}") from error


def with_current_inventory(node: Json) -> Json:
    """Up to v2.7, HAMi's NVIDIA plugin wrote its inventory as text. Any other node is returned as it is."""
    annotations = section(node, "metadata", "annotations")
    text = annotations.get(Nvidia.inventory_key)
    if isinstance(text, str) and not text.lstrip().startswith("["):
        with suppress(WireError):
            cards = decode_text_inventory(text)
            if len({card.index for card in cards}) < len(cards):  # Before v2.5, a record had no index.
                cards = [msgspec.structs.replace(card, index=index) for index, card in enumerate(cards)]
            annotations = annotations | {Nvidia.inventory_key: encode_json(cards)}
            return node | {"metadata": node["metadata"] | {"annotations": annotations}}
    return node


def quota_warnings(quota: ResourceQuota, vendors: Vendors) -> Iterator[str]:
    """Raises NotAQuantity."""
    quotas = Quotas()
    quotas.put(quota)
    return (f"{line.key} {line.warning}" for line in quota_report(quota, quotas, vendors) if line.warning)
