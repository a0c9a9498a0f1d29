"""The fields of volumes and their claims that decide where a pod can run."""

from msgspec import field

from hami_sdk.model.node_affinity import NodeSelector
from hami_sdk.model.objects import Model, Object

# kube-scheduler writes this on a claim when it has chosen a node, and then waits for the volume to be made there.
_SELECTED_NODE = "volume.kubernetes.io/selected-node"


class _ClaimSpec(Model):
    volume_name: str = ""


class PersistentVolumeClaim(Object):
    """A Kubernetes PersistentVolumeClaim."""

    spec: _ClaimSpec = field(default_factory=_ClaimSpec)

    @property
    def selected_node(self) -> str:
        return self.metadata.annotations.get(_SELECTED_NODE, "")


class _VolumeNodeAffinity(Model):
    required: NodeSelector | None = None


class _VolumeSpec(Model):
    node_affinity: _VolumeNodeAffinity = field(default_factory=_VolumeNodeAffinity)


class PersistentVolume(Object):
    """A Kubernetes PersistentVolume."""

    spec: _VolumeSpec = field(default_factory=_VolumeSpec)
