"""`hami dashboard`: one web page on loopback, which shows what RBAC lets its user see.

Its address holds a random token, which keeps out the machine's other users and web pages that guess at local ports.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from time import monotonic
from typing import NamedTuple

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from hami_cli.insight.commands import Target
from hami_cli.insight.connection import connect, widest_scope
from hami_cli.insight.fleet_cache import FleetCache, card_json, shares_of
from hami_cli.insight.output import Json, plain
from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.service.http import json_reply
from hami_sdk.service.insight_client import MAX_USAGE_NODES

_FILES = {"": "index.html", "page.css": "page.css", "page.js": "page.js", "cards.js": "cards.js", "dom.js": "dom.js"}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_CACHE_TTL = 1  # With this, several tabs cost the filter no more than one does.


class _NodeEntry(NamedTuple):
    node: pb.NodeUse
    changed_in: int  # This is the feed's version in which the node last changed.
    encoded: msgspec.Raw


class Feed:
    """Tells the page what has changed since the version that it has."""

    def __init__(self, fleet: FleetCache) -> None:
        self._fleet = fleet
        self._nodes: dict[str, _NodeEntry] = {}
        self._version = 1
        self._last_deletion = 1  # A page with an older version may hold nodes that are gone, so it gets all nodes anew.
        self._overview: Json = {}
        self._refreshed_at = float("-inf")
        self._refresh_lock = asyncio.Lock()

    async def state(self, request: web.Request) -> web.Response:
        async with self._refresh_lock:
            if monotonic() - self._refreshed_at > _CACHE_TTL:
                await self.refresh()
        text = request.query.get("since", "")
        since = int(text) if text.isdecimal() and len(text) < 16 else 0
        whole = since < self._last_deletion
        nodes = [entry.encoded for entry in self._nodes.values() if whole or entry.changed_in > since]
        return json_reply({"version": self._version, "whole": whole, "nodes": nodes, **self._overview})

    async def refresh(self) -> None:
        fleet = self._fleet
        await fleet.refresh()
        quotas = await fleet.client.list_quotas(fleet.namespace)
        waiting = await fleet.client.list_waiting(fleet.namespace)
        self._overview = {
            "scope": fleet.namespace,
            "stranded": fleet.stranded,
            "waiting": plain(waiting),
            **plain(quotas),
        }
        self._version += 1
        if self._nodes.keys() - fleet.nodes.keys():
            self._nodes = {name: entry for name, entry in self._nodes.items() if name in fleet.nodes}
            self._last_deletion = self._version
        for name, node in fleet.nodes.items():
            known = self._nodes.get(name)
            # Most nodes are the same object as before, and identity is much quicker to test than equality.
            is_unchanged = known is not None and (known.node is node or known.node == node)
            if not is_unchanged:
                self._nodes[name] = _NodeEntry(node, self._version, _encoded(node))
        self._refreshed_at = monotonic()

    async def usage(self, request: web.Request) -> web.Response:
        readings = await self._fleet.usage(request.query.getall("node", [])[:MAX_USAGE_NODES])
        return json_reply([{field.name: value for field, value in each.ListFields()} for each in readings])

    async def explanation(self, request: web.Request) -> web.Response:
        namespace = request.query.get("namespace") or "default"
        name = request.query.get("name") or "-"
        return json_reply(plain(await self._fleet.client.explain(namespace, name)))


def _encoded(node: pb.NodeUse) -> msgspec.Raw:
    cards = [card_json(card) for card in node.cards]
    for card in cards:
        card["tenants"] = [[*tenant.values(), round(share, 4)] for tenant, share in shares_of(card)]
    return msgspec.Raw(msgspec.json.encode({"name": node.name, "faults": list(node.faults), "cards": cards}))


async def _page_file(request: web.Request) -> web.Response:
    if (name := _FILES.get(request.match_info["file"])) is None:
        raise web.HTTPNotFound
    content = files("hami_cli.insight").joinpath("page", name).read_bytes()
    return web.Response(body=content, content_type=_TYPES[name.partition(".")[2]], charset="utf-8")


@web.middleware
async def _errors_and_headers(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        reply = await handler(request)
    except HamiError as error:
        reply = json_reply({"error": str(error)}, 502)
    reply.headers.update(_HEADERS)
    return reply


@asynccontextmanager
async def serve_dashboard(target: Target, namespace: str = "", port: int = 0) -> AsyncIterator[str]:
    """Serves the page within the block, and yields its URL."""
    async with connect(target) as client:
        feed = Feed(FleetCache(client, namespace or await widest_scope(client, target)))
        await feed.refresh()
        root = f"/{secrets.token_urlsafe(12)}/"
        app = web.Application(middlewares=[_errors_and_headers])
        app.router.add_get(f"{root}api/state", feed.state)
        app.router.add_get(f"{root}api/usage", feed.usage)
        app.router.add_get(f"{root}api/explanation", feed.explanation)
        app.router.add_get(root + "{file:[^/]*}", _page_file)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, max_line_size=2**15)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, "127.0.0.1", port).start()
            except OSError as error:
                raise ConfigError(f"cannot listen on 127.0.0.1:{port}: {error.strerror}") from error
            yield f"http://127.0.0.1:{runner.addresses[0][1]}{root}"
        finally:
            await runner.cleanup()


def run(target: Target, namespace: str, port: int) -> None:
    async def serve() -> None:
        async with serve_dashboard(target, namespace, port) as address:
            print(f"The dashboard is at {address}\nCtrl-C stops it.", flush=True)
            await asyncio.Event().wait()

    asyncio.run(serve())
