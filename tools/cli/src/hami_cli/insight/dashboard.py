"""`hami dashboard`: one web page on loopback, which shows what RBAC lets its user see.

Its address holds a random token, which keeps out the machine's other users and web pages that guess at local ports.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from hami_cli.insight.commands import Target
from hami_cli.insight.connection import LIVE_TIMEOUT, connect, widest_scope
from hami_cli.insight.feed import Feed
from hami_cli.insight.fleet_cache import FleetCache
from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.service.http import json_reply

_FILES = ("index.html", "page.css", "page.js", "cards.js", "details.js", "dom.js", "lists.js", "queues.js")
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


async def _page_file(request: web.Request) -> web.Response:
    if (name := request.match_info["file"] or "index.html") not in _FILES:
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
    async with connect(target, LIVE_TIMEOUT) as client:
        feed = Feed(FleetCache(client, namespace or await widest_scope(client, target)))
        await feed.refresh()
        root = f"/{secrets.token_urlsafe(12)}/"
        app = web.Application(middlewares=[_errors_and_headers])
        app.router.add_get(f"{root}api/state", feed.state)
        app.router.add_get(f"{root}api/waiting", feed.waiting)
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
            feed.close()


def run(target: Target, namespace: str, port: int) -> None:
    async def serve() -> None:
        async with serve_dashboard(target, namespace, port) as address:
            print(f"The dashboard is at {address}\nCtrl-C stops it.", flush=True)
            await asyncio.Event().wait()

    asyncio.run(serve())
