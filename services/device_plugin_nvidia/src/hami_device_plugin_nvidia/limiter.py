"""libvgpu.so: installing it on the host, and the variables and files that hold a container to its share."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from hami_device_plugin_nvidia.host import NvidiaHost
from hami_device_plugin_nvidia.limiter_layout import has_known_layout
from hami_device_plugin_nvidia.node_config import NodeConfig
from hami_device_plugin_nvidia.settings import NvidiaSettings
from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.model.request import MIB
from hami_sdk.plugin.driver import Reply, Tenant
from hami_sdk.plugin.files import install_file, make_folder, remove_orphans, write_file
from hami_sdk.plugin.libraries import install_limiter
from hami_sdk.plugin.region import LIMITS_FILE, MAX_CARDS, Limits, write_new_region
from hami_sdk.wire.keys import is_true
from hami_sdk.wire.limiter import (
    CORE_POLICY_VARIABLE,
    LIBRARY,
    LIBRARY_VARIABLE,
    PINNED_REGION,
    PRIORITY_VARIABLE,
    REGION_VARIABLE,
)

_DEFAULT_REGION = "/tmp/cudevshr.cache"  # A process without our variables, as after SSH or sudo, opens this.
_LIMIT_VARIABLES = ("CUDA_DEVICE_MEMORY_LIMIT", "CUDA_DEVICE_SM_LIMIT")
_DEFAULT_PRIORITY = 1


class Limiter:
    """Installs HAMi-core's library, and prepares each container's files for it."""

    def __init__(self, settings: NvidiaSettings) -> None:
        if not (settings.limiter_source or settings.simulated_cards):
            raise ConfigError("--limiter-source may be empty only with --simulated-cards")
        self._settings, self._folder = settings, settings.limiter_folder
        self._library, self._preload = self._folder / LIBRARY, self._folder / "ld.so.preload"
        self._overrides = self._folder / "overrides"  # No container can write here.
        self._per_container = (settings.containers_folder, settings.regions_folder, self._overrides)
        self._checked_library: tuple[int, int] | None = None  # its inode and time of change
        self.can_write_regions = True

    def install(self, host: NvidiaHost) -> None:
        """Cheap to repeat. Raises HamiError."""
        try:
            for folder in self._folder, *self._per_container:
                make_folder(folder)
            make_folder(self._settings.lock_path, 0o777)
            if self._settings.limiter_source:
                self._install_library(Path(self._settings.limiter_source), host)
                write_file(self._preload, f"{self._library}\n".encode())
        except OSError as error:
            raise HamiError(
                f"cannot install the limiter: {error}; --lib-path must be a writable host folder"
            ) from error

    def _install_library(self, source: Path, host: NvidiaHost) -> None:
        source = max(source.glob(f"{LIBRARY}.*"), default=source)  # HAMi's image has it under a versioned name alone.
        if self._settings.simulated_cards and source.is_file():  # Any file will do.
            install_file(source, self._library)
            return
        install_limiter(source, self._library)
        status = self._library.stat()
        if self._checked_library != (identity := (status.st_ino, status.st_mtime_ns)):
            self.can_write_regions = has_known_layout(source if source.is_file() else self._library, host)
            self._checked_library = identity

    def confine(
        self, reply: Reply, tenant: Tenant, memory: Sequence[int], config: NodeConfig, allowed: Mapping[str, str]
    ) -> None:
        """Adds the limiter to a reply. It is safe to repeat for a container that is running.

        `memory` has the MiB on each card, in the order of the cards' indexes. `allowed` has the container's own
        variables that may replace ours.
        """
        if len(memory) > MAX_CARDS:
            raise HamiError(f"the limiter can hold a container to at most {MAX_CARDS} cards")
        own_folder = self._settings.containers_folder / tenant.folder_name
        inside = Path("/tmp/vgpu") if self._settings.volcano else self._folder
        variables = self._variables(tenant, memory, config, inside)
        make_folder(own_folder, 0o777)
        if not (override := self._overrides / tenant.folder_name).is_file():
            lines = [f"{name}={allowed.get(name) or value}\n" for name, value in variables.items()]
            write_file(override, "".join(lines).encode(), 0o444)

        reply.envs.update(variables)
        if config.nvidia.device_memory_scaling > 1:
            reply.envs["CUDA_OVERSUBSCRIBE"] = "true"
        if level := str(config.nvidia.lib_cuda_log_level):
            reply.envs["LIBCUDA_LOG_LEVEL"] = level
        reply.mounts.add(host_path=str(own_folder), container_path=str(inside))
        reply.mounts.add(host_path=str(self._settings.lock_path), container_path="/tmp/vgpulock")
        for place, host_path in {"/overrideEnv": override, **self._library_mounts(tenant)}.items():
            reply.mounts.add(host_path=str(host_path), container_path=place, read_only=True)

        if self.can_write_regions and not _sets_own_limits(allowed):
            place = allowed.get(REGION_VARIABLE, variables[REGION_VARIABLE])
            limits = Limits(
                tuple(mib * MIB for mib in memory), tenant.shares[0].cores, _priority(tenant), _cores_by_card(tenant)
            )
            if region := self._write_region(tenant, own_folder / Path(place).name, limits):
                reply.mounts.add(host_path=str(region), container_path=place)
                reply.mounts.add(host_path=str(region), container_path=_DEFAULT_REGION)

    def _variables(self, tenant: Tenant, memory: Sequence[int], config: NodeConfig, inside: Path) -> dict[str, str]:
        variables = {f"CUDA_DEVICE_MEMORY_LIMIT_{index}": f"{mib}m" for index, mib in enumerate(memory)}
        if (
            len(set(memory)) > 1 or len(set(_cores_by_card(tenant))) > 1
        ):  # By default CUDA numbers the fastest card first, which would swap the limits.
            variables["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
        variables["CUDA_DEVICE_SM_LIMIT"] = str(tenant.shares[0].cores)
        variables |= {f"CUDA_DEVICE_SM_LIMIT_{index}": str(cores) for index, cores in enumerate(_cores_by_card(tenant))}
        variables[REGION_VARIABLE] = f"{inside}/{tenant.pod.metadata.uid}.cache"
        variables[LIBRARY_VARIABLE] = str(self._library)
        # The policy is always set, or an image's own `disable` would lift the core limit.
        is_disabled = config.nvidia.disable_core_limit or self._settings.disable_core_limit
        variables[CORE_POLICY_VARIABLE] = "disable" if is_disabled else config.nvidia.gpu_core_policy or "default"
        return variables

    def _write_region(self, tenant: Tenant, link: Path, limits: Limits) -> Path | None:
        """Returns the region's path, or None if the container already runs with a region that the library made.

        The runtime mounts it from a folder that the container cannot write, since a link put in its place would have
        the runtime mount any file of the node. HAMi's monitor finds it by a hard link in the container's own folder.
        """
        folder = self._settings.regions_folder / tenant.folder_name
        region = folder / "region.cache"
        if not region.is_file():
            if not folder.exists() and any(link.parent.glob("*.cache")):
                return None
            make_folder(folder)
            write_file(folder / LIMITS_FILE, msgspec.json.encode(limits))
            write_new_region(region, limits)
        with suppress(FileExistsError):
            link.hardlink_to(region)
        return region

    def _library_mounts(self, tenant: Tenant) -> dict[str, Path]:
        if not self._settings.limiter_source:
            return {}
        mounts = {str(self._library): self._library}
        if not any(each.name == "CUDA_DISABLE_CONTROL" and is_true(each.value) for each in tenant.container.env):
            mounts["/etc/ld.so.preload"] = self._preload
        if (licence := self._folder / "license").exists():
            mounts |= {"/tmp/license": licence, "/usr/bin/vgpuvalidator": self._folder / "vgpuvalidator"}
        return mounts

    def remove_orphans(self, live: Collection[str]) -> None:
        for folder in self._per_container:
            remove_orphans(folder, live)


def _sets_own_limits(allowed: Mapping[str, str]) -> bool:
    """Admission lets whole cards and trusted namespaces do that."""
    has_own_region = not allowed.get(REGION_VARIABLE, f"/{PINNED_REGION}").endswith(f"/{PINNED_REGION}")
    return has_own_region or any(name.startswith(_LIMIT_VARIABLES) for name in allowed)


def _cores_by_card(tenant: Tenant) -> tuple[int, ...]:
    """Only a claim can have unequal cores on its cards. Its shares are in the order of the cards' indexes."""
    return tuple(share.cores for share in tenant.shares) if tenant.claim_folder else ()


def _priority(tenant: Tenant) -> int:
    """Admission turns the priority resource into this variable."""
    value = {variable.name: variable.value for variable in tenant.container.env}.get(PRIORITY_VARIABLE, "")
    return min(int(value), INT32_MAX) if re.fullmatch(r"[0-9]{1,10}", value) else _DEFAULT_PRIORITY
