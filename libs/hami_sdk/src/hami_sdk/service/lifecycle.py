"""The lifecycle of a service: it reads its settings, is assembled, listens, and on SIGTERM drains and stops."""

import asyncio
import gc
import logging
import platform
import signal
import ssl
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any, Generic, TypeVar

import uvloop
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Gauge, ProcessCollector, generate_latest

from hami_sdk import VERSION
from hami_sdk.config.sections import DeviceConfig
from hami_sdk.kube.api import Api
from hami_sdk.kube.events import Events
from hami_sdk.kube.outbox import Outbox
from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.service.callers import CallerPolicy
from hami_sdk.service.http import MAX_BODY_BYTES
from hami_sdk.service.logs import start_logging
from hami_sdk.service.settings import (
    DeviceConfigSettings,
    ServiceSettings,
    is_local,
    load_device_config,
    parse_settings,
    split_address,
)
from hami_sdk.service.tls import MutualTls, reloading_context
from hami_sdk.service.tracing import start_tracing

S = TypeVar("S", bound=ServiceSettings)
log = logging.getLogger(__name__)
_SHUTDOWN_TIMEOUT = 10


class Service(Generic[S]):
    """One running service. Its `assemble` function registers routes, tasks, metrics and checks here."""

    def __init__(self, name: str, settings: S) -> None:
        self.name, self.settings = name, settings
        self.config = _device_config(settings)
        self.mtls = MutualTls(settings.mtls_dir) if settings.mtls_dir else None
        self.http = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[self._close_connection_if_due])
        # These metrics are collected on a thread, so a collector must not iterate over state that changes.
        self.metrics = CollectorRegistry()
        # These few are collected on the event loop, so they may read its state and its clock.
        self.loop_metrics = CollectorRegistry()
        # Each of these renders many metrics as text, in pieces, on the event loop.
        self.bulk_metrics: list[Callable[[], AsyncIterator[bytes]]] = []
        # Each check returns why the service is not ready, or None.
        self.readiness: list[Callable[[], str | None]] = []
        # While one of these returns True, each HTTP connection is closed after its reply.
        self.closes_connections: list[Callable[[], bool]] = [lambda: self._stopping.is_set()]
        # These run in order on SIGTERM, while the service still answers.
        self.before_stop: list[Callable[[], Awaitable[None]]] = []
        # These are closed in reverse order, after HTTP has stopped.
        self.resources = AsyncExitStack()
        self._checks_callers = False
        self._stopping = asyncio.Event()
        self._crashed = False

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs a task until the service stops. If the task raises, the service exits, so as not to run without it."""
        task = asyncio.create_task(work)
        task.add_done_callback(self._check_ended_task)
        self.resources.push_async_callback(_cancel, task)

    def outbox_and_events(self, api: Api, component: str) -> tuple[Outbox, Events]:
        outbox = Outbox()
        self.resources.push_async_callback(outbox.flush)
        self.spawn(outbox.run())
        backlog = Gauge("hami_outbox_waiting", "Events and other writes not yet sent.", registry=self.metrics)
        backlog.set_function(outbox.__len__)
        return outbox, Events(api, outbox, component, time.time)

    def require_trusted_callers(self, verb: str, callers: CallerPolicy) -> None:
        """Applies the policy to all HTTP routes. Without mutual TLS, the listener must be local instead."""
        if self.mtls:
            self.http.middlewares.append(callers.middleware)
            self._checks_callers = True
        elif not is_local(address := self.settings.http_bind):
            raise ConfigError(f"{verb} on {address} would be open to anyone: set --mtls-dir, or bind to loopback")

    def why_not_ready(self) -> str | None:
        if self._stopping.is_set():
            return "stopping"
        for check in self.readiness:
            if why := check():
                return why
        return None

    def is_ready(self) -> bool:
        return self.why_not_ready() is None

    async def serve(self, assemble: Callable[["Service[S]"], Awaitable[None]]) -> int:
        """Runs the service until it is told to stop or a task fails, and returns the exit status."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        settings = self.settings
        async with self.resources:
            await assemble(self)
            self.http.add_routes([web.get("/healthz", self._healthz), web.get("/readyz", self._readyz)])
            tls = self._http_tls()
            await self.listen(self._metrics_app(), settings.metrics_bind_address, None)
            await self.listen(self.http, settings.http_bind, tls)
            gc.freeze()  # The garbage collector need not scan the imported modules again.
            log.info("%s %s is listening on %s", self.name, VERSION, settings.http_bind)
            await self._stopping.wait()
            for step in self.before_stop:
                await step()
            await asyncio.sleep(0 if self._crashed else settings.shutdown_delay)
        return 1 if self._crashed else 0

    @web.middleware
    async def _close_connection_if_due(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """The caller then reconnects to another replica, and does not lose a later call to this one."""
        try:
            response = await handler(request)
        except web.HTTPException as refusal:
            self._mark_for_closing(refusal)
            raise
        self._mark_for_closing(response)
        return response

    def _mark_for_closing(self, response: web.StreamResponse) -> None:
        if any(is_due() for is_due in self.closes_connections):
            response.force_close()

    def _http_tls(self) -> ssl.SSLContext | None:
        cert_file, key_file = self.settings.cert_file, self.settings.key_file
        if bool(cert_file) != bool(key_file):
            raise ConfigError("--cert_file and --key_file must be given together")
        if self.mtls is None:
            return reloading_context(cert_file, key_file) if cert_file else None
        mtls_cert_file, mtls_key_file, ca_file = self.mtls.files
        # The webhook must not ask for a client certificate, because the API server would offer one from another CA.
        client_ca_file = ca_file if self._checks_callers else None
        return reloading_context(cert_file or mtls_cert_file, key_file or mtls_key_file, client_ca_file)

    def _check_ended_task(self, task: "asyncio.Task[None]") -> None:
        if not task.cancelled() and (error := task.exception()):
            log.critical("stopping: %s", error, exc_info=None if isinstance(error, HamiError) else error)
            self._crashed = True
            self._stopping.set()

    async def _healthz(self, _: web.Request) -> web.Response:
        return web.Response()

    async def _readyz(self, _: web.Request) -> web.Response:
        why = self.why_not_ready()
        return web.Response(status=503, text=why) if why else web.Response()

    def _metrics_app(self) -> web.Application:
        async def pieces() -> AsyncIterator[bytes]:
            yield await asyncio.to_thread(generate_latest, self.metrics) + generate_latest(self.loop_metrics)
            for render in self.bulk_metrics:
                async for piece in render():
                    yield piece

        async def scrape(_: web.Request) -> web.Response:
            return web.Response(body=pieces(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

        ProcessCollector(registry=self.metrics)
        build = {"version": VERSION, "compiler": f"python{platform.python_version()}", "platform": platform.machine()}
        Gauge("hami_build_info", "What is running.", list(build), registry=self.metrics).labels(**build).set(1)
        app = web.Application()
        app.add_routes([web.get("/metrics", scrape)])
        return app

    async def listen(self, app: web.Application, address: str, tls: ssl.SSLContext | None) -> None:
        if not address:
            return
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=_SHUTDOWN_TIMEOUT)
        await runner.setup()
        self.resources.push_async_callback(runner.cleanup)
        try:
            if address.startswith("unix:"):
                await web.UnixSite(runner, address.removeprefix("unix:"), ssl_context=tls).start()
            else:
                host, port = split_address(address)
                await web.TCPSite(runner, host or None, port, ssl_context=tls, backlog=1024).start()
        except OSError as error:
            raise ConfigError(f"cannot listen on {address}: {error.strerror}") from error


async def _cancel(task: "asyncio.Task[None]") -> None:
    task.cancel()
    await asyncio.wait([task])


def _device_config(settings: ServiceSettings) -> DeviceConfig:
    return load_device_config(settings.device_config_file if isinstance(settings, DeviceConfigSettings) else "")


def run(
    name: str,
    shape: type[S],
    assemble: Callable[[Service[S]], Awaitable[None]],
    validate: Callable[[S, DeviceConfig], object] | None = None,
) -> None:
    """Does all that a service's `main` has to do, and exits when the service stops.

    With `validate` before its flags, the program only reads its settings and files, and calls that function.
    """
    if sys.argv[1:] in (["version"], ["--version"]):
        print(name, VERSION)
        return
    try:
        if sys.argv[1:2] == ["validate"]:
            settings = parse_settings(shape, name, sys.argv[2:])
            config = _device_config(settings)
            if validate:
                validate(settings, config)
            return
        settings = parse_settings(shape, name, sys.argv[1:])
        start_logging(debug=settings.debug or settings.v >= 5)
        service = Service(name, settings)
        service.resources.callback(start_tracing(name))
        sys.exit(uvloop.run(service.serve(assemble)))
    except HamiError as error:
        sys.exit(f"{name}: {error}")
