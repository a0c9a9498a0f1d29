"""The kubelet's device-plugin API, for one resource."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path

import grpc

from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.plugin.checkpoint import Checkpoint, read_replies
from hami_sdk.plugin.driver import Offer, Reply, Units
from hami_sdk.plugin.listing import LIST_LIMIT, device_list, fits_list, preferred_ids
from hami_sdk.plugin.start_check import check_start
from hami_sdk.proto import device_plugin_pb2 as wire
from hami_sdk.proto import device_plugin_pb2_grpc as rpc
from hami_sdk.service.rpc import Context, connect

log = logging.getLogger(__name__)

_KUBELET_POLL_INTERVAL = 0.02  # Pods that were bound while the kubelet was down fail unless we register at once.
_CONFLICT_POLL_INTERVAL = 0.5
_REGISTER_TIMEOUT = 5
_MAX_CHECKPOINT_LAG_SECONDS = 2  # The kubelet normally writes a new list to its checkpoint within milliseconds.


def is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(path)) == 0


class Endpoint(rpc.DevicePluginServicer):
    """Serves one resource's socket, registers it after each kubelet restart, and notices a conflicting plugin."""

    def __init__(
        self,
        folder: Path,
        offer: Offer,
        allocate: Callable[[Offer, Sequence[str]], Awaitable[Reply]],
        granted_cards: Callable[[Offer, int], Awaitable[list[str]]],
        on_change: Callable[[], None],
    ) -> None:
        self._folder, self._allocate, self._granted_cards = folder, allocate, granted_cards
        self._on_change = on_change
        self._path, self._inode = folder / offer.socket, 0
        self._streams = 0  # This counts the open ListAndWatch streams.
        self._list_changed = asyncio.Event()
        self._kubelet_watching = asyncio.Event()
        self._must_register = asyncio.Event()
        self._mismatch_since: float | None = None
        self._other_sockets: list[Path] = []
        self._units: Sequence[Units] = ()
        self.conflict = ""  # If another plugin has taken this resource, this says how that shows.
        self.update(offer)

    @property
    def serving(self) -> bool:
        return self._streams > 0 and not self.conflict

    def update(self, offer: Offer, *, usable: bool = True) -> None:
        self.offer = offer
        units = [each if usable else each._replace(healthy=False) for each in offer.units]
        if units != self._units:
            if not fits_list(units):
                count = sum(len(each.ids) for each in units)
                raise ConfigError(f"{count} devices of {offer.resource} exceed the kubelet's {LIST_LIMIT}-byte list")
            self._units, self._mismatch_since = units, None
            self._list_changed.set()

    async def run(self) -> None:
        backoff = _KUBELET_POLL_INTERVAL
        while True:
            if is_listening(self._path):
                self._set_conflict(f"another process listens on {self._path}")
            elif is_listening(self._folder / "kubelet.sock"):
                try:
                    await self._serve()
                    backoff = _KUBELET_POLL_INTERVAL
                except (grpc.aio.AioRpcError, TimeoutError, RuntimeError) as error:
                    why = error.details() if isinstance(error, grpc.aio.AioRpcError) else repr(error)
                    log.warning("registering %s: %s", self.offer.resource, why)
                    backoff = min(2 * backoff, _REGISTER_TIMEOUT)
                    await asyncio.sleep(backoff)
            await asyncio.sleep(_CONFLICT_POLL_INTERVAL if self.conflict else _KUBELET_POLL_INTERVAL)

    async def _serve(self) -> None:
        """Registers, and serves until the kubelet stops watching our list or `register_again` is called."""
        self._kubelet_watching.clear()
        self._must_register.clear()
        self._set_conflict("")
        self._mismatch_since = None
        server = grpc.aio.server(options=[("grpc.max_receive_message_length", 2 * LIST_LIMIT)])
        rpc.add_DevicePluginServicer_to_server(self, server)
        server.add_insecure_port(f"unix:{self._path}")
        self._inode = self._socket_inode()
        await server.start()
        try:
            request = wire.RegisterRequest(
                version="v1beta1", endpoint=self._path.name, resource_name=self.offer.resource, options=self._options()
            )
            async with asyncio.timeout(_REGISTER_TIMEOUT), connect(f"unix:{self._folder}/kubelet.sock") as channel:
                await rpc.RegistrationStub(channel).Register(request)
                await self._kubelet_watching.wait()
            log.info("registered %s with the kubelet", self.offer.resource)
            await self._must_register.wait()
        finally:
            await server.stop(None)

    def register_again(self) -> None:
        self._must_register.set()

    def check_for_conflict(self, checkpoint: Checkpoint) -> None:
        """The kubelet does not tell a plugin that another has taken its resource, nor that the other has left."""
        if not self._streams:
            return
        foreign_ids = checkpoint.healthy_ids(self.offer.resource).difference(*(each.ids for each in self._units))
        is_socket_replaced = self._socket_inode() != self._inode and is_listening(self._path)
        is_mismatch = bool(foreign_ids) or is_socket_replaced
        now = asyncio.get_running_loop().time()
        if self.conflict:
            # The checkpoint goes on showing a plugin that has left, but nothing listens on its socket.
            if not is_mismatch or not all(map(is_listening, self._other_sockets)):
                self.register_again()
        elif not is_mismatch:
            self._mismatch_since = None
        elif self._mismatch_since is None:
            self._mismatch_since = now
        elif is_socket_replaced:
            self._other_sockets = []
            self._set_conflict(f"another process listens on {self._path}")
        elif now - self._mismatch_since >= _MAX_CHECKPOINT_LAG_SECONDS:
            others = (path for path in self._folder.iterdir() if path.name not in ("kubelet.sock", self._path.name))
            self._other_sockets = sorted(filter(is_listening, others))
            sockets = ", ".join(path.name for path in self._other_sockets) or "none"
            self._set_conflict(
                f"the kubelet lists {min(foreign_ids)}, which is not ours; other plugins' sockets: {sockets}"
            )

    def _socket_inode(self) -> int:
        with suppress(FileNotFoundError):
            return self._path.stat().st_ino
        return 0

    def _set_conflict(self, description: str) -> None:
        if description != self.conflict:
            self.conflict = description
            self._on_change()

    def _options(self) -> wire.DevicePluginOptions:
        needs_grant = self.offer.direct is None
        return wire.DevicePluginOptions(get_preferred_allocation_available=needs_grant, pre_start_required=needs_grant)

    async def GetDevicePluginOptions(self, request: wire.Empty, context: Context) -> wire.DevicePluginOptions:
        return self._options()

    async def ListAndWatch(self, request: wire.Empty, context: Context) -> AsyncIterator[wire.ListAndWatchResponse]:
        sent = self._units
        yield device_list(sent)
        self._streams += 1
        self._kubelet_watching.set()
        self._on_change()
        try:
            while True:
                # During a conflict, our list would hide the other plugin's, and the kubelet would still call that one.
                if sent is not self._units and not self.conflict:
                    sent = self._units
                    yield device_list(sent)
                else:
                    self._list_changed.clear()
                    await self._list_changed.wait()
        finally:
            self._streams -= 1
            if not self._streams:
                self._must_register.set()
                self._on_change()

    async def GetPreferredAllocation(
        self, request: wire.PreferredAllocationRequest, context: Context
    ) -> wire.PreferredAllocationResponse:
        response = wire.PreferredAllocationResponse()
        for container in request.container_requests:
            cards = await self._granted_cards(self.offer, container.allocation_size)
            response.container_responses.add(device_ids=preferred_ids(self._units, cards, container))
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
        try:
            check_start(read_replies(self._folder), self.offer.resource, request.device_ids)
        except HamiError as error:
            log.warning("refused a start: %s", error)
            await context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
        return wire.PreStartContainerResponse()
