"""What a pod and its containers request, as the vendors have read it."""

from msgspec import Struct

from hami_sdk.model.hosts import NO_HOST, HostResources
from hami_sdk.model.objects import Pod
from hami_sdk.model.policy import Policy
from hami_sdk.model.request import DeviceQuantities, Role
from hami_sdk.vendors.contract.vendor import Vendor


class QuotaScope(Struct, frozen=True, gc=False):
    """The facts that decide which ResourceQuotas cover a pod."""

    namespace: str
    priority_class: str = ""
    terminating: bool = False
    best_effort: bool = False
    cross_namespace_affinity: bool = False

    @classmethod
    def of(cls, pod: Pod) -> "QuotaScope":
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
    for part in parts:  # The list grows as it is read. With recursion, a caller could choose the depth of our stack.
        if isinstance(part, dict):
            if part.get("namespaces") or part.get("namespaceSelector") is not None:
                return True
            parts += part.values()
        elif isinstance(part, list):
            parts += part
    return False


class ContainerRequest(Struct, frozen=True, gc=False):
    """What one container requests of one vendor."""

    vendor: Vendor
    position: int  # This is the container's index in `Pod.containers`.
    container: str
    role: Role
    quantities: DeviceQuantities


class PodRequest(Struct, frozen=True):
    """Everything about a pod that its placement depends on. Two pods with equal requests are placed alike."""

    requests: tuple[ContainerRequest, ...]  # They are fitted in this order. A pod without devices has none.
    containers: int  # This counts all of the pod's containers, with or without devices.
    scope: QuotaScope
    policy: Policy
    options: tuple[tuple[str, str], ...]  # These are the pod's annotations that its vendors read.
    host: HostResources = NO_HOST  # It is read only under least-waste.
    held_cards: frozenset[int] = frozenset()  # The cards with these keys are held for other pods.
