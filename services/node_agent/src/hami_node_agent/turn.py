"""Whose turn it is. Allocate names no pod, but the kubelet admits one container at a time and shows which."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from hami_node_agent.node_state import Pods
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.quantity import parse_quantity
from hami_sdk.plugin.checkpoint import Entry
from hami_sdk.proto.pod_resources_pb2 import PodResources


class Undecided(HamiError):
    """More than one pod matches this Allocate call. That can be transient, so the caller retries."""


class Candidate(NamedTuple):
    """A container that the Allocate call may be for."""

    pod: Pod
    position: int


class Evidence(NamedTuple):
    """What the kubelet shows during one call. None of it changes until the call is answered."""

    listed: Collection[PodResources]  # the admitted pods and the one being admitted, by name alone
    allocated: Collection[Entry]
    resource: str
    wanted: int  # how many of it the call is for

    def is_covered_by(self, pods: Pods) -> bool:
        """If a listed pod is unknown, it may be the one."""
        names = {(pod.metadata.namespace, pod.metadata.name) for pod in pods.values()}
        return all((entry.namespace, entry.name) in names for entry in self.listed)

    def candidates(self, pods: Pods) -> list[Candidate]:
        """Even those with no grant, or refused before: leaving out the right pod would hand it another's share."""
        listed = {(entry.namespace, entry.name): entry for entry in self.listed}
        found = []
        for uid, pod in pods.items():
            entry = listed.get((pod.metadata.namespace, pod.metadata.name))
            if entry is None or pod.status.phase != "Pending":
                continue
            position, count = next(self._unserved(pod), (0, 0))
            if count == self.wanted and not self._is_a_predecessor(entry, uid):
                found.append(Candidate(pod, position))
        return found

    def _unserved(self, pod: Pod) -> Iterator[tuple[int, int]]:
        for position, container in enumerate(pod.containers):
            count = int(parse_quantity(container.resources.limits.get(self.resource, 0)))
            if count and Entry(pod.metadata.uid, container.name, self.resource) not in self.allocated:
                yield position, count

    def _is_a_predecessor(self, entry: PodResources, uid: str) -> bool:
        """Whether the listed pod has devices that this one never got, and so only shares its name."""
        holders = (c.name for c in entry.containers if any(d.resource_name == self.resource for d in c.devices))
        return any(Entry(uid, name, self.resource) not in self.allocated for name in holders)


def newcomers(candidates: list[Candidate]) -> list[Candidate]:
    """A pod that was admitted before the resource was first advertised matches for as long as it is Pending."""
    return [each for each in candidates if not each.pod.status.start_time]


def the_one(candidates: list[Candidate], evidence: Evidence) -> Candidate:
    if len(likely := newcomers(candidates) or candidates) == 1:
        return likely[0]
    asked = f"{evidence.wanted} of {evidence.resource}"
    if not likely:
        raise HamiError(f"no Pending pod on this node waits for {asked}; it may have been deleted")
    raise Undecided(f"cannot tell which pod asks for {asked}: {', '.join(each.pod.key for each in likely[:5])}")
