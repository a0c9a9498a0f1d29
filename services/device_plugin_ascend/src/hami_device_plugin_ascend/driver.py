"""What the node's NPUs offer under its configuration, and what a container is given."""

import math

from hami_device_plugin_ascend.dcmi import Dcmi, Npu
from hami_device_plugin_ascend.idle_vnpus import IdleVnpuRemover
from hami_device_plugin_ascend.node_config import NodeConfig, read_node_configs
from hami_device_plugin_ascend.settings import AscendSettings
from hami_device_plugin_ascend.soft import SoftSlices
from hami_sdk.config.sections import AscendSection
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.device_cache import DeviceCache
from hami_sdk.plugin.driver import Allocation, Driver, NodeView, Notice, Offer, Reply, Scan, Tenant, Units
from hami_sdk.vendors.ascend import SOFT_NODE, Ascend, is_soft
from hami_sdk.wire.inventory import CardRecord

_NPUS_IN_A_NETWORK = 4


class AscendDriver(Driver):
    """Offers the NPUs of each kind of chip, and gives a container whole NPUs, a vNPU template or a soft slice."""

    def __init__(self, settings: AscendSettings, section: AscendSection) -> None:
        self._section, self._node_configs = section, read_node_configs(settings.node_config_file)
        # If two entries name the same chip, the first one counts.
        self._vendors = {chip.chip_name: Ascend(chip, section) for chip in reversed(section.configs)}
        self._dcmi, self._npus = Dcmi(settings.driver_root), DeviceCache[Npu]()
        self._idle_vnpus = IdleVnpuRemover(self._dcmi, settings.check_idle_vnpu_interval)
        self.soft = SoftSlices(settings, self._dcmi)
        self._why_not_soft = "the node has not been scanned"

    # What is offered

    def scan(self, node: NodeView) -> Scan:
        config = self._node_configs.get(node.name) or NodeConfig(name=node.name, soft=self._section.hami_vnpu_core)
        try:
            present, notices = self._discover(config)
        except HamiError:
            self.soft.forget_sharing()
            raise
        self._npus.update(present)
        self._why_not_soft = "" if config.soft else "hami-vnpu-core is off for this node"
        if config.soft:
            try:
                self.soft.prepare([npu for npu in present if not npu.fault])
            except HamiError as error:
                self._why_not_soft = str(error)
                notices.append(Notice("SoftSlicesWithheld", f"no soft slices are offered: {error}"))
        self._idle_vnpus.remove_if_due(present)
        names = dict.fromkeys(npu.name for npu in self._npus.cards.values())
        offers = [self._offer(self._vendors[name], config) for name in names]
        return Scan(offers, notices, list(map(self._dcmi.usage, present)))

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
        chip, soft = vendor.chip, not self._why_not_soft
        npus = [npu for npu in self._npus.cards.values() if npu.name == chip.chip_name]
        faults = {npu.id: fault for npu in npus if (fault := self._npus.faults.get(npu.id, npu.fault))}
        scaling = config.device_core_scaling or self._section.device_core_scaling
        cards = [
            CardRecord(
                id=npu.id,
                # The physical number keeps modules and networks right when an NPU is hidden or lost.
                index=npu.physical,
                slots=config.slots(chip),
                memory=chip.memory_allocatable,
                cores=math.floor(100 * scaling + 0.5) if soft else chip.ai_core,
                model=vendor.word,
                healthy=npu.id not in faults,
                custom={"NetworkID": _network(vendor, npu)} if vendor.networked else None,
            )
            for npu in npus
        ]
        units = [Units.of(card, f"{card.id}-") for card in cards]
        annotations = {SOFT_NODE: str(soft).lower()}
        return Offer(chip.resource_name, f"{vendor.word}.sock", units, vendor.word, cards, annotations, faults)

    # What a container is given

    def allocate(self, tenant: Tenant, node: NodeView) -> Allocation:
        """Sizes come from the container's checked share, as the `huawei.com/` annotation names no container."""
        npus = [self._npus[share.card] for share in tenant.shares]
        reply = Reply(envs={Ascend.visibility_variable: ",".join(str(npu.physical) for npu in npus)})
        if not is_soft(tenant.pod.metadata.annotations):
            reply.envs.update(_template_variables(self._vendors[npus[0].name], tenant.shares[0].memory))
        elif self._why_not_soft:
            raise HamiError(f"it asks for a soft slice, but {self._why_not_soft}")
        else:
            self.soft.add_limiter(reply, tenant, npus[0])
        return Allocation(reply)

    def restore(self, tenant: Tenant, node: NodeView) -> None:
        if is_soft(tenant.pod.metadata.annotations):
            self.soft.add_limiter(Reply(), tenant, self._npus[tenant.shares[0].card])

    def tidy(self, node: NodeView) -> None:
        self.soft.garbage_collect(node)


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
