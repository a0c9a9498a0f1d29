"""The real `Api`: credentials and connections from `kubernetes.aio`, bodies as raw bytes."""

import asyncio
import copy
import logging
import math
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, cast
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

_MAX_RETRIES = 10  # This is client-go's limit.
_MAX_CONNECTIONS = 100  # Each watch holds one. Calls beyond the limit queue, within their timeout.
# The API servers' Service keeps the address of a dead one for a while, so it pays to give up early and dial again.
# The first timeout is some round trips, within these bounds. Each failure lengthens it.
_ROUND_TRIPS_TO_CONNECT, _MIN_CONNECT_TIMEOUT, _MAX_FIRST_CONNECT_TIMEOUT = 10, 0.2, 2
_CONNECT_TIMEOUT_GROWTH = 1.3
_MAX_CONNECT_TIMEOUT = 10
_SUSPECT_SILENCE = 2  # If a call is given up after this many seconds, the other connections may be dead too.
_SECONDS_BETWEEN_RENEWALS = 1
# A machine that dies closes no connection. With these settings, an idle watch on it ends within 12 s.
_KEEPALIVE_IDLE = getattr(socket, "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE")
_KEEPALIVE = {_KEEPALIVE_IDLE: 6, socket.TCP_KEEPINTVL: 2, socket.TCP_KEEPCNT: 3}


class _Status(msgspec.Struct):
    message: str


class _Pool(RESTClientObject):  # type: ignore[misc]
    """The connections made with one set of credentials."""

    open_requests = 0
    round_trip = math.inf  # This is the time of the quickest answer so far.

    def __init__(self, configuration: Any) -> None:
        # Left to aiohttp, the proxy and a ~/.netrc would be looked up for every request, each on a thread.
        server = urlsplit(configuration.host)
        if not (configuration.proxy or proxy_bypass(server.netloc)):
            configuration.proxy = getproxies().get(server.scheme)
        configuration.client_session_kwargs = {"trust_env": False}
        super().__init__(configuration)

    def _create_connector(self) -> aiohttp.TCPConnector:
        return aiohttp.TCPConnector(limit=_MAX_CONNECTIONS, ssl=self.ssl_context, socket_factory=_keepalive_socket)

    def without_connections(self) -> "_Pool":
        """Returns a pool with the same credentials. Their files are not read again, since they may be gone."""
        fresh = copy.copy(self)
        fresh.pool_manager, fresh.retry_client, fresh.open_requests = None, None, 0
        return fresh

    async def send(
        self, method: str, path: str, headers: dict[str, str], body: Any, seconds: float
    ) -> aiohttp.ClientResponse:
        """Dials again if no connection comes about. That is safe for any method, because nothing was sent."""
        clock = asyncio.get_running_loop().time
        deadline, url = clock() + seconds, self.configuration.host + path
        expected = _ROUND_TRIPS_TO_CONNECT * self.round_trip
        connect_timeout = min(max(expected, _MIN_CONNECT_TIMEOUT), _MAX_FIRST_CONNECT_TIMEOUT)
        while (began := clock()) < deadline and connect_timeout <= _MAX_CONNECT_TIMEOUT:
            timeout = aiohttp.ClientTimeout(total=deadline - began, sock_connect=connect_timeout)
            with suppress(aiohttp.ConnectionTimeoutError):
                sent = await self.request(method, url, headers, body, _request_timeout=timeout)
                self.round_trip = min(self.round_trip, clock() - began)
                return cast(aiohttp.ClientResponse, sent.response)
            connect_timeout *= _CONNECT_TIMEOUT_GROWTH
        raise TimeoutError(f"cannot connect to {self.configuration.host}")

    @property
    def is_anonymous(self) -> bool:
        return not (self.configuration.api_key or self.configuration.cert_file)


