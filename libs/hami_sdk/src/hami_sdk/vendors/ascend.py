"""Huawei Ascend: one vendor for each chip, sliced by hardware templates, by HAMi's limiter or by Huawei's ENPU."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from hami_sdk.config.sections import AscendChip, AscendSection, AscendTemplate
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Container, Node
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.request import DeviceQuantities, Resource
from hami_sdk.model.text import comma_list
from hami_sdk.vendors.cards import Card, DeviceUsage
from hami_sdk.vendors.contract.encoding import Grant, ShareLocation, grant_keys
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.ascend import ENPU, ENPU_POLICIES, SOFT, read_enpu_policy
from hami_sdk.wire.inventory import CardRecord, encode_json
from hami_sdk.wire.slots import Share

MODE = "huawei.com/vnpu-mode"  # This pod annotation asks for soft slicing with `hami-core`, and for ENPU with `enpu`.
SOFT_NODE = "hami-vnpu-core"  # This node annotation says whether the node allows soft slicing.
ENPU_NODE = "hami.io/enpu"  # This one says whether it allows ENPU.
ENPU_POLICY = "huawei.com/enpu-policy"  # Admission writes this on every ENPU pod, so that a new default changes none.
_HUAWEI_POLICY = "huawei.com/scheduler.softShareDev.policy"  # Huawei's own name for that is an annotation or a label.
NOT_ENPU = "not ENPU"  # Among `NpuTraits.policies`, this stands for pods of another mode.
# This lists the containers whose count admission raised from 1 to 2, in case admission runs again.
_PAIRED = "hami.io/ascend-paired"


class NpuTraits(NamedTuple):
    """An NPU's network, and how its node may slice it."""

    network: str | None
    allows_soft: bool
    allows_enpu: bool
    policies: frozenset[object] = frozenset()  # These are its pods' ENPU policies. Only a card's state has them.


def is_soft(annotations: Mapping[str, str]) -> bool:
    return annotations.get(MODE) == SOFT


def is_enpu(annotations: Mapping[str, str]) -> bool:
    return annotations.get(MODE, "").strip().lower() in (ENPU, "ubs-virt", "vcann-rt")


class Ascend(Vendor):
    """One model of Ascend NPU."""

    more_options = (MODE, ENPU_POLICY, _HUAWEI_POLICY)
    visibility_variable = "ASCEND_VISIBLE_DEVICES"
    limit_variables = ("ASCEND_VNPU_SPECS", "NPU_MEM_QUOTA", "NPU_PRIORITY", "NPU_GLOBAL_SHM", "NPU_LOCAL_SHM")

    def __init__(self, chip: AscendChip, section: AscendSection) -> None:
        self.chip, self._default_mode = chip, section.mode
        self._default_policy = str(section.enpu_policy) or "elastic"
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

    def enpu_policy(self, annotations: Mapping[str, str], label: str = "") -> str:
        """Raises ErrInvalidDeviceRequest."""
        written = annotations.get(ENPU_POLICY, "").strip() or annotations.get(_HUAWEI_POLICY, "").strip() or label
        if policy := read_enpu_policy(written or self._default_policy):
            return policy
        choices = ", ".join(ENPU_POLICIES)
        raise ErrInvalidDeviceRequest(f"its {ENPU_POLICY} is {written[:40]!r}, which must be one of {choices}")

    def read_quantities(self, container: Container, count: int, annotations: Mapping[str, str]) -> DeviceQuantities:
        if is_enpu(annotations):
            if count > 1:
                raise self.count.invalid(container, "must be 1, because ENPU slices a single die")
            self.enpu_policy(annotations)  # This is called only because it raises on a bad policy.
            written = super().read_quantities(container, count, annotations)
            return replace(written, cores=written.cores or 100)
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
        edit.default_runtime_class(self.chip.runtime_class_name)
        if is_enpu(annotations):
            edit.annotate(ENPU_POLICY, self.enpu_policy(annotations, edit.pod.metadata.labels.get(_HUAWEI_POLICY, "")))
            if self.memory.name and not quantities.memory:
                edit.set_resource(container, self.memory.name, self.chip.memory_allocatable // self.memory.unit)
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

    def traits(self, record: CardRecord, node: Node) -> NpuTraits:
        def allows(mode: str, key: str) -> bool:
            stated = node.metadata.annotations.get(key)
            return self._default_mode == mode if stated is None else stated == "true"

        network = record.info("NetworkID")
        return NpuTraits(None if network is None else str(network), allows(SOFT, SOFT_NODE), allows(ENPU, ENPU_NODE))

    def state(self, card: Card) -> NpuTraits:
        npu: NpuTraits = card.traits
        usages = card.usage_by_owner.values()
        if not (npu.allows_enpu or any(usage.tags for usage in usages)):
            return npu
        return npu._replace(policies=frozenset(policy for usage in usages for policy in usage.tags or [NOT_ENPU]))

    def read_usage(self, share: Share, location: ShareLocation) -> DeviceUsage:
        usage, annotations = super().read_usage(share, location), location.pod.metadata.annotations
        if not is_enpu(annotations):
            return usage
        try:
            policy = self.enpu_policy(annotations)
        except ErrInvalidDeviceRequest:
            policy = "unknown"  # No pod has this policy, so none joins it.
        return replace(usage, tags=frozenset([policy]))

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        entries = []
        for _, quantities, card, usage in grant.shares:
            template = self.template_for(quantities.memory) if quantities.detail else None
            entry = {"UUID": card.id, "temp": template and template.name, "memory": usage.memory, "core": usage.cores}
            entries.append({key: value for key, value in entry.items() if value})
        yield from zip(self.more_grant_keys, (encode_json(entries), str(grant.now_ns // 10**9)), strict=True)
