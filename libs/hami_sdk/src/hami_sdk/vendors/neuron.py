"""AWS Neuron: whole devices, or adjacent cores. Cores in use are a bit mask, also in a share on the wire."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hami_sdk.config.sections import NeuronSection
from hami_sdk.engine import checks
from hami_sdk.engine.ask import Ask, Runs
from hami_sdk.engine.cards import Card, Load
from hami_sdk.engine.columns import Cards, Column, each
from hami_sdk.engine.reasons import Reason, Tally
from hami_sdk.model.objects import Container, Node
from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.model.request import Amounts, Resource
from hami_sdk.vendors.base import Given, Grant, Origin, whole
from hami_sdk.vendors.capacity import CapacityVendor
from hami_sdk.vendors.groups import blame_layout
from hami_sdk.wire.inventory import CardRecord
from hami_sdk.wire.slots import Share

_MOST_CORES = 4  # that HAMi's masks hold
_RING_SIZES = (4, 8, 16)  # Trainium links only aligned groups of these sizes


class Device(NamedTuple):
    cores: int
    used: int  # a mask
    chained: bool  # Inferentia: any consecutive devices are linked


def _load(mask: int) -> Load:
    return Load(1, 0, mask.bit_count(), mask.bit_count(), mask=mask)


@checks.check(Reason.CORES)
def no_adjacent_cores(cards: Cards, ask: "NeuronAsk") -> Column:
    return each(cards.state, lambda device: not ask.free_run(device, ask.most_on(device)))


class NeuronAsk(Ask):
    """`amounts.cores` is 1 when the count is of cores, and 0 when it is of devices."""

    order_matters = True

    def most_on(self, device: Device) -> int:
        return min(self.amounts.count, device.cores) if self.amounts.cores else device.cores

    def free_run(self, device: Device, cores: int) -> int:
        runs = (((1 << cores) - 1) << start for start in range(device.cores - cores + 1))
        return next((run for run in runs if not run & device.used), 0)

    def cores_on(self, cards: Cards) -> Column:
        if self.walk and self.amounts.cores:  # the last device takes the remainder
            return min(self.amounts.count - sum(pick.load.cores for pick in self.walk.picks), cards.cores)
        return each(cards.state, self.most_on)

    def shares_on(self, cards: Cards) -> Column:
        count = self.amounts.count
        return each(cards.state, lambda device: -(-count // device.cores)) if self.amounts.cores else count

    def runs(self, cards: Sequence[Card], tally: Tally) -> Runs:
        if (count := self.shares_on(cards[0])) == 1:
            return (cards,)
        idle = {card.index: card for card in self.passing(cards, tally)}
        chained = cards[0].state.chained
        for start in range(0, len(cards), 1 if chained else count) if chained or count in _RING_SIZES else ():
            if all(index in idle for index in range(start, start + count)):
                tally.clear()
                return ([idle[index] for index in range(start, start + count)],)
        blame_layout(tally)
        return ()

    def load_on(self, card: Card) -> Load:
        return _load(self.free_run(card.state, self.cores_on(card)))


class Neuron(CapacityVendor):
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
    checks = (*checks.USABLE, *checks.AVAILABLE, no_adjacent_cores)
    ask_type = NeuronAsk

    def __init__(self, config: NeuronSection) -> None:
        self.count, self.cores = Resource(config.resource_count_name), Resource(config.resource_core_name)

    def read_request(self, container: Container, annotations: Mapping[str, str]) -> Amounts | None:
        devices, cores = self.count.read(container), self.cores.read(container)
        if devices:
            return Amounts(devices, percent=0)
        return Amounts(cores, percent=0, cores=1) if cores else None

    def inventory(self, node: Node) -> list[CardRecord]:
        devices, cores = (whole(node.status.capacity, resource.name) for resource in (self.count, self.cores))
        if devices <= 0 or not 0 < cores <= INT32_MAX or cores % devices:
            return []
        records = self.made_up(node, devices, 0)
        for record in records:
            record.slots, record.cores = cores // devices, min(cores // devices, _MOST_CORES)
        return records

    def traits(self, record: CardRecord, node: Node) -> bool:
        return "inf" in node.metadata.labels.get("node.kubernetes.io/instance-type", "").lower()

    def state(self, card: Card) -> Hashable:
        return Device(card.cores, card.mask & (1 << card.cores) - 1, card.traits)

    def write_share(self, given: Given) -> Share:
        return Share(given.card.id, self.word, 0, given.load.mask)

    def read_load(self, share: Share, origin: Origin) -> Load:
        return _load(share.cores)

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        ids: list[int] = []
        for request, card, load in grant.shares:
            cores = [card.index * card.slots + bit for bit in range(card.cores) if load.mask >> bit & 1]
            ids += cores if request.amounts.cores else [card.index]
        yield "AWS_NEURON_IDS", ",".join(map(str, ids))
        yield "NEURON_ALLOCATED", "false"
        yield "NEURON_ALLOC_TIME", str(grant.now_ns)
        yield "aws.amazon.com/predicate-node", grant.node
        if any(given.request.amounts.cores for given in grant.shares):
            yield "NEURON_RESOURCE_TYPE", self.cores.name
