"""AMD: cores are asked for in percent, and granted in compute units."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from hami_sdk.config.sections import AmdSection
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Container, Node
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.model.request import DeviceQuantities, Resource
from hami_sdk.vendors.base import MAX_CARDS
from hami_sdk.vendors.cards import DeviceUsage
from hami_sdk.vendors.contract.encoding import GrantedShare, ShareLocation, grant_keys
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.inventory import CardRecord
from hami_sdk.wire.slots import Share

# This pod annotation lists the compute units that the node chose on each card.
CU_ALLOCATED = "hami.io/amd-cu-allocated"
# With these pod annotations, each container's cards are on one NUMA node, or all linked with each other by XGMI.
NUMA_BIND, LINK_BIND = "amd.com/numa-bind", "amd.com/link-bind"
# These keys of a card's `custominfo` have its PCI address, the addresses that it is linked with, and `core_step`.
ADDRESS, PEERS, _CORE_STEP = "pciBDF", "xgmiPeers", "cuPerWGP"


class AmdTraits(NamedTuple):
    """What a card's plugin says about its compute units and its links."""

    core_step: int  # The plugin hands out compute units in groups of this many.
    peers: frozenset[int]  # These are the indexes of the node's cards that it has an XGMI link with.


class Amd(Vendor):
    """AMD GPUs."""

    word = "AMD"
    cores_are_percent = False
    inventory_key = "hami.io/node-amd-register"
    allocated_key, pending_key = grant_keys("amd")
    more_grant_keys = (CU_ALLOCATED,)
    id_selectors = (("amd.com/use-gpu-uuid", "amd.com/nouse-gpu-uuid"),)
    model_selectors = (("amd.com/use-gputype", "amd.com/nouse-gputype"),)
    more_options = (NUMA_BIND, LINK_BIND)
    limit_variables = ("HSA_CU_MASK", "HIP_DEVICE_MEMORY_", "LD_AUDIT")

    def __init__(self, config: AmdSection) -> None:
        self._config = config
        self.count = Resource(config.resource_count_name, percent_name=config.resource_memory_percentage_name)
        self.memory = Resource.memory(config.resource_memory_name)
        self.cores = Resource.percent(config.resource_core_name, minimum=1)
        self.percent = Resource.percent(config.resource_memory_percentage_name)
        self.more_resources = (self.percent,)
        self.default_cores = config.default_cores or 100

    def read_quantities(self, container: Container, count: int, annotations: Mapping[str, str]) -> DeviceQuantities:
        plain, percent = super().read_quantities(container, count, annotations), self.percent.read(container)
        if self.memory.read(container) is None and percent is None:  # A written 0 asks for the whole card.
            return replace(plain, memory=self._config.default_memory)
        return plain if plain.memory else replace(plain, percent=percent or 100)

    def mutate(self, edit: PodEdit, container: Container) -> None:
        if self.count.read(container) is None:
            edit.set_resource(container, self.count.name, self._config.default_gpu_num or 1)
        edit.default_runtime_class(self._config.runtime_class_name)

    def inventory(self, node: Node) -> list[CardRecord]:
        """Each record's peers become indexes, so that nodes of one make have equal traits whatever their addresses."""
        records = super().inventory(node)
        if len(records) <= MAX_CARDS and any(record.info(PEERS) for record in records):
            listed = [(record, str(record.info(ADDRESS)), _peer_addresses(record)) for record in records]
            for record, address, peers in listed:
                linked = (other for other, at, its_peers in listed if at in peers and address in its_peers)
                record.custom = (record.custom or {}) | {PEERS: frozenset(other.index for other in linked)}
        return records

    def traits(self, record: CardRecord, node: Node) -> AmdTraits:
        step, peers = record.info(_CORE_STEP), record.info(PEERS)
        is_step_valid = type(step) is int and 1 <= step <= INT32_MAX
        return AmdTraits(step if is_step_valid else 1, peers if isinstance(peers, frozenset) else frozenset())

    def write_share(self, granted: GrantedShare) -> Share:
        return replace(super().write_share(granted), word=re.sub("[,:;]", " ", granted.card.model))

    def read_usage(self, share: Share, location: ShareLocation) -> DeviceUsage:
        percent = self.default_cores
        with suppress(ErrInvalidDeviceRequest):
            percent = self.cores.read(location.container) or percent
        return replace(super().read_usage(share, location), quota_cores=percent)


def _peer_addresses(record: CardRecord) -> set[str]:
    listed = record.info(PEERS)
    return {each for each in listed if isinstance(each, str)} if isinstance(listed, list) else set()
