"""AMD: cores are asked for in percent, and granted in compute units."""

import re
from contextlib import suppress

from msgspec.structs import replace

from hami_sdk.config.sections import AmdSection
from hami_sdk.engine import checks
from hami_sdk.engine.ask import Ask
from hami_sdk.engine.cards import Card, Load
from hami_sdk.engine.columns import Cards, Column, at_least
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.request import Resource
from hami_sdk.vendors.base import Given, Origin, Vendor, grant_keys
from hami_sdk.wire.slots import Share

CU_ALLOCATED = "hami.io/amd-cu-allocated"  # on a pod: the compute units that its node chose, by card


class AmdAsk(Ask):
    def cores_on(self, cards: Cards) -> Column:
        return at_least(cards.cores * self.amounts.cores // 100, 1)

    def bill_on(self, cards: Cards) -> tuple[Column, Column]:
        return self.memory_on(cards), self.amounts.cores

    def load_on(self, card: Card) -> Load:
        return replace(super().load_on(card), quota_cores=self.amounts.cores)


class Amd(Vendor):
    word = "AMD"
    cores_are_percent = False
    inventory_key = "hami.io/node-amd-register"
    allocated_key, pending_key = grant_keys("amd")
    more_grant_keys = (CU_ALLOCATED,)
    id_selectors = (("amd.com/use-gpu-uuid", "amd.com/nouse-gpu-uuid"),)
    model_selectors = (("amd.com/use-gputype", "amd.com/nouse-gputype"),)
    checks = (*checks.USABLE, *checks.AVAILABLE, *checks.ENOUGH)
    ask_type = AmdAsk
    limit_variables = ("HSA_CU_MASK", "HIP_DEVICE_MEMORY_", "LD_AUDIT")

    def __init__(self, config: AmdSection) -> None:
        self.count = Resource(config.resource_count_name)
        self.memory = Resource.memory(config.resource_memory_name)
        self.cores = Resource.percent(config.resource_core_name, least=1)

    def write_share(self, given: Given) -> Share:
        return replace(super().write_share(given), word=re.sub("[,:;]", " ", given.card.model))

    def read_load(self, share: Share, origin: Origin) -> Load:
        percent = self.default_cores
        with suppress(ErrInvalidDeviceRequest):
            percent = self.cores.read(origin.container) or percent
        return replace(super().read_load(share, origin), quota_cores=percent)
