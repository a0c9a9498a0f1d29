"""Placeholders on a real API server, in the chart's namespace and under the chart's RBAC."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from hami_cli.app import app
from hami_lab.manifests import nvidia, pod, why_waiting
from hami_lab.scheduling import start_hami
from hami_lab.simulated.vendor_node import add_vendor_node
from tests.neighbours.tools import RBAC, apply_from_chart, give_the_filter_its_own_rights
from tests.support.builders import nvidia_json
from tests.support.live import as_manifest

pytestmark = pytest.mark.asyncio(loop_scope="module")
NAMESPACE = "hami-placeholders"


async def test_a_placeholder_is_accepted_explained_and_deleted_once_its_pod_has_a_node(cluster):
    await apply_from_chart(cluster, {"scheduler": {"placeholders": True}}, "Namespace", *RBAC)
    await cluster.add_namespace(NAMESPACE)
    await cluster.kubectl("create", "priorityclass", "high", "--value=1000")
    hami = await start_hami(cluster, flags={"scheduler-filter": [f"--placeholder-namespace={NAMESPACE}"]})
    await give_the_filter_its_own_rights(cluster, hami)
    limits = {"cpu": "1500m", "memory": "1Gi", **nvidia(2, 3000), "nvidia.com/priority": 1}
    rules = {"nodeSelector": {"kubernetes.io/os": "linux"}, "priorityClassName": "high"}
    await cluster.create(pod("waits", limits, **rules))

    async def marked():
        return next(filter(why_waiting, (await cluster.pods(NAMESPACE)).values()), None)

    placeholder = await cluster.until("the placeholder", marked)

    asked = {"cpu": "1500m", "memory": "1073741824", "nvidia.com/gpu": "2", "nvidia.com/gpumem": "6k"}
    assert placeholder["spec"]["containers"][0]["resources"]["requests"] == asked
    assert (placeholder["spec"]["priority"], placeholder["spec"]["schedulerName"]) == (1000, "hami-placeholder")
    command = ["explain", "default/waits", f"--filter-address={hami.filter_address}", "--json"]
    explained = await asyncio.to_thread(CliRunner().invoke, app, command, catch_exceptions=False)
    assert placeholder["metadata"]["name"] in " ".join(json.loads(explained.stdout)["notes"])

    await add_vendor_node(cluster, as_manifest(nvidia_json("new", 2)))
    await cluster.until_pod("waits", "Running")

    async def is_gone():
        return not await cluster.pods(NAMESPACE)

    await cluster.until("the placeholder to go", is_gone)
