"""Takes the samples that both the metrics and the usage service report."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from hami_node_agent.inventory.registry import PluginRegistry
from hami_node_agent.usage.monitor import RegionMonitor
from hami_node_agent.usage.regions import ContainerRegions
from hami_sdk.model.errors import WireError
from hami_sdk.plugin.driver import CardUsage, Tenant
from hami_sdk.plugin.region import CardUse

_VENDORS_WITH_REGIONS = ("NVIDIA", "Volcano")


class ContainerSample(NamedTuple):
    """What one container uses of one card, according to its region."""

    tenant: Tenant
    card_index: int  # This is the card's number inside the container.
    card_id: str
    use: CardUse
    last_kernel: int  # This is a Unix time, or 0 if it is unknown.


class UsageSampler:
    """Reads the usage of the cards and the containers. It blocks on files, so call it on a thread."""

    def __init__(self, registry: PluginRegistry, monitor: RegionMonitor, regions: ContainerRegions) -> None:
        self._registry, self._monitor, self._regions = registry, monitor, regions

    def cards(self) -> Iterator[CardUsage]:
        """Yields each card's usage at its plugin's last scan, unless that report has expired."""
        for report, valid_until in self._registry.reports.values():
            if time.monotonic() < valid_until:
                yield from report.usage

    def nvidia_tenants(self) -> list[Tenant]:
        return [tenant for tenant in self._monitor.tenants if tenant.word in _VENDORS_WITH_REGIONS]

    def containers(self) -> Iterator[ContainerSample]:
        """Leaves out a container whose region is missing, unused or unreadable."""
        for tenant in self.nvidia_tenants():
            with suppress(OSError, WireError):
                yield from self._read_region(tenant)

    def _read_region(self, tenant: Tenant) -> Iterator[ContainerSample]:
        with self._regions.open(tenant) as region:
            if region is None or region.signals().is_untouched:
                return
            last_kernel, uses = region.signals().last_kernel, region.cards(len(tenant.shares))
        granted = [share.card for share in tenant.shares]
        for index, use in enumerate(uses):
            # The container may number its cards differently from its grant, but it must not name other cards.
            card_id = use.uuid if use.uuid in granted else granted[index]
            yield ContainerSample(tenant, index, card_id, use, last_kernel)
