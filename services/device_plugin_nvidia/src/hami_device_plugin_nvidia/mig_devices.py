"""The device nodes through which a process may use a MIG instance."""

import os
import stat
from pathlib import Path

from hami_device_plugin_nvidia.host import NvidiaHost
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.files import make_folder

_MINORS = Path("/proc/driver/nvidia-caps/mig-minors")
_MAJORS = Path("/proc/devices")


def capability_nodes(host: NvidiaHost, card_minor: int, gpu_instance: int, compute_instance: int) -> dict[str, int]:
    """The paths of an instance's device nodes, with their minor numbers."""
    minors = dict(line.split() for line in host.mounted(_MINORS).read_text().splitlines())
    instance = f"gpu{card_minor}/gi{gpu_instance}"
    numbers = [int(minors[name]) for name in (f"{instance}/access", f"{instance}/ci{compute_instance}/access")]
    return {f"/dev/nvidia-caps/nvidia-cap{number}": number for number in numbers}


def create_missing_nodes(host: NvidiaHost, card_minor: int, gpu_instance: int, compute_instance: int) -> None:
    """NVML makes a new instance's nodes only in the plugin's own /dev, but the runtime takes them from the node's."""
    try:
        for node, minor in capability_nodes(host, card_minor, gpu_instance, compute_instance).items():
            path = host.mounted_dev_root / node.lstrip("/")
            if not path.exists():
                devices = (line.split() for line in host.mounted(_MAJORS).read_text().splitlines())
                majors = {words[1]: words[0] for words in devices if len(words) == 2}
                make_folder(path.parent)
                os.mknod(path, stat.S_IFCHR, os.makedev(int(majors["nvidia-caps"]), minor))
                path.chmod(0o444)
    except (OSError, KeyError) as error:
        raise HamiError(f"cannot make the device nodes of its MIG instance: {error!r}") from error
