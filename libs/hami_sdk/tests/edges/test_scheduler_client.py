"""The client against a real gRPC server on a socket."""

import asyncio

import pytest
from grpc import StatusCode

from hami_sdk.proto import scheduler_pb2 as pb
from hami_sdk.proto.scheduler_pb2_grpc import SchedulerServicer, add_SchedulerServicer_to_server
from hami_sdk.service import rpc, secure_rpc
from hami_sdk.service.http import MAX_POD_BYTES
from hami_sdk.service.scheduler_client import Refused, SchedulerClient, SchedulerError, Unanswered


class Filter(SchedulerServicer):
    async def Abandon(self, request, context):
        await context.abort(StatusCode[request.pod.name], "the cause")

    async def CheckQuota(self, request, context):
        return pb.CheckQuotaReply(excess=str(len(request.pod)))


def serving(address, kind=Filter):
    return rpc.grpc_server(address, pb.DESCRIPTOR, lambda s: add_SchedulerServicer_to_server(kind(), s), lambda: True)


@pytest.fixture
def address(tmp_path_factory):
    return f"unix:{tmp_path_factory.mktemp('rpc')}/s"


@pytest.mark.parametrize(
    ("code", "kind", "prefix"),
    [
        ("FAILED_PRECONDITION", Refused, ""),
        ("INVALID_ARGUMENT", Refused, ""),
        ("UNAVAILABLE", Unanswered, "no answer from the scheduler filter: "),
        ("DEADLINE_EXCEEDED", Unanswered, "no answer from the scheduler filter: "),
        *(
            (code, SchedulerError, f"the call to the scheduler filter failed with {code}: ")
            for code in ("PERMISSION_DENIED", "UNIMPLEMENTED", "RESOURCE_EXHAUSTED", "INTERNAL")
        ),
    ],
)
async def test_an_error_keeps_its_status_code(address, code, kind, prefix):
    async with serving(address), rpc.connect(address) as channel:
        with pytest.raises(SchedulerError) as failure:
            await SchedulerClient(channel, 30).abandon(pb.AbandonRequest(pod=pb.PodRef(name=code)))
    assert (failure.type, failure.value.code.name, str(failure.value)) == (kind, code, f"{prefix}the cause")


async def test_the_largest_pod_fits_in_a_request(address):
    async with serving(address), rpc.connect(address) as channel:
        reply = await SchedulerClient(channel, 30).check_quota(pb.CheckQuotaRequest(pod=b" " * MAX_POD_BYTES))
    assert reply.excess == str(MAX_POD_BYTES)


async def test_a_client_that_waits_for_a_connection_is_woken_when_the_server_comes(address):
    async with rpc.connect(address) as channel:
        client = SchedulerClient(channel, 30)

        async def connected():
            while not client.is_connected():
                await client.wait_for_connection_change()

        waiting = asyncio.create_task(connected())
        await asyncio.sleep(0.2)  # The first attempts to connect fail.
        assert not waiting.done()
        async with serving(address):
            await asyncio.wait_for(waiting, 30)
            assert client.is_connected()


async def test_after_a_call_that_no_leader_answered_the_next_has_a_new_connection(monkeypatch, unused_tcp_port):
    class Peers(Filter):
        async def CheckQuota(self, request, context):
            return pb.CheckQuotaReply(excess=context.peer())

    monkeypatch.setattr(secure_rpc, "_MIN_SECONDS_BETWEEN_CONNECTIONS", 0)
    address, peers = f"127.0.0.1:{unused_tcp_port}", []
    async with serving(address, Peers), SchedulerClient.connect(address, None, 30) as client:
        for code in "FAILED_PRECONDITION", "UNAVAILABLE", "FAILED_PRECONDITION":
            peers.append((await client.check_quota(pb.CheckQuotaRequest())).excess)
            with pytest.raises(SchedulerError):
                await client.abandon(pb.AbandonRequest(pod=pb.PodRef(name=code)))
    assert peers[0] == peers[1] != peers[2]
