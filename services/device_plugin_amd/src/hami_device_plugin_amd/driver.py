"""What the node's AMD GPUs offer, and what a container is given."""

from collections import Counter
from collections.abc import Iterator, Sequence

from hami_device_plugin_amd import masks
from hami_device_plugin_amd.gpus import Gpu, Topology, read_number
from hami_device_plugin_amd.settings import AmdSettings
from hami_sdk.config.sections import AmdSection
from hami_sdk.model.errors import HamiError, WireError
from hami_sdk.model.request import MIB
from hami_sdk.plugin import kfd
from hami_sdk.plugin.device_cache import DeviceCache
from hami_sdk.plugin.driver import Allocation, CardUsage, Driver, NodeView, Notice, Offer, Reply, Scan, Tenant, Units
from hami_sdk.plugin.libraries import install_limiter
from hami_sdk.proto.node_agent_pb2 import ProcessList
from hami_sdk.vendors.amd import ADDRESS, CU_ALLOCATED, PEERS, Amd
from hami_sdk.wire.inventory import CardRecord, encode_json

_LIMITER_INSIDE = "/usr/local/vgpu/libamvgpu.so"


class AmdDriver(Driver):
    """Offers the GPUs that KFD lists, and gives each container a memory limit and a mask of compute units."""

    def __init__(self, settings: AmdSettings, config: AmdSection) -> None:
        self._settings, self._resource = settings, config.resource_count_name
        self._topology = Topology(settings.sysfs_root, settings.model_names)
        self._limiter = settings.limiter_folder / "libamvgpu.so"
        self._gpus = DeviceCache[Gpu]()

    # What is offered

    def scan(self, node: NodeView) -> Scan:
        present = self._topology.gpus()
        self._gpus.update(present)
        faults = {gpu.id: fault for gpu in present if (fault := _fault(gpu, node))}
        faults |= self._gpus.faults
        cards, units = [], []
        for gpu in self._gpus.cards.values():
            card = self._card(gpu, healthy=gpu.id not in faults)
            cards.append(card)
            units.append(Units.of(card, f"{gpu.device.name}#", numa_hint=gpu.numa is not None))
        notices = [Notice("CardsWithheld", f"no cards are offered: {why}") for why in self._reasons_to_withhold(node)]
        offer = Offer(self._resource, "amd.com_gpu", units, Amd.word, cards, faults=faults, withheld=bool(notices))
        processes = kfd.processes_by_render_minor(self._settings.sysfs_root, node.live)
        return Scan([offer], notices, [_usage(gpu, processes.get(gpu.minors[1])) for gpu in present])

    def _card(self, gpu: Gpu, *, healthy: bool) -> CardRecord:
        peers = sorted({other.address for other in self._gpus.cards.values() if other.order in gpu.peers})
        return CardRecord(
            id=gpu.id,
            index=gpu.minors[0],
            slots=self._settings.device_split_count,
            memory=gpu.memory,
            cores=gpu.units,
            model=gpu.model,
            numa=gpu.numa or 0,
            healthy=healthy,
            custom={ADDRESS: gpu.address, PEERS: peers} if peers else {ADDRESS: gpu.address},
        )

    def _reasons_to_withhold(self, node: NodeView) -> Iterator[str]:
        try:
            install_limiter(self._settings.limiter_source, self._limiter)
        except HamiError as error:
            yield str(error)
        # AMD SMI's ids differ between its versions. Under a new id, a card in use would look free.
        for tenant in node.tenants:
            unknown_ids = [share.card for share in tenant.shares if share.card not in self._gpus.cards]
            if unknown_ids and tenant.word == Amd.word and CU_ALLOCATED in tenant.pod.metadata.annotations:
                yield f"{tenant.pod.key} holds {unknown_ids[0][:80]}, which may be one of them by another id: delete it"
                return

    # What a container is given

    def allocate(self, tenant: Tenant, node: NodeView) -> Allocation:
        install_limiter(self._settings.limiter_source, self._limiter)
        shares = sorted(tenant.shares, key=lambda share: self._gpus[share.card].order)
        gpus = [self._gpus[share.card] for share in shares]
        reply, container_masks = Reply(), []
        pod_units = masks.read_pod_units(tenant.pod)
        kfd.pass_devices(reply, "/dev/kfd")
        for number, (gpu, share) in enumerate(zip(gpus, shares, strict=True)):
            container_units, pod_units[gpu.id] = masks.choose_units(gpu, tenant, node)
            container_masks.append(f"{number}:{masks.encode_units(container_units)}")
            reply.envs[f"HIP_DEVICE_MEMORY_LIMIT_{number}"] = f"{share.memory}m"
            kfd.pass_drm_nodes(reply, gpu.minors)
        reply.envs.update(
            HSA_CU_MASK=";".join(container_masks),
            HIP_DEVICE_MEMORY_LIMIT=f"{shares[0].memory}m",
            LD_AUDIT=_LIMITER_INSIDE,
        )
        # Without the variable, the runtime finds the cards by their device nodes, in the same order.
        if self._have_unique_runtime_ids(gpus):
            reply.envs["ROCR_VISIBLE_DEVICES"] = ",".join(f"GPU-{gpu.runtime_id:016x}" for gpu in gpus)
        reply.mounts.add(host_path=str(self._limiter), container_path=_LIMITER_INSIDE, read_only=True)
        lists = {card: masks.encode_units(units) for card, units in pod_units.items()}
        return Allocation(reply, {CU_ALLOCATED: encode_json(lists)})

    def _have_unique_runtime_ids(self, gpus: Sequence[Gpu]) -> bool:
        uses = Counter(gpu.runtime_id for gpu in self._gpus.cards.values())
        return all(gpu.runtime_id and uses[gpu.runtime_id] == 1 for gpu in gpus)


def _fault(gpu: Gpu, node: NodeView) -> str:
    try:
        masks.units_by_pod(gpu, node)
    except WireError as error:
        return str(error)
    return "" if gpu.memory else "it has no memory of its own"


def _usage(gpu: Gpu, processes: ProcessList | None) -> CardUsage:
    return CardUsage(
        id=gpu.id,
        index=gpu.minors[0],
        model=gpu.model,
        memory_used_bytes=read_number(gpu.device / "mem_info_vram_used"),
        busy_percent=read_number(gpu.device / "gpu_busy_percent"),
        memory_busy_percent=read_number(gpu.device / "mem_busy_percent"),
        memory_total_bytes=gpu.memory * MIB or None,
        processes=processes,
    )
