"""What the dashboard's page asks for, as JSON."""

import asyncio
from time import monotonic
from typing import NamedTuple

import msgspec
from aiohttp import web

from hami_cli.insight.fleet_cache import FleetCache, card_json, shares_of
from hami_cli.insight.output import Json, plain
from hami_cli.insight.queues import queues_as_json
from hami_cli.insight.totals import Sums, sums_of, totals_of
from hami_sdk.kube.api import ApiError
from hami_sdk.model.errors import HamiError
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.service.http import json_reply
from hami_sdk.service.insight_client import MAX_USAGE_NODES

_CACHE_TTL = 0.7  # With this, several tabs cost the filter little more than one does.
_SECONDS_FOR_A_REFRESH = 0.7  # After that the page gets the old state and its age, and the refresh goes on.


class _NodeEntry(NamedTuple):
    node: pb.NodeUse
    changed_in: int  # This is the feed's version in which the node last changed.
    encoded: msgspec.Raw
    sums: Sums

    @classmethod
    def of(cls, node: pb.NodeUse, version: int) -> "_NodeEntry":
        cards = [card_json(card) for card in node.cards]
        sums = sums_of(cards)
        for card in cards:
            card["tenants"] = [[*tenant.values(), round(share, 4)] for tenant, share in shares_of(card)]
        about = {"name": node.name, "faults": list(node.faults), "out_of_service": node.out_of_service}
        return cls(node, version, msgspec.Raw(msgspec.json.encode({**about, "cards": cards})), sums)


class Feed:
    """Tells the page what has changed since the version that it has, and how old that knowledge is."""

    def __init__(self, fleet: FleetCache) -> None:
        self._fleet = fleet
        self._nodes: dict[str, _NodeEntry] = {}
        self._version = 1
        self._last_deletion = 1  # A page with an older version may hold nodes that are gone, so it gets all nodes anew.
        self._overview: Json = {}
        self._refreshed_at = float("-inf")
        self._refreshing: asyncio.Task[None] | None = None
        self._error = ""  # This is why the last refresh failed.

    async def state(self, request: web.Request) -> web.Response:
        if (self._refreshing is None or self._refreshing.done()) and monotonic() - self._refreshed_at > _CACHE_TTL:
            self._refreshing = asyncio.create_task(self._try_to_refresh())
        if self._refreshing:
            await asyncio.wait([self._refreshing], timeout=_SECONDS_FOR_A_REFRESH)
        text = request.query.get("since", "")
        since = int(text) if text.isdecimal() and len(text) < 16 else 0
        whole = since < self._last_deletion
        nodes = [entry.encoded for entry in self._nodes.values() if whole or entry.changed_in > since]
        freshness = {"age": monotonic() - self._refreshed_at, "error": self._error}
        return json_reply({"version": self._version, "whole": whole, "nodes": nodes, **freshness, **self._overview})

    def close(self) -> None:
        if self._refreshing:
            self._refreshing.cancel()

    async def _try_to_refresh(self) -> None:
        try:
            await self.refresh()
            self._error = ""
        except HamiError as error:
            self._error = str(error)

    async def refresh(self) -> None:
        fleet = self._fleet
        await fleet.refresh()
        quotas = await fleet.client.list_quotas(fleet.namespace)
        queues = await self._queues()
        waiting = await fleet.client.list_waiting(fleet.namespace)
        self._version += 1
        if self._nodes.keys() - fleet.nodes.keys():
            self._nodes = {name: entry for name, entry in self._nodes.items() if name in fleet.nodes}
            self._last_deletion = self._version
        for name, node in fleet.nodes.items():
            known = self._nodes.get(name)
            # Most nodes are the same object as before, and identity is much quicker to test than equality.
            is_unchanged = known is not None and (known.node is node or known.node == node)
            if not is_unchanged:
                self._nodes[name] = _NodeEntry.of(node, self._version)
        self._overview = {
            "scope": fleet.namespace,
            "totals": totals_of(entry.sums for entry in self._nodes.values()),
            "stranded": fleet.stranded,
            "queues": queues,
            "waiting": plain(waiting),
            **plain(quotas),
        }
        self._refreshed_at = monotonic()

    async def _queues(self) -> list[Json]:
        """The rest of the page is of use to a viewer who may not list them."""
        try:
            return queues_as_json(await self._fleet.client.list_queues(self._fleet.namespace))
        except ApiError as error:
            if error.status != 403:
                raise
            return []

    async def waiting(self, request: web.Request) -> web.Response:
        """The state has only the oldest waiting pods, so a search among more has to ask the filter."""
        fleet = self._fleet
        return json_reply(plain(await fleet.client.list_waiting(fleet.namespace, request.query.get("search", ""))))

    async def usage(self, request: web.Request) -> web.Response:
        readings = await self._fleet.usage(request.query.getall("node", [])[:MAX_USAGE_NODES])
        return json_reply([{field.name: value for field, value in each.ListFields()} for each in readings])

    async def explanation(self, request: web.Request) -> web.Response:
        namespace, name, kind = (request.query.get(key, "") for key in ("namespace", "name", "kind"))
        return json_reply(plain(await self._fleet.client.explain(namespace or "default", name or "-", kind)))
