"""libvgpu.so: installing it on the host, and the variables and files that hold a container to its share."""

from collections.abc import Collection
from pathlib import Path

from hami_device_plugin_nvidia.node_config import NodeConfig
from hami_device_plugin_nvidia.settings import NvidiaSettings
from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.plugin.driver import Reply, Tenant
from hami_sdk.plugin.files import install_file, make_folder, remove_orphans, write_file
from hami_sdk.plugin.libraries import install_limiter
from hami_sdk.wire.keys import is_true

_LIBRARY = "libvgpu.so"
_MOST_CARDS = 16  # for which the library keeps a limit


class Limiter:
    def __init__(self, settings: NvidiaSettings) -> None:
        if not (settings.limiter_source or settings.simulated_cards):
            raise ConfigError("--limiter-source may be empty only with --simulated-cards")
        self._settings, self._folder = settings, settings.limiter_folder
        self._library, self._preload = self._folder / _LIBRARY, self._folder / "ld.so.preload"
        self._containers = self._folder / "containers"  # each can write to its own
        self._overrides = self._folder / "overrides"  # none can write here

    def install(self) -> None:
        """Cheap to repeat. Raises HamiError."""
        try:
            for folder in self._folder, self._containers, self._overrides:
                make_folder(folder)
            make_folder(self._settings.lock_path, 0o777)
            if self._settings.limiter_source:
                self._install_library(Path(self._settings.limiter_source))
                write_file(self._preload, f"{self._library}\n".encode())
        except OSError as error:
            raise HamiError(
                f"cannot install the limiter: {error}; --lib-path must be a writable host folder"
            ) from error

    def _install_library(self, source: Path) -> None:
        source = max(source.glob(f"{_LIBRARY}.*"), default=source)  # HAMi's image has it under a versioned name alone
        if self._settings.simulated_cards and source.is_file():  # any file will do
            install_file(source, self._library)
        else:
            install_limiter(source, self._library)

    def confine(self, reply: Reply, tenant: Tenant, config: NodeConfig, unit: int) -> None:
        """Safe for a container that is running. A share's memory is in units of that many MiB."""
        if len(tenant.shares) > _MOST_CARDS:
            raise HamiError(f"the limiter can hold a container to at most {_MOST_CARDS} cards")
        own, override = self._containers / tenant.folder_name, self._overrides / tenant.folder_name
        inside = Path("/tmp/vgpu") if self._settings.volcano else self._folder
        limits = {f"CUDA_DEVICE_MEMORY_LIMIT_{i}": f"{share.memory * unit}m" for i, share in enumerate(tenant.shares)}
        limits["CUDA_DEVICE_SM_LIMIT"] = str(tenant.shares[0].cores)
        limits["CUDA_DEVICE_MEMORY_SHARED_CACHE"] = f"{inside}/{tenant.pod.metadata.uid}.cache"
        limits["CUDA_REDIRECT"] = str(self._library)
        if config.nvidia.disable_core_limit or self._settings.disable_core_limit:
            limits["GPU_CORE_UTILIZATION_POLICY"] = "disable"
        make_folder(own, 0o777)
        if not override.is_file():
            write_file(override, "".join(f"{name}={value}\n" for name, value in limits.items()).encode(), 0o444)

        reply.envs.update(limits)
        if config.nvidia.device_memory_scaling > 1:
            reply.envs["CUDA_OVERSUBSCRIBE"] = "true"
        if level := str(config.nvidia.lib_cuda_log_level):
            reply.envs["LIBCUDA_LOG_LEVEL"] = level
        for host, place in (own, inside), (self._settings.lock_path, Path("/tmp/vgpulock")):
            reply.mounts.add(host_path=str(host), container_path=str(place))
        for place_name, host in {"/overrideEnv": override, **self._library_mounts(tenant)}.items():
            reply.mounts.add(host_path=str(host), container_path=place_name, read_only=True)

    def _library_mounts(self, tenant: Tenant) -> dict[str, Path]:
        if not self._settings.limiter_source:
            return {}
        mounts = {str(self._library): self._library}
        if not any(each.name == "CUDA_DISABLE_CONTROL" and is_true(each.value) for each in tenant.container.env):
            mounts["/etc/ld.so.preload"] = self._preload
        if (licence := self._folder / "license").exists():
            mounts |= {"/tmp/license": licence, "/usr/bin/vgpuvalidator": self._folder / "vgpuvalidator"}
        return mounts

    def tidy(self, live: Collection[str]) -> None:
        for folder in self._containers, self._overrides:
            remove_orphans(folder, live)
