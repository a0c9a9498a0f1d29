"""gRPC between our services: servers with health and reflection, and channels that reconnect quickly."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager
from typing import Any, cast

import grpc
from google.protobuf.descriptor import FileDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from opentelemetry.trace import Span

from hami_sdk.model.errors import ConfigError
from hami_sdk.service import tracing
from hami_sdk.service.callers import CallerPolicy
from hami_sdk.service.http import MAX_POD_BYTES
from hami_sdk.service.secure_rpc import AuthorizationInterceptor, RenewingChannel, server_credentials
from hami_sdk.service.settings import is_local, split_address
from hami_sdk.service.tls import MutualTls

Context = grpc.aio.ServicerContext[Any, Any]
_STOP_GRACE_SECONDS = 5
_NO_CALLERS = CallerPolicy({})
_DEFAULT_MAX_MESSAGE_BYTES = 4 * 2**20
_MAX_REQUEST_BYTES = MAX_POD_BYTES + _DEFAULT_MAX_MESSAGE_BYTES  # A request can hold a pod's JSON and other fields.
_MAX_PUBLIC_REQUEST_BYTES = 4096
_CLIENT_OPTIONS = [
    # gRPC's own back-off grows to two minutes, and pods would wait that long after a restart.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
    ("grpc.enable_http_proxy", 0),
]
_NETWORK_OPTIONS = [
    # A machine that dies closes no connection and refuses none.
    ("grpc.min_reconnect_backoff_ms", 1000),  # In spite of its name, this is the timeout for connecting.
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 3000),
    ("grpc.http2.ping_timeout_ms", 3000),
    # An idle connection is probed too, so that the first calls after a failover do not go to a dead machine.
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
]
_SERVER_OPTIONS = [
    ("grpc.so_reuseport", 0),  # Otherwise a second copy would share the port unnoticed.
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.keepalive_permit_without_calls", 1),
]


def connect(address: str, mtls: MutualTls | None = None) -> grpc.aio.Channel:
    """Opens a channel. Calls on it should pass `wait_for_ready=True`, a timeout and `trace_metadata()`."""
    if mtls is None:
        return grpc.aio.insecure_channel(address, _CLIENT_OPTIONS)
    return cast(grpc.aio.Channel, connect_to_filter(address, mtls))


def connect_to_filter(address: str, mtls: MutualTls | None) -> RenewingChannel:
    """Opens a channel that notices a dead machine, and can be told to reconnect."""
    # A manifest cannot put brackets round a pod's IPv6 address, and gRPC needs them.
    if re.fullmatch(r"[0-9a-f]*:[0-9a-f:]*:\d+", address):
        host, port = split_address(address)
        address = f"[{host}]:{port}"
    return RenewingChannel(address, mtls, _CLIENT_OPTIONS + _NETWORK_OPTIONS)


def trace_metadata() -> tuple[tuple[str, str], ...] | None:
    parent = tracing.traceparent()
    return (("traceparent", parent),) if parent else None


def server_span(name: str, context: Context, parent: str | None = None) -> AbstractContextManager[Span]:
    """Starts a child of the caller's span, or of `parent` if the caller sent none."""
    for key, value in context.invocation_metadata() or ():
        if key == "traceparent":
            return tracing.span(name, str(value))
    return tracing.span(name, parent)


class _Health(health.aio.HealthServicer):
    def __init__(self, names: list[str], is_ready: Callable[[], bool]) -> None:
        super().__init__()
        self._names, self._is_ready = names, is_ready

    async def Check(self, request: health_pb2.HealthCheckRequest, context: Context) -> Any:
        statuses = health_pb2.HealthCheckResponse
        for name in self._names:
            await self.set(name, statuses.SERVING if self._is_ready() else statuses.NOT_SERVING)
        return await super().Check(request, context)


@asynccontextmanager
async def grpc_server(
    address: str,
    contract: FileDescriptor | list[FileDescriptor],
    add_servicers: Callable[[grpc.aio.Server], None],
    is_ready: Callable[[], bool],
    mtls: MutualTls | None = None,
    callers: CallerPolicy = _NO_CALLERS,
    *,
    public: bool = False,
) -> AsyncIterator[None]:
    """Serves gRPC within the block. With mutual TLS, `callers` says who may call; without it, the address is local.

    A `public` server is the exception: anyone may call it, so it must be read-only and show nothing secret.
    """
    if not (public or mtls or is_local(address)):
        raise ConfigError(f"gRPC on {address} would be open to anyone: set --mtls-dir, or use loopback or a socket")
    max_request_bytes = _MAX_PUBLIC_REQUEST_BYTES if public else _MAX_REQUEST_BYTES
    options = [*_SERVER_OPTIONS, ("grpc.max_receive_message_length", max_request_bytes)]
    server = grpc.aio.server(options=options, interceptors=[AuthorizationInterceptor(callers)] if mtls else [])
    add_servicers(server)
    contracts = contract if isinstance(contract, list) else [contract]
    names = [service.full_name for each in contracts for service in each.services_by_name.values()]
    health_pb2_grpc.add_HealthServicer_to_server(_Health(["", *names], is_ready), server)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    target = f"[::]{address}" if address.startswith(":") else address
    try:
        if mtls:
            server.add_secure_port(target, server_credentials(mtls))
        else:
            server.add_insecure_port(target)
    except RuntimeError as error:
        raise ConfigError(f"cannot listen for gRPC on {address}") from error
    await server.start()
    try:
        yield
    finally:
        await server.stop(_STOP_GRACE_SECONDS)
