"""A client of Prometheus' HTTP API."""

import asyncio
import json
import re
import ssl
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

import aiohttp
import msgspec

from hami_cli.history.commands import Source
from hami_sdk.model.errors import ConfigError, HamiError

_TIMEOUT = 130  # Prometheus gives up after 2 minutes, and its message is the better one.
_QUERIES_AT_ONCE = 4


class Series(msgspec.Struct):
    """One series of an answer. An instant query fills `value`, and a range query `values`."""

    metric: dict[str, str]
    value: tuple[float, float] = (0, 0)
    values: list[tuple[float, float]] = []

    def label(self, name: str) -> str:
        """Without `honor_labels`, Prometheus gives a label such as `namespace` to the target, and renames ours."""
        return self.metric.get(f"exported_{name}") or self.metric.get(name, "")


class _Data(msgspec.Struct):
    result: list[Series]


class _Answer(msgspec.Struct):
    status: str
    data: _Data | None = None
    error: str = ""
    warnings: list[str] = []


def with_exported(*labels: str) -> str:
    """Returns the labels for a `by` clause, whose result is then read with `Series.label`."""
    return ", ".join(f"{label}, exported_{label}" for label in labels)


class Prometheus:
    """Each query raises HamiError. Times are Unix times."""

    def __init__(self, session: aiohttp.ClientSession, url: SplitResult, matchers: str) -> None:
        self._session, self._matchers = session, matchers
        self._api = url._replace(path=f"{url.path.rstrip('/')}/api/v1", query="", fragment="").geturl()
        self._shown = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"  # It leaves out any password.
        self._few_at_once = asyncio.Semaphore(_QUERIES_AT_ONCE)
        self.warnings: set[str] = set()  # Thanos and Mimir warn like this of an answer that lacks some of its data.

    def select(self, metric: str) -> str:
        return f"{metric}{{{self._matchers}}}"

    async def at(self, time: int, query: str) -> list[Series]:
        return await self._ask("query", {"query": query, "time": time})

    async def over(self, start: int, end: int, step: int, query: str) -> list[Series]:
        return await self._ask("query_range", {"query": query, "start": start, "end": end, "step": step})

    async def _ask(self, endpoint: str, form: Mapping[str, object]) -> list[Series]:
        shown = self._shown
        try:
            async with self._few_at_once, self._session.post(f"{self._api}/{endpoint}", data=form) as response:
                body = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise HamiError(f"no answer from Prometheus at {shown}: {str(error) or 'it took too long'}") from error
        try:
            answer = msgspec.json.decode(body, type=_Answer, strict=False)
        except msgspec.DecodeError:
            hint = "it may need --token-file" if response.status in (401, 403) else "is that Prometheus?"
            raise HamiError(f"{shown} answered a query with HTTP {response.status} and no result; {hint}") from None
        if answer.data is None:
            raise HamiError(f"Prometheus at {shown} refused a query: {answer.error}")
        self.warnings.update(answer.warnings)
        return answer.data.result


@asynccontextmanager
async def connect(source: Source) -> AsyncIterator[Prometheus]:
    url, matchers = _read_url(source.url), ",".join(map(_matcher, source.labels))
    try:
        token = Path(source.token_file).read_text(encoding="utf-8-sig").strip() if source.token_file else ""
        trust = ssl.create_default_context(cafile=source.ca_file or None)
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(f"cannot read --token-file or --ca-file: {error}") from error
    if source.token_file and (url.username or not re.fullmatch(r"[!-~]+", token)):
        raise ConfigError("--token-file must hold one token, and does not go with a user in the URL")
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=trust),
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=aiohttp.ClientTimeout(_TIMEOUT),
    ) as session:
        yield Prometheus(session, url, matchers)


def _read_url(text: str) -> SplitResult:
    example = "as in --prometheus http://localhost:9090"
    if not text:
        raise ConfigError(f"history is kept in Prometheus: name yours, {example}, or set HAMI_PROMETHEUS_URL")
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        has_address = bool(url.hostname) and url.port != 0
    except ValueError as error:
        raise ConfigError(f"--prometheus: {error}; write it {example}") from error
    if url.scheme not in ("http", "https") or not has_address:
        raise ConfigError(f"--prometheus must be an HTTP address, {example}")
    return url


def _matcher(text: str) -> str:
    name, equals, value = text.partition("=")
    if not (equals and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)):
        raise ConfigError(f"--match {text!r}: write it as in cluster=prod")
    return f"{name}={json.dumps(value, ensure_ascii=False)}"
