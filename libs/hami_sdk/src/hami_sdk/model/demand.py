"""Everything about a pod that its placement depends on. Two pods with equal demands are placed alike."""

from msgspec import Struct

from hami_sdk.model.hosts import NO_HOST, Host
from hami_sdk.model.objects import Pod
from hami_sdk.model.policy import Policy
from hami_sdk.model.request import Request


class Scope(Struct, frozen=True, gc=False):
    """The facts that decide which ResourceQuotas cover a pod."""

    namespace: str
    priority_class: str = ""
    terminating: bool = False
    best_effort: bool = False
    cross_namespace_affinity: bool = False

    @classmethod
    def of(cls, pod: Pod) -> "Scope":
        spec = pod.spec
        return cls(
            pod.metadata.namespace,
            spec.priority_class_name,
            spec.active_deadline_seconds is not None,
            not any(c.amount(name) not in (None, "0", 0) for c in pod.containers for name in ("cpu", "memory")),
            bool(spec.affinity) and _looks_across_namespaces(spec.affinity),
        )


def _looks_across_namespaces(affinity: object) -> bool:
    parts = [affinity]
    for part in parts:  # which grows, as recursion would let a caller choose our stack's depth
        if isinstance(part, dict) and (part.get("namespaces") or part.get("namespaceSelector") is not None):
            return True
        parts += part.values() if isinstance(part, dict) else part if isinstance(part, list) else ()
    return False


class Demand(Struct, frozen=True):
    requests: tuple[Request, ...]  # in the order in which they are fitted; none for a pod without devices
    containers: int  # how many the pod has, with or without devices
    scope: Scope
    policy: Policy
    options: tuple[tuple[str, str], ...]  # the pod's annotations that its vendors read
    host: Host = NO_HOST  # read only for least-waste
