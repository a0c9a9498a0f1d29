"""`hami dashboard`: one page on loopback, which sees what its user may see.

Its address holds a random token, which keeps out the machine's other users and web pages that guess at local ports.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files
from time import monotonic

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from hami_cli.insight.books import Books, card_json, shares_of
from hami_cli.insight.commands import Target
from hami_cli.insight.connection import connect, widest_scope
from hami_cli.insight.output import Json, plain
from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.service.http import json_reply
from hami_sdk.service.insight_client import EXPLAIN, MOST_NODES_MEASURED, QUOTAS, WAITING

_FILES = {"": "index.html", "page.css": "page.css", "page.js": "page.js", "cards.js": "cards.js", "dom.js": "dom.js"}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_SECONDS_FRESH = 1  # so that several tabs cost the filter no more than one


class Feed:
    """Tells the page what has changed since the version that it has."""

    def __init__(self, books: Books) -> None:
        self._books = books
        self._nodes: dict[str, tuple[pb.NodeUse, int, msgspec.Raw]] = {}  # with the version in which it last changed
        self._version = self._complete_since = 1  # a page with an older version may hold nodes that are gone
        self._rest: Json = {}
        self._read_at = float("-inf")
        self._reading = asyncio.Lock()

    async def state(self, request: web.Request) -> web.Response:
        async with self._reading:
            if monotonic() - self._read_at > _SECONDS_FRESH:
                await self.read()
        since = int(text) if (text := request.query.get("since", "")).isdecimal() and len(text) < 16 else 0
        whole = since < self._complete_since
        nodes = [encoded for _, version, encoded in self._nodes.values() if whole or version > since]
        return json_reply({"version": self._version, "whole": whole, "nodes": nodes, **self._rest})

    async def read(self) -> None:
        books = self._books
        await books.refresh()
        quotas, waiting = [await books.client.ask(call, books.namespace) for call in (QUOTAS, WAITING)]
        self._rest = {"scope": books.namespace, "stranded": books.stranded, "waiting": plain(waiting), **plain(quotas)}
        self._version += 1
        if self._nodes.keys() - books.nodes.keys():
            self._nodes = {name: entry for name, entry in self._nodes.items() if name in books.nodes}
            self._complete_since = self._version
        for name, node in books.nodes.items():
            if name not in self._nodes or (self._nodes[name][0] is not node and self._nodes[name][0] != node):
                self._nodes[name] = node, self._version, _encoded(node)
        self._read_at = monotonic()

    async def usage(self, request: web.Request) -> web.Response:
        readings = await self._books.usage(request.query.getall("node", [])[:MOST_NODES_MEASURED])
        return json_reply([{field.name: value for field, value in each.ListFields()} for each in readings])

    async def explanation(self, request: web.Request) -> web.Response:
        namespace, name = (request.query.get(key, "") for key in ("namespace", "name"))
        return json_reply(plain(await self._books.client.ask(EXPLAIN, namespace or "default", name=name or "-")))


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
async def _guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        reply = await handler(request)
    except HamiError as error:
        reply = json_reply({"error": str(error)}, 502)
    reply.headers.update(_HEADERS)
    return reply


@asynccontextmanager
async def serve_dashboard(target: Target, namespace: str = "", port: int = 0) -> AsyncIterator[str]:
    """Gives the page's address."""
    async with connect(target) as client:
        feed = Feed(Books(client, namespace or await widest_scope(client, target)))
        await feed.read()
        root = f"/{secrets.token_urlsafe(12)}/"
        app = web.Application(middlewares=[_guarded])
        app.add_routes(
            web.get(f"{root}api/{call.__name__}", call) for call in (feed.state, feed.usage, feed.explanation)
        )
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
