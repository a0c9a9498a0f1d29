"""Iluvatar: one vendor for each chip. With several cards, admission writes the cores as a total."""

from collections.abc import Mapping

from hami_sdk.config.sections import IluvatarChip
from hami_sdk.model.objects import Container
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.request import DeviceQuantities, Resource
from hami_sdk.vendors.contract.encoding import grant_keys
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.inventory import decode_text_inventory

_CONTAINER_NAME = "SOL_CONTINER_NAME"  # The vendor spells it so.


class Iluvatar(Vendor):
    """One model of Iluvatar GPU."""

    decode_inventory = staticmethod(decode_text_inventory)

    def __init__(self, chip: IluvatarChip) -> None:
        self.word = word = chip.common_word
        self.count = Resource(chip.resource_count_name)
        self.memory = Resource.memory(chip.resource_memory_name, 256)
        self.cores = Resource.percent(chip.resource_core_name)
        self.inventory_key, self.handshake_key = f"hami.io/node-{word}-register", f"hami.io/node-handshake-{word}"
        self.allocated_key, self.pending_key = grant_keys(word)
        self.id_selectors = ((f"hami.io/use-{word}-uuid", f"hami.io/no-use-{word}-uuid"),)

    def read_quantities(self, container: Container, count: int, annotations: Mapping[str, str]) -> DeviceQuantities:
        is_total = (self.cores.value(container) or 0) > 100
        cores = self.cores.read_per_card(container, count if is_total else 1)
        return DeviceQuantities(count, (self.memory.read(container) or 0) * self.memory.unit, cores=cores or 0)

    def mutate(self, edit: PodEdit, container: Container) -> None:
        if (quantities := self.read_request(container, {})) is None:
            return
        if quantities.count > 1 and self.cores.name:
            edit.set_resource(container, self.cores.name, 100 * quantities.count)
        if all(variable.name != _CONTAINER_NAME for variable in container.env):
            edit.set_env(container, _CONTAINER_NAME, container.name)
