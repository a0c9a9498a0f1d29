"""What a `Plugin` does besides with --dra."""

import asyncio
import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from hami_sdk.plugin.allocator import Allocator, DriverThread
from hami_sdk.plugin.dra.endpoint import DraEndpoint
from hami_sdk.plugin.dra.preparer import Preparer
from hami_sdk.plugin.dra.records import Records
from hami_sdk.plugin.driver import Driver, NodeView, Notice, Offer
from hami_sdk.plugin.settings import PluginSettings
from hami_sdk.proto import node_agent_pb2 as wire
from hami_sdk.wire.inventory import encode_json

if TYPE_CHECKING:
    from hami_sdk.proto.node_agent_pb2_grpc import NodeAgentAsyncStub


class DraFrontEnd:
    """Runs a DRA driver for each offer that has claimable cards."""

    def __init__(
        self,
        settings: PluginSettings,
        driver: Driver,
        *,
        in_thread: DriverThread,
        allocator: Allocator,
        agent: "NodeAgentAsyncStub",
        view: Callable[[], NodeView],
        on_change: Callable[[], None],
    ) -> None:
        self._settings, self._driver, self._in_thread, self._allocator = settings, driver, in_thread, allocator
        self._agent, self._view, self._on_change = agent, view, on_change
        self._endpoints: dict[str, DraEndpoint] = {}  # The key is the vendor's name.

    def update(self, offers: Sequence[Offer], tasks: asyncio.TaskGroup) -> None:
        for offer in offers:
            if (claimable := offer.claimable) is None:
                continue
            if offer.word not in self._endpoints:
                preparer = Preparer(
                    offer.word,
                    claimable,
                    Records(self._settings.limiter_folder / "claims" / offer.word),
                    driver=self._driver,
                    in_thread=self._in_thread,
                    allocator=self._allocator,
                    agent=self._agent,
                    view=self._view,
                )
                socket = self._settings.kubelet_root / "plugins_registry" / f"dra-{offer.word.lower()}.sock"
                self._endpoints[offer.word] = DraEndpoint(socket, claimable, preparer, self._on_change)
                tasks.create_task(self._endpoints[offer.word].run())
            self._endpoints[offer.word].update(claimable, self._view().container_runtime)

    def with_claims(self, view: NodeView) -> NodeView:
        """Returns the view in which the prepared claims are live too, so that the driver keeps their files."""
        prepared = (uid for endpoint in self._endpoints.values() for uid in endpoint.preparer.records.by_uid)
        return dataclasses.replace(view, live=view.live.union(prepared))

    async def look_after_claims(self, *, restore: bool) -> None:
        """The caller holds the allocator's lock."""
        for endpoint in self._endpoints.values():
            endpoint.preparer.drop_orphans()
            if restore:
                await endpoint.preparer.restore()

    @property
    def notices(self) -> list[Notice]:
        return [notice for endpoint in self._endpoints.values() for notice in endpoint.notices]

    def add_devices(self, inventory: wire.Inventory, offer: Offer) -> None:
        if offer.claimable and (endpoint := self._endpoints.get(offer.word)):
            inventory.dra_devices = encode_json(offer.claimable.devices)
            inventory.serves_claims = endpoint.is_open
