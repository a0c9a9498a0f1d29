"""A gRPC server without mutual TLS may listen beyond loopback only if it is declared public."""

import pytest

from hami_sdk.model.errors import ConfigError
from hami_sdk.proto import node_usage_pb2
from hami_sdk.service.rpc import grpc_server


async def test_only_a_public_server_listens_on_every_interface_without_mutual_tls():
    started = []
    arguments = ":0", node_usage_pb2.DESCRIPTOR, started.append, lambda: True
    with pytest.raises(ConfigError, match="open to anyone"):
        async with grpc_server(*arguments):
            pass
    assert started == []
    async with grpc_server(*arguments, public=True):
        assert len(started) == 1
