"""AWS Neuron: whole devices, or adjacent cores. Cores in use are a bit mask, also in a share on the wire."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from hami_sdk.config.sections import NeuronSection
from hami_sdk.model.objects import Container, Node
from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.model.request import DeviceQuantities, Resource
from hami_sdk.vendors.capacity import CapacityVendor
from hami_sdk.vendors.cards import Card, DeviceUsage
from hami_sdk.vendors.contract.encoding import Grant, GrantedShare, ShareLocation
from hami_sdk.vendors.contract.inventory import whole_quantity
from hami_sdk.wire.inventory import CardRecord
from hami_sdk.wire.slots import Share

_MAX_CORES = 4  # HAMi's masks hold no more cores than this.


class NeuronState(NamedTuple):
    """A device's cores, and which of them are in use."""

    cores: int
    used: int  # This is a bit mask of cores.
    chained: bool  # Inferentia: any consecutive devices are linked


def usage_of_cores(mask: int) -> DeviceUsage:
    return DeviceUsage(1, 0, mask.bit_count(), mask.bit_count(), mask=mask)


class Neuron(CapacityVendor):
    """AWS Inferentia and Trainium devices."""

    word = id_infix = "AWSNeuron"
    cores_are_percent = False
    allocated_key = "hami.io/aws-neuron-devices-allocated"
    more_grant_keys = (
        "AWS_NEURON_IDS",
        "NEURON_ALLOCATED",
        "NEURON_ALLOC_TIME",
        "NEURON_RESOURCE_TYPE",
        "aws.amazon.com/predicate-node",
    )
    id_selectors = (("aws.amazon.com/use-neuron-uuid", "aws.amazon.com/nouse-neuron-uuid"),)

    def __init__(self, config: NeuronSection) -> None:
        self.count, self.cores = Resource(config.resource_count_name), Resource(config.resource_core_name)

    def read_request(self, container: Container, annotations: Mapping[str, str]) -> DeviceQuantities | None:
        devices, cores = self.count.read(container), self.cores.read(container)
        if devices:
            return DeviceQuantities(devices, percent=0)
        return DeviceQuantities(cores, percent=0, cores=1) if cores else None

    def fewest_cards(self, quantities: DeviceQuantities) -> int:
        return 1 if quantities.cores else quantities.count

    def inventory(self, node: Node) -> list[CardRecord]:
        devices, cores = (whole_quantity(node.status.capacity, resource.name) for resource in (self.count, self.cores))
        if devices <= 0 or not 0 < cores <= INT32_MAX or cores % devices:
            return []
        records = self.made_up(node, devices, 0)
        for record in records:
            record.slots, record.cores = cores // devices, min(cores // devices, _MAX_CORES)
        return records

    def traits(self, record: CardRecord, node: Node) -> bool:
        return "inf" in node.metadata.labels.get("node.kubernetes.io/instance-type", "").lower()

    def state(self, card: Card) -> Hashable:
        return NeuronState(card.cores, card.mask & (1 << card.cores) - 1, card.traits)

    def write_share(self, granted: GrantedShare) -> Share:
        return Share(granted.card.id, self.word, 0, granted.usage.mask)

    def read_usage(self, share: Share, location: ShareLocation) -> DeviceUsage:
        return usage_of_cores(share.cores)

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        ids: list[int] = []
        for _, quantities, card, usage in grant.shares:
            cores = [card.index * card.slots + bit for bit in range(card.cores) if usage.mask >> bit & 1]
            ids += cores if quantities.cores else [card.index]
        yield "AWS_NEURON_IDS", ",".join(map(str, ids))
        yield "NEURON_ALLOCATED", "false"
        yield "NEURON_ALLOC_TIME", str(grant.now_ns)
        yield "aws.amazon.com/predicate-node", grant.node
        if any(granted.quantities.cores for granted in grant.shares):
            yield "NEURON_RESOURCE_TYPE", self.cores.name
