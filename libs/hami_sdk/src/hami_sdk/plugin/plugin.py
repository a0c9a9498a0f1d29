"""Runs a device plugin: it scans the hardware, registers with the kubelet, reports to the agent, and drains."""

import asyncio
import dataclasses
import logging
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import grpc
import msgspec

from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.plugin.agent_stream import AgentStream
from hami_sdk.plugin.allocator import Allocator, DriverThread
from hami_sdk.plugin.checkpoint import Checkpoint, PodDeviceEntry, read_checkpoint
from hami_sdk.plugin.driver import Driver, Notice, Offer, Scan
from hami_sdk.plugin.endpoint import Endpoint
from hami_sdk.plugin.settings import PluginSettings
from hami_sdk.proto import node_agent_pb2 as wire
from hami_sdk.proto.node_agent_pb2_grpc import NodeAgentStub
from hami_sdk.service.lifecycle import Service
from hami_sdk.service.rpc import connect
from hami_sdk.wire.inventory import encode_json

if TYPE_CHECKING:
    from hami_sdk.plugin.dra.front_end import DraFrontEnd

log = logging.getLogger(__name__)
_DRAIN_TIMEOUT = 25  # This fits within a pod's default grace period.
_CLOSE_TIMEOUT = 2
_AGENT_POLL_INTERVAL = 0.1
_SCANS_BETWEEN_RESTORES = 30  # Restoring is repeated, because /tmp is also cleaned while a node runs.


async def serve_plugin(service: Service[Any], driver: Driver) -> None:
    """Call this last in a plugin's `assemble`. The service's settings must derive from PluginSettings."""
    channel = connect(f"unix:{service.settings.agent_socket}")
    service.resources.push_async_callback(channel.close)
    plugin = Plugin(service.settings, driver, channel)
    service.spawn(plugin.run())
    service.readiness.append(plugin.why_not_ready)
    service.before_stop.append(plugin.drain)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, plugin.register_again)


