"""What a container is given: its Allocate reply, and the files and MIG instances that the reply names."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hami_device_plugin_nvidia.cdi import CdiSpecs
from hami_device_plugin_nvidia.dynamic_mig import DynamicMig
from hami_device_plugin_nvidia.env_specs import EnvSpecs, allowed_variables
from hami_device_plugin_nvidia.exposure import Target, expose
from hami_device_plugin_nvidia.hardware import Gpu
from hami_device_plugin_nvidia.host import NvidiaHost
from hami_device_plugin_nvidia.limiter import Limiter
from hami_device_plugin_nvidia.mig_devices import create_missing_nodes
from hami_device_plugin_nvidia.node_config import NodeConfig
from hami_device_plugin_nvidia.settings import NvidiaSettings
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.driver import Allocation, NodeView, Reply, Tenant
from hami_sdk.wire.inventory import encode_json
from hami_sdk.wire.mig import MIG_ALLOCATIONS, MigAllocation


class LastScan(NamedTuple):
    """What a reply needs to know of the node."""

    config: NodeConfig
    host: NvidiaHost
    gpus: Mapping[str, Gpu]  # by UUID
    memory_unit: int  # One unit of a share's memory is this many MiB.
    has_cdi: bool

    def gpu(self, uuid: str) -> Gpu:
        if uuid not in self.gpus:
            raise HamiError(f"the driver does not show {uuid}")
        return self.gpus[uuid]


class ReplyBuilder:
    """Prepares containers. Each method may be repeated for a container that is running."""

    def __init__(self, settings: NvidiaSettings, limiter: Limiter, cdi: CdiSpecs, mig: DynamicMig) -> None:
        self._settings, self._limiter, self._cdi, self._mig = settings, limiter, cdi, mig
        self._env_specs = EnvSpecs(settings)

    def allocate(self, scan: LastScan, tenant: Tenant, node: NodeView) -> Allocation:
        gpus = [scan.gpu(share.card) for share in tenant.shares]
        if (scan.config.mode == "mig") != (MIG_ALLOCATIONS in tenant.pod.metadata.annotations):
            raise HamiError(f"it was placed before the node changed to {scan.config.mode} mode")
        if scan.config.mode == "mig":
            self._mig.reclaim(node)
            own, entries = self._mig.realise(tenant)
            self._cdi.forget()
            return Allocation(self._instance_reply(scan, tenant, own), {MIG_ALLOCATIONS: encode_json(entries)})
        self._limiter.install(scan.host)
        self._cdi.ensure(scan.host, [gpu.uuid for gpu in gpus])
        return Allocation(self._slice_reply(scan, tenant))

    def restore(self, scan: LastScan, tenant: Tenant) -> None:
        """Brings back what an earlier reply names. The kubelet still has that reply, so the new one is dropped."""
        recorded = tenant.pod.metadata.annotations.get(MIG_ALLOCATIONS)
        if recorded is None:
            self._slice_reply(scan, tenant)
            return
        own, _ = self._mig.realise(tenant)
        self._instance_reply(scan, tenant, own)
        if renamed := [entry.mig_uuid for entry in own if (entry.mig_uuid or "") not in recorded]:
            raise HamiError(f"its MIG instance came back as {renamed[0]}, so the pod must be created anew")

    def remove_orphans(self, node: NodeView) -> None:
        self._mig.reclaim(node)
        self._limiter.remove_orphans(node.live)
        self._env_specs.remove_orphans(node.live)

    def _slice_reply(self, scan: LastScan, tenant: Tenant) -> Reply:
        reply = expose(self._settings, scan.host, [Target(scan.gpu(share.card)) for share in tenant.shares])
        in_index_order = sorted(tenant.shares, key=lambda share: scan.gpu(share.card).index)
        memory = [share.memory * scan.memory_unit for share in in_index_order]
        allowed = allowed_variables(self._settings, tenant)
        self._limiter.confine(reply, tenant._replace(shares=in_index_order), memory, scan.config, allowed)
        if scan.has_cdi:
            self._env_specs.pin(reply, tenant)
        return reply

    def _instance_reply(self, scan: LastScan, tenant: Tenant, instances: Sequence[MigAllocation]) -> Reply:
        targets = [
            Target(scan.gpu(each.card), each.mig_uuid, each.gpu_instance or 0, each.compute_instance or 0)
            for each in instances
        ]
        if self._settings.host_root:
            for target in targets:
                create_missing_nodes(scan.host, target.gpu.minor, target.gpu_instance, target.compute_instance)
        self._cdi.ensure(scan.host, [target.mig_uuid or "" for target in targets])
        reply = expose(self._settings, scan.host, targets)
        if scan.has_cdi:
            self._env_specs.pin(reply, tenant)
        return reply
