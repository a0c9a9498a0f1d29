"""Reaching the filter, and the namespace that the user is working in."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec

from hami_cli.insight.commands import Target
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.credentials import Credentials
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Model, Object
from hami_sdk.service.insight_client import QUOTAS, AggregatedInsight, DirectInsight, InsightClient

_SECONDS_TO_COMPLETE = 2


def kubeconfig_of(target: Target) -> str:
    """Empty if there is none."""
    return Credentials.find(target.kubeconfig).files


@asynccontextmanager
async def connect(target: Target) -> AsyncIterator[InsightClient]:
    # Each way imports only its own libraries, which are most of the time that a command takes.
    if target.filter_address:
        from hami_sdk.service import rpc
        from hami_sdk.service.tls import MutualTls

        async with rpc.connect(
            target.filter_address, MutualTls(target.mtls_dir) if target.mtls_dir else None
        ) as channel:
            yield DirectInsight(channel, target.filter_address)
    else:
        async with _api_server(target, 60) as api:
            yield AggregatedInsight(api.call)


@asynccontextmanager
async def _api_server(target: Target, seconds: float) -> AsyncIterator[Api]:
    from hami_sdk.kube.client import Client

    client = await Client.connect(timeout=seconds, file=target.kubeconfig, context=target.context or None)
    try:
        yield client
    finally:
        await client.close()


def working_namespace(target: Target) -> str:
    credentials = Credentials.find(target.kubeconfig, target.context)
    return credentials.namespaces().get(credentials.context or "") or "default"


def scope(target: Target, namespace: str, everywhere: bool) -> str:
    """As kubectl reads -n and -A. Empty for all namespaces."""
    return "" if everywhere else namespace or working_namespace(target)


async def widest_scope(client: InsightClient, target: Target) -> str:
    """All namespaces if RBAC allows, else the user's own."""
    try:
        await client.ask(QUOTAS)
    except ApiError as error:
        if error.status != 403:
            raise
        return working_namespace(target)
    return ""


class _Names(Model):
    items: list[Object] = []


def completions(kind: str, typed: str, target: Target, namespace: str) -> list[str]:
    async def listed(path: str) -> list[Object]:
        async with _api_server(target, _SECONDS_TO_COMPLETE) as api:
            return msgspec.json.decode(await api.call("GET", f"{path}?limit=500"), type=_Names).items

    names: list[str] = []
    with suppress(HamiError):
        if kind == "contexts":
            names = sorted(Credentials.find(target.kubeconfig).namespaces())
        elif "/" in typed:
            names = [pod.key for pod in asyncio.run(listed(path_of(kind, typed.partition("/")[0])))]
        else:
            within = scope(target, namespace, everywhere=kind == "namespaces")
            names = [each.metadata.name for each in asyncio.run(listed(path_of(kind, within)))]
    return [name for name in names if name.startswith(typed)]
