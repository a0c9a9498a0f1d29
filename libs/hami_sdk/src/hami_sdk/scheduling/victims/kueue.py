"""The pods that Kueue has admitted. Kueue preempts those itself, so we leave them alone.

A tenant can put Kueue's labels on any pod, but only Kueue writes a Workload's status. So a namespace has no more exempt
pods than Kueue has admitted there with devices.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

from msgspec import field

from hami_sdk.model.objects import Condition, Model, Object, Pod
from hami_sdk.model.quantity import Quantity

_PREFIX = "kueue.x-k8s.io/"
_WORKLOAD_NAME = f"{_PREFIX}workload"


class _PodSetAssignment(Model):
    count: int = 1
    resource_usage: dict[str, Quantity] = {}


class _Admission(Model):
    pod_set_assignments: tuple[_PodSetAssignment, ...] = ()


class _WorkloadStatus(Model):
    admission: _Admission | None = None
    conditions: tuple[Condition, ...] = ()


class Workload(Object):
    """Kueue's record of one job."""

    status: _WorkloadStatus = field(default_factory=_WorkloadStatus)

    @property
    def admitted_pods(self) -> int:
        """This counts only pods that were admitted with an extended resource."""
        status = self.status
        if status.admission is None or any((c.type, c.status) == ("Finished", "True") for c in status.conditions):
            return 0
        pod_sets = status.admission.pod_set_assignments
        return sum(each.count for each in pod_sets if any("/" in name for name in each.resource_usage))


class _Admitted(NamedTuple):
    pods: int
    references: tuple[str, ...]  # These are the Workload's name, and the UIDs of its owners.


class _MarkedPod(NamedTuple):
    created: str
    # These are the name of its Workload, its UID, and the values of its labels, among which is its Job's UID.
    references: tuple[str, ...]


class KueuePods:
    """Matches the pods that carry Kueue's labels or annotations with what Kueue has admitted."""

    def __init__(self) -> None:
        # The keys of these three are namespaces. Within one, a Workload goes by its name, and a pod by its UID.
        self._workloads: dict[str, dict[str, _Admitted]] = {}
        self._pods: dict[str, dict[str, _MarkedPod]] = {}
        self._exempt: dict[str, set[str]] = {}
        self.has_read_workloads: Callable[[], bool] = lambda: True  # Until it has, every marked pod is exempt.

    def put_workload(self, workload: Workload) -> None:
        meta = workload.metadata
        self.drop_workload(meta.namespace, meta.name)
        if pods := workload.admitted_pods:
            references = meta.name, *(owner.uid for owner in meta.owner_references)
            self._workloads.setdefault(meta.namespace, {})[meta.name] = _Admitted(pods, references)

    def drop_workload(self, namespace: str, name: str) -> None:
        self._exempt.pop(namespace, None)
        if self._workloads.get(namespace, {}).pop(name, None) and not self._workloads[namespace]:
            del self._workloads[namespace]

    def put_pod(self, pod: Pod) -> None:
        meta = pod.metadata
        if any(key.startswith(_PREFIX) for key in (*meta.labels, *meta.annotations)):
            references = meta.annotations.get(_WORKLOAD_NAME, ""), meta.uid, *meta.labels.values()
            self._pods.setdefault(meta.namespace, {})[meta.uid] = _MarkedPod(meta.creation_timestamp or "", references)
            self._exempt.pop(meta.namespace, None)

    def drop_pod(self, namespace: str, uid: str) -> None:
        if self._pods.get(namespace, {}).pop(uid, None):
            self._exempt.pop(namespace, None)
            if not self._pods[namespace]:
                del self._pods[namespace]

    def exempt_in(self, namespace: str) -> Collection[str]:
        """Returns UIDs. Pods that point to an admitted Workload come first, and then the oldest.

        A pod need not point to one, because the pods of a JobSet, for instance, are owned by a Job in between.
        """
        if namespace not in self._pods or not self.has_read_workloads():
            return self._pods.get(namespace, ())
        if namespace not in self._workloads:
            return ()
        if namespace not in self._exempt:
            workloads, pods = self._workloads[namespace].values(), self._pods[namespace]
            admitted = {reference for workload in workloads for reference in workload.references}
            ranked = sorted(pods, key=lambda uid: (admitted.isdisjoint(pods[uid].references), pods[uid].created, uid))
            self._exempt[namespace] = set(ranked[: sum(workload.pods for workload in workloads)])
        return self._exempt[namespace]
