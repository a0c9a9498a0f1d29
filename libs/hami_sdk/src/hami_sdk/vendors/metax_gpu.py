"""MetaX GPU: whole cards. The vendor's plugin picks the real ones, and tells us how good its links would be."""

from hami_sdk.config.sections import MetaxSection
from hami_sdk.model.objects import Node
from hami_sdk.model.request import Resource
from hami_sdk.vendors.capacity import CapacityVendor
from hami_sdk.vendors.contract.encoding import grant_keys
from hami_sdk.wire.inventory import CardRecord

# Binpack reads the losses, and spread reads the scores.
_TOPOLOGY = ("metax-tech.com/gpu.topology.losses", "metax-tech.com/gpu.topology.scores")


class MetaxGpu(CapacityVendor):
    """Whole MetaX cards."""

    word = "Metax-GPU"
    id_infix = "metax"
    card_memory = 65536  # The real size is not known.
    allocated_key, pending_key = grant_keys("metax-gpu")

    def __init__(self, config: MetaxSection) -> None:
        self.count = Resource(config.resource_count_name)

    def traits(self, record: CardRecord, node: Node) -> tuple[str | None, ...]:
        return tuple(map(node.metadata.annotations.get, _TOPOLOGY))
