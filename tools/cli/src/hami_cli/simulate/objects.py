"""Fleets and workloads from Kubernetes manifests, or from what `kubectl get nodes,pods -o yaml` prints."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar

import msgspec

from hami_cli.manifests import Json, Manifest, Workload, workloads
from hami_cli.simulate.constraints import Constraints
from hami_cli.simulate.model import FOREVER, MAX_PODS, Fleet, Job, Template
from hami_cli.simulate.openb import NO_POD_LIMIT
from hami_cli.simulate.sheet import InputError
from hami_sdk.admission.admit import Forbidden, admit
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.model.errors import ErrInvalidDeviceRequest, HamiError
from hami_sdk.model.hosts import host_request
from hami_sdk.model.objects import Node, Object, Pod, ResourceQuota, Taint
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.pod_group import PodGroup, gang_of, stated_size
from hami_sdk.model.quantity import Quantity, parse_quantity
from hami_sdk.vendors.registry import Vendors

T = TypeVar("T", bound=Object)
ARRIVAL, DURATION = "hami.io/simulate-arrival", "hami.io/simulate-duration"  # Their values are seconds.
# A node that does not state its allocatable resources gets these.
_UNLIMITED: dict[str, Quantity] = {"cpu": 10**6, "memory": "1Pi", "pods": NO_POD_LIMIT}


class _PriorityClass(Object):
    value: int = 0


@contextmanager
def _reading(source: str, kind: str, name: object) -> Iterator[None]:
    try:
        yield
    except (HamiError, ValueError) as error:  # msgspec's errors are ValueErrors.
        raise InputError(f"{source}: {kind} {name}: {error}") from error


def _metadata(content: Json, key: str) -> object:
    return metadata.get(key) if isinstance(metadata := content.get("metadata"), dict) else None


def _read_all(manifests: Iterable[Manifest], shape: type[T], finish: Callable[[T], object] = id) -> dict[str, T]:
    """The objects of one kind, by key. `finish` completes each, or raises."""
    found, kind = {}, shape.__name__.lstrip("_")
    for source, content in manifests:
        if content["kind"] == kind:
            with _reading(source, kind, _metadata(content, "name")):
                read = msgspec.convert(content, shape)
                if shape not in (Node, _PriorityClass):
                    read.metadata.namespace = read.metadata.namespace or "default"
                if shape is Node and (not read.key or read.key in found):
                    raise InputError("it needs a name that no other node has")
                finish(read)
                found[read.key] = read
    return found


def read_fleet(path: str, manifests: Sequence[Manifest], *, with_residents: bool) -> Fleet:
    pods = _read_all(manifests if with_residents else (), Pod, host_request)
    for key, pod in pods.items():
        pod.metadata.uid = key
    residents = [pod for pod in pods.values() if pod.spec.node_name and not pod.finished]
    return Fleet(path, list(_read_all(manifests, Node, _finish_node).values()), residents, read_quotas(manifests))


def _finish_node(node: Node) -> None:
    for quantity in (*node.status.capacity.values(), *node.status.allocatable.values()):
        parse_quantity(quantity)
    if node.spec.unschedulable:
        node.spec.taints += (Taint("node.kubernetes.io/unschedulable", effect="NoSchedule"),)
    node.status.allocatable = _UNLIMITED | (node.status.allocatable or node.status.capacity)


def read_quotas(manifests: Sequence[Manifest]) -> list[ResourceQuota]:
    quotas = _read_all(manifests, ResourceQuota, lambda quota: list(map(parse_quantity, quota.spec.hard.values())))
    return list(quotas.values())


def read_jobs(manifests: Sequence[Manifest], vendors: Vendors, scheduler_name: str) -> Iterator[Job]:
    """A pod that names no time arrives with the one before it."""
    classes, groups, arrival = _read_all(manifests, _PriorityClass), _read_all(manifests, PodGroup), 0.0
    # In a dump, where objects have UIDs, a controller would repeat the pods that it has made.
    if any(content["kind"] == "Pod" and _metadata(content, "uid") for _, content in manifests):
        manifests = [each for each in manifests if each.content["kind"] == "Pod" or not _metadata(each.content, "uid")]
    for workload in workloads(manifests):
        with _reading(workload.source, workload.kind, workload.name):
            pod = workload.pod()
            if not 0 <= workload.replicas <= MAX_PODS:
                raise InputError(f"its replicas must be from 0 to {MAX_PODS}")
            if pod.spec.priority_class_name in classes:
                pod.spec.priority = classes[pod.spec.priority_class_name].value
            arrival, duration = _arrival(pod, arrival), _duration(pod, workload.template)
            template = _template(workload, pod, vendors, scheduler_name)
            if gang := "" if template.refusal else gang_of(pod):
                size = (gang in groups and groups[gang].spec.min_member) or stated_size(pod) or 0
                template.gang, template.gang_size = gang, size
        numbers = [""] if workload.kind == "Pod" else (f"-{i}" for i in range(workload.replicas))
        yield from (Job(pod.key + number, template, arrival, duration) for number in numbers)


def _template(workload: Workload, pod: Pod, vendors: Vendors, scheduler_name: str) -> Template:
    constraints = msgspec.convert(workload.template.get("spec", {}), Constraints)
    template = Template(pod, ours=pod.spec.scheduler_name == scheduler_name, constraints=constraints)
    bound_to, pod.spec.node_name, pod.spec.scheduler_name = pod.spec.node_name, "", ""
    host_request(pod)  # This raises on a bad quantity now, while its file is known.
    try:
        # Its variables are not the question here, and those of a dump were set by the webhook.
        if not admit(PodEdit(pod), vendors, AdmissionConfig(trusted_namespaces=[pod.metadata.namespace])).pod_request:
            template.pinned_to = "" if template.ours else bound_to
    except (ErrInvalidDeviceRequest, Forbidden) as error:
        template.refusal = str(error)
    return template


def _seconds(pod: Pod, key: str) -> float:
    text = pod.metadata.annotations[key]
    if not text.replace(".", "", 1).isdecimal() or len(text) > 20:
        raise InputError(f"annotation {key} is {text[:40]!r}, which is not a number of seconds")
    return float(text)


def _arrival(pod: Pod, otherwise: float) -> float:
    if ARRIVAL in pod.metadata.annotations:
        return _seconds(pod, ARRIVAL)
    return datetime.fromisoformat(created).timestamp() if (created := pod.metadata.creation_timestamp) else otherwise


def _duration(pod: Pod, manifest: Json) -> float:
    if DURATION in pod.metadata.annotations:
        return _seconds(pod, DURATION)
    if not pod.finished:
        return pod.spec.active_deadline_seconds or FOREVER
    ends = [datetime.fromisoformat(end) for end in _values(manifest["status"].get("containerStatuses"), "finishedAt")]
    start = pod.status.start_time
    return max(max(ends).timestamp() - datetime.fromisoformat(start).timestamp(), 0) if ends and start else 0


def _values(tree: Any, key: str) -> Iterator[str]:
    if isinstance(tree, dict) and isinstance(tree.get(key), str):
        yield tree[key]
    for branch in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _values(branch, key)
