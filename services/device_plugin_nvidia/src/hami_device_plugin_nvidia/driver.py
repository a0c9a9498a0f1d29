"""What the node's NVIDIA cards offer under its configuration, and what a container is given."""

from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from hami_device_plugin_nvidia import static_mig, volcano
from hami_device_plugin_nvidia.cdi import CdiSpecs
from hami_device_plugin_nvidia.dynamic_mig import DynamicMig
from hami_device_plugin_nvidia.exposure import Target, channel_node, expose, imex_channels
from hami_device_plugin_nvidia.hardware import Gpu, Survey
from hami_device_plugin_nvidia.limiter import Limiter
from hami_device_plugin_nvidia.node_config import read_entries, resolve
from hami_device_plugin_nvidia.nvml.health import Health, XidPolicy
from hami_device_plugin_nvidia.nvml.mig import MigCard, MigDevice
from hami_device_plugin_nvidia.nvml.session import Nvml
from hami_device_plugin_nvidia.settings import NvidiaSettings
from hami_device_plugin_nvidia.simulated import Simulated
from hami_sdk.config.sections import NvidiaSection
from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.plugin.driver import Allocation, CardUsage, Driver, NodeView, Notice, Offer, Reply, Scan, Tenant, Units
from hami_sdk.plugin.volcano import VolcanoGpu
from hami_sdk.vendors.nvidia.links import LINK_SCORES, LinkScores
from hami_sdk.wire.inventory import MEMORY_CHUNK, CardRecord, encode_json
from hami_sdk.wire.mig import MIG_ALLOCATIONS


