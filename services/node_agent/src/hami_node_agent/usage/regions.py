"""Finds each container's shared region, and the limits that it must hold."""

from contextlib import AbstractContextManager
from pathlib import Path

import msgspec

from hami_sdk.plugin.driver import Tenant
from hami_sdk.plugin.region import LIMITS_FILE, Limits, Region, open_region


class ContainerRegions:
    """The regions of the node's containers, whether our plugin wrote them or the limiter did."""

    def __init__(self, containers_folder: Path, regions_folder: Path) -> None:
        self._containers_folder, self._regions_folder = containers_folder, regions_folder

    def open(self, tenant: Tenant) -> AbstractContextManager[Region | None]:
        """Prefers the plugin's folder, in which the container cannot put another file in the region's place."""
        folder = self._regions_folder / tenant.folder_name
        return open_region(folder if folder.is_dir() else self._containers_folder / tenant.folder_name)

    def limits(self, tenant: Tenant) -> Limits | None:
        """Returns None if the container takes its limits from its environment, as under HAMi's plugin."""
        try:
            content = (self._regions_folder / tenant.folder_name / LIMITS_FILE).read_bytes()
            return msgspec.json.decode(content, type=Limits)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
