"""The fields of Kubernetes objects that we read. Decoding skips all the others, which keeps it fast.

Lists are tuples, which the garbage collector learns to skip.
"""

import re
from typing import Any

from msgspec import Struct, field

from hami_sdk.model.quantity import Quantity

_NODES_SHORT_OF_RESOURCES = re.compile(r"\d (Insufficient |Too many pods)")  # These are kube-scheduler's words.


class Model(Struct, rename="camel", omit_defaults=True, gc=False):
    """Base of everything that is decoded from camelCase JSON."""


class FrozenModel(Struct, rename="camel", omit_defaults=True, gc=False, frozen=True):
    """Like `Model`, for values that serve as keys."""


class OwnerReference(Model):
    """One entry of an object's `ownerReferences`."""

    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Metadata(Model):
    """Kubernetes' ObjectMeta."""

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class Object(Model):
    """Any object that has metadata."""

    metadata: Metadata = field(default_factory=Metadata)

    @property
    def key(self) -> str:
        """`namespace/name`, or the bare name of a node."""
        meta = self.metadata
        return f"{meta.namespace}/{meta.name}" if meta.namespace else meta.name


class EnvVar(Model):
    """One entry of a container's `env`."""

    name: str
    value: str = ""
    value_from: dict[str, Any] | None = None


class Named(Model):
    """A volume, mount or scheduling gate, of which only the name is read."""

    name: str = ""


class ClaimSource(Model):
    """A volume's `persistentVolumeClaim`."""

    claim_name: str = ""


class EphemeralSource(Model):
    """A volume's `ephemeral`, for which Kubernetes makes a claim. Only its presence matters."""


class Volume(Named):
    """One entry of a pod's `volumes`."""

    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None


class ContainerPort(Model):
    """One entry of a container's `ports`."""

    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(name="hostIP", default="")
    protocol: str = ""


class EnvFromSource(Model):
    """A ConfigMap or Secret of variables. We cannot read its content, so only its presence matters."""


class ContainerClaim(Named):
    """One entry of a container's `resources.claims`. With no request, the container gets the whole claim."""

    request: str = ""


class PodClaim(Named):
    """One entry of a pod's `resourceClaims`."""

    resource_claim_name: str = ""
    resource_claim_template_name: str = ""
    # This is no field of Kubernetes'. For a pod that is only being judged, it holds the ResourceClaim itself.
    inline: dict[str, Any] | None = None


class Resources(Model):
    """Kubernetes' ResourceRequirements."""

    limits: dict[str, Quantity] = {}
    requests: dict[str, Quantity] = {}
    claims: tuple[ContainerClaim, ...] = ()


class SecurityContext(Model):
    """A container's `securityContext`."""

    privileged: bool | None = None


class RestartRule(Model):
    """One entry of a container's `restartPolicyRules`."""

    action: str = ""


