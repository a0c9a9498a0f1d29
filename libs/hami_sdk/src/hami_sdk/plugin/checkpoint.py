"""The kubelet's record of devices. It replaces the file whole, after each container that it has allocated for."""

from pathlib import Path

import msgspec
from msgspec import Struct, field

from hami_sdk.model.errors import HamiError


class Entry(Struct, rename="pascal", frozen=True, gc=False):
    pod: str = field(name="PodUID")
    container_name: str
    resource_name: str


class Checkpoint(Struct, rename="pascal"):
    pod_device_entries: frozenset[Entry] | None = None
    registered_devices: dict[str, msgspec.Raw] | None = None  # left undecoded: a list may have 200,000 ids

    @property
    def entries(self) -> frozenset[Entry]:
        """Those of deleted pods linger."""
        return self.pod_device_entries or frozenset()

    def healthy_ids(self, resource: str) -> frozenset[str]:
        """As the plugin that spoke last has listed them."""
        listed = (self.registered_devices or {}).get(resource, b"null")
        ids: frozenset[str] | None = msgspec.json.decode(listed, type=frozenset[str] | None)
        return ids or frozenset()


class _File(Struct, rename="pascal"):
    data: Checkpoint


def read_checkpoint(plugin_folder: Path) -> Checkpoint:
    path = plugin_folder / "kubelet_internal_checkpoint"
    try:
        return msgspec.json.decode(path.read_bytes(), type=_File).data
    except FileNotFoundError:
        return Checkpoint()
    except (OSError, msgspec.DecodeError) as error:
        raise HamiError(f"cannot read the kubelet's checkpoint {path}: {error}") from error
