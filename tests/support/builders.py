"""Pods, nodes and quotas as the core sees them, from short descriptions."""

import itertools
import json

import msgspec

from hami_sdk.model.objects import Node, Pod, ResourceQuota

_numbers = itertools.count()


def gpu(count=1, memory=None, cores=None, percent=None):
    amounts = {"gpu": count, "gpumem": memory, "gpucores": cores, "gpumem-percentage": percent}
    return {f"nvidia.com/{name}": value for name, value in amounts.items() if value is not None}


def with_fields(limits, **fields):
    """A container with more than limits."""
    return {**limits, "+": fields}


def sidecar(limits):
    return with_fields(limits, restartPolicy="Always")


def pod_json(*containers, init=(), name=None, namespace="default", annotations=None, labels=None, status=None, **spec):
    def build(prefix, group):
        return [
            {
                "name": f"{prefix}{i}",
                "resources": {"limits": {key: str(value) for key, value in limits.items() if key != "+"}},
                **limits.get("+", {}),
            }
            for i, limits in enumerate(group)
        ]

    name = name or f"pod-{next(_numbers)}"
    metadata = {"name": name, "namespace": namespace, "uid": f"uid-{name}"}
    if owners := spec.pop("owners", None):
        metadata["ownerReferences"] = owners
    return {
        "metadata": metadata | {"annotations": dict(annotations or {}), "labels": dict(labels or {})},
        "spec": {"containers": build("app", containers), "initContainers": build("init", init), **spec},
        "status": status or {},
    }


def pod(*containers, **fields):
    return msgspec.convert(pod_json(*containers, **fields), Pod)


def node_json(name, capacity, annotations=None, labels=None, **status):
    amounts = {key: str(value) for key, value in ({"pods": 110} | capacity).items()}
    return {
        "metadata": {"name": name, "uid": f"uid-{name}", "annotations": annotations or {}, "labels": labels or {}},
        "status": {"capacity": amounts, "allocatable": amounts, **status},
    }


def as_node(manifest):
    return msgspec.convert(manifest, Node)


def inventory(node, cards, **common):
    """JSON records with ids like `n1-0`. `cards` is a number, or for each card the fields in which it differs."""
    cards = [{}] * cards if isinstance(cards, int) else cards
    return [{"id": f"{node}-{i}", "index": i, "health": True, **common, **own} for i, own in enumerate(cards)]


def nvidia_json(name="n1", cards=1, memory=40960, annotations=None, labels=None, status=None, **common):
    plain = {"count": 10, "devmem": memory, "devcore": 100, "type": "NVIDIA A100-SXM4-40GB", "mode": "hami-core"}
    listed = {"hami.io/node-nvidia-register": json.dumps(inventory(name, cards, **plain | common))}
    return node_json(name, {"nvidia.com/gpu": 80}, listed | (annotations or {}), labels, **status or {})


def nvidia_node(*arguments, **fields):
    return as_node(nvidia_json(*arguments, **fields))


def _profile(name, memory, core, size, starts):
    placements = [{"start": start, "size": size} for start in starts]
    return {"name": name, "memoryMB": memory, "core": core, "sliceCount": int(name[0]), "placements": placements}


A100_MIG = {
    "mode": "mig",
    "count": 7,
    "migProfiles": [
        _profile("1g.5gb", 4864, 15, 1, range(7)),
        _profile("2g.10gb", 9856, 29, 2, (0, 2, 4)),
        _profile("3g.20gb", 19968, 43, 4, (0, 4)),
        _profile("7g.40gb", 40192, 100, 8, (0,)),
    ],
}


def quota_json(limits, name="quota", namespace="default", **spec):
    hard = {f"limits.{resource}": str(value) for resource, value in limits.items()}
    return {"metadata": {"name": name, "namespace": namespace, "uid": f"uid-{name}"}, "spec": {"hard": hard, **spec}}


def quota(limits, **fields):
    return msgspec.convert(quota_json(limits, **fields), ResourceQuota)
