"""Runs the checks. What the API server knows is read from it, so that it shows even when the filter is down."""

import asyncio
from datetime import UTC, datetime

from hami_cli.insight.commands import Format, Target
from hami_cli.insight.connection import connect
from hami_cli.insight.output import Json, emit
from hami_cli.status.certificates import check_certificates
from hami_cli.status.components import check_components
from hami_cli.status.findings import Findings
from hami_cli.status.nodes import check_nodes
from hami_cli.status.text import show
from hami_cli.status.workloads import Release, find_release
from hami_sdk.explain.words import counted
from hami_sdk.kube.api import Api
from hami_sdk.kube.client import Client
from hami_sdk.service.insight_client import InsightClient


def run(target: Target, namespace: str, output: Format) -> int:
    """Prints the status, and returns the exit status."""
    result = asyncio.run(examine(target, namespace))
    emit(result, output, show)
    if result["problems"]:
        return 1
    return 2 if result["not_checked"] else 0


async def examine(target: Target, namespace: str) -> Json:
    """A part that could not be checked is None."""
    api, findings = await Client.connect(file=target.kubeconfig, context=target.context or None), Findings()
    try:
        release = await findings.attempt("components", find_release(api, namespace))
        async with connect(target) as client:
            installed, fleet, waiting = await asyncio.gather(
                _check_release(api, release, findings),
                findings.attempt("nodes and cards", check_nodes(api, client, release, findings)),
                findings.attempt("waiting pods", _check_waiting(client, findings)),
            )
    finally:
        await api.close()
    return {
        "healthy": not (findings.problems or findings.not_checked),
        **installed,
        **(fleet or {"nodes": None, "cards": None}),
        "waiting": waiting,
        "problems": sorted(findings.problems, key=lambda problem: problem["check"]),
        "not_checked": sorted(findings.not_checked, key=lambda skipped: skipped["check"]),
    }


async def _check_release(api: Api, release: Release | None, findings: Findings) -> Json:
    if release is None:
        findings.skip("certificates", "the components that hold them were not found")
        return {"namespace": None, "components": None, "certificates": None}
    return {
        "namespace": release.namespace,
        "components": await check_components(api, release, findings),
        "certificates": await findings.attempt("certificates", check_certificates(api, release, findings)),
    }


async def _check_waiting(client: InsightClient, findings: Findings) -> Json:
    """A long wait is no problem in itself, because a full cluster has them."""
    waiting = await client.list_waiting("")
    if waiting.unattended:
        pods = counted(waiting.unattended, "pod")
        findings.problem("waiting pods", f"nobody is scheduling {pods}", "HamiPodsUnattended")
    longest = None
    if waiting.pods:
        pod = waiting.pods[0]
        seconds = (datetime.now(UTC) - datetime.fromisoformat(pod.created)).total_seconds()
        longest = {"namespace": pod.namespace, "name": pod.name, "seconds": max(int(seconds), 0)}
    return {"total": waiting.total, "unattended": waiting.unattended, "longest": longest}
