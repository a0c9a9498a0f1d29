"""Connects to the filter, and finds the namespace that the user is working in."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec

from hami_cli.insight.commands import Target
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.credentials import Credentials
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Model, Object
from hami_sdk.service.insight_client import AggregatedTransport, GrpcTransport, InsightClient

LIVE_TIMEOUT = 5  # A view that refreshes itself does better to ask again, since another replica may answer.
_CALL_TIMEOUT = 50  # The API server gives up after 60 s.
_COMPLETION_TIMEOUT = 2


def kubeconfig_of(target: Target) -> str:
    """Returns the kubeconfig files that would be used, or an empty string if there are none."""
    return Credentials.find(target.kubeconfig).files


@asynccontextmanager
async def connect(target: Target, timeout: float = _CALL_TIMEOUT) -> AsyncIterator[InsightClient]:
    # Each branch imports only its own libraries, because imports take most of a command's time.
    if target.filter_address:
        from hami_sdk.service import rpc
        from hami_sdk.service.tls import MutualTls

        mtls = MutualTls(target.mtls_dir) if target.mtls_dir else None
        async with rpc.connect(target.filter_address, mtls) as channel:
            yield InsightClient(GrpcTransport(channel, target.filter_address, timeout))
    else:
        async with api_server(target, timeout) as api:
            yield InsightClient(AggregatedTransport(api.call))


@asynccontextmanager
async def api_server(target: Target, timeout: float = _CALL_TIMEOUT) -> AsyncIterator[Api]:
    from hami_sdk.kube.client import Client

    client = await Client.connect(timeout=timeout, file=target.kubeconfig, context=target.context or None)
    try:
        yield client
    finally:
        await client.close()


def working_namespace(target: Target) -> str:
    credentials = Credentials.find(target.kubeconfig, target.context)
    return credentials.namespaces().get(credentials.context or "") or "default"


def scope(target: Target, namespace: str, everywhere: bool) -> str:
    """Returns the namespace that -n and -A select, as in kubectl. An empty string means all namespaces."""
    if everywhere:
        return ""
    return namespace or working_namespace(target)


async def widest_scope(client: InsightClient, target: Target) -> str:
    """Returns an empty string, for all namespaces, if RBAC allows that. Otherwise returns the user's own namespace."""
    try:
        await client.list_quotas(namespace="")
    except ApiError as error:
        if error.status != 403:
            raise
        return working_namespace(target)
    return ""


class _ObjectList(Model):
    items: list[Object] = []


def completions(kind: str, typed: str, target: Target, namespace: str) -> list[str]:
    """Returns the names of that kind that start with what the user has typed. A failure gives none."""

    async def listed(path: str) -> list[Object]:
        async with api_server(target, _COMPLETION_TIMEOUT) as api:
            return msgspec.json.decode(await api.call("GET", f"{path}?limit=500"), type=_ObjectList).items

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
