"""Hygon DCU: the plain rule, and nothing else."""

from hami_sdk.config.sections import HygonSection
from hami_sdk.model.request import Resource
from hami_sdk.vendors.contract.admission import uuid_keys
from hami_sdk.vendors.contract.encoding import grant_keys
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.inventory import decode_text_inventory


class Hygon(Vendor):
    """Hygon DCUs."""

    word = "DCU"
    inventory_key = "hami.io/node-dcu-register"
    decode_inventory = staticmethod(decode_text_inventory)
    handshake_key = "hami.io/node-handshake-dcu"
    allocated_key, pending_key = grant_keys("dcu")
    id_selectors = uuid_keys("hygon.com")
    model_selectors = (("hygon.com/use-dcutype", "hygon.com/nouse-dcutype"),)

    def __init__(self, config: HygonSection) -> None:
        self.count = Resource(config.resource_count_name)
        self.memory = Resource.memory(config.resource_memory_name, config.memory_factor)
        self.cores = Resource.percent(config.resource_core_name)
