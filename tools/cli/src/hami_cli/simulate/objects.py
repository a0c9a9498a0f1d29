"""Fleets and workloads from Kubernetes manifests, or from what `kubectl get nodes,pods -o yaml` prints."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar

from hami_cli.manifests.claims import FileClaims, claims_not_found
from hami_cli.manifests.files import Json, Level, Manifest, Remark, typed
from hami_cli.manifests.objects import with_current_inventory
from hami_cli.manifests.templates import entries, section
from hami_cli.manifests.workloads import Workload, controller_of, find_workloads
from hami_cli.simulate.model import FOREVER, MAX_PODS, Fleet, Job, Template
from hami_cli.simulate.openb import NO_POD_LIMIT
from hami_cli.simulate.sheet import InputError
from hami_sdk.admission.admit import Forbidden, admit
from hami_sdk.admission.config import AdmissionConfig, scheduler_of
from hami_sdk.model.errors import ErrInvalidDeviceRequest, HamiError
from hami_sdk.model.hosts import host_request
from hami_sdk.model.objects import Node, Object, OwnerReference, Pod, ResourceQuota
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.pod_group import PodGroup, gang_of, stated_size
from hami_sdk.model.quantity import Quantity, parse_quantity
from hami_sdk.vendors.registry import Vendors

T = TypeVar("T", bound=Object)
Identity = tuple[str, str, str]  # These are an object's namespace, kind and name.
_CLAIM_KINDS = ("ResourceClaim", "ResourceClaimTemplate", "DeviceClass")
STATE_TAINT = "node.kubernetes.io/"  # Kubernetes taints a node under this prefix for the state that it is in.
ARRIVAL, DURATION = "hami.io/simulate-arrival", "hami.io/simulate-duration"  # Their values are seconds.
# A node that does not state its allocatable resources gets these.
_UNLIMITED: dict[str, Quantity] = {"cpu": 10**6, "memory": "1Pi", "pods": NO_POD_LIMIT}


class _PriorityClass(Object):
    value: int = 0


@contextmanager
def _reading(manifest: Manifest) -> Iterator[None]:
    try:
        yield
    except (HamiError, ValueError) as error:  # msgspec's errors are ValueErrors.
        raise InputError(f"{manifest.source}: {manifest.kind} {manifest.name}: {error}") from error


def _read_all(manifests: Iterable[Manifest], shape: type[T], finish: Callable[[T], object] = id) -> dict[str, T]:
    """The objects of one kind, by key. `finish` completes each, or raises."""
    found, kind = {}, shape.__name__.lstrip("_")
    for manifest in manifests:
        if manifest.kind == kind:
            with _reading(manifest):
                read = typed(manifest.content, shape)
                if shape not in (Node, _PriorityClass):
                    read.metadata.namespace = read.metadata.namespace or "default"
                if shape is Node and (not read.key or read.key in found):
                    raise InputError("it needs a name that no other node has")
                finish(read)
                found[read.key] = read
    return found


def identity(manifest: Manifest) -> Identity:
    return manifest.namespace or "default", manifest.kind, manifest.name


def read_fleet(path: str, manifests: Sequence[Manifest], placed_anew: Collection[Identity] = ()) -> Fleet:
    """The pods that are running stay where they are, unless they or their controllers are among `placed_anew`."""

    def stays(pod: Manifest) -> bool:
        controller = (pod.namespace or "default", *controller_of(pod))
        has_ended = section(pod.content, "status").get("phase") in ("Succeeded", "Failed")
        is_running = section(pod.content, "spec").get("nodeName") and not has_ended
        return bool(is_running) and identity(pod) not in placed_anew and controller not in placed_anew

    kept = [
        _completed(each) if each.kind == "Node" else each for each in manifests if each.kind != "Pod" or stays(each)
    ]
    residents = _read_all(kept, Pod, host_request)
    for key, pod in residents.items():
        pod.metadata.uid = key
    nodes, whole = list(_read_all(kept, Node).values()), [each.content for each in kept]
    return Fleet(path, nodes, list(residents.values()), read_quotas(kept), objects=whole)


def _completed(manifest: Manifest) -> Manifest:
    """Gives a node the taints and the allocatable resources that Kubernetes would."""
    content = with_current_inventory(manifest.content)
    with _reading(manifest):
        node = typed(content, Node)
        for quantity in (*node.status.capacity.values(), *node.status.allocatable.values()):
            parse_quantity(quantity)
    spec, status = section(content, "spec"), section(content, "status")
    taints = entries(spec, "taints")
    for applies, state in (node.spec.unschedulable, "unschedulable"), (node.is_down, "not-ready"):
        if applies and all(taint.key != STATE_TAINT + state for taint in node.spec.taints):
            taints.append({"key": STATE_TAINT + state, "effect": "NoSchedule"})
    allocatable = _UNLIMITED | (node.status.allocatable or node.status.capacity)
    completed = {"spec": spec | {"taints": taints}, "status": status | {"allocatable": allocatable}}
    return manifest._replace(content=content | completed)


def read_quotas(manifests: Sequence[Manifest]) -> list[ResourceQuota]:
    quotas = _read_all(manifests, ResourceQuota, lambda quota: list(map(parse_quantity, quota.spec.hard.values())))
    return list(quotas.values())


def makers_of_pods(manifests: Sequence[Manifest]) -> Sequence[Manifest]:
    """In a dump, where objects have UIDs, a controller would repeat the pods that it has made."""
    if any(each.kind == "Pod" and each.metadata.get("uid") for each in manifests):
        return [each for each in manifests if each.kind == "Pod" or not each.metadata.get("uid")]
    return manifests


def read_jobs(
    manifests: Sequence[Manifest], vendors: Vendors, scheduler_name: str, remarks: list[Remark]
) -> Iterator[Job]:
    """A pod that names no time arrives with the one before it."""
    classes, groups, arrival = _read_all(manifests, _PriorityClass), _read_all(manifests, PodGroup), 0.0
    vendors = vendors.with_claims(FileClaims(vendors))
    claims = [each for each in manifests if each.kind in _CLAIM_KINDS and each.metadata.get("uid")]
    for workload in find_workloads([*makers_of_pods(manifests), *claims], vendors.by_resource, remarks):
        manifest = workload.manifest
        with _reading(manifest):
            pod = workload.pod()
            if workload.replicas > MAX_PODS:
                raise InputError(f"its replicas must be from 0 to {MAX_PODS}")
            if workload.replicas:
                notes = _caveats(workload, pod, vendors, scheduler_name)
                remarks += (Remark(Level.WARNING, manifest.source, note) for note in notes)
            if pod.spec.priority_class_name in classes:
                pod.spec.priority = classes[pod.spec.priority_class_name].value
            arrival, duration = _arrival(pod, arrival), _duration(pod, workload.template)
            template = _template(workload, pod, vendors, scheduler_name)
            if gang := "" if template.refusal else gang_of(pod):
                size = (gang in groups and groups[gang].spec.min_member) or stated_size(pod) or 0
                template.gang, template.gang_size = gang, size
        name = f"{pod.key}-{workload.role}" if workload.role else pod.key
        numbers = [""] if manifest.kind in ("Pod", "DaemonSet") else (f"-{i}" for i in range(workload.replicas))
        yield from (Job(name + number, template, arrival, duration) for number in numbers)


def _caveats(workload: Workload, pod: Pod, vendors: Vendors, scheduler_name: str) -> Iterator[str]:
    for note in filter(None, (workload.left_out, workload.about_count)):
        yield f"{workload.manifest.title}: {note}"
    for claim in claims_not_found(pod):
        yield f"{workload.manifest.title}: {claim} is not among the files, so it is left out"
    if not AdmissionConfig(scheduler_name).is_ours(pod) and any(map(vendors.named_by, pod.containers)):
        yield f"device pods that name the scheduler {pod.spec.scheduler_name} are placed here as if they were HAMi's"


def _template(workload: Workload, pod: Pod, vendors: Vendors, scheduler_name: str) -> Template:
    template = Template(pod, ours=scheduler_of(pod) == scheduler_name)
    template.on_every_node = workload.manifest.kind == "DaemonSet"
    if (kind := workload.manifest.kind) != "Pod":
        maker = "ReplicaSet" if kind == "Deployment" else kind
        pod.metadata.owner_references = (OwnerReference(kind=maker, uid=f"{kind}/{pod.key}", controller=True),)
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
