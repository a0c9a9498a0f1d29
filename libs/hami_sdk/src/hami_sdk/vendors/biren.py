"""Biren: cards or hardware partitions, handed out by slot alone."""

from collections.abc import Mapping

from hami_sdk.config.sections import BirenSection, VastaiSection
from hami_sdk.model.objects import Container, Node
from hami_sdk.model.request import DeviceQuantities, Resource
from hami_sdk.vendors.contract.admission import uuid_keys
from hami_sdk.vendors.contract.encoding import grant_keys
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.inventory import CardRecord


class SlotsOnly(Vendor):
    """Memory and cores are neither checked nor charged."""

    def __init__(self, config: BirenSection | VastaiSection) -> None:
        self.count = Resource(config.resource_count_name)

    def read_quantities(self, container: Container, count: int, annotations: Mapping[str, str]) -> DeviceQuantities:
        return DeviceQuantities(count, percent=0)

    def inventory(self, node: Node) -> list[CardRecord]:
        records = super().inventory(node)
        for record in records:
            record.cores = 100  # The plugins publish 0, which would make every score 0.
        return records


class Biren(SlotsOnly):
    """Biren GPUs."""

    word = "Biren"
    inventory_key = "hami.io/node-biren-register"
    handshake_key = "hami.io/node-handshake-biren"
    allocated_key, pending_key = grant_keys("Biren")
    id_selectors = uuid_keys("birentech.com")
