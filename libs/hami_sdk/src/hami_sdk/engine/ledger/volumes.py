"""Which nodes can reach the volume of each PersistentVolumeClaim."""

from hami_sdk.model.label_selectors import Requirement
from hami_sdk.model.node_affinity import NodeSelector, NodeTerm
from hami_sdk.model.storage import PersistentVolume, PersistentVolumeClaim


class Volumes:
    """The cluster's claims and volumes. A claim that is not known restricts nothing."""

    def __init__(self) -> None:
        # The keys of these two are `namespace/claim`.
        self._volume_of: dict[str, str] = {}
        self._being_provisioned_on: dict[str, str] = {}
        self._nodes_of: dict[str, NodeSelector] = {}  # The key is the volume.

    def put_claim(self, claim: PersistentVolumeClaim) -> None:
        self.drop_claim(claim.metadata.namespace, claim.metadata.name)
        if claim.spec.volume_name:
            self._volume_of[claim.key] = claim.spec.volume_name
        elif claim.selected_node:
            self._being_provisioned_on[claim.key] = claim.selected_node

    def drop_claim(self, namespace: str, name: str) -> None:
        self._volume_of.pop(f"{namespace}/{name}", None)
        self._being_provisioned_on.pop(f"{namespace}/{name}", None)

    def put_volume(self, volume: PersistentVolume) -> None:
        self.drop_volume(volume.metadata.name)
        if volume.spec.node_affinity.required is not None:
            self._nodes_of[volume.metadata.name] = volume.spec.node_affinity.required

    def drop_volume(self, name: str) -> None:
        self._nodes_of.pop(name, None)

    def is_bound(self, namespace: str, claim: str) -> bool:
        return f"{namespace}/{claim}" in self._volume_of

    def being_provisioned_on(self, namespace: str, claim: str) -> str:
        """Returns the node for which the claim's volume is being made, or ""."""
        return self._being_provisioned_on.get(f"{namespace}/{claim}", "")

    def nodes_of(self, namespace: str, claim: str) -> NodeSelector | None:
        """Returns None if any node will do."""
        if node := self.being_provisioned_on(namespace, claim):
            return NodeSelector((NodeTerm(match_fields=(Requirement("metadata.name", "In", (node,)),)),))
        return self._nodes_of.get(self._volume_of.get(f"{namespace}/{claim}", ""))
