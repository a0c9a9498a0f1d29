"""Pods and nodes, as the plain JSON that the API server takes and returns."""

from collections.abc import Mapping, Sequence
from typing import Any

from hami_sdk.wire.names import as_label_value

Json = dict[str, Any]
Limits = Mapping[str, int | str]
IMAGE = "localhost/busybox:lab"
END_OF_LIMITS = "ready"
SHOW_LIMITS = f"env | grep -E '^(CUDA|NVIDIA)_' | sort; echo {END_OF_LIMITS}"
SHOW_LIMITS_AND_STAY = f"{SHOW_LIMITS}; exec sleep inf"


def nvidia(
    gpu: int | str | None = 1, memory: int | str | None = None, cores: int | None = None, percent: int | None = None
) -> Limits:
    amounts = {"gpu": gpu, "gpumem": memory, "gpucores": cores, "gpumem-percentage": percent}
    return {f"nvidia.com/{name}": amount for name, amount in amounts.items() if amount is not None}


def container(
    name: str = "main", limits: Limits | None = None, script: str = SHOW_LIMITS_AND_STAY, **fields: Any
) -> Json:
    """`fields` are spelled as in a manifest, such as `restartPolicy="Always"` for a sidecar."""
    resources = {"limits": {resource: str(amount) for resource, amount in (limits or {}).items()}}
    return {"name": name, "image": IMAGE, "command": ["sh", "-c", script], "resources": resources, **fields}


def pod(
    name: str,
    limits: Limits | None = None,
    *,
    containers: Sequence[Json] = (),
    namespace: str = "default",
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    **spec: Any,
) -> Json:
    """One container with those limits, unless `containers` are given. `spec` is spelled as in a manifest."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}, "annotations": annotations or {}},
        "spec": {
            "containers": list(containers) or [container(limits=limits)],
            "terminationGracePeriodSeconds": 0,  # so that it can be deleted from a node that has no kubelet
            "automountServiceAccountToken": False,
            "hostNetwork": True,  # the real kubelet has no pod network
            **spec,
        },
    }


def node(
    name: str,
    capacity: Limits | None = None,
    *,
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
) -> Json:
    amounts = {"cpu": 64, "memory": "512Gi", "pods": 250, **(capacity or {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": as_label_value(name), "kubernetes.io/os": "linux", **(labels or {})},
            "annotations": annotations or {},
        },
        "status": {
            "capacity": {resource: str(amount) for resource, amount in amounts.items()},
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def why_waiting(pod: Json) -> str:
    """What the scheduler last said of a pod that it could not place."""
    conditions = pod["status"].get("conditions", ())
    return next(
        (c.get("message", "") for c in conditions if c["type"] == "PodScheduled" and c["status"] == "False"), ""
    )
