"""Soft slices: containers share a whole NPU, and the preloaded libvnpu.so holds each to its share."""

import time
from collections.abc import Sequence
from pathlib import Path

from hami_device_plugin_ascend.dcmi import Dcmi, Npu
from hami_device_plugin_ascend.npu_smi import run_npu_smi
from hami_device_plugin_ascend.settings import AscendSettings
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.driver import NodeView, Reply, Tenant
from hami_sdk.plugin.files import make_folder, remove_orphans, write_file
from hami_sdk.plugin.libraries import install_limiter
from hami_sdk.vendors.ascend import is_soft

LOCAL_STATE = "vnpu_local_shmem"
_LIMITER_INSIDE, _REGION_INSIDE, _OWN_INSIDE = "/hami-vnpu-core", "/hami-shared-region", "/hami-vnpu-shmem"
_RETRY_INTERVAL = 60


class SoftSlices:
    """Prepares the node for soft slices, and manages each container's limiter files."""

    def __init__(self, settings: AscendSettings, dcmi: Dcmi) -> None:
        self._settings, self._dcmi, self._folder = settings, dcmi, settings.limiter_folder
        self._shared: set[str] = set()  # These are the ids of the NPUs on which device sharing is known to be on.
        self._sharing_error, self._next_try = "", 0.0
        self.tenants: Sequence[Tenant] = ()  # It is replaced whole, because scrapes read it on another thread.

    def prepare(self, healthy: Sequence[Npu]) -> None:
        """Installs the limiter and turns device sharing on. This is cheap to repeat. Raises HamiError."""
        install_limiter(self._settings.limiter_source, self._folder / "libvnpu.so")
        try:
            write_file(self._folder / "ld.so.preload", f"{_LIMITER_INSIDE}/libvnpu.so\n".encode())
            make_folder(self._settings.shared_region, 0o777)
        except OSError as error:
            raise HamiError(f"{error}; --lib-path and --shared-region must be writable host folders") from error
        self.share(healthy)

    def share(self, healthy: Sequence[Npu]) -> None:
        """Turns device sharing on, so that several containers can open an NPU. Raises HamiError."""
        self._shared.intersection_update(npu.id for npu in healthy)  # A reset turns sharing off.
        for npu in healthy:
            if npu.is_v2:
                raise HamiError(f"the {npu.name} comes only whole")
            if npu.id not in self._shared and not self._dcmi.is_shared(npu):
                if time.monotonic() >= self._next_try:
                    self._sharing_error = self._turn_sharing_on(npu)
                    self._next_try = time.monotonic() + _RETRY_INTERVAL if self._sharing_error else 0
                if self._sharing_error:
                    raise HamiError(self._sharing_error)
            self._shared.add(npu.id)

    def forget_sharing(self) -> None:
        """Has every NPU checked again, because a reloaded driver has sharing off."""
        self._shared.clear()

    def _turn_sharing_on(self, npu: Npu) -> str:
        """Returns why that failed, or an empty string."""
        card, chip = npu.address
        arguments = f"set -t device-share -i {card} -c {chip} -d 1"
        try:
            run_npu_smi(self._settings, arguments)
        except HamiError as error:
            return f"device sharing is off ({error}): run `npu-smi {arguments}` on the host"
        return ""

    def folder_of(self, tenant: Tenant) -> Path:
        return self._folder / "containers" / tenant.folder_name

    def add_limiter(self, reply: Reply, tenant: Tenant, first: Npu) -> None:
        """Adds the limiter's variables and mounts to the reply.

        The limiter has one quota for all the container's NPUs. That is one share, as their sum could overfill an NPU.
        """
        share, driver = tenant.shares[0], self._settings.driver_root
        make_folder(self.folder_of(tenant), 0o777)
        reply.envs.update(
            NPU_MEM_QUOTA=str(share.memory),
            NPU_GLOBAL_SHM_PATH=f"{_REGION_INSIDE}/{first.physical}_global_registry",
            NPU_LOCAL_SHM_PATH=f"{_OWN_INSIDE}/{LOCAL_STATE}",
        )
        if share.cores:
            reply.envs["NPU_PRIORITY"] = str(share.cores)
        tools = [
            "/usr/local/bin/npu-smi",
            "/etc/ascend_install.info",
            f"{driver}/lib64/driver",
            f"{driver}/version.info",
        ]
        for path in tools:
            reply.mounts.add(host_path=path, container_path=path, read_only=True)
        reply.mounts.add(host_path=str(self._folder), container_path=_LIMITER_INSIDE, read_only=True)
        preload = self._folder / "ld.so.preload"
        reply.mounts.add(host_path=str(preload), container_path="/etc/ld.so.preload", read_only=True)
        reply.mounts.add(host_path=str(self._settings.shared_region), container_path=_REGION_INSIDE)
        reply.mounts.add(host_path=str(self.folder_of(tenant)), container_path=_OWN_INSIDE)

    def garbage_collect(self, node: NodeView) -> None:
        self.tenants = [tenant for tenant in node.tenants if is_soft(tenant.pod.metadata.annotations)]
        remove_orphans(self._folder / "containers", node.live)
