"""The kubelet's DRA API, for one driver."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

import grpc

from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.plugin.container_runtime import RuntimeConfig
from hami_sdk.plugin.dra.preparer import Preparer
from hami_sdk.plugin.driver import Claimable, Notice
from hami_sdk.plugin.endpoint import is_listening
from hami_sdk.proto import dra_plugin_pb2 as dra
from hami_sdk.proto import plugin_registration_pb2 as registration
from hami_sdk.proto.dra_plugin_pb2_grpc import DRAPluginServicer, add_DRAPluginServicer_to_server
from hami_sdk.proto.plugin_registration_pb2_grpc import RegistrationServicer, add_RegistrationServicer_to_server
from hami_sdk.service.rpc import Context

log = logging.getLogger(__name__)

_POLL_INTERVAL = 1


class DraEndpoint(RegistrationServicer, DRAPluginServicer):
    """Serves one socket in the kubelet's plugins_registry folder. The kubelet finds it there, also after a restart."""

    def __init__(self, socket: Path, claimable: Claimable, preparer: Preparer, on_change: Callable[[], None]) -> None:
        self._socket, self._name, self.preparer, self._on_change = socket, claimable.driver, preparer, on_change
        self._is_registered = False
        self._obstacle = ""  # This says why no claim can be served, if none can.
        self._refusal = ""  # This says why the kubelet did not register us.

    @property
    def is_open(self) -> bool:
        return self._is_registered and not self._obstacle

    @property
    def notices(self) -> list[Notice]:
        why = self._obstacle or self._refusal
        return [Notice("ClaimsNotServed", f"no cards are offered to claims: {why}")] if why else []

    def update(self, claimable: Claimable, runtime: str) -> None:
        """A runtime without CDI would start a claim's containers all the same, with no limit."""
        try:
            self._obstacle = RuntimeConfig(claimable.host_root).why_no_cdi(runtime) or ""
        except HamiError as error:
            self._obstacle = str(error)
        if is_listening(self._socket.with_name(f"{self._name}-reg.sock")):
            self._obstacle = f"another DRA driver with the name {self._name} runs on this node"

    async def run(self) -> None:
        while True:
            if not is_listening(self._socket):  # A second copy of the plugin waits for the first to leave.
                await self._serve()
            await asyncio.sleep(_POLL_INTERVAL)

    async def _serve(self) -> None:
        """Serves until the socket is removed."""
        server = grpc.aio.server()
        add_RegistrationServicer_to_server(self, server)
        add_DRAPluginServicer_to_server(self, server)
        try:
            self._socket.parent.mkdir(parents=True, exist_ok=True)
            self._socket.unlink(missing_ok=True)
            server.add_insecure_port(f"unix:{self._socket}")
        except (OSError, RuntimeError) as error:
            raise ConfigError(f"cannot listen on {self._socket}: {error}") from error
        await server.start()
        try:
            while self._socket.exists():  # noqa: ASYNC110
                await asyncio.sleep(_POLL_INTERVAL)
        finally:
            self._is_registered = False
            await server.stop(None)

    async def GetInfo(self, request: registration.InfoRequest, context: Context) -> registration.PluginInfo:
        return registration.PluginInfo(type="DRAPlugin", name=self._name, supported_versions=["v1.DRAPlugin"])

    async def NotifyRegistrationStatus(
        self, request: registration.RegistrationStatus, context: Context
    ) -> registration.RegistrationStatusResponse:
        self._is_registered = request.plugin_registered
        self._refusal = "" if request.plugin_registered else f"the kubelet refused the driver: {request.error}"
        if request.plugin_registered:
            log.info("registered %s with the kubelet", self._name)
        self._on_change()
        return registration.RegistrationStatusResponse()

    async def NodePrepareResources(
        self, request: dra.NodePrepareResourcesRequest, context: Context
    ) -> dra.NodePrepareResourcesResponse:
        response = dra.NodePrepareResourcesResponse()
        for claim in request.claims:
            try:
                if self._obstacle:
                    raise HamiError(self._obstacle)
                response.claims[claim.uid].devices.extend(await self.preparer.prepare(claim))
            except HamiError as error:
                log.warning("preparing claim %s/%s: %s", claim.namespace, claim.name, error)
                response.claims[claim.uid].error = str(error)
        return response

    async def NodeUnprepareResources(
        self, request: dra.NodeUnprepareResourcesRequest, context: Context
    ) -> dra.NodeUnprepareResourcesResponse:
        response = dra.NodeUnprepareResourcesResponse()
        for claim in request.claims:
            try:
                await self.preparer.unprepare(claim.uid)
                response.claims.get_or_create(claim.uid)
            except OSError as error:
                response.claims[claim.uid].error = str(error)
        return response
