"""The annotation in which a node says how well its cards are linked with each other."""

from collections.abc import Mapping

from msgspec import Struct

from hami_sdk.model.errors import WireError
from hami_sdk.wire.inventory import Count, decode_json

LINK_SCORES = "hami.io/node-nvidia-score"


class LinkScores(Struct):
    """How well one card is linked with each of the others."""

    uuid: str
    score: dict[str, Count] = {}


def decode_links(text: str) -> dict[str, dict[str, int]]:
    return {entry.uuid: entry.score for entry in decode_json(text, list[LinkScores])}


def links_or_none(text: str) -> Mapping[str, Mapping[str, int]]:
    """Unreadable scores all count as 0, since the cards themselves are fine."""
    try:
        return decode_links(text) if text else {}
    except WireError:
        return {}
