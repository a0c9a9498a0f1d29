"""Works out which container an Allocate call is for.

The call names no pod. But the kubelet allocates for one container at a time, and by then its PodResources API lists
the pod, while its checkpoint does not have the container yet.
"""

from collections.abc import Collection
from typing import NamedTuple

from hami_node_agent.node_cache import PodsByUid
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.quantity import parse_quantity
from hami_sdk.plugin.checkpoint import PodDeviceEntry
from hami_sdk.proto.pod_resources_pb2 import PodResources


class AmbiguousPod(HamiError):
    """More than one pod matches this Allocate call. That can be transient, so the caller retries."""


class Candidate(NamedTuple):
    """A container that the Allocate call may be for."""

    pod: Pod
    position: int


class KubeletSnapshot(NamedTuple):
    """What the kubelet shows during one Allocate call. None of it changes until the call is answered."""

    listed: Collection[PodResources]  # The kubelet lists the pods it has accepted and the current one, without UIDs.
    allocated: Collection[PodDeviceEntry]  # These containers have their devices, according to the checkpoint.
    resource: str
    device_count: int  # The call asks for this many devices of the resource.

    def are_listed_pods_in(self, pods: PodsByUid) -> bool:
        """False if the kubelet lists a pod that is missing from `pods`. The call might be for that pod."""
        names = {(pod.metadata.namespace, pod.metadata.name) for pod in pods.values()}
        return all((listed.namespace, listed.name) in names for listed in self.listed)

    def candidates(self, pods: PodsByUid) -> list[Candidate]:
        """Returns the containers that match the call.

        They include those with no grant and those refused before: if the right pod were left out, it would be given
        another pod's share.
        """
        listed_by_name = {(listed.namespace, listed.name): listed for listed in self.listed}
        found = []
        for uid, pod in pods.items():
            listed = listed_by_name.get((pod.metadata.namespace, pod.metadata.name))
            if listed is None or pod.status.phase != "Pending":
                continue
            position, count = self._next_request(pod)
            if count == self.device_count and not self._is_earlier_namesake(listed, uid):
                found.append(Candidate(pod, position))
        return found

    def _next_request(self, pod: Pod) -> tuple[int, int]:
        """Returns the position and device count of the first container that still waits. With none, the count is 0."""
        for position, container in enumerate(pod.containers):
            count = int(parse_quantity(container.resources.limits.get(self.resource, 0)))
            if count and PodDeviceEntry(pod.metadata.uid, container.name, self.resource) not in self.allocated:
                return position, count
        return 0, 0

    def _is_earlier_namesake(self, listed: PodResources, uid: str) -> bool:
        """True if the listed pod has devices that the pod with this UID never got, so the two only share a name."""
        for container in listed.containers:
            has_devices = any(devices.resource_name == self.resource for devices in container.devices)
            if has_devices and PodDeviceEntry(uid, container.name, self.resource) not in self.allocated:
                return True
        return False


def not_started(candidates: list[Candidate]) -> list[Candidate]:
    """Leaves out pods that started before the resource was first advertised. They match for as long as they pend."""
    return [candidate for candidate in candidates if not candidate.pod.status.start_time]


def only_candidate(candidates: list[Candidate], snapshot: KubeletSnapshot) -> Candidate:
    """Prefers pods that have not started. Raises HamiError if there is none, and AmbiguousPod if there are several."""
    likely = not_started(candidates) or candidates
    if len(likely) == 1:
        return likely[0]
    asked = f"{snapshot.device_count} of {snapshot.resource}"
    if not likely:
        raise HamiError(f"no Pending pod on this node waits for {asked}; it may have been deleted")
    names = ", ".join(candidate.pod.key for candidate in likely[:5])
    raise AmbiguousPod(f"cannot tell which pod asks for {asked}: {names}")
