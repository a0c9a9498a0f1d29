"""Hygon: the plain rule, under two names. A node's plugin lists its cards as DCUs or, since HAMi v2.11, as HCUs."""

from hami_sdk.config.sections import HygonSection
from hami_sdk.model.request import Resource
from hami_sdk.vendors.contract.admission import uuid_keys
from hami_sdk.vendors.contract.encoding import grant_keys
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.inventory import decode_text_inventory


class Hygon(Vendor):
    """Hygon's cards under the name DCU."""

    word, other_word = "DCU", "HCU"
    decode_inventory = staticmethod(decode_text_inventory)
    id_selectors = uuid_keys("hygon.com")

    def __init__(self, config: HygonSection) -> None:
        prefix = self.word.lower()

        def name(configured: str, ending: str) -> str:
            is_renamed = configured not in (f"hygon.com/dcu{ending}", f"hygon.com/hcu{ending}")
            return configured if is_renamed and config.prefix == prefix else f"hygon.com/{prefix}{ending}"

        self.count = Resource(name(config.resource_count_name, "num"))
        self.memory = Resource.memory(name(config.resource_memory_name, "mem"), config.memory_factor)
        self.cores = Resource.percent(name(config.resource_core_name, "cores"))
        self.inventory_key, self.handshake_key = f"hami.io/node-{prefix}-register", f"hami.io/node-handshake-{prefix}"
        self.allocated_key, self.pending_key = grant_keys(prefix)
        self.model_selectors = ((f"hygon.com/use-{prefix}type", f"hygon.com/nouse-{prefix}type"),)


class HygonHcu(Hygon):
    """Hygon's cards under the name HCU."""

    word, other_word = "HCU", "DCU"
    default_cores = 0  # Such a container runs on what others leave, as NVIDIA's does.