class Client(Api):
    """Calls a real API server, and retries and renews credentials as client-go does."""

    def __init__(self, credentials: Credentials, pool: _Pool, timeout: float) -> None:
        self._credentials, self._pool, self._timeout = credentials, pool, timeout
        self._renewing, self._renewed_at = asyncio.Lock(), -math.inf

    @classmethod
    async def connect(cls, *, timeout: float = 30, file: str = "", context: str | None = None) -> "Client":
        """The timeout applies to a whole call, including its retries."""
        credentials = Credentials.find(file, context)
        return cls(credentials, await _open_pool(credentials), timeout)

    async def close(self) -> None:
        await self._pool.close()

    async def call(self, method: str, path: str, body: Any = None) -> bytes:
        clock = asyncio.get_running_loop().time
        began, pool = clock(), self._pool
        try:
            async with self._request(method, path, body, self._timeout) as reply:
                return readable(await reply.read())
        except (ApiError, asyncio.CancelledError) as error:
            was_answered = isinstance(error, ApiError) and error.status != 0
            if not was_answered and clock() - began >= _SUSPECT_SILENCE and pool is self._pool:
                await self._replace_pool(pool.without_connections())
            raise

    async def stream(self, path: str, timeout: float) -> AsyncIterator[bytes]:
        # aiohttp limits a line to 4 MiB. A pod of 1.5 MiB can take 9 MiB as JSON, where `<` takes six bytes.
        async with self._request("GET", path, None, timeout) as reply:
            partial_line = bytearray()
            async for chunk in reply.content.iter_any():
                *line_ends, rest = chunk.split(b"\n")
                for line_end in line_ends:
                    yield readable(b"".join((partial_line, line_end, b"\n")))
                    partial_line.clear()
                partial_line += rest
            if partial_line:
                yield bytes(partial_line)

    @asynccontextmanager
    async def _request(
        self, method: str, path: str, body: Any, seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        clock = asyncio.get_running_loop().time
        deadline, renewed = clock() + seconds, False
        try:
            for retries_left in reversed(range(1 + _MAX_RETRIES)):
                pool = self._pool
                async with self._attempt(pool, method, path, body, deadline - clock()) as reply:
                    if reply.ok:
                        yield reply
                        return
                    failure = ApiError(reply.status, _error_message(await reply.read()))
                if reply.status == 401 and not renewed:
                    async with asyncio.timeout_at(deadline):
                        renewed = await self._renew(pool)
                    delay = 0 if renewed else math.inf
                else:
                    delay = _retry_delay(reply, path)
                if not retries_left or clock() + delay >= deadline:
                    raise failure
                await asyncio.sleep(delay)
        except (aiohttp.ClientError, OSError, ConfigException) as error:
            raise ApiError(0, f"no answer from the API server: {error!s} ({type(error).__name__})") from error

    @asynccontextmanager
    async def _attempt(
        self, pool: _Pool, method: str, path: str, body: Any, seconds: float
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        headers = {"User-Agent": "hami", "Accept-Encoding": "identity"}
        if method == "PATCH":
            headers["Content-Type"] = "application/merge-patch+json"
        pool.open_requests += 1
        try:
            # The credentials are read for each request, because service account tokens rotate.
            for auth in (await pool.configuration.auth_settings()).values():
                headers[auth["key"]] = auth["value"].strip()  # A token's file may end in a newline.
            async with await pool.send(method, path, headers, body, seconds) as reply:
                yield reply
        finally:
            pool.open_requests -= 1
            await self._close_if_retired(pool)

    async def _renew(self, refused: _Pool) -> bool:
        """Loads the credentials again, since they may have expired. Returns whether there are newer ones to try."""
        async with self._renewing:
            now = asyncio.get_running_loop().time()
            if (
                self._pool.configuration is refused.configuration
                and now - self._renewed_at >= _SECONDS_BETWEEN_RENEWALS
            ):
                self._renewed_at = now
                try:
                    pool = await _open_pool(self._credentials)
                except ConfigError as error:
                    log.warning("renewing the credentials: %s", error)
                    return False
                # If an exec plugin fails, the library goes on anonymously. We would then get 403, and never renew.
                if not pool.is_anonymous:
                    await self._replace_pool(pool)
        return self._pool.configuration is not refused.configuration

    async def _replace_pool(self, pool: _Pool) -> None:
        retired, self._pool = self._pool, pool
        await self._close_if_retired(retired)

    async def _close_if_retired(self, pool: _Pool) -> None:
        if pool is not self._pool and not pool.open_requests:
            await pool.close()


async def _open_pool(credentials: Credentials) -> _Pool:
    try:
        return _Pool(await credentials.load())
    except OSError as error:  # A certificate or key cannot be read.
        raise credentials.error(error) from error


def _keepalive_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, _ = address
    connection = socket.socket(family, kind, protocol)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
    return connection


def _retry_delay(reply: aiohttp.ClientResponse, path: str) -> float:
    """Returns the seconds to wait before a retry, or infinity if the call must not be retried.

    Only a call that the server did not begin is retried: the server was busy (429) or shutting down (503).
    """
    retry_after = reply.headers.get("Retry-After", "")
    if reply.status == 429 and not path.endswith("/eviction"):  # For an eviction, 429 is a disruption budget's refusal.
        return float(retry_after) if retry_after.isdecimal() else 1
    if reply.status == 503 and retry_after.isdecimal():
        return float(retry_after)
    return math.inf


def _error_message(body: bytes) -> str:
    try:
        return msgspec.json.decode(body, type=_Status).message
    except (msgspec.DecodeError, UnicodeDecodeError):  # The answer came from a proxy.
        return body[:200].decode(errors="replace")
