"""Keeps a container's `envFrom` from replacing the variables of our Allocate reply.

The kubelet puts a pod's own variables after the device plugin's, so the pod's count. But the container runtime applies
CDI devices later still. So such a container also gets a CDI device that sets our variables again, and nothing else.
"""

from collections.abc import Collection

import msgspec

from hami_device_plugin_nvidia.settings import NvidiaSettings
from hami_sdk.model.objects import EnvVar
from hami_sdk.plugin.driver import Reply, Tenant
from hami_sdk.plugin.files import make_folder, write_file

_KIND = "hami.io/env"
_FILE_PREFIX = "hami.io-env_"
_VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
_HIDING = [EnvVar(_VISIBLE_DEVICES, value) for value in ("", "none", "void")]
_HARMLESS = ("LIBCUDA_LOG_LEVEL",)


def allowed_variables(settings: NvidiaSettings, tenant: Tenant) -> dict[str, str]:
    """The container's variables that may replace ours: those of `env`, which our webhook or filter has checked."""
    if settings.volcano:  # Neither of them sees Volcano's pods.
        return {}
    return {variable.name: variable.value for variable in tenant.container.env if variable not in _HIDING}


class EnvSpecs:
    """Keeps a CDI spec for each container that needs one."""

    def __init__(self, settings: NvidiaSettings) -> None:
        self._settings, self._folder = settings, settings.cdi_folder

    def pin(self, reply: Reply, tenant: Tenant) -> None:
        """Adds the CDI device to the reply, if the container could otherwise replace one of its variables."""
        allowed, container = allowed_variables(self._settings, tenant), tenant.container
        pinned = {name: value for name, value in reply.envs.items() if name not in (*allowed, *_HARMLESS)}
        if self._settings.uses_cdi:
            pinned[_VISIBLE_DEVICES] = "void"  # NVIDIA's own specs set that, and this one must not undo it.
        if not pinned or not (container.env_from or any(variable.name in pinned for variable in container.env)):
            return
        edits = {"env": [f"{name}={value}" for name, value in sorted(pinned.items())]}
        device = {"name": tenant.folder_name, "containerEdits": edits}
        spec = msgspec.json.encode({"cdiVersion": "0.5.0", "kind": _KIND, "devices": [device]})
        make_folder(self._folder)
        write_file(self._folder / f"{_FILE_PREFIX}{tenant.folder_name}.json", spec)
        reply.cdi_devices.add(name=f"{_KIND}={tenant.folder_name}")

    def remove_orphans(self, live: Collection[str]) -> None:
        for path in self._folder.glob(f"{_FILE_PREFIX}*.json"):
            if path.name.split("_")[1] not in live:
                path.unlink(missing_ok=True)