class NvidiaDriver(Driver):
    def __init__(self, settings: NvidiaSettings, nvidia: NvidiaSection) -> None:
        if settings.volcano and settings.mig_strategy != "none":
            raise ConfigError("--volcano does not go with --mig-strategy")
        self._settings, self._nvidia = settings, nvidia
        self._entries = read_entries(settings.node_config_file)
        self._config = resolve(nvidia, (), "", {})
        self._nvml = Nvml(Health(XidPolicy(settings.ignored_xids, settings.fatal_xids, settings.xid_recovery)))
        self._simulated = Simulated(settings.simulated_cards) if settings.simulated_cards else None
        self._limiter, self._cdi, self._mig = Limiter(settings), CdiSpecs(settings), DynamicMig(self._nvml.handle)
        self._gpus: dict[str, Gpu] = {}

    def close(self) -> None:
        self._nvml.close()

    # What is offered

    def scan(self, node: NodeView) -> Scan:
        self._config = config = resolve(self._nvidia, self._entries, node.name, node.labels)
        if config.mode == "mig" and (self._settings.volcano or self._settings.mig_strategy != "none"):
            raise ConfigError("operatingmode mig goes with neither --volcano nor --mig-strategy")
        survey = self._survey(node)
        if config.mode != "mig":
            self._mig.forget()
        hidden, notices = config.hidden, list(survey.notices)
        gpus = [gpu for gpu in survey.gpus if gpu.uuid not in hidden.uuid and gpu.index not in hidden.index]
        self._gpus = {gpu.uuid: gpu for gpu in gpus}
        if config.mode == "mps":
            notices.append(Notice("ModeNotImplemented", "operatingmode mps shares cards exactly as hami-core does"))
        usage = [
            CardUsage(id=g.uuid, index=g.index, model=f"NVIDIA-{g.name}", **g.usage._asdict()) for g in survey.gpus
        ]
        return Scan(self._offers(gpus, survey, node, notices), notices, usage)

    def _survey(self, node: NodeView) -> Survey:
        try:
            return self._simulated.survey(node.name) if self._simulated else self._nvml.survey()
        except HamiError:
            self._mig.forget()
            self._cdi.forget()
            raise

    def _offers(self, gpus: list[Gpu], survey: Survey, node: NodeView, notices: list[Notice]) -> list[Offer]:
        strategy, resource = self._settings.mig_strategy, self._config.nvidia.resource_count_name
        partitioned = [gpu for gpu in gpus if gpu.mig and strategy != "none"]
        found = [(gpu, d) for gpu in partitioned if not gpu.fault for d in self._mig_devices(gpu)]
        if partitioned:
            self._describe_to_runtime([device.uuid for _, device in found])
        if strategy == "single" and partitioned:
            notices += (Notice("CardWithheld", f"{gpu.uuid} has MIG off") for gpu in gpus if not gpu.mig)
            return [static_mig.single_offer(resource, found, partial(expose, self._settings))]
        shared = self._shared_offers([gpu for gpu in gpus if gpu not in partitioned], survey, node, notices)
        return [*shared, *static_mig.mixed_offers(found, partial(expose, self._settings))]

    def _mig_devices(self, gpu: Gpu) -> Sequence[MigDevice]:
        return MigCard(gpu.uuid, self._nvml.handle(gpu.uuid)).devices()

    def _shared_offers(self, gpus: list[Gpu], survey: Survey, node: NodeView, notices: list[Notice]) -> list[Offer]:
        settings, config = self._settings, self._config
        cards, faults = [], {}
        for gpu in gpus:
            card, faults[gpu.uuid] = self._card(gpu, node)
            cards.append(card)
        notices += (obstacles := list(self._obstacles([card.id for card in cards if card.healthy])))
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
        resource, links = config.nvidia.resource_count_name, {LINK_SCORES: encode_json(scores)} if scores else {}
        return [offer(resource, static_mig.socket_of(resource), word="NVIDIA", cards=cards, annotations=links)]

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
                self._describe_to_runtime([])
            else:
                self._limiter.install()
                self._describe_to_runtime(healthy)
        except HamiError as error:
            yield Notice("CardsWithheld", f"no slices are offered: {error}")
        missing = set(self._settings.imex_channel_ids).difference(imex_channels(self._settings))
        if missing and self._settings.imex_required:
            yield Notice("CardsWithheld", f"no cards are offered: {channel_node(min(missing))} is missing")

    def _describe_to_runtime(self, uuids: Sequence[str]) -> None:
        self._cdi.ensure(uuids, [(channel, channel_node(channel)) for channel in imex_channels(self._settings)])

    @property
    def _unit(self) -> int:
        """The MiB that 1 stands for in a share."""
        if not self._settings.volcano:
            return 1
        return self._config.chunk or self._settings.gpu_memory_factor or self._nvidia.memory_factor or 1

    # What a container is given

    def allocate(self, tenant: Tenant, node: NodeView) -> Allocation:
        if lost := [share.card for share in tenant.shares if share.card not in self._gpus]:
            raise HamiError(f"the driver does not show {lost[0]}")
        if (self._config.mode == "mig") != (MIG_ALLOCATIONS in tenant.pod.metadata.annotations):
            raise HamiError(f"it was placed before the node changed to {self._config.mode} mode")
        if self._config.mode == "mig":
            self._mig.reclaim(node)
            own, entries = self._mig.realise(tenant)
            self._cdi.forget()
            self._describe_to_runtime([entry.mig_uuid or "" for entry in own])
            targets = [Target(self._gpus[e.card], e.mig_uuid, e.gpu_instance, e.compute_instance) for e in own]
            return Allocation(expose(self._settings, targets), {MIG_ALLOCATIONS: encode_json(entries)})
        self._limiter.install()
        self._describe_to_runtime([share.card for share in tenant.shares])
        reply = expose(self._settings, [Target(self._gpus[share.card]) for share in tenant.shares])
        self._limiter.confine(reply, tenant, self._config, self._unit)
        return Allocation(reply)

    def restore(self, tenant: Tenant, node: NodeView) -> None:
        if MIG_ALLOCATIONS not in tenant.pod.metadata.annotations:
            self._limiter.confine(Reply(), tenant, self._config, self._unit)
            return
        own, _ = self._mig.realise(tenant)
        self._describe_to_runtime(uuids := [entry.mig_uuid or "" for entry in own])
        if renamed := [uuid for uuid in uuids if uuid not in tenant.pod.metadata.annotations[MIG_ALLOCATIONS]]:
            raise HamiError(f"its MIG instance came back as {renamed[0]}, so the pod must be created anew")

    def tidy(self, node: NodeView) -> None:
        self._mig.reclaim(node)
        self._limiter.tidy(node.live)
