from functools import partial

import pytest
from grpc import StatusCode

from hami_sdk.kube.api import ApiError
from hami_sdk.model.errors import HamiError
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.proto import moves_pb2
from hami_sdk.proto.insight_pb2_grpc import InsightServicer, add_InsightServicer_to_server
from hami_sdk.service import rpc
from hami_sdk.service.insight_client import (
    API_ROOT,
    RESOURCES,
    AggregatedTransport,
    GrpcTransport,
    InsightClient,
    Unreachable,
)


def test_the_aggregated_api_has_a_resource_for_each_method():
    services = pb.DESCRIPTOR.services_by_name["Insight"], moves_pb2.DESCRIPTOR.services_by_name["Moves"]
    assert set(RESOURCES) == {method for service in services for method in service.methods_by_name}


@pytest.mark.parametrize(
    ("status", "is_served", "kind", "message"),
    [
        (404, True, ApiError, "any wording"),
        (404, False, Unreachable, "this cluster does not serve insight.hami.io: is HAMi installed there?"),
        (403, True, ApiError, "any wording"),
        (500, True, ApiError, "any wording"),
        (503, True, Unreachable, "no answer from HAMi's scheduler filter: any wording"),
    ],
)
async def test_a_failure_through_the_api_server_is_told_by_its_status(status, is_served, kind, message):
    async def call_api(method, path):
        if path == API_ROOT and is_served:
            return b"{}"
        raise ApiError(status, "any wording")

    with pytest.raises(HamiError) as failure:
        await InsightClient(AggregatedTransport(call_api)).explain("default", "a")
    assert (failure.type, str(failure.value)) == (kind, message)


class Failing(InsightServicer):
    async def Explain(self, request, context):
        await context.abort(StatusCode[request.name], "the cause")


@pytest.mark.parametrize(
    ("code", "kind", "status"),
    [
        ("NOT_FOUND", ApiError, 404),
        ("PERMISSION_DENIED", ApiError, 403),
        ("UNIMPLEMENTED", ApiError, 501),
        ("UNAVAILABLE", Unreachable, None),
    ],
)
async def test_a_failure_over_grpc_keeps_its_meaning(tmp_path_factory, code, kind, status):
    address = f"unix:{tmp_path_factory.mktemp('rpc')}/s"
    server = rpc.grpc_server(address, pb.DESCRIPTOR, partial(add_InsightServicer_to_server, Failing()), lambda: True)
    async with server, rpc.connect(address) as channel:
        with pytest.raises(kind, match="the cause") as failure:
            await InsightClient(GrpcTransport(channel, address)).explain("default", code)
    assert getattr(failure.value, "status", None) == status
