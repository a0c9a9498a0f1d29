"""ENPU slices: containers share a die, and Huawei's preloaded vCANN-RT holds each to the share in a file of its own."""

import re
from pathlib import Path

from hami_device_plugin_ascend.dcmi import Npu
from hami_device_plugin_ascend.npu_smi import run_npu_smi
from hami_device_plugin_ascend.settings import AscendSettings
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.driver import NodeView, Reply, Tenant
from hami_sdk.plugin.files import make_folder, remove_orphans, write_file
from hami_sdk.vendors.ascend import Ascend
from hami_sdk.wire.ascend import ENPU_POLICIES

MAX_SLICES = 100  # The runtime has this many virtual NPUs on each die.
_ROOT_INSIDE = "/usr/local/enpu/vcann-rt"
_LIBRARY, _MONITOR = "lib/libvruntime.so", "tools/enpu-monitor"
_PLACE = re.compile(r"physical-npu-id=(\d+)\nvirtual-npu-id=(\d+)\n")


class EnpuSlices:
    """Writes each container's `npu_info.config`. Those files are the only record of the virtual NPUs in use."""

    def __init__(self, settings: AscendSettings) -> None:
        self._settings, self._folder = settings, settings.limiter_folder / "enpu"
        self._preload = self._folder / "ld.so.preload"

    def prepare(self) -> None:
        """This is cheap to repeat. Raises HamiError."""
        for name in _LIBRARY, _MONITOR:
            if not (path := self._settings.enpu_root / name).is_file():
                raise HamiError(f"there is no {path}: install vCANN-RT on the host")
        try:
            make_folder(self._folder)
            write_file(self._preload, f"{_ROOT_INSIDE}/{_LIBRARY}\n".encode())
        except OSError as error:
            raise HamiError(f"{error}; --lib-path must be a writable host folder") from error

    def check_dies_are_independent(self, vendor: Ascend) -> None:
        """The 910C joins the two dies of a module by default. Only the node's operator should change that."""
        if vendor.chip.super_pod and "INDEP_POLICY" not in run_npu_smi(self._settings, "info -t multi-die-policy"):
            raise HamiError("ENPU needs independent dies: run `npu-smi set -t multi-die-policy -d 1` on the host")

    def add_runtime(self, reply: Reply, tenant: Tenant, npu: Npu, vendor: Ascend, node: NodeView) -> None:
        share, config = tenant.shares[0], self._folder / tenant.folder_name
        if not config.is_file():
            self.garbage_collect(node)
            fields = {
                "physical-npu-id": npu.physical,
                "virtual-npu-id": self._free_number(npu),
                "aicore-quota": share.cores or 100,
                **dict.fromkeys(("memory-request", "memory-limit", "memory-quota"), share.memory),
                "shm-id": f"hami-enpu-{npu.id}",
                "scheduling-policy": ENPU_POLICIES.index(vendor.enpu_policy(tenant.pod.metadata.annotations)) + 1,
            }
            write_file(config, "".join(f"{key}={value}\n" for key, value in fields.items()).encode())
        from_host = ("/usr/local/sbin", "/etc/ascend_install.info", str(self._settings.driver_root))
        mounts = {
            **{path: Path(path) for path in from_host},
            **{f"{_ROOT_INSIDE}/{name}": self._settings.enpu_root / name for name in (_LIBRARY, _MONITOR)},
            "/etc/ld.so.preload": self._preload,
            "/etc/enpu/vcann-rt/npu_info.config": config,
        }
        for inside, host in mounts.items():
            reply.mounts.add(host_path=str(host), container_path=inside, read_only=True)
        reply.mounts.add(host_path="/dev/shm", container_path="/dev/shm")  # The slices of a die take turns through it.

    def _free_number(self, npu: Npu) -> int:
        places = (_PLACE.match(path.read_text()) for path in self._folder.glob("*_*") if path.is_file())
        taken = {int(place[2]) for place in places if place and int(place[1]) == npu.physical}
        if not (free := set(range(MAX_SLICES)) - taken):
            raise HamiError(f"all {MAX_SLICES} virtual NPUs of {npu.id} are in use")
        return min(free)

    def garbage_collect(self, node: NodeView) -> None:
        remove_orphans(self._folder, node.live)
