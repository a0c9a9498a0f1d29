"""One resource's socket: it registers, lists, passes calls on, and comes back after a kubelet restart."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

import grpc

from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.plugin.checkpoint import Checkpoint
from hami_sdk.plugin.driver import Offer, Reply, Units
from hami_sdk.plugin.listing import LIST_LIMIT, device_list, fits_list, prefer
from hami_sdk.proto import device_plugin_pb2 as wire
from hami_sdk.proto import device_plugin_pb2_grpc as rpc
from hami_sdk.service.rpc import Context, connect

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.02  # only while the kubelet is away; pods bound meanwhile fail if we are not back at once
_REGISTER_SECONDS = 5
_SECONDS_TO_CHECKPOINT = 2  # the kubelet writes a list there within milliseconds


def is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(path)) == 0


class Endpoint(rpc.DevicePluginServicer):
    def __init__(
        self,
        folder: Path,
        offer: Offer,
        allocate: Callable[[Offer, Sequence[str]], Awaitable[Reply]],
        granted_cards: Callable[[Offer, int], Awaitable[list[str]]],
        changed: Callable[[], None],
    ) -> None:
        self._folder, self._allocate, self._granted_cards, self._changed = folder, allocate, granted_cards, changed
        self._path, self._inode = folder / offer.socket, 0
        self._streams = 0
        self._outdated, self._followed, self._dropped = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._odd_since: float | None = None
        self._suspects: list[Path] = []
        self._units: Sequence[Units] = ()
        self.rival = ""  # what shows that another plugin has this resource
        self.update(offer)

    @property
    def serving(self) -> bool:
        return self._streams > 0 and not self.rival

    def update(self, offer: Offer, *, usable: bool = True) -> None:
        self.offer = offer
        units = [each if usable else each._replace(healthy=False) for each in offer.units]
        if units != self._units:
            if not fits_list(units):
                count = sum(len(each.ids) for each in units)
                raise ConfigError(f"{count} devices of {offer.resource} exceed the kubelet's {LIST_LIMIT}-byte list")
            self._units, self._odd_since = units, None
            self._outdated.set()

    async def run(self) -> None:
        pause = _POLL_SECONDS
        while True:
            if is_listening(self._path):
                self._set_rival(f"another process listens on {self._path}")
            elif is_listening(self._folder / "kubelet.sock"):
                try:
                    await self._serve()
                    pause = _POLL_SECONDS
                except (grpc.aio.AioRpcError, TimeoutError, RuntimeError) as error:
                    why = error.details() if isinstance(error, grpc.aio.AioRpcError) else repr(error)
                    log.warning("registering %s: %s", self.offer.resource, why)
                    await asyncio.sleep(pause := min(2 * pause, _REGISTER_SECONDS))
            await asyncio.sleep(25 * _POLL_SECONDS if self.rival else _POLL_SECONDS)

    async def _serve(self) -> None:
        """Until the kubelet stops following our list."""
        self._followed.clear()
        self._dropped.clear()
        self._set_rival("")
        self._odd_since = None
        server = grpc.aio.server(options=[("grpc.max_receive_message_length", 2 * LIST_LIMIT)])
        rpc.add_DevicePluginServicer_to_server(self, server)
        server.add_insecure_port(f"unix:{self._path}")
        self._inode = self._socket_inode()
        await server.start()
        try:
            request = wire.RegisterRequest(
                version="v1beta1", endpoint=self._path.name, resource_name=self.offer.resource, options=self._options()
            )
            async with asyncio.timeout(_REGISTER_SECONDS), connect(f"unix:{self._folder}/kubelet.sock") as channel:
                await rpc.RegistrationStub(channel).Register(request)
                await self._followed.wait()
            log.info("registered %s with the kubelet", self.offer.resource)
            await self._dropped.wait()
        finally:
            await server.stop(None)

    def register_again(self) -> None:
        self._dropped.set()

    def audit(self, checkpoint: Checkpoint) -> None:
        """The kubelet does not tell a plugin that another has taken its resource, nor that the other has left."""
        if not self._streams:
            return
        foreign = checkpoint.healthy_ids(self.offer.resource).difference(*(each.ids for each in self._units))
        replaced = self._socket_inode() != self._inode and is_listening(self._path)
        now = asyncio.get_running_loop().time()
        if self.rival:
            # The checkpoint goes on showing a plugin that has left, but its socket falls silent.
            if not (foreign or replaced) or not all(map(is_listening, self._suspects)):
                self.register_again()
        elif not (foreign or replaced):
            self._odd_since = None
        elif self._odd_since is None:
            self._odd_since = now
        elif replaced:
            self._suspects = []
            self._set_rival(f"another process listens on {self._path}")
        elif now - self._odd_since >= _SECONDS_TO_CHECKPOINT:
            others = (path for path in self._folder.iterdir() if path.name not in ("kubelet.sock", self._path.name))
            self._suspects = sorted(filter(is_listening, others))
            sockets = ", ".join(path.name for path in self._suspects) or "none"
            self._set_rival(f"the kubelet lists {min(foreign)}, which is not ours; other plugins' sockets: {sockets}")

    def _socket_inode(self) -> int:
        with suppress(FileNotFoundError):
            return self._path.stat().st_ino
        return 0

    def _set_rival(self, evidence: str) -> None:
        if evidence != self.rival:
            self.rival = evidence
            self._changed()

    def _options(self) -> wire.DevicePluginOptions:
        return wire.DevicePluginOptions(get_preferred_allocation_available=self.offer.direct is None)

    async def GetDevicePluginOptions(self, request: wire.Empty, context: Context) -> wire.DevicePluginOptions:
        return self._options()

    async def ListAndWatch(self, request: wire.Empty, context: Context) -> AsyncIterator[wire.ListAndWatchResponse]:
        sent = self._units
        yield device_list(sent)
        self._streams += 1
        self._followed.set()
        self._changed()
        try:
            while True:
                # Our list would cover up the rival's, while the kubelet went on calling the rival.
                if sent is not self._units and not self.rival:
                    yield device_list(sent := self._units)
                else:
                    self._outdated.clear()
                    await self._outdated.wait()
        finally:
            self._streams -= 1
            if not self._streams:
                self._dropped.set()
                self._changed()

    async def GetPreferredAllocation(
        self, request: wire.PreferredAllocationRequest, context: Context
    ) -> wire.PreferredAllocationResponse:
        response = wire.PreferredAllocationResponse()
        for ask in request.container_requests:
            cards = await self._granted_cards(self.offer, ask.allocation_size)
            response.container_responses.add(device_ids=prefer(self._units, cards, ask))
        return response

    async def Allocate(self, request: wire.AllocateRequest, context: Context) -> wire.AllocateResponse:
        try:
            if len(request.container_requests) != 1:
                raise HamiError("Allocate must be for one container, as the kubelet's calls are")
            reply = await self._allocate(self.offer, request.container_requests[0].device_ids)
        except HamiError as error:
            log.warning("refused %s: %s", self.offer.resource, error)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        return wire.AllocateResponse(container_responses=[reply])

    async def PreStartContainer(
        self, request: wire.PreStartContainerRequest, context: Context
    ) -> wire.PreStartContainerResponse:
        return wire.PreStartContainerResponse()
