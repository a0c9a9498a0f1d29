"""Two filters as processes: the standby forwards to the leader over real gRPC, and takes over when that stops."""

import aiohttp
import pytest

from hami_lab import manifests
from hami_lab.services import start_service
from tests.soak.relay import Relay
from tests.support.builders import nvidia_json

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def start_filter(cluster, name):
    flags = ["--leader-elect", f"--pod-name={name}", f"--grpc-bind={cluster.address()}"]
    service = await start_service(cluster, "scheduler-filter", *flags, name=name)
    await service.ready()
    return service


async def post_filter(cluster, service, name):
    pod = await cluster.create(manifests.pod(name, manifests.nvidia(1, 6000), schedulerName="hami-scheduler"))
    async with aiohttp.ClientSession() as session:
        reply = await session.post(f"{service.url}/filter", json={"Pod": pod, "NodeNames": ["n1"]})
        return await reply.json()


async def test_a_standby_answers_from_the_leaders_reservations_and_then_by_itself(cluster):
    inventory = nvidia_json("n1", 1, 10000)["metadata"]["annotations"]
    await cluster.create(manifests.node("n1", {"nvidia.com/gpu": 10}, annotations=inventory))
    leader = await start_filter(cluster, "leader")
    assert (await post_filter(cluster, leader, "first"))["NodeNames"] == ["n1"]

    standby = await start_filter(cluster, "standby")
    assert (await post_filter(cluster, standby, "second"))["FailedNodes"] == {"n1": "1/1 CardInsufficientMemory"}

    pod = await cluster.create(manifests.pod("urgent", manifests.nvidia(1, 6000), schedulerName="hami-scheduler"))
    async with aiohttp.ClientSession() as session:
        proposal = {"Pod": pod, "NodeNameToMetaVictims": {"n1": {"Pods": [{"UID": "holds-no-card"}]}}}
        assert await (await session.post(f"{standby.url}/preempt", json=proposal)).json() == {
            "NodeNameToMetaVictims": {}
        }

    # No bind was prepared for the first pod, so its reservation ends with its leader.
    await leader.process.stop()
    assert (await post_filter(cluster, standby, "third"))["NodeNames"] == ["n1"]


async def test_a_leader_that_is_cut_off_says_so_and_closes_the_connections_of_its_callers(cluster):
    relay = Relay(cluster, {"api": cluster.api_address})
    relaying = cluster.spawn(relay.run())
    flags = ["--leader-elect", "--leader-elect-resource-name=cut-off", "--leader-elect-lease-duration=4s"]
    env = {"KUBECONFIG": str(cluster.write_kubeconfig("relayed", address=relay.address))}
    leader = await start_service(cluster, "scheduler-filter", *flags, f"--grpc-bind={cluster.address()}", env=env)
    call = {"Pod": manifests.pod("plain"), "NodeNames": ["n1"]}

    async def leads():
        return "hami_leader 1.0" in await leader.metrics()

    async def is_unready():
        return await leader.fetch(f"{leader.url}/readyz") == (503, "cannot reach the API server")

    await cluster.until("it to lead", leads)
    async with aiohttp.ClientSession() as session:
        assert "Connection" not in (await session.post(f"{leader.url}/filter", json=call)).headers
        relaying.cancel()
        await cluster.until("it to be unready", is_unready)
        assert not await leads()
        for verb, status in ("filter", 200), ("preempt", 503):
            reply = await session.post(f"{leader.url}/{verb}", json=call | {"NodeNameToMetaVictims": {}})
            assert (reply.status, reply.headers["Connection"]) == (status, "close")
            assert "cannot reach the API server" in await reply.text()
