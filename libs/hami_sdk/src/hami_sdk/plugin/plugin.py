"""A plugin's life: learn the node from the agent, scan, restore, register, report, and on SIGTERM drain."""

import asyncio
import dataclasses
import logging
import math
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import grpc
import msgspec

from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.plugin.allocator import Allocator, DriverThread
from hami_sdk.plugin.checkpoint import Checkpoint, Entry, read_checkpoint
from hami_sdk.plugin.driver import Driver, NodeView, Notice, Offer, Scan
from hami_sdk.plugin.endpoint import Endpoint
from hami_sdk.plugin.settings import PluginSettings
from hami_sdk.plugin.views import unpack_view
from hami_sdk.proto import node_agent_pb2 as wire
from hami_sdk.proto.node_agent_pb2_grpc import NodeAgentStub
from hami_sdk.service.lifecycle import Service
from hami_sdk.service.rpc import connect
from hami_sdk.wire.inventory import encode_json

log = logging.getLogger(__name__)
_DRAIN_SECONDS = 25  # within a pod's default grace period
_SCANS_BETWEEN_RESTORES = 30  # /tmp is also cleaned while a node runs


async def serve_plugin(service: Service[Any], driver: Driver) -> None:
    """The last line of a plugin's `assemble`. Its settings derive from PluginSettings."""
    channel = connect(f"unix:{service.settings.agent_socket}")
    service.resources.push_async_callback(channel.close)
    plugin = Plugin(service.settings, driver, channel)
    service.spawn(plugin.run())
    service.readiness.append(plugin.why_not_ready)
    service.before_stop.append(plugin.drain)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, plugin.register_again)


