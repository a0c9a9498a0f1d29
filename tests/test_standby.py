"""Two filters as processes: the standby forwards to the leader over real gRPC, and takes over when that stops."""

import aiohttp
import pytest

from hami_lab import manifests
from hami_lab.services import start_service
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

    # No bind was prepared for the first pod, so its reservation ends with its leader.
    await leader.process.stop()
    assert (await post_filter(cluster, standby, "third"))["NodeNames"] == ["n1"]