class Container(Model):
    """An init container or an app container."""

    name: str = ""
    resources: Resources = field(default_factory=Resources)
    env: tuple[EnvVar, ...] = ()
    volume_mounts: tuple[Named, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    security_context: SecurityContext | None = None
    env_from: tuple[EnvFromSource, ...] = ()
    ports: tuple[ContainerPort, ...] = ()

    def amount(self, resource: str) -> Quantity | None:
        """What it asks of a resource: its limit, else its request."""
        limit = self.resources.limits.get(resource)
        return self.resources.requests.get(resource) if limit is None else limit

    @property
    def resource_names(self) -> set[str]:
        return self.resources.limits.keys() | self.resources.requests.keys()

    @property
    def privileged(self) -> bool:
        return self.security_context is not None and bool(self.security_context.privileged)


class Toleration(FrozenModel, frozen=True):
    """One entry of a pod's `tolerations`."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class PodSpec(Model):
    """A pod's `spec`."""

    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    volumes: tuple[Volume, ...] = ()
    node_name: str = ""
    scheduler_name: str = ""
    scheduling_gates: tuple[Named, ...] = ()
    runtime_class_name: str | None = None
    restart_policy: str = "Always"
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str | None = None
    tolerations: tuple[Toleration, ...] = ()
    active_deadline_seconds: int | None = None
    affinity: dict[str, Any] | None = None
    node_selector: dict[str, str] | None = None
    topology_spread_constraints: tuple[dict[str, Any], ...] | None = None
    host_network: bool = False
    resource_claims: tuple[PodClaim, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] | None = None


class Terminated(Model):
    """The state of a container that has exited."""

    exit_code: int = 0


class ContainerState(Model):
    """A container's `state`, of which only `terminated` is read."""

    terminated: Terminated | None = None


class ContainerStatus(Model):
    """One entry of a pod's `initContainerStatuses` or `containerStatuses`."""

    name: str = ""
    state: ContainerState = field(default_factory=ContainerState)
    container_id: str = field(name="containerID", default="")  # An example is containerd://<id>.


class PodCondition(Model):
    """One entry of a pod's `conditions`."""

    type: str = ""
    reason: str = ""
    status: str = ""
    last_transition_time: str | None = None
    message: str = ""


class PodStatus(Model):
    """A pod's `status`."""

    phase: str = ""
    conditions: tuple[PodCondition, ...] = ()
    start_time: str | None = None
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()


class Pod(Object):
    """A Kubernetes Pod."""

    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def containers(self) -> tuple[Container, ...]:
        """Init containers, then app containers. An index in this is the container's *position*."""
        return self.spec.init_containers + self.spec.containers

    @property
    def may_rerun_inits(self) -> bool:
        """They run again when its sandbox is recreated, and when a container's rule restarts the whole pod."""
        actions = (rule.action for container in self.containers for rule in container.restart_policy_rules)
        return self.spec.restart_policy != "Never" or "RestartAllContainers" in actions

    @property
    def inits_are_over(self) -> bool:
        """True if its init containers, apart from sidecars, have succeeded and will never run again."""
        if self.may_rerun_inits:
            return False
        statuses = self.status.init_container_statuses
        succeeded = {each.name for each in statuses if each.state.terminated and each.state.terminated.exit_code == 0}
        return all(init.name in succeeded or init.restart_policy == "Always" for init in self.spec.init_containers)

    @property
    def is_ready(self) -> bool:
        return any(each.type == "Ready" and each.status == "True" for each in self.status.conditions)

    @property
    def is_unschedulable(self) -> bool:
        """True if its scheduler has tried it and found no node."""
        return any(each.type == "PodScheduled" and each.reason == "Unschedulable" for each in self.status.conditions)

    @property
    def lacks_resources(self) -> bool:
        """True if kube-scheduler has ruled out some node for too little free CPU, memory or another resource."""
        messages = (each.message for each in self.status.conditions if each.type == "PodScheduled")
        return any(map(_NODES_SHORT_OF_RESOURCES.search, messages))

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def has_ended(self) -> bool:
        """True also for an unbound pod that only a finalizer keeps, because the API server refuses to bind it."""
        return self.finished or (self.metadata.deletion_timestamp is not None and not self.spec.node_name)


class NodeAddress(Model):
    """One entry of a node's `addresses`."""

    type: str = ""
    address: str = ""


class Condition(Model):
    """One entry of a node's `conditions`."""

    type: str = ""
    status: str = ""


class NodeSystemInfo(Model):
    """A node's `nodeInfo`."""

    container_runtime_version: str = ""  # An example is containerd://2.1.4.


class NodeStatus(Model):
    """A node's `status`."""

    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    addresses: tuple[NodeAddress, ...] = ()
    conditions: tuple[Condition, ...] = ()
    node_info: NodeSystemInfo | None = None


class Taint(FrozenModel, frozen=True):
    """One entry of a node's `taints`."""

    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Model):
    """A node's `spec`."""

    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


_TAINTS_OF_A_DOWN_NODE = {f"node.kubernetes.io/{word}" for word in ("not-ready", "unreachable", "out-of-service")}


class Node(Object):
    """A Kubernetes Node."""

    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)

    @property
    def is_down(self) -> bool:
        """True if its kubelet has gone silent, or says that it is not ready."""
        return any(each.type == "Ready" and each.status != "True" for each in self.status.conditions) or any(
            taint.key in _TAINTS_OF_A_DOWN_NODE for taint in self.spec.taints
        )


class ScopeExpression(Model):
    """One entry of a scope selector's `matchExpressions`."""

    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Model):
    """A ResourceQuota's `scopeSelector`."""

    match_expressions: tuple[ScopeExpression, ...] = ()


class QuotaSpec(Model):
    """A ResourceQuota's `spec`."""

    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector | None = None


class QuotaStatus(Model):
    """A ResourceQuota's `status`, in which Kubernetes counts the resources that it enforces itself."""

    used: dict[str, Quantity] = {}


class ResourceQuota(Object):
    """A Kubernetes ResourceQuota."""

    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)
