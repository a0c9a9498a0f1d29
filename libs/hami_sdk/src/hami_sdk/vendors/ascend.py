"""Huawei Ascend: one vendor for each chip, sliced by hardware templates or, in soft mode, by a limiter."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from hami_sdk.config.sections import AscendChip, AscendSection, AscendTemplate
from hami_sdk.model.objects import Container, Node
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.request import DeviceQuantities, Resource
from hami_sdk.model.text import comma_list
from hami_sdk.vendors.contract.encoding import Grant, grant_keys
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.inventory import CardRecord, encode_json

MODE = "huawei.com/vnpu-mode"  # With the value `hami-core`, this pod annotation asks for soft slicing.
SOFT_NODE = "hami-vnpu-core"  # This node annotation says whether the node allows soft slicing.
# This lists the containers whose count admission raised from 1 to 2, in case admission runs again.
_PAIRED = "hami.io/ascend-paired"


class NpuTraits(NamedTuple):
    """An NPU's network, and whether its node allows soft slicing."""

    network: str | None
    allows_soft: bool


def is_soft(annotations: Mapping[str, str]) -> bool:
    return annotations.get(MODE) == "hami-core"


class Ascend(Vendor):
    """One model of Ascend NPU."""

    more_options = (MODE,)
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
        """Returns the smallest template that is large enough, or None if the whole card is needed."""
        return min((t for t in self.chip.templates if t.memory >= memory), key=lambda t: t.memory, default=None)

    def read_quantities(self, container: Container, count: int, annotations: Mapping[str, str]) -> DeviceQuantities:
        if self.chip.super_pod and count > 1 and count % 2:
            raise self.count.invalid(container, "must be 1 or even, because these NPUs come in modules of two")
        cores, unit = self.cores.read(container) or 0, self.memory.unit
        if is_soft(annotations):
            return DeviceQuantities(count, (self.memory.read(container) or 0) * unit, cores=cores)
        if cores:
            raise self.cores.invalid(container, f"needs soft slicing: annotate the pod with {MODE}: hami-core")
        largest = max(self.chip.memory_capacity, self.chip.memory_allocatable) // unit
        if (memory := self.memory._replace(maximum=largest).read(container)) is None:
            return DeviceQuantities(count)
        template = self.template_for(memory * unit)
        return DeviceQuantities(
            count, template.memory if template else self.chip.memory_allocatable, detail=template is not None
        )

    def mutate(self, edit: PodEdit, container: Container) -> None:
        annotations = edit.pod.metadata.annotations
        if (quantities := self.read_request(container, annotations)) is None:
            return
        paired = comma_list(annotations.get(_PAIRED, ""))
        if quantities.detail and quantities.count > (2 if self.chip.super_pod and container.name in paired else 1):
            raise self.memory.invalid(container, "is a template, and those come only on a single NPU")
        if self.chip.super_pod and quantities.count == 1:
            edit.set_resource(container, self.count.name, 2)
            edit.annotate(_PAIRED, ",".join([*paired, container.name]))
        if self.memory.name and not (is_soft(annotations) and self.memory.read(container) is not None):
            memory = quantities.memory or self.chip.memory_allocatable
            edit.set_resource(container, self.memory.name, memory // self.memory.unit)
        edit.default_runtime_class(self.chip.runtime_class_name)

    def traits(self, record: CardRecord, node: Node) -> NpuTraits:
        network, stated = record.info("NetworkID"), node.metadata.annotations.get(SOFT_NODE)
        allows_soft = self._soft_by_default if stated is None else stated == "true"
        return NpuTraits(None if network is None else str(network), allows_soft)

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        entries = []
        for _, quantities, card, usage in grant.shares:
            template = self.template_for(quantities.memory) if quantities.detail else None
            entry = {"UUID": card.id, "temp": template and template.name, "memory": usage.memory, "core": usage.cores}
            entries.append({key: value for key, value in entry.items() if value})
        yield from zip(self.more_grant_keys, (encode_json(entries), str(grant.now_ns // 10**9)), strict=True)
