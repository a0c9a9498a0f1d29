"""A standby's way to the leader, and the status codes that come back."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from grpc import StatusCode

from hami_scheduler_filter.api.filter_verb import decode_filter_call
from hami_sdk.kube.api import ApiError
from hami_sdk.proto import scheduler_pb2 as pb
from hami_sdk.service.scheduler_client import Refused, SchedulerError
from tests.faults.world import World
from tests.support.builders import gpu, pod_json
from tests.support.virtual_time import simulated


class Aborted(Exception):
    pass


async def _abort(code, details):
    raise Aborted(code, details)


CONTEXT = SimpleNamespace(invocation_metadata=tuple, abort=_abort)


async def leader_and_standby():
    world = World(leader_elect=True)
    world.add_node("n1")
    leader = world.start_filter()
    await asyncio.sleep(1)
    standby = world.start_filter()
    await asyncio.sleep(1)
    assert world.leader is leader
    return world, leader, standby


async def failure_of_a_claim(actor):
    request = pb.ClaimRequest(pod=pb.PodRef(namespace="default", name="a", uid="u"), node="n1")
    with pytest.raises(Aborted) as aborted:
        await actor.replica.scheduler_service.Claim(request, CONTEXT)
    return aborted.value.args


def failing_with(error):
    async def fail(*_):
        raise error

    return fail


@simulated
async def test_the_leader_gets_the_pod_exactly_as_kube_scheduler_sent_it():
    world, _, standby = await leader_and_standby()
    client, forwarded = standby.replica.leadership.leader.scheduler, []
    send = client.filter

    async def record(request):
        forwarded.append(request.pod)
        return await send(request)

    client.filter = record
    pod = json.dumps(world.add_pod(gpu(1, 1000), newerField=[1.5]), indent=1).encode()
    result = await standby.replica.filter_verb.answer(decode_filter_call(b'{"Pod":%s,"NodeNames":["n1"]}' % pod))
    assert (forwarded, json.loads(bytes(result))["NodeNames"]) == ([pod], ["n1"])


@simulated
async def test_a_call_that_finds_no_leader_waits_until_this_replica_leads():
    world, leader, standby = await leader_and_standby()
    leader.kill()
    await asyncio.sleep(8)
    assert not standby.replica.leadership.is_placing()
    placed_at, clock = [], asyncio.get_running_loop().time
    standby.replica.leadership.on_started_leading.append(lambda: placed_at.append(clock()))
    call = decode_filter_call(json.dumps({"Pod": world.add_pod(gpu(1, 1000)), "NodeNames": ["n1"]}).encode())
    assert (await standby.replica.filter_verb.answer(call)).node_names == ["n1"]
    assert placed_at == [clock()]


@simulated
async def test_a_call_is_unavailable_if_no_leader_comes():
    _, leader, standby = await leader_and_standby()
    leader.kill()
    assert await failure_of_a_claim(standby) == (StatusCode.UNAVAILABLE, "the scheduler filter has no leader yet")


@pytest.mark.parametrize(
    ("status", "code"),
    [(0, "UNAVAILABLE"), (403, "PERMISSION_DENIED"), (429, "RESOURCE_EXHAUSTED"), (500, "INTERNAL")],
)
@simulated
async def test_a_failure_of_the_api_server_gets_the_matching_code(status, code):
    _, leader, _ = await leader_and_standby()
    leader.link.get = failing_with(ApiError(status, "the cause"))
    assert await failure_of_a_claim(leader) == (StatusCode[code], "the cause")


@pytest.mark.parametrize(
    "error",
    [
        Refused("no"),
        Refused("bad", StatusCode.INVALID_ARGUMENT),
        SchedulerError("denied", StatusCode.PERMISSION_DENIED),
    ],
)
@simulated
async def test_a_standby_passes_on_the_leaders_code(error):
    _, _, standby = await leader_and_standby()
    standby.replica.leadership.leader.scheduler.prepare_bind = failing_with(error)
    assert await failure_of_a_claim(standby) == (error.code, str(error))


@simulated
async def test_a_pod_with_an_unreadable_quantity_is_an_invalid_argument():
    world, leader, _ = await leader_and_standby()
    world.set_quota("default", 1000)
    await asyncio.sleep(1)
    # Only the least-waste policy reads a pod's CPU.
    pod = pod_json(gpu(1, 1000) | {"cpu": "lots"}, annotations={"hami.io/node-scheduler-policy": "least-waste"})
    request = pb.CheckQuotaRequest(pod=json.dumps(pod).encode())
    with pytest.raises(Aborted, match="not a Kubernetes quantity") as aborted:
        await leader.replica.scheduler_service.CheckQuota(request, CONTEXT)
    assert aborted.value.args[0] is StatusCode.INVALID_ARGUMENT
