"""A copy of the filter's cards, kept current by asking only for what has changed."""

import asyncio
from collections.abc import Sequence
from operator import attrgetter, itemgetter

from hami_cli.insight.output import Json
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.service.insight_client import MAX_USAGE_NODES, InsightClient

_CARD_FIELDS = [field.name for field in pb.CardUse.DESCRIPTOR.fields if field.name != "tenants"]
_values_of, _BY_NAME = attrgetter(*_CARD_FIELDS), itemgetter("namespace", "name")
_CALLS_AT_ONCE = 4


class FleetCache:
    """A copy of the nodes and cards in the filter's ledger."""

    def __init__(self, client: InsightClient, namespace: str) -> None:
        self.client, self.namespace = client, namespace
        self.nodes: dict[str, pb.NodeUse] = {}  # a node that changes gets a new object
        self.stranded: dict[str, float] = {}
        self._cursor = pb.Cursor()

    async def refresh(self) -> None:
        # Nothing says when a node stops being a namespace's, so those few are read anew.
        from_scratch = bool(self.namespace) or not self._cursor.epoch
        nodes, cursor = ({}, pb.Cursor()) if from_scratch else (dict(self.nodes), self._cursor)
        while True:
            page = await self.client.list_cards(self.namespace, cursor)
            if page.cursor.epoch != cursor.epoch:
                nodes = {}
            nodes |= {node.name: node for node in page.nodes}
            cursor = page.cursor
            if not page.more:
                break
        self.nodes, self._cursor, self.stranded = nodes, cursor, dict(page.stranded)
        if len(nodes) > page.all_nodes and not from_scratch:  # some were deleted
            self._cursor = pb.Cursor()
            await self.refresh()

    async def usage(self, nodes: Sequence[str]) -> list[pb.Usage.Reading]:
        few_at_once = asyncio.Semaphore(_CALLS_AT_ONCE)

        async def ask(start: int) -> pb.Usage:
            async with few_at_once:
                return await self.client.get_usage(self.namespace, nodes[start : start + MAX_USAGE_NODES])

        replies = await asyncio.gather(*map(ask, range(0, len(nodes), MAX_USAGE_NODES)))
        return [reading for reply in replies for reading in reply.readings]


def card_json(card: pb.CardUse) -> Json:
    """As `plain` would give it, but fast enough for 40,000."""
    tenants = [{"namespace": t.namespace, "name": t.name, "memory": t.memory, "cores": t.cores} for t in card.tenants]
    tenants.sort(key=_BY_NAME)
    return dict(zip(_CARD_FIELDS, _values_of(card), strict=True), tenants=tenants)


def shares_of(card: Json) -> list[tuple[Json, float]]:
    """Each tenant's part of the card: of its memory, or where that is not booked, of its cores or else its slots."""
    measure = next((name for name in ("memory", "cores") if card[name] and card[f"booked_{name}"]), None)
    return [(each, each[measure] / card[measure] if measure else 1 / max(card["slots"], 1)) for each in card["tenants"]]