class Plugin:
    """Scans the driver at each interval, and keeps the kubelet and the node agent up to date with the result."""

    def __init__(self, settings: PluginSettings, driver: Driver, channel: grpc.aio.Channel) -> None:
        self._settings, self._driver, self._agent = settings, driver, NodeAgentStub(channel)
        self._in_thread = DriverThread()
        self._allocator = Allocator(driver, self._in_thread, self._agent, settings.allocate_timeout)
        self._stream = AgentStream(self._agent, self._allocator, self._report)
        self._endpoints: dict[str, Endpoint] = {}  # The key of this and the next is the resource's name.
        self._endpoint_tasks: dict[str, asyncio.Task[None]] = {}
        # An agent, driver or plugin that has been silent for this long counts as gone.
        self._silence_timeout = 5 * settings.scan_interval + 5
        self._scan = Scan(())
        self._scans_in_a_row = 0  # This starts again whenever the driver is absent.
        self._stopping = False
        self._logged_notices: Sequence[Notice] = ()
        self._dra = self._dra_front_end() if settings.dra else None

    def _dra_front_end(self) -> "DraFrontEnd":
        from hami_sdk.plugin.dra.front_end import DraFrontEnd

        return DraFrontEnd(
            self._settings,
            self._driver,
            in_thread=self._in_thread,
            allocator=self._allocator,
            agent=self._agent,
            view=lambda: self._stream.view,
            on_change=self._stream.send_report,
        )

    def why_not_ready(self) -> str | None:
        if not self._stream.is_connected:
            return f"waiting for the node agent on {self._settings.agent_socket}"
        if self._is_open() and not any(offer.withheld for offer in self._scan.offers):
            return None
        return "; ".join(notice.message for notice in self._notices()) or "waiting for the kubelet"

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._stream.run())
                await self._stream.has_view.wait()
                while True:
                    await self._scan_once(tasks)
                    self._stream.send_report()
                    await asyncio.sleep(self._settings.scan_interval)
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._in_thread(self._driver.close), _CLOSE_TIMEOUT)

    def register_again(self) -> None:
        for endpoint in self._endpoints.values():
            endpoint.register_again()

    async def drain(self) -> None:
        self._stopping = True
        self._stream.send_report()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._have_agent_drain(), _DRAIN_TIMEOUT)
        async with self._allocator.lock:
            await asyncio.sleep(0.05)  # This gives the last reply time to reach the kubelet.

    async def _have_agent_drain(self) -> None:
        """An agent that was killed has left the node open, so its successor is waited for. One that drained is not."""
        request = wire.DrainRequest(words=[offer.word for offer in self._scan.offers if offer.word])
        while True:
            with suppress(grpc.aio.AioRpcError):
                await self._agent.Drain(request)
                return
            await asyncio.sleep(_AGENT_POLL_INTERVAL)  # The stream needs a moment to see that the agent is gone.
            if not self._stream.has_lost_agent:
                return
            log.warning("waiting for the node agent, which must withdraw our cards before we stop")
            while not self._stream.is_connected:  # noqa: ASYNC110
                await asyncio.sleep(_AGENT_POLL_INTERVAL)

    # The hardware and the kubelet

    async def _scan_once(self, tasks: asyncio.TaskGroup) -> None:
        try:
            checkpoint = read_checkpoint(self._settings.plugin_folder)
            scan = await self._in_thread(self._driver.scan, self._stream.view)
            if self._dra:
                self._dra.update(scan.offers, tasks)
            await self._clean_up_and_restore(scan.offers, checkpoint)
        except ConfigError:
            raise
        except HamiError as error:
            offers = [_all_unhealthy(offer, str(error)) for offer in self._scan.offers]
            self._scan = Scan(offers, [Notice("DriverUnavailable", str(error))])
            self._scans_in_a_row = 0
        else:
            self._scan = scan
            for endpoint in self._endpoints.values():
                if endpoint.offer.word:
                    endpoint.check_for_conflict(checkpoint)
        self._update_endpoints(tasks)

    async def _clean_up_and_restore(self, offers: Sequence[Offer], checkpoint: Checkpoint) -> None:
        resources = {offer.word: offer.resource for offer in offers if offer.direct is None}
        async with self._allocator.lock:
            view, is_restore_due = self._stream.view, self._scans_in_a_row % _SCANS_BETWEEN_RESTORES == 0
            if self._dra:
                await self._dra.look_after_claims(restore=is_restore_due)
                view = self._dra.with_claims(view)
            # A view from before the last Allocate may lack that pod, whose files would then look like orphans.
            if self._stream.view_generation == self._allocator.generation:
                await self._call_and_log_errors("tidying up", self._driver.tidy, view)
            if is_restore_due:
                for tenant in view.tenants:
                    resource = resources.get(tenant.word, "")
                    if PodDeviceEntry(tenant.pod.metadata.uid, tenant.container.name, resource) in checkpoint.entries:
                        what = f"restoring {tenant.pod.key}"
                        await self._call_and_log_errors(what, self._driver.restore, tenant, view)
        self._scans_in_a_row += 1

    async def _call_and_log_errors(self, what: str, method: Callable[..., None], *arguments: object) -> None:
        """An error about one pod must not close the whole node."""
        try:
            await self._in_thread(method, *arguments)
        except (HamiError, OSError) as error:
            log.warning("%s: %s", what, error)

    def _update_endpoints(self, tasks: asyncio.TaskGroup) -> None:
        offers, allocator = {offer.resource: offer for offer in self._scan.offers}, self._allocator
        # An agent that was killed has left the inventory on the node. Only the kubelet can now close the node.
        has_agent = self._stream.seconds_unanswered() < self._silence_timeout + self._settings.allocate_timeout
        for resource in self._endpoints.keys() - offers.keys():
            del self._endpoints[resource]
            self._endpoint_tasks.pop(resource).cancel()
        for resource, offer in offers.items():
            if resource not in self._endpoints:
                folder = self._settings.plugin_folder
                endpoint = Endpoint(
                    folder, offer, allocator.allocate, allocator.granted_cards, self._stream.send_report
                )
                self._endpoints[resource] = endpoint
                self._endpoint_tasks[resource] = tasks.create_task(endpoint.run())
            self._endpoints[resource].update(offer, usable=has_agent or bool(offer.direct))

    # What the agent is told

    def _is_open(self) -> bool:
        serving = [endpoint.serving for endpoint in self._endpoints.values()]
        return bool(serving) and all(serving) and not self._stopping

    def _notices(self) -> list[Notice]:
        notices = [*self._scan.notices, *(self._dra.notices if self._dra else ())]
        for resource, endpoint in self._endpoints.items():
            if endpoint.conflict:
                message = f"another device plugin has registered {resource}, so nothing is placed here until it is gone"
                notices.append(Notice("RivalDevicePlugin", f"{message}: {endpoint.conflict}"))
        return notices

    def _report(self) -> wire.Report:
        notices, is_open = self._notices(), self._is_open()
        for notice in notices:
            if notice not in self._logged_notices:
                log.warning("%s", notice.message)
        self._logged_notices = notices
        return wire.Report(
            inventories=(self._inventory(offer, is_open) for offer in self._scan.offers if offer.word),
            notices=(wire.Notice(reason=reason, message=message) for reason, message in notices),
            usage=self._scan.usage,
            valid_seconds=self._silence_timeout,
        )

    def _inventory(self, offer: Offer, is_open: bool) -> wire.Inventory:
        inventory = wire.Inventory(
            word=offer.word,
            cards=encode_json(offer.cards),
            annotations=offer.annotations,
            faults=offer.faults,
            withheld=offer.withheld or not is_open,
        )
        if self._dra:
            self._dra.add_devices(inventory, offer)
        return inventory


def _all_unhealthy(offer: Offer, cause: str) -> Offer:
    cards = [msgspec.structs.replace(card, healthy=False) for card in offer.cards]
    units = [each._replace(healthy=False) for each in offer.units]
    faults = {card.id: cause for card in cards}
    return dataclasses.replace(offer, units=units, cards=cards, faults=faults, withheld=True)
