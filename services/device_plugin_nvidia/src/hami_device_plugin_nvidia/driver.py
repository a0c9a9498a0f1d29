"""What the node's NVIDIA cards offer under its configuration."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from hami_device_plugin_nvidia import static_mig, volcano
from hami_device_plugin_nvidia.card_facts import read_card_facts
from hami_device_plugin_nvidia.cdi import CdiSpecs
from hami_device_plugin_nvidia.dynamic_mig import DynamicMig
from hami_device_plugin_nvidia.exposure import Target, channel_node, device_ids, expose, imex_channels
from hami_device_plugin_nvidia.hardware import Gpu, Survey
from hami_device_plugin_nvidia.host import NvidiaHost
from hami_device_plugin_nvidia.limiter import Limiter
from hami_device_plugin_nvidia.node_config import NodeConfig, read_entries, resolve
from hami_device_plugin_nvidia.nvml.health import Health, XidPolicy
from hami_device_plugin_nvidia.nvml.mig import MigCard, MigDevice
from hami_device_plugin_nvidia.nvml.processes import ProcessReader
from hami_device_plugin_nvidia.nvml.session import Nvml
from hami_device_plugin_nvidia.replies import LastScan, ReplyBuilder
from hami_device_plugin_nvidia.runtime_check import RuntimeCheck
from hami_device_plugin_nvidia.settings import NvidiaSettings
from hami_device_plugin_nvidia.simulated import SimulatedCards
from hami_device_plugin_nvidia.simulated_usage import simulate_usage
from hami_sdk.config.sections import NvidiaSection
from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.model.request import MIB
from hami_sdk.plugin.driver import (
    Allocation,
    CardUsage,
    Claimable,
    Driver,
    NodeView,
    Notice,
    Offer,
    Scan,
    Tenant,
    Units,
)
from hami_sdk.plugin.volcano import VolcanoGpu
from hami_sdk.vendors.nvidia.devices import CardFacts, nvidia_device
from hami_sdk.vendors.nvidia.links import LINK_SCORES, LinkScores
from hami_sdk.vendors.nvidia.vendor import SERVER_LABEL, Nvidia
from hami_sdk.wire.inventory import MEMORY_CHUNK, CardRecord, encode_json

_UNKNOWN_LIMITER = (
    "this libvgpu.so has another layout of its shared region than HAMi v2.10's, so it takes its limits from the "
    "environment, and a process that has lost that, as after SSH, has none"
)


class NvidiaDriver(Driver):
    """Serves NVIDIA cards as slices, as MIG instances made on demand, or as MIG instances that the operator made."""

    def __init__(self, settings: NvidiaSettings, nvidia: NvidiaSection) -> None:
        if settings.volcano and settings.mig_strategy != "none":
            raise ConfigError("--volcano does not go with --mig-strategy")
        self._settings, self._nvidia = settings, nvidia
        self._entries = read_entries(settings.node_config_file)
        self._config = resolve(nvidia, (), "", {})
        self._nvml = Nvml(Health(XidPolicy(settings.ignored_xids, settings.fatal_xids, settings.xid_recovery)))
        self._simulated = SimulatedCards(settings.simulated_cards) if settings.simulated_cards else None
        self._limiter, self._cdi, self._mig = Limiter(settings), CdiSpecs(settings), DynamicMig(self._nvml.handle)
        self._runtime = RuntimeCheck(settings)
        self._processes = ProcessReader()
        self._replies = ReplyBuilder(settings, self._limiter, self._cdi, self._mig)
        self._host: NvidiaHost  # Each scan sets it, and nothing is allocated before the first.
        self._gpus: dict[str, Gpu] = {}
        self._facts: dict[str, CardFacts] = {}  # They are read once for each card and driver.

    def close(self) -> None:
        self._nvml.close()

    def validate_node_configs(self) -> None:
        """Raises the ConfigError that the first scan would, on a node that an entry applies to."""
        for entry in self._entries:
            self._check_mode(resolve(self._nvidia, (replace(entry, name="any"),), "any", {}))

    def _check_mode(self, config: NodeConfig) -> None:
        if config.mode == "mig" and (self._settings.volcano or self._settings.mig_strategy != "none"):
            raise ConfigError("operatingmode mig goes with neither --volcano nor --mig-strategy")

    def scan(self, node: NodeView) -> Scan:
        self._config = config = resolve(self._nvidia, self._entries, node.name, node.labels)
        self._check_mode(config)
        survey = self._survey(node)
        if config.mode != "mig":
            self._mig.forget()
        hidden, notices = config.hidden, list(survey.notices)
        gpus = [gpu for gpu in survey.gpus if gpu.uuid not in hidden.uuid and gpu.index not in hidden.index]
        self._gpus = {gpu.uuid: gpu for gpu in gpus}
        if config.mode == "mps":
            notices.append(Notice("ModeNotImplemented", "operatingmode mps shares cards exactly as hami-core does"))
        usage = self._usage(survey.gpus, node, notices)
        for gpu in gpus:
            for instance, fault in gpu.instance_faults.items():
                notices.append(Notice("DeviceUnhealthy", f"MIG GPU instance {instance} of {gpu.uuid} had {fault}"))
        if not self._simulated:
            ids = device_ids(self._settings, [Target(gpu) for gpu in gpus if not (gpu.mig or gpu.fault)])
            injected = not self._nvml.is_from_host
            notices += self._runtime.run(self._host, node.container_runtime, ids, has_injected_driver=injected)
        offers = self._offers(gpus, survey, node, notices)
        return Scan(offers if self._runtime.is_usable else [_withheld(offer) for offer in offers], notices, usage)

    def _usage(self, gpus: Sequence[Gpu], node: NodeView, notices: list[Notice]) -> list[CardUsage]:
        if self._simulated:
            measured, mistakes = simulate_usage(gpus, node)
            notices += mistakes
        else:
            read = partial(self._processes.read, live_pods=node.live)
            measured = [CardUsage() if gpu.fault else read(gpu, self._nvml.handle(gpu.uuid)) for gpu in gpus]
        cards = []
        for gpu, processes in zip(gpus, measured, strict=True):
            card = CardUsage(id=gpu.uuid, index=gpu.index, model=gpu.model, **gpu.usage._asdict())
            if gpu.memory:
                card.memory_total_bytes = gpu.memory * MIB
            card.MergeFrom(processes)
            cards.append(card)
        return cards

    def _survey(self, node: NodeView) -> Survey:
        try:
            self._host = NvidiaHost(self._settings)
            return self._simulated.survey(node.name) if self._simulated else self._nvml.survey(self._host)
        except HamiError:
            self._mig.forget()
            self._cdi.forget()
            self._facts.clear()
            raise

    def _offers(self, gpus: list[Gpu], survey: Survey, node: NodeView, notices: list[Notice]) -> list[Offer]:
        strategy, resource = self._settings.mig_strategy, self._config.nvidia.resource_count_name
        partitioned = [gpu for gpu in gpus if gpu.mig and strategy != "none"]
        found = [(gpu, d) for gpu in partitioned if not gpu.fault for d in self._mig_devices(gpu)]
        if partitioned:
            self._cdi.ensure(self._host, [device.uuid for _, device in found])
        if strategy == "single" and partitioned:
            notices += (Notice("CardWithheld", f"{gpu.uuid} has MIG off") for gpu in gpus if not gpu.mig)
            return [static_mig.single_offer(resource, found, partial(expose, self._settings, self._host))]
        shared = self._shared_offers([gpu for gpu in gpus if gpu not in partitioned], survey, node, notices)
        return [*shared, *static_mig.mixed_offers(found, partial(expose, self._settings, self._host))]

    def _mig_devices(self, gpu: Gpu) -> Sequence[MigDevice]:
        return MigCard(gpu.uuid, self._nvml.handle(gpu.uuid)).devices()

    def _shared_offers(self, gpus: list[Gpu], survey: Survey, node: NodeView, notices: list[Notice]) -> list[Offer]:
        settings, config = self._settings, self._config
        cards, faults = [], {}
        for gpu in gpus:
            card, faults[gpu.uuid] = self._card(gpu, node)
            cards.append(card)
        obstacles = list(self._obstacles([card.id for card in cards if card.healthy]))
        if config.mode == "remote" and SERVER_LABEL not in node.labels:  # Only the label keeps local pods away.
            fix = f"run a Lupine server there, and label the node {SERVER_LABEL}"
            obstacles.append(Notice("CardsWithheld", f"no cards are offered in operatingmode remote: {fix}"))
        notices += obstacles
        if not self._limiter.can_write_regions:
            notices.append(Notice("LimiterUnknown", _UNKNOWN_LIMITER))
        hinted = {gpu.uuid for gpu in gpus if gpu.numa is not None and config.nvidia.enable_numa_topology}
        offer = partial(
            Offer,
            units=[Units.of(card, f"{card.id}-", numa_hint=card.id in hinted) for card in cards],
            faults={card: fault for card, fault in faults.items() if fault},
            withheld=bool(obstacles),
        )
        if settings.volcano:
            cards = volcano.in_units(cards, self._unit)
            return [
                offer(VolcanoGpu.count.name, "vgpu-number.sock", word=VolcanoGpu.word, cards=cards),
                *volcano.counted_offers(cards),
            ]
        scores = [LinkScores(uuid, dict(score)) for uuid, score in survey.links.items() if uuid in self._gpus]
        links = {LINK_SCORES: encode_json(scores)} if scores else {}
        resource = config.nvidia.resource_count_name
        socket, claimable = static_mig.socket_of(resource), self._claimable(cards) if settings.dra else None
        return [offer(resource, socket, word="NVIDIA", cards=cards, annotations=links, claimable=claimable)]

    def _claimable(self, cards: Sequence[CardRecord]) -> Claimable:
        """MIG instances cannot be claimed."""
        devices = []
        for card in cards if self._config.mode != "mig" else ():
            gpu = self._gpus[card.id]
            if card.id not in self._facts and not gpu.fault:
                self._facts[card.id] = (
                    CardFacts.of_simulated(card)
                    if self._simulated
                    else read_card_facts(gpu, self._nvml.handle(card.id))
                )
            if card.id in self._facts and card.memory:
                devices.append(nvidia_device(card, self._facts[card.id]))
        return Claimable(Nvidia.dra_driver, devices, self._settings.cdi_folder, self._settings.host_root)

    def _card(self, gpu: Gpu, node: NodeView) -> tuple[CardRecord, str]:
        """Its record, and why it takes no pods, if so."""
        config, fault = self._config, gpu.fault
        card = CardRecord(
            id=gpu.uuid,
            index=gpu.index,
            slots=config.nvidia.device_split_count,
            memory=config.memory(gpu.memory),
            cores=config.cores,
            model=gpu.model,
            numa=gpu.numa or 0,
            mode=config.mode,
            custom={MEMORY_CHUNK: config.chunk} if config.chunk > 1 else None,
        )
        if config.mode == "mig":
            try:
                slots, profiles = self._mig.prepare(gpu, config.nvidia.mig_profile_allowlist, node)
                card = replace(card, slots=slots, memory=gpu.memory, cores=100, mig_profiles=profiles, custom=None)
                fault = fault or self._mig.fault(gpu.uuid)
            except HamiError as error:
                fault = fault or str(error)
        elif gpu.mig:
            fault = fault or f"MIG is on, but the node is in {config.mode} mode: run `nvidia-smi -i {gpu.index} -mig 0`"
        elif not card.memory:
            fault = fault or "it reports no memory of its own: set preConfiguredDeviceMemory"
        return replace(card, healthy=not fault), fault

    def _obstacles(self, healthy: Sequence[str]) -> Iterator[Notice]:
        """What would leave a container without its limits or its cards."""
        try:
            if self._config.mode == "mig":
                self._cdi.ensure(self._host, [])
            else:
                self._limiter.install(self._host)
                self._cdi.ensure(self._host, healthy)
        except HamiError as error:
            yield Notice("CardsWithheld", f"no slices are offered: {error}")
        missing = set(self._settings.imex_channel_ids).difference(imex_channels(self._settings, self._host))
        if missing and self._settings.imex_required:
            yield Notice("CardsWithheld", f"no cards are offered: {channel_node(min(missing))} is missing")

    @property
    def _unit(self) -> int:
        """The MiB that 1 stands for in a share."""
        if not self._settings.volcano:
            return 1
        return self._config.chunk or self._settings.gpu_memory_factor or self._nvidia.memory_factor or 1

    def allocate(self, tenant: Tenant, node: NodeView) -> Allocation:
        return self._replies.allocate(self._last_scan(), tenant, node)

    def restore(self, tenant: Tenant, node: NodeView) -> None:
        self._replies.restore(self._last_scan(), tenant)

    def tidy(self, node: NodeView) -> None:
        self._replies.remove_orphans(node)

    def _last_scan(self) -> LastScan:
        return LastScan(self._config, self._host, self._gpus, self._unit, self._runtime.has_cdi)


def _withheld(offer: Offer) -> Offer:
    """Its devices are listed as unhealthy too, since the kubelet hands out static MIG instances by itself."""
    return dataclasses.replace(offer, withheld=True, units=[units._replace(healthy=False) for units in offer.units])
