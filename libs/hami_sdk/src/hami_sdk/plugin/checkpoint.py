"""The kubelet's record of devices. It replaces the file whole, after each container that it has allocated for."""

from collections.abc import Collection
from pathlib import Path
from typing import Generic, TypeVar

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


class StoredReply(Struct, rename="pascal"):
    """The devices of one resource that a container holds, and what its plugin answered."""

    pod: str = field(name="PodUID")
    container_name: str
    resource_name: str
    ids_by_numa_node: dict[str, list[str]] = field(name="DeviceIDs")
    reply: bytes | None = field(name="AllocResp")  # Go writes an empty one as null.

    def holds(self, device_ids: Collection[str]) -> bool:
        return {device for ids in self.ids_by_numa_node.values() for device in ids} == set(device_ids)


class _Replies(Struct, rename="pascal"):
    pod_device_entries: list[StoredReply] | None = None


T = TypeVar("T", Checkpoint, _Replies)


class _File(Struct, Generic[T], rename="pascal"):
    data: T


def read_checkpoint(plugin_folder: Path) -> Checkpoint:
    return _read(plugin_folder, _File[Checkpoint]) or Checkpoint()


def read_replies(plugin_folder: Path) -> list[StoredReply]:
    return (_read(plugin_folder, _File[_Replies]) or _Replies()).pod_device_entries or []


def _read(plugin_folder: Path, shape: type[_File[T]]) -> T | None:
    path = plugin_folder / "kubelet_internal_checkpoint"
    try:
        return msgspec.json.decode(path.read_bytes(), type=shape).data
    except FileNotFoundError:
        return None
    except (OSError, msgspec.DecodeError) as error:
        raise HamiError(f"cannot read the kubelet's checkpoint {path}: {error}") from error
