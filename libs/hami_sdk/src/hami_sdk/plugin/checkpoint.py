"""The kubelet's record of devices. It replaces the file whole, after each container that it has allocated for."""

from pathlib import Path

import msgspec
from msgspec import Struct, field

from hami_sdk.model.errors import HamiError


class PodDeviceEntry(Struct, rename="pascal", frozen=True, gc=False):
    """Says that the kubelet has allocated a resource to a container."""

    pod: str = field(name="PodUID")
    container_name: str
    resource_name: str


class Checkpoint(Struct, rename="pascal"):
    """The parts of the checkpoint that we read."""

    pod_device_entries: frozenset[PodDeviceEntry] | None = None
    # Each list is decoded only when it is needed, because it may have 200,000 ids.
    registered_devices: dict[str, msgspec.Raw] | None = None

    @property
    def entries(self) -> frozenset[PodDeviceEntry]:
        """The entries of deleted pods stay here for a while."""
        return self.pod_device_entries or frozenset()

    def healthy_ids(self, resource: str) -> frozenset[str]:
        """Returns the ids in the last list that any plugin sent for the resource."""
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
