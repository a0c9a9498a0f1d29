"""gRPC under mutual TLS: credentials that are reloaded when their files change, and authorisation of each call."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partialmethod
from typing import Any

import grpc

from hami_sdk.service.callers import FILTER, CallerPolicy
from hami_sdk.service.tls import MutualTls, Pems

_CLOSE_GRACE_SECONDS = 30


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
    """A channel to the scheduler filter. gRPC fixes a channel's certificate, so a new one means a new channel."""

    def __init__(self, address: str, mtls: MutualTls, options: Sequence[tuple[str, Any]]) -> None:
        # The server is verified by the filter's name, because a replica's address is in no certificate.
        self._options = [*options, ("grpc.ssl_target_name_override", FILTER)]
        self._address, self._mtls = address, mtls
        self._pems = mtls.latest()
        self._channel = self._open(self._pems)
        self._closing: set[asyncio.Task[None]] = set()

    def _open(self, pems: Pems) -> grpc.aio.Channel:
        credentials = grpc.ssl_channel_credentials(pems.authorities, pems.key, pems.certificate)
        return grpc.aio.secure_channel(self._address, credentials, self._options)

    def _current(self) -> grpc.aio.Channel:
        if (pems := self._mtls.latest()) is not self._pems:
            closing = asyncio.create_task(self._channel.close(_CLOSE_GRACE_SECONDS))
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)
            self._pems, self._channel = pems, self._open(pems)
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
