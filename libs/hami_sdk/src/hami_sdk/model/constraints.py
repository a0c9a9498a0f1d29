"""Everything but devices that kube-scheduler reads from a pod."""

import math
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.hosts import NO_HOST, HostResources, host_or_nothing, host_request
from hami_sdk.model.limits import MAX_HOST_PORTS, at_most
from hami_sdk.model.node_affinity import NodeRules, read_node_rules
from hami_sdk.model.objects import Container, Pod
from hami_sdk.model.pod_affinity import NO_POD_RULES, PodRules, read_pod_rules
from hami_sdk.model.quantity import Quantity, parse_quantity

ANY_ADDRESS = "0.0.0.0"


class HostPort(NamedTuple):
    """A port of the node that a container listens on."""

    protocol: str
    port: int
    address: str


class PodInfo(Struct, frozen=True, gc=False):
    """What a pod on a node means for the pods that are placed after it, apart from its cards, CPU and memory."""

    namespace: str = ""
    labels: tuple[tuple[str, str], ...] = ()
    rules: PodRules = NO_POD_RULES
    host_ports: tuple[HostPort, ...] = ()
    other_resources: tuple[tuple[str, int], ...] = ()  # Examples are ephemeral storage, huge pages and RDMA devices.
    is_terminating: bool = False


class Constraints(NamedTuple):
    """What an unbound pod needs and prefers of its node, apart from devices."""

    host: HostResources = NO_HOST
    info: PodInfo = PodInfo()
    node_rules: NodeRules = NodeRules()
    claims: tuple[str, ...] = ()  # These are the names of its PersistentVolumeClaims.
    has_resource_claims: bool = False
    claim_nodes: frozenset[str] = frozenset()  # It shares ResourceClaims that are allocated on these nodes.


NO_CONSTRAINTS = Constraints()


def check_constraints(pod: Pod) -> None:
    """Raises ErrInvalidDeviceRequest if they are malformed, or past a limit."""
    read_node_rules(pod)
    read_pod_rules(pod)
    at_most(MAX_HOST_PORTS, len(_host_ports(pod)), "host ports")


def read_constraints(pod: Pod, device_resources: Collection[str]) -> Constraints:
    """`device_resources` are our vendors', which the engine counts.

    Rules that `check_constraints` refuses count as absent, because a pod without devices is not ours to refuse.
    """
    try:
        node_rules = read_node_rules(pod)
    except ErrInvalidDeviceRequest:
        node_rules = NodeRules()
    claims = []
    for volume in pod.spec.volumes:
        if volume.persistent_volume_claim is not None:
            claims.append(volume.persistent_volume_claim.claim_name)
        elif volume.ephemeral is not None:
            claims.append(f"{pod.metadata.name}-{volume.name}")
    host = host_or_nothing(host_request, pod)
    return Constraints(
        host, read_pod_info(pod, device_resources), node_rules, tuple(claims), bool(pod.spec.resource_claims)
    )


def read_pod_info(pod: Pod, device_resources: Collection[str]) -> PodInfo:
    try:
        rules = read_pod_rules(pod)
    except ErrInvalidDeviceRequest:
        rules = NO_POD_RULES
    meta = pod.metadata
    host_ports, other_resources = _host_ports(pod)[:MAX_HOST_PORTS], _other_resources(pod, device_resources)
    is_terminating = meta.deletion_timestamp is not None
    return _shared(
        PodInfo(meta.namespace, tuple(meta.labels.items()), rules, host_ports, other_resources, is_terminating)
    )


@lru_cache(maxsize=1024)
def _shared(info: PodInfo) -> PodInfo:
    """Replicas get one object, which saves most of the memory."""
    return info


def _host_ports(pod: Pod) -> tuple[HostPort, ...]:
    spec, found = pod.spec, []
    sidecars = (init for init in spec.init_containers if init.restart_policy == "Always")
    for container in (*sidecars, *spec.containers):
        for port in container.ports:
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                found.append(HostPort(port.protocol or "TCP", number, port.host_ip or ANY_ADDRESS))
    return tuple(dict.fromkeys(found))


def _other_resources(pod: Pod, ignored: Collection[str]) -> tuple[tuple[str, int], ...]:
    """Counts them as `host_request` counts CPU and memory."""
    sidecars: dict[str, int] = {}
    peak: dict[str, int] = {}
    for init in pod.spec.init_containers:
        for name, amount in _other_amounts(init, ignored):
            peak[name] = max(peak.get(name, 0), sidecars.get(name, 0) + amount)
            if init.restart_policy == "Always":
                sidecars[name] = sidecars.get(name, 0) + amount
    running = sidecars
    for container in pod.spec.containers:
        for name, amount in _other_amounts(container, ignored):
            running[name] = running.get(name, 0) + amount
            peak[name] = max(peak.get(name, 0), running[name])
    return tuple((name, amount) for name, amount in peak.items() if amount)


def _other_amounts(container: Container, ignored: Collection[str]) -> list[tuple[str, int]]:
    written = container.resources.limits | container.resources.requests
    return [
        (name, whole_amount(quantity))
        for name, quantity in written.items()
        if name not in ignored and name not in ("cpu", "memory")
    ]


def whole_amount(quantity: Quantity) -> int:
    """An unreadable quantity counts as nothing, so that one odd pod or node cannot stop the scheduler."""
    try:
        return max(math.ceil(parse_quantity(quantity)), 0)
    except ValueError:
        return 0
