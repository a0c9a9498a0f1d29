"""What the node's NPUs offer under its configuration, and what a container is given."""

import math

from hami_device_plugin_ascend.dcmi import Dcmi, Npu
from hami_device_plugin_ascend.enpu import MAX_SLICES, EnpuSlices
from hami_device_plugin_ascend.idle_vnpus import IdleVnpuRemover
from hami_device_plugin_ascend.node_config import NodeConfig, read_node_configs
from hami_device_plugin_ascend.settings import AscendSettings
from hami_device_plugin_ascend.soft import SoftSlices
from hami_sdk.config.sections import AscendSection
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.device_cache import DeviceCache
from hami_sdk.plugin.driver import Allocation, CardUsage, Driver, NodeView, Notice, Offer, Reply, Scan, Tenant, Units
from hami_sdk.vendors.ascend import ENPU_NODE, SOFT_NODE, Ascend, is_enpu, is_soft
from hami_sdk.wire.ascend import ENPU, SOFT
from hami_sdk.wire.inventory import CardRecord

_NPUS_IN_A_NETWORK = 4


class AscendDriver(Driver):
    """Offers the NPUs of each kind of chip, and gives a container whole NPUs, a template, or a soft or ENPU slice."""

    def __init__(self, settings: AscendSettings, section: AscendSection) -> None:
        self._section, self._node_configs = section, read_node_configs(settings.node_config_file)
        # If two entries name the same chip, the first one counts.
        self._vendors = {chip.chip_name: Ascend(chip, section) for chip in reversed(section.configs)}
        self._dcmi, self._npus = Dcmi(settings.driver_root), DeviceCache[Npu]()
        self._idle_vnpus = IdleVnpuRemover(self._dcmi, settings.check_idle_vnpu_interval)
        self.soft = SoftSlices(settings, self._dcmi)
        self._enpu = EnpuSlices(settings)
        self._why_not_soft = self._why_not_enpu = "the node has not been scanned"

    # What is offered

    def scan(self, node: NodeView) -> Scan:
        config = self._node_configs.get(node.name) or NodeConfig(name=node.name, hami_vnpu_mode=self._section.mode)
        try:
            present, notices = self._discover(config)
        except HamiError:
            self.soft.forget_sharing()
            raise
        self._npus.update(present)
        mode, healthy = config.mode(self._section), [npu for npu in present if not npu.fault]
        self._why_not_soft = "" if mode == SOFT else "hami-vnpu-core is off for this node"
        self._why_not_enpu = "" if mode == ENPU else "ENPU is off for this node"
        if mode == SOFT:
            try:
                self.soft.prepare(healthy)
            except HamiError as error:
                self._why_not_soft = str(error)
                notices.append(Notice("SoftSlicesWithheld", f"no soft slices are offered: {error}"))
        elif mode == ENPU:
            try:
                self._enpu.prepare()
                self.soft.share(healthy)
            except HamiError as error:
                self._why_not_enpu = str(error)
                notices.append(Notice("SoftSlicesWithheld", f"no ENPU slices are offered: {error}"))
        self._idle_vnpus.remove_if_due(npu for npu in present if not npu.is_v2)
        names = dict.fromkeys(npu.name for npu in self._npus.cards.values())
        offers = [self._offer(self._vendors[name], config) for name in names]
        return Scan(offers, notices, [self._usage(npu, node) for npu in present])

    def _usage(self, npu: Npu, node: NodeView) -> CardUsage:
        usage, whole = self._dcmi.usage(npu), self._vendors[npu.name].chip.memory_allocatable
        slices = (t.pod.metadata.annotations for t in node.tenants_on(npu.id) if t.shares[0].memory < whole)
        if any(not (is_soft(annotations) or is_enpu(annotations)) for annotations in slices):
            usage.sharing = CardUsage.SHARING_PARTITIONED  # The chip's figures need not cover what runs in its vNPUs.
        elif (processes := self._dcmi.processes(npu, node.live)) is not None:
            usage.processes.CopyFrom(processes)
        return usage

    def _discover(self, config: NodeConfig) -> tuple[list[Npu], list[Notice]]:
        npus, problems = self._dcmi.discover()
        hidden = config.filter_devices
        npus = [npu for npu in npus if npu.id not in hidden.uuid and npu.address[0] not in hidden.index]
        unknown = sorted({npu.name for npu in npus}.difference(self._vendors))
        problems += (f"the device config's vnpus has no chipName {name!r}: add it" for name in unknown)
        if not (known := [npu for npu in npus if npu.name in self._vendors]):
            raise HamiError("; ".join(problems) or "filterDevices hides every NPU")
        return known, [Notice("CardWithheld", problem) for problem in problems]

    def _offer(self, vendor: Ascend, config: NodeConfig) -> Offer:
        chip, soft, enpu = vendor.chip, not self._why_not_soft, not self._why_not_enpu
        npus = [npu for npu in self._npus.cards.values() if npu.name == chip.chip_name]
        faults = {npu.id: fault for npu in npus if (fault := self._npus.faults.get(npu.id, npu.fault))}
        scaling = config.device_core_scaling or self._section.device_core_scaling
        slots, cores = config.slots(chip, self._section), math.floor(100 * scaling + 0.5) if soft else chip.ai_core
        if enpu:
            slots, cores = min(slots, MAX_SLICES), 100
        cards = [
            CardRecord(
                id=npu.id,
                # The physical number keeps modules and networks right when an NPU is hidden or lost.
                index=npu.physical,
                slots=slots,
                memory=chip.memory_allocatable,
                cores=cores,
                model=vendor.word,
                healthy=npu.id not in faults,
                custom={"NetworkID": _network(vendor, npu)} if vendor.networked else None,
            )
            for npu in npus
        ]
        units = [Units.of(card, f"{card.id}-") for card in cards]
        annotations = {SOFT_NODE: str(soft).lower(), ENPU_NODE: str(enpu).lower()}
        return Offer(chip.resource_name, f"{vendor.word}.sock", units, vendor.word, cards, annotations, faults)

    # What a container is given

    def allocate(self, tenant: Tenant, node: NodeView) -> Allocation:
        """Sizes come from the container's checked share, as the `huawei.com/` annotation names no container."""
        npus = [self._npus[share.card] for share in tenant.shares]
        reply = Reply(envs={Ascend.visibility_variable: ",".join(str(npu.runtime_number) for npu in npus)})
        annotations, vendor = tenant.pod.metadata.annotations, self._vendors[npus[0].name]
        if is_enpu(annotations):
            if self._why_not_enpu:
                raise HamiError(f"it asks for an ENPU slice, but {self._why_not_enpu}")
            self._enpu.check_dies_are_independent(vendor)
            self._enpu.add_runtime(reply, tenant, npus[0], vendor, node)
        elif not is_soft(annotations):
            reply.envs.update(_template_variables(vendor, tenant.shares[0].memory))
        elif self._why_not_soft:
            raise HamiError(f"it asks for a soft slice, but {self._why_not_soft}")
        else:
            self.soft.add_limiter(reply, tenant, npus[0])
        return Allocation(reply)

    def restore(self, tenant: Tenant, node: NodeView) -> None:
        if is_soft(tenant.pod.metadata.annotations):
            self.soft.add_limiter(Reply(), tenant, self._npus[tenant.shares[0].card])
        elif is_enpu(tenant.pod.metadata.annotations):
            npu = self._npus[tenant.shares[0].card]
            self._enpu.add_runtime(Reply(), tenant, npu, self._vendors[npu.name], node)

    def tidy(self, node: NodeView) -> None:
        self.soft.garbage_collect(node)
        self._enpu.garbage_collect(node)


def _network(vendor: Ascend, npu: Npu) -> int:
    """Returns the NPU's network. A node has two, except with the 910C, whose NPUs are all linked."""
    if vendor.word == "Ascend910C" or npu.physical < _NPUS_IN_A_NETWORK:
        return 0
    return 1


def _template_variables(vendor: Ascend, memory: int) -> dict[str, str]:
    if memory >= vendor.chip.memory_allocatable:
        return {}
    template = vendor.template_for(memory)
    if template is None or template.memory != memory:
        raise HamiError(f"{vendor.word} has no template of {memory} MiB in this plugin's device config")
    return {"ASCEND_VNPU_SPECS": template.name}
