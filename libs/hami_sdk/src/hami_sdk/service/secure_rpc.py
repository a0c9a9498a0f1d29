"""gRPC under mutual TLS: credentials that are reloaded when their files change, and authorisation of each call."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partialmethod
from typing import Any

import grpc

from hami_sdk.service.callers import FILTER, CallerPolicy
from hami_sdk.service.tls import MutualTls

_CLOSE_GRACE_SECONDS = 30
_MIN_SECONDS_BETWEEN_CONNECTIONS = 1


def server_credentials(mtls: MutualTls) -> grpc.ServerCredentials:
    def configuration() -> grpc.ServerCertificateConfiguration:
        certificate, key, authorities = mtls.latest()
        return grpc.ssl_server_certificate_configuration([(key, certificate)], authorities)

    return grpc.dynamic_ssl_server_credentials(configuration(), configuration, require_client_authentication=True)


class AuthorizationInterceptor(grpc.aio.ServerInterceptor):
    """Ends a call with PERMISSION_DENIED unless the policy allows it to the caller's certificate."""

    def __init__(self, callers: CallerPolicy) -> None:
        self._callers = callers

    async def intercept_service(
        self, continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]], handler_call_details: Any
    ) -> Any:
        if (handler := await continuation(handler_call_details)) is None:
            return None
        request_kind = "stream" if handler.request_streaming else "unary"
        response_kind = "stream" if handler.response_streaming else "unary"
        kind = f"{request_kind}_{response_kind}"
        behaviour = getattr(handler, kind)

        async def checked(request: Any, context: grpc.aio.ServicerContext[Any, Any]) -> Any:
            caller = b",".join(context.auth_context().get("x509_common_name", ())).decode(errors="replace")
            if why := self._callers.why_refused(caller, handler_call_details.method):
                await context.abort(grpc.StatusCode.PERMISSION_DENIED, why)
            if isinstance(answer := behaviour(request, context), Awaitable):
                return await answer
            async for reply in answer:
                await context.write(reply)
            return None

        return handler._replace(**{kind: checked})


class RenewingChannel:
    """A channel to the scheduler filter. It is replaced for a new certificate or connection, since gRPC fixes both."""

    def __init__(self, address: str, mtls: MutualTls | None, options: Sequence[tuple[str, Any]]) -> None:
        # Without a pool of its own, a new channel would take over the old one's connection.
        self._options = [*options, ("grpc.use_local_subchannel_pool", 1)]
        self._address, self._mtls = address, mtls
        self._pems = mtls.latest() if mtls else None
        self._channel, self._opened_at = self._open(), time.monotonic()
        self._closing: set[asyncio.Task[None]] = set()

    def reconnect(self) -> None:
        """Makes later calls use a new connection. Calls that fail together cause only one."""
        if time.monotonic() - self._opened_at >= _MIN_SECONDS_BETWEEN_CONNECTIONS:
            self._replace_channel()

    def _open(self) -> grpc.aio.Channel:
        if (pems := self._pems) is None:
            return grpc.aio.insecure_channel(self._address, self._options)
        credentials = grpc.ssl_channel_credentials(pems.authorities, pems.key, pems.certificate)
        # The server is verified by the filter's name, because a replica's address is in no certificate.
        options = [*self._options, ("grpc.ssl_target_name_override", FILTER)]
        return grpc.aio.secure_channel(self._address, credentials, options)

    def _replace_channel(self) -> None:
        closing = asyncio.create_task(self._channel.close(_CLOSE_GRACE_SECONDS))
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
        self._channel, self._opened_at = self._open(), time.monotonic()

    def _current(self) -> grpc.aio.Channel:
        if self._mtls and (pems := self._mtls.latest()) is not self._pems:
            self._pems = pems
            self._replace_channel()
        return self._channel

    def _method(self, kind: str, *description: Any, **codecs: Any) -> Callable[..., Any]:
        """Returns a stub's method that looks up the current channel at each call."""

        def call(*request: Any, **options: Any) -> Any:
            method = getattr(self._current(), kind)(*description, **codecs)
            return method(*request, **options)

        return call

    unary_unary = partialmethod(_method, "unary_unary")
    unary_stream = partialmethod(_method, "unary_stream")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._current(), name)

    async def __aenter__(self) -> "RenewingChannel":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.close()
