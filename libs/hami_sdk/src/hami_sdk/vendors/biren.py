"""Biren: cards or hardware partitions, handed out by slot alone."""

from collections.abc import Mapping

from hami_sdk.config.sections import BirenSection, VastaiSection
from hami_sdk.engine import checks as fit_checks
from hami_sdk.model.objects import Container, Node
from hami_sdk.model.request import Amounts, Resource
from hami_sdk.vendors.base import Vendor, grant_keys, uuid_keys
from hami_sdk.wire.inventory import CardRecord


class SlotsOnly(Vendor):
    """Memory and cores are neither checked nor charged."""

    checks: tuple[fit_checks.Check, ...] = (*fit_checks.USABLE, *fit_checks.AVAILABLE)

    def __init__(self, config: BirenSection | VastaiSection) -> None:
        self.count = Resource(config.resource_count_name)

    def amounts(self, container: Container, count: int, annotations: Mapping[str, str]) -> Amounts:
        return Amounts(count, percent=0)

    def inventory(self, node: Node) -> list[CardRecord]:
        records = super().inventory(node)
        for record in records:
            record.cores = 100  # the plugins publish 0, which would make every score 0
        return records


class Biren(SlotsOnly):
    word = "Biren"
    inventory_key = "hami.io/node-biren-register"
    handshake_key = "hami.io/node-handshake-biren"
    allocated_key, pending_key = grant_keys("Biren")
    id_selectors = uuid_keys("birentech.com")
