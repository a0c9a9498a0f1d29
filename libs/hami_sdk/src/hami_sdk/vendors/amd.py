"""AMD: cores are asked for in percent, and granted in compute units."""

import re
from contextlib import suppress

from msgspec.structs import replace

from hami_sdk.config.sections import AmdSection
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.request import Resource
from hami_sdk.vendors.cards import DeviceUsage
from hami_sdk.vendors.contract.encoding import GrantedShare, ShareLocation, grant_keys
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.slots import Share

# This pod annotation lists the compute units that the node chose on each card.
CU_ALLOCATED = "hami.io/amd-cu-allocated"


class Amd(Vendor):
    """AMD GPUs."""

    word = "AMD"
    cores_are_percent = False
    inventory_key = "hami.io/node-amd-register"
    allocated_key, pending_key = grant_keys("amd")
    more_grant_keys = (CU_ALLOCATED,)
    id_selectors = (("amd.com/use-gpu-uuid", "amd.com/nouse-gpu-uuid"),)
    model_selectors = (("amd.com/use-gputype", "amd.com/nouse-gputype"),)
    limit_variables = ("HSA_CU_MASK", "HIP_DEVICE_MEMORY_", "LD_AUDIT")

    def __init__(self, config: AmdSection) -> None:
        self.count = Resource(config.resource_count_name)
        self.memory = Resource.memory(config.resource_memory_name)
        self.cores = Resource.percent(config.resource_core_name, minimum=1)

    def write_share(self, granted: GrantedShare) -> Share:
        return replace(super().write_share(granted), word=re.sub("[,:;]", " ", granted.card.model))

    def read_usage(self, share: Share, location: ShareLocation) -> DeviceUsage:
        percent = self.default_cores
        with suppress(ErrInvalidDeviceRequest):
            percent = self.cores.read(location.container) or percent
        return replace(super().read_usage(share, location), quota_cores=percent)
