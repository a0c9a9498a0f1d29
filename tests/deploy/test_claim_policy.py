"""What the chart with `dra.enabled` lets each account do with claims and slices, on a real API server."""

import msgspec
import pytest
import pytest_asyncio

from hami_lab import manifests
from hami_lab.claims import DRIVER, claim, exactly
from hami_lab.errors import LabError
from hami_sdk.model.objects import Node
from hami_sdk.vendors.simulated_slices import slices_of
from tests.deploy.charts import render, template
from tests.deploy.installed import OWN, Installed, names, refusal
from tests.dra import lab
from tests.faults.actors import VENDORS
from tests.support.builders import nvidia_json

pytestmark = pytest.mark.asyncio(loop_scope="module")
CONSUMER = {"resource": "pods", "name": "p", "uid": "8c5f9c0e-0000-4000-8000-000000000000"}


async def allocate(cluster, api, driver=DRIVER):
    """Returns the new claim's path, and the refusal or None."""
    await cluster.create(claim(name := next(names), exactly()))
    path, result = lab.path("resourceclaims", name), {"request": "r0", "driver": driver, "pool": "n1", "device": "d"}
    status = {"allocation": {"devices": {"results": [result]}}}
    return path, await refusal(api.call("PATCH", f"{path}/status", {"status": status}))


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def hami(cluster):
    hami = Installed(cluster)
    await hami.helm("--set=dra.enabled=true", "--set=scheduler.admissionWebhook.enabled=false")
    await cluster.add_namespace(OWN)

    async def holds():
        return (await allocate(cluster, cluster.api))[1]

    await cluster.until("the policy to hold", holds)
    return hami


async def test_only_the_filter_allocates_our_cards_and_others_may_still_reserve_and_free_them(hami):
    cluster, placer = hami.cluster, await hami.client(OWN, "hami-scheduler-filter")
    assert "only HAMi's scheduler may allocate" in (await allocate(cluster, cluster.api))[1]
    assert (await allocate(cluster, cluster.api, lab.NIC))[1] is None
    path, refused = await allocate(cluster, placer)
    assert refused is None
    for status in {"reservedFor": [CONSUMER]}, {"reservedFor": None, "allocation": None}:
        assert await refusal(cluster.api.call("PATCH", f"{path}/status", {"status": status})) is None


async def test_a_node_agent_lists_only_our_cards_of_its_own_node(hami):
    await hami.cluster.create(manifests.node("n1"))
    await hami.cluster.create(
        manifests.pod("agent", namespace=OWN, nodeName="n1", serviceAccountName="hami-node-agent")
    )
    agent = await hami.client(OWN, "hami-node-agent", "--bound-object-kind=Pod", "--bound-object-name=agent")
    [own], [other] = (slices_of(msgspec.convert(nvidia_json(name, 1), Node), VENDORS) for name in ("n1", "n2"))
    path = lab.path("resourceslices", namespace="")
    for foreign in other, lab.nic_slice("n1", 1):
        assert "only the ResourceSlice of its own node" in await refusal(agent.call("POST", path, foreign))
    assert await refusal(agent.call("POST", path, own)) is None
    assert await refusal(agent.call("DELETE", f"{path}/{own['metadata']['name']}")) is None


async def test_it_is_off_by_default_and_needs_kubernetes_1_34():
    assert DRIVER not in str(await render())
    with pytest.raises(LabError, match=r"dra\.enabled needs Kubernetes 1\.34"):
        await template({"dra": {"enabled": True}}, "--kube-version=1.33.4")
