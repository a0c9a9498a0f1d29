"""Which running pods may be moved, and why the others may not."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from hami_sdk.model import pod_keys
from hami_sdk.model.constraints import NO_CONSTRAINTS, Constraints
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.model.policy import DefaultPolicy
from hami_sdk.scheduling.victims.running_pods import RunningPods
from hami_sdk.vendors.claims import ClaimSource
from hami_sdk.vendors.pod_request import PodRequest, QuotaScope

_SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
# Any value but `false` protects the pod. Karpenter also takes a duration.
_DO_NOT_EVICT = ("karpenter.sh/do-not-disrupt", "karpenter.sh/do-not-evict")
_SYSTEM_CRITICAL = 2_000_000_000


class Template(NamedTuple):
    """What a pod's replacement will ask for."""

    pod_request: PodRequest
    constraints: Constraints


_NO_TEMPLATE = Template(PodRequest((), 0, QuotaScope(""), DefaultPolicy().for_pod({}), ()), NO_CONSTRAINTS)


class ControlledPod(Struct, gc=False):
    """A bound pod that a controller would replace."""

    workload: str
    template: Template
    needs_ready_replica: bool
    objection: str = ""  # This is what in the pod itself forbids a move.


@dataclass(slots=True)
class _Replicas:
    bound: set[str] = field(default_factory=set)
    ready: set[str] = field(default_factory=set)


def workload_of(pod: Pod) -> str:
    """Names the pod's controller, or is empty. It has the namespace, since a tenant can write any owner's UID."""
    controller = pod.metadata.controller
    return f"{pod.metadata.namespace}/{controller.uid}" if controller else ""


def fixed_pod(pod: Pod, objection: str) -> ControlledPod:
    """A pod that may not move still counts as a replica."""
    return ControlledPod(workload_of(pod), _NO_TEMPLATE, True, objection)


def read_controlled_pod(
    pod: Pod, pod_request: PodRequest, constraints: Constraints, claims: ClaimSource | None = None
) -> ControlledPod:
    # The replacement gets new ephemeral volumes, so those of this pod tie it to no node.
    ephemeral = {f"{pod.metadata.name}-{volume.name}" for volume in pod.spec.volumes if volume.ephemeral}
    constraints = constraints._replace(claims=tuple(claim for claim in constraints.claims if claim not in ephemeral))
    if claims and claims.are_made_anew(pod):
        constraints = constraints._replace(has_resource_claims=False, claim_nodes=frozenset())
    objection = objection_of(pod) or _lacks_destination(pod_request, constraints)
    template = _shared(Template(pod_request, constraints))
    return ControlledPod(workload_of(pod), template, _stated(pod) != "true", objection)


@lru_cache(maxsize=1024)
def _shared(template: Template) -> Template:
    """Replicas get one object, which saves most of the memory."""
    return template


def _stated(pod: Pod) -> str | None:
    return pod.metadata.annotations.get(pod_keys.MOVABLE, pod.metadata.labels.get(pod_keys.MOVABLE))


def objection_of(pod: Pod) -> str:
    """Returns what in the spec or the metadata of a pod with a controller forbids a move, or ""."""
    annotations, controller, stated = pod.metadata.annotations, pod.metadata.controller, _stated(pod)
    if stated not in (None, "true"):
        return f"its {pod_keys.MOVABLE} is {'false' if stated == 'false' else 'neither true nor false'}"
    if annotations.get(_SAFE_TO_EVICT, "").lower() == "false":
        return f"its {_SAFE_TO_EVICT} is false"
    for key in _DO_NOT_EVICT:
        if annotations.get(key, "false").lower() != "false":
            return f"it has the annotation {key}"
    if gang_of(pod):
        return "it is a member of a gang"
    if pod.spec.priority >= _SYSTEM_CRITICAL:
        return "it is critical to the system"
    if stated is None and not (controller and controller.kind == "ReplicaSet"):
        return f"it is not a ReplicaSet's, and lacks the annotation {pod_keys.MOVABLE}=true"
    return ""


def _lacks_destination(pod_request: PodRequest, constraints: Constraints) -> str:
    if constraints.has_resource_claims:
        return "it has a ResourceClaim that is shared, is another driver's, or has no template"
    if pod_request.preferred:
        return "its claim has a prioritized list, so its replacement might get less than it has"
    if any(request.vendor.is_remote for request in pod_request.requests):
        return "it uses a remote GPU"
    return "" if pod_request.requests else "its request names no device that is turned on"


class MovablePods:
    """The running pods that have a controller, by workload."""

    def __init__(self, running_pods: RunningPods) -> None:
        self.running_pods = running_pods
        self.by_uid: dict[str, ControlledPod] = {}
        self.moving: set[str] = set()  # These pods have a destination already.
        self.revision = 0  # It grows whenever a pod may have become movable.
        self._replicas: dict[str, _Replicas] = {}
        self._without_objection: set[str] = set()

    def put(self, uid: str, pod: ControlledPod, *, is_ready: bool) -> None:
        """Takes a pod that is not terminating."""
        if self.by_uid.get(uid) == pod and self.is_ready(uid) == is_ready:
            return
        self.drop(uid)
        self.by_uid[uid] = pod
        replicas = self._replicas.setdefault(pod.workload, _Replicas())
        replicas.bound.add(uid)
        if is_ready:
            replicas.ready.add(uid)
        if not pod.objection:
            self._without_objection.add(uid)
            self.revision += 1

    def drop(self, uid: str) -> None:
        if (pod := self.by_uid.pop(uid, None)) is None:
            return
        self._without_objection.discard(uid)
        replicas = self._replicas[pod.workload]
        replicas.bound.discard(uid)
        replicas.ready.discard(uid)
        if not replicas.bound:
            del self._replicas[pod.workload]

    @property
    def may_have_any(self) -> bool:
        return bool(self._without_objection)

    def is_ready(self, uid: str) -> bool:
        pod = self.by_uid.get(uid)
        return pod is not None and uid in self._replicas[pod.workload].ready

    def replicas_of(self, workload: str) -> set[str]:
        return self._replicas[workload].bound if workload in self._replicas else set()

    def ready_replicas_of(self, workload: str) -> set[str]:
        return self._replicas[workload].ready if workload in self._replicas else set()

    def why_not(self, uid: str, *, is_draining: bool = False) -> str:
        """Returns why the owner of some cards may not be moved now, or "" if it may."""
        running, pod = self.running_pods.by_uid.get(uid), self.by_uid.get(uid)
        if running is None:
            return "it is not a running pod"
        if running.leaves_by is not None:
            return "it is terminating"
        if pod is None:
            return "it has no controller, so nothing would replace it"
        if uid in self.moving:
            return "it is being moved already"
        if objection := self.objection_to(uid):
            return objection
        if is_draining and not self.is_ready(uid):  # It serves nobody, perhaps because of its card.
            return ""
        if pod.needs_ready_replica and len(self.ready_replicas_of(pod.workload)) <= self.is_ready(uid):
            return f"no other replica of it is Ready, and it lacks the annotation {pod_keys.MOVABLE}=true"
        if not self.running_pods.within_budgets([running]):
            return "its disruption budget allows no eviction now"
        return ""

    def objection_to(self, uid: str) -> str:
        """Returns the part of `why_not` that does not depend on other pods."""
        if self.running_pods.is_exempt(self.running_pods.by_uid[uid]):
            return "it is exempt from eviction, or is Kueue's or another scheduler's"
        return self.by_uid[uid].objection
