"""The real `Api`: credentials and connections from `kubernetes.aio`, bodies as raw bytes."""

import asyncio
import logging
import math
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import msgspec
from kubernetes.aio.client.rest import RESTClientObject
from kubernetes.aio.config import ConfigException

from hami_sdk.kube.api import Api, ApiError
from hami_sdk.kube.credentials import Credentials
from hami_sdk.kube.nesting import readable
from hami_sdk.model.errors import ConfigError

log = logging.getLogger(__name__)

_MOST_RETRIES = 10  # as in client-go
_MOST_CONNECTIONS = 100  # a watch keeps one; further calls wait their turn, within their timeout
_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_RENEWALS = 1
# A machine that dies closes no connection. With these, a quiet watch on it ends within 30 s.
_IDLE = getattr(socket, "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE")
_KEEPALIVE = {_IDLE: 15, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 3}


class _Status(msgspec.Struct):
    message: str


class _Pool(RESTClientObject):  # type: ignore[misc]
    """The connections made with one set of credentials."""

    users = 0

    def __init__(self, configuration: Any) -> None:
        # Left to aiohttp, the proxy and a ~/.netrc would be looked up for every request, each on a thread.
        server = urlsplit(configuration.host)
        if not (configuration.proxy or proxy_bypass(server.netloc)):
            configuration.proxy = getproxies().get(server.scheme)
        configuration.client_session_kwargs = {"trust_env": False}
        super().__init__(configuration)

    def _create_connector(self) -> aiohttp.TCPConnector:
        return aiohttp.TCPConnector(limit=_MOST_CONNECTIONS, ssl=self.ssl_context, socket_factory=_probing_socket)

    @property
    def is_anonymous(self) -> bool:
        return not (self.configuration.api_key or self.configuration.cert_file)


class Client(Api):
    def __init__(self, credentials: Credentials, pool: _Pool, timeout: float) -> None:
        self._credentials, self._pool, self._timeout = credentials, pool, timeout
        self._renewing, self._renewed_at = asyncio.Lock(), -math.inf

    @classmethod
    async def connect(cls, *, timeout: float = 30, file: str = "", context: str | None = None) -> "Client":
        """`timeout` is for a whole call, with its retries."""
        credentials = Credentials.find(file, context)
        return cls(credentials, await _open_pool(credentials), timeout)

    async def close(self) -> None:
        await self._pool.close()

    async def call(self, method: str, path: str, body: Any = None) -> bytes:
        async with self._request(method, path, body, self._timeout) as reply:
            return readable(await reply.read())

    async def stream(self, path: str, seconds: float) -> AsyncIterator[bytes]:
        # aiohttp's own lines end at 4 MiB. A pod of 1.5 MiB can take 9 in JSON, where `<` is six bytes.
        async with self._request("GET", path, None, seconds) as reply:
            begun = bytearray()
            async for chunk in reply.content.iter_any():
                *ends, rest = chunk.split(b"\n")
                for end in ends:
                    yield readable(b"".join((begun, end, b"\n")))
                    begun.clear()
                begun += rest
            if begun:
                yield bytes(begun)

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, body: Any, seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        clock = asyncio.get_running_loop().time
        deadline, renewed = clock() + seconds, False
        try:
            for retries_left in reversed(range(1 + _MOST_RETRIES)):
                pool = self._pool
                async with self._attempt(pool, method, path, body, deadline - clock()) as reply:
                    if reply.ok:
                        yield reply
                        return
                    refusal = ApiError(reply.status, _message(await reply.read()))
                if reply.status == 401 and not renewed:
                    async with asyncio.timeout_at(deadline):
                        renewed = await self._renew(pool)
                    pause = 0 if renewed else math.inf
                else:
                    pause = _pause_asked_for(reply, path)
                if not retries_left or clock() + pause >= deadline:
                    raise refusal
                await asyncio.sleep(pause)
        except (aiohttp.ClientError, OSError, ConfigException) as error:
            raise ApiError(0, f"no answer from the API server: {error!s} ({type(error).__name__})") from error

    @asynccontextmanager
    async def _attempt(
        self, pool: _Pool, method: str, path: str, body: Any, seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {"User-Agent": "hami", "Accept-Encoding": "identity"}
        if method == "PATCH":
            headers["Content-Type"] = "application/merge-patch+json"
        timeout = aiohttp.ClientTimeout(total=max(seconds, 0.001), sock_connect=_SECONDS_TO_CONNECT)
        pool.users += 1
        try:
            # Asked each time, because service account tokens rotate. A token's file may end in a newline.
            for auth in (await pool.configuration.auth_settings()).values():
                headers[auth["key"]] = auth["value"].strip()
            sent = await pool.request(method, pool.configuration.host + path, headers, body, _request_timeout=timeout)
            async with sent.response as reply:
                yield reply
        finally:
            pool.users -= 1
            await self._close_if_retired(pool)

    async def _renew(self, refused: _Pool) -> bool:
        """Whether there are newer credentials to try. Those of an exec plugin, a token file or a certificate expire."""
        async with self._renewing:
            now = asyncio.get_running_loop().time()
            if self._pool is refused and now - self._renewed_at >= _SECONDS_BETWEEN_RENEWALS:
                self._renewed_at = now
                try:
                    pool = await _open_pool(self._credentials)
                except ConfigError as error:
                    log.warning("renewing the credentials: %s", error)
                    return False
                # The library goes on without any when a plugin fails. We would get 403 from then on, and never renew.
                if not pool.is_anonymous:
                    self._pool = pool
                    await self._close_if_retired(refused)
        return self._pool is not refused

    async def _close_if_retired(self, pool: _Pool) -> None:
        if pool is not self._pool and not pool.users:
            await pool.close()


async def _open_pool(credentials: Credentials) -> _Pool:
    try:
        return _Pool(await credentials.load())
    except OSError as error:  # a certificate or key cannot be read
        raise credentials.error(error) from error


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        made.setsockopt(socket.IPPROTO_TCP, option, value)
    return made


def _pause_asked_for(reply: aiohttp.ClientResponse, path: str) -> float:
    """Endless, unless the server turned the call away untried: it is busy (429) or shutting down (503)."""
    asked = reply.headers.get("Retry-After", "")
    if reply.status == 429 and not path.endswith("/eviction"):  # to an eviction, it is a disruption budget's answer
        return float(asked) if asked.isdecimal() else 1
    return float(asked) if reply.status == 503 and asked.isdecimal() else math.inf


def _message(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Status).message
    except (msgspec.DecodeError, UnicodeDecodeError):  # a proxy on the way answered
        return body[:200].decode(errors="replace")
