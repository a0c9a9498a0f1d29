"""Huawei Ascend: one backend for each chip, sliced by hardware templates or, in soft mode, by a limiter."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hami_sdk.config.sections import AscendChip, AscendSection, AscendTemplate
from hami_sdk.engine import checks
from hami_sdk.engine.ask import Ask, Runs
from hami_sdk.engine.cards import Card
from hami_sdk.engine.charge import Pick
from hami_sdk.engine.columns import Cards, Column, at_least, each
from hami_sdk.engine.ledger import NodeBooks
from hami_sdk.engine.reasons import Reason, Tally
from hami_sdk.model.objects import Container, Node
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.request import Amounts, Resource
from hami_sdk.vendors.base import Grant, Vendor, grant_keys, picked_cards
from hami_sdk.vendors.groups import grouped, largest_group_first, togetherness
from hami_sdk.wire.inventory import CardRecord, encode_json
from hami_sdk.wire.keys import comma_list

MODE = "huawei.com/vnpu-mode"  # on a pod: `hami-core` asks for soft slicing
SOFT_NODE = "hami-vnpu-core"  # on a node: whether it allows that
_PAIRED = "hami.io/ascend-paired"  # the containers whose count of 1 admission made 2, for when it runs again


class Npu(NamedTuple):
    network: str | None
    allows_soft: bool


def is_soft(annotations: Mapping[str, str]) -> bool:
    return annotations.get(MODE) == "hami-core"


def _network(card: Card) -> Hashable:
    npu: Npu = card.traits
    return npu.network


@checks.check(Reason.MODE)
def no_soft_slicing(cards: Cards, ask: Ask) -> Column:
    return is_soft(ask.options) and each(cards.state, lambda npu: not npu.allows_soft)


class AscendAsk(Ask):
    vendor: "Ascend"
    order_matters = True

    def core_budget_on(self, cards: Cards) -> Column:
        # Older plugins advertise the number of physical cores, which is no percentage.
        return at_least(cards.cores, 100) if is_soft(self.options) else cards.cores

    def runs(self, cards: Sequence[Card], tally: Tally) -> Runs:
        if self.amounts.count > 1 and self.vendor.chip.super_pod:
            modules = grouped(self.passing(cards, tally), lambda card: card.index // 2)
            tally[Reason.TOO_FEW_PASSED] = 0  # reported even when no module is whole
            return ([card for module in modules if len(module) == 2 for card in module],)
        if self.amounts.count > 1 and self.vendor.networked and all(_network(card) is not None for card in cards):
            return (largest_group_first(self.passing(cards, tally), _network),)
        return (cards,)


class Ascend(Vendor):
    more_options = (MODE,)
    checks = (no_soft_slicing, *checks.PLAIN)
    ask_type = AscendAsk
    visibility_variable = "ASCEND_VISIBLE_DEVICES"
    limit_variables = ("ASCEND_VNPU_SPECS", "NPU_MEM_QUOTA", "NPU_PRIORITY", "NPU_GLOBAL_SHM", "NPU_LOCAL_SHM")

    def __init__(self, chip: AscendChip, section: AscendSection) -> None:
        self.chip, self._soft_by_default = chip, section.hami_vnpu_core
        self.word = word = chip.common_word
        self.networked = word.startswith("Ascend910")
        self.count = Resource(chip.resource_name)
        self.memory = Resource.memory(chip.resource_memory_name, chip.memory_factor)
        self.cores = Resource.percent(chip.resource_core_name)
        self.inventory_key, self.handshake_key = f"hami.io/node-register-{word}", f"hami.io/node-handshake-{word}"
        self.allocated_key, self.pending_key = grant_keys(word)
        self.more_grant_keys = (f"huawei.com/{word}", "predicate-time")
        self.id_selectors = ((f"hami.io/use-{word}-uuid", f"hami.io/no-use-{word}-uuid"),)
        self.hide_with = "" if chip.overwrite_env else None

    def template_for(self, memory: int) -> AscendTemplate | None:
        """The smallest that is large enough; None means the whole card."""
        return min((t for t in self.chip.templates if t.memory >= memory), key=lambda t: t.memory, default=None)

    def amounts(self, container: Container, count: int, annotations: Mapping[str, str]) -> Amounts:
        if self.chip.super_pod and count > 1 and count % 2:
            raise self.count.invalid(container, "must be 1 or even, because these NPUs come in modules of two")
        cores, unit = self.cores.read(container) or 0, self.memory.unit
        if is_soft(annotations):
            return Amounts(count, (self.memory.read(container) or 0) * unit, cores=cores)
        if cores:
            raise self.cores.invalid(container, f"needs soft slicing: annotate the pod with {MODE}: hami-core")
        largest = max(self.chip.memory_capacity, self.chip.memory_allocatable) // unit
        if (memory := self.memory._replace(most=largest).read(container)) is None:
            return Amounts(count)
        template = self.template_for(memory * unit)
        return Amounts(
            count, template.memory if template else self.chip.memory_allocatable, detail=template is not None
        )

    def mutate(self, edit: PodEdit, container: Container) -> None:
        annotations = edit.pod.metadata.annotations
        if (amounts := self.read_request(container, annotations)) is None:
            return
        paired = comma_list(annotations.get(_PAIRED, ""))
        if amounts.detail and amounts.count > (2 if self.chip.super_pod and container.name in paired else 1):
            raise self.memory.invalid(container, "is a template, and those come only on a single NPU")
        if self.chip.super_pod and amounts.count == 1:
            edit.set_resource(container, self.count.name, 2)
            edit.annotate(_PAIRED, ",".join([*paired, container.name]))
        if self.memory.name and not (is_soft(annotations) and self.memory.read(container) is not None):
            memory = amounts.memory or self.chip.memory_allocatable
            edit.set_resource(container, self.memory.name, memory // self.memory.unit)
        edit.default_runtime_class(self.chip.runtime_class_name)

    def traits(self, record: CardRecord, node: Node) -> Npu:
        network, stated = record.info("NetworkID"), node.metadata.annotations.get(SOFT_NODE)
        allows_soft = self._soft_by_default if stated is None else stated == "true"
        return Npu(None if network is None else str(network), allows_soft)

    def most_bonus(self, ask: Ask) -> float | None:
        return 10 if self.networked and any(npu.network is not None for npu in ask.table.state.values) else None

    def bonus(self, ask: Ask, node: NodeBooks, picks: Sequence[Pick]) -> float:
        return 10 * togetherness(picked_cards(node, picks), _network)

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        entries = []
        for request, card, load in grant.shares:
            template = self.template_for(request.amounts.memory) if request.amounts.detail else None
            entry = {"UUID": card.id, "temp": template and template.name, "memory": load.memory, "core": load.cores}
            entries.append({key: value for key, value in entry.items() if value})
        yield from zip(self.more_grant_keys, (encode_json(entries), str(grant.now_ns // 10**9)), strict=True)
