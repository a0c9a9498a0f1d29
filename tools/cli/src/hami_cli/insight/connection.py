"""Reaching the filter, and the namespace that the user is working in."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import msgspec
import yaml

from hami_cli.insight.commands import Target
from hami_sdk.core.errors import HamiError
from hami_sdk.core.objects import Model, Object
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.runtime.insight_client import QUOTAS, AggregatedInsight, DirectInsight, InsightClient

_SECONDS_TO_COMPLETE = 2


def kubeconfig_of(target: Target) -> str:
    """Empty if there is none."""
    own = Path("~/.kube/config").expanduser()
    return target.kubeconfig or os.environ.get("KUBECONFIG") or (str(own) if own.exists() else "")


@asynccontextmanager
async def connect(target: Target) -> AsyncIterator[InsightClient]:
    # Each way imports only its own libraries, which are most of the time that a command takes.
    if target.filter_address:
        from hami_sdk.runtime import rpc
        from hami_sdk.runtime.tls import MutualTls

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


def _contexts(target: Target) -> tuple[dict[str, str], str]:
    """Each context's namespace, and the current context."""
    from kubernetes.aio import config

    try:
        contexts, current = config.list_kube_config_contexts(kubeconfig_of(target))
    except (config.ConfigException, OSError, yaml.YAMLError):  # connecting says what is wrong, if it matters
        return {}, ""
    return {each["name"]: each["context"].get("namespace", "") for each in contexts}, current["name"]


def working_namespace(target: Target) -> str:
    namespaces, current = _contexts(target) if kubeconfig_of(target) else ({}, "")
    return namespaces.get(target.context or current) or "default"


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
            names = list(_contexts(target)[0])
        elif "/" in typed:
            names = [pod.key for pod in asyncio.run(listed(path_of(kind, typed.partition("/")[0])))]
        else:
            within = scope(target, namespace, everywhere=kind == "namespaces")
            names = [each.metadata.name for each in asyncio.run(listed(path_of(kind, within)))]
    return [name for name in names if name.startswith(typed)]