class Plugin:
    def __init__(self, settings: PluginSettings, driver: Driver, channel: grpc.aio.Channel) -> None:
        self._settings, self._driver, self._agent = settings, driver, NodeAgentStub(channel)
        self._in_thread = DriverThread()
        self._allocator = Allocator(driver, self._in_thread, self._agent, settings.allocate_timeout)
        self._endpoints: dict[str, tuple[Endpoint, asyncio.Task[None]]] = {}  # by resource
        self._patience = 5 * settings.scan_interval + 5  # before a silent agent, driver or plugin counts as gone
        self._news, self._has_view = asyncio.Event(), asyncio.Event()
        self._view, self._view_served = NodeView(""), 0
        self._unanswered_since = math.inf
        self._scan = Scan(())
        self._scans = 0  # since the driver was last absent
        self._attended = self._stopping = False
        self._logged: Sequence[Notice] = ()

    def why_not_ready(self) -> str | None:
        if not self._attended:
            return f"waiting for the node agent on {self._settings.agent_socket}"
        if self._is_open() and not any(offer.withheld for offer in self._scan.offers):
            return None
        return "; ".join(notice.message for notice in self._notices()) or "waiting for the kubelet"

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._attend())
                await self._has_view.wait()
                while True:
                    await self._look(tasks)
                    self._news.set()
                    await asyncio.sleep(self._settings.scan_interval)
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._in_thread(self._driver.close), 2)

    def register_again(self) -> None:
        for endpoint, _ in self._endpoints.values():
            endpoint.register_again()

    async def drain(self) -> None:
        self._stopping = True
        self._news.set()
        request = wire.DrainRequest(words=[offer.word for offer in self._scan.offers if offer.word])
        with suppress(grpc.aio.AioRpcError):  # without the agent no pod could be served anyway
            await self._agent.Drain(request, timeout=_DRAIN_SECONDS)
        async with self._allocator.turn:
            await asyncio.sleep(0.05)  # for the last reply to leave

    # The hardware and the kubelet

    async def _look(self, tasks: asyncio.TaskGroup) -> None:
        try:
            checkpoint = read_checkpoint(self._settings.plugin_folder)
            scan = await self._in_thread(self._driver.scan, self._view)
            await self._look_after_pods(scan.offers, checkpoint)
        except ConfigError:
            raise
        except HamiError as error:
            offers = [_out_of_order(offer, str(error)) for offer in self._scan.offers]
            self._scan, self._scans = Scan(offers, [Notice("DriverUnavailable", str(error))]), 0
        else:
            self._scan = scan
            for endpoint, _ in self._endpoints.values():
                if endpoint.offer.word:
                    endpoint.audit(checkpoint)
        self._offer(tasks)

    async def _look_after_pods(self, offers: Sequence[Offer], checkpoint: Checkpoint) -> None:
        resources = {offer.word: offer.resource for offer in offers if offer.direct is None}
        async with self._allocator.turn:
            view = self._view
            if self._view_served == self._allocator.served:
                await self._carefully("tidying up", self._driver.tidy, view)
            for tenant in view.tenants if self._scans % _SCANS_BETWEEN_RESTORES == 0 else ():
                entry = Entry(tenant.pod.metadata.uid, tenant.container.name, resources.get(tenant.word, ""))
                if entry in checkpoint.entries:
                    await self._carefully(f"restoring {tenant.pod.key}", self._driver.restore, tenant, view)
        self._scans += 1

    async def _carefully(self, what: str, method: Callable[..., None], *arguments: object) -> None:
        """One pod's trouble must not close the node."""
        try:
            await self._in_thread(method, *arguments)
        except (HamiError, OSError) as error:
            log.warning("%s: %s", what, error)

    def _offer(self, tasks: asyncio.TaskGroup) -> None:
        offers, allocator = {offer.resource: offer for offer in self._scan.offers}, self._allocator
        # An agent that was killed has left the inventory on the node. Only the kubelet can now close the node.
        has_agent = time.monotonic() - self._unanswered_since < self._patience + self._settings.allocate_timeout
        for resource in self._endpoints.keys() - offers.keys():
            self._endpoints.pop(resource)[1].cancel()
        for resource, offer in offers.items():
            if resource not in self._endpoints:
                folder = self._settings.plugin_folder
                endpoint = Endpoint(folder, offer, allocator.allocate, allocator.granted_cards, self._news.set)
                self._endpoints[resource] = endpoint, tasks.create_task(endpoint.run())
            self._endpoints[resource][0].update(offer, usable=has_agent or bool(offer.direct))

    # The agent

    async def _attend(self) -> None:
        while True:
            call = self._agent.Attend(wait_for_ready=True)
            call.add_done_callback(lambda _: self._news.set())
            with suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):
                while True:
                    self._news.clear()
                    served = self._allocator.served
                    self._unanswered_since = min(self._unanswered_since, time.monotonic())
                    await call.write(self._report())
                    if not isinstance(view := await call.read(), wire.View):
                        break
                    self._view, self._view_served = unpack_view(view), served
                    self._attended, self._unanswered_since = True, math.inf
                    self._has_view.set()
                    await self._news.wait()  # so a driver that hangs makes the plugin fall silent
            self._attended = False
            if await call.code() == grpc.StatusCode.FAILED_PRECONDITION:
                raise ConfigError(await call.details())
            await asyncio.sleep(0.05)

    def _is_open(self) -> bool:
        serving = [endpoint.serving for endpoint, _ in self._endpoints.values()]
        return bool(serving) and all(serving) and not self._stopping

    def _notices(self) -> list[Notice]:
        notices = list(self._scan.notices)
        for resource, (endpoint, _) in self._endpoints.items():
            if endpoint.rival:
                message = f"another device plugin has registered {resource}, so nothing is placed here until it is gone"
                notices.append(Notice("RivalDevicePlugin", f"{message}: {endpoint.rival}"))
        return notices

    def _report(self) -> wire.Report:
        notices, is_open = self._notices(), self._is_open()
        for notice in notices:
            if notice not in self._logged:
                log.warning("%s", notice.message)
        self._logged = notices
        inventories = (
            wire.Inventory(
                word=offer.word,
                cards=encode_json(offer.cards),
                annotations=offer.annotations,
                faults=offer.faults,
                withheld=offer.withheld or not is_open,
            )
            for offer in self._scan.offers
            if offer.word
        )
        return wire.Report(
            inventories=inventories,
            notices=(wire.Notice(reason=reason, message=message) for reason, message in notices),
            usage=self._scan.usage,
            valid_seconds=self._patience,
        )


def _out_of_order(offer: Offer, cause: str) -> Offer:
    cards = [msgspec.structs.replace(card, healthy=False) for card in offer.cards]
    units, faults = [each._replace(healthy=False) for each in offer.units], {card.id: cause for card in cards}
    return dataclasses.replace(offer, units=units, cards=cards, faults=faults, withheld=True)
