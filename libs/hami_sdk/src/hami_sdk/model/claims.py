"""The fields of Dynamic Resource Allocation's objects (resource.k8s.io/v1) that we read."""

from typing import Any

from msgspec import field

from hami_sdk.model.objects import Metadata, Model, Object, Pod, PodClaim
from hami_sdk.model.quantity import Quantity

DRA_API = "/apis/resource.k8s.io/v1"
# Kubernetes frees a claim after its last pod only if the claim has this finalizer.
FINALIZER = "resource.kubernetes.io/delete-protection"
MAX_CONSUMERS = 256


class CelSelector(Model):
    """A selector's `cel`."""

    expression: str = ""


class DeviceSelector(Model):
    """One entry of `selectors`."""

    cel: CelSelector | None = None


class CapacityRequirements(Model):
    """A request's `capacity`. The API server drops it unless the gate DRAConsumableCapacity is on."""

    requests: dict[str, Quantity] = {}


class ExactRequest(Model):
    """A request's `exactly`, or one entry of its `firstAvailable`, which also has a name."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool | None = None
    capacity: CapacityRequirements | None = None


class DeviceRequest(Model):
    """One entry of a claim's `requests`."""

    name: str = ""
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()

    @property
    def alternatives(self) -> dict[str, ExactRequest]:
        """The keys are the names that results, constraints and configs use: `gpu`, or `gpu/large`."""
        if self.exactly is not None:
            return {self.name: self.exactly}
        return {f"{self.name}/{each.name}": each for each in self.first_available}


class DeviceConstraint(Model):
    """One entry of a claim's `constraints`. With no `requests`, it covers all."""

    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class OpaqueConfig(Model):
    """Settings that only one driver understands."""

    driver: str = ""
    parameters: Any = None


class DeviceConfig(Model):
    """One entry of the `config` of a class, a claim or an allocation. Only the last has a `source`."""

    source: str = ""
    requests: tuple[str, ...] = ()
    opaque: OpaqueConfig = field(default_factory=OpaqueConfig)


class DeviceClaim(Model):
    """A claim's `spec.devices`."""

    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[DeviceConstraint, ...] = ()
    config: tuple[DeviceConfig, ...] = ()


class ClaimSpec(Model):
    """A claim's `spec`."""

    devices: DeviceClaim = field(default_factory=DeviceClaim)


class AllocationResult(Model):
    """One device that a claim has got."""

    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    share_id: str | None = field(name="shareID", default=None)
    consumed_capacity: dict[str, Quantity] = {}
    admin_access: bool | None = None


class AllocatedDevices(Model):
    """An allocation's `devices`."""

    results: tuple[AllocationResult, ...] = ()
    config: tuple[DeviceConfig, ...] = ()


class ClaimAllocation(Model):
    """A claim's `status.allocation`."""

    devices: AllocatedDevices = field(default_factory=AllocatedDevices)
    node_selector: dict[str, Any] | None = None


class Consumer(Model):
    """One entry of a claim's `reservedFor`."""

    resource: str
    name: str
    uid: str
    api_group: str = ""


class ClaimStatus(Model):
    """A claim's `status`."""

    allocation: ClaimAllocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class ClaimMetadata(Metadata):
    """ObjectMeta with the object's finalizers."""

    finalizers: tuple[str, ...] = ()


class ResourceClaim(Object):
    """A Kubernetes ResourceClaim. A template's `spec` has the same fields."""

    metadata: ClaimMetadata = field(default_factory=ClaimMetadata)
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)

    def is_reserved_for(self, pod_uid: str) -> bool:
        return any(consumer.uid == pod_uid for consumer in self.status.reserved_for)


class ResourceClaimTemplate(Object):
    """A Kubernetes ResourceClaimTemplate."""

    spec: ResourceClaim = field(default_factory=ResourceClaim)


class ClassSpec(Model):
    """A DeviceClass's `spec`."""

    selectors: tuple[DeviceSelector, ...] = ()
    config: tuple[DeviceConfig, ...] = ()


class DeviceClass(Object):
    """A Kubernetes DeviceClass."""

    spec: ClassSpec = field(default_factory=ClassSpec)


class Attribute(Model):
    """A device's attribute, of which one field is set."""

    number: int | None = field(name="int", default=None)
    flag: bool | None = field(name="bool", default=None)
    string: str | None = None
    version: str | None = None


class Capacity(Model):
    """One of a device's capacities."""

    value: Quantity
    request_policy: dict[str, Any] | None = None


class SliceDevice(Model):
    """One entry of a slice's `devices`."""

    name: str
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    allow_multiple_allocations: bool = False  # The API server drops it unless DRAConsumableCapacity is on.


class Pool(Model, omit_defaults=False):
    """A slice's `pool`."""

    name: str = ""
    generation: int = 1
    resource_slice_count: int = 1


class SliceSpec(Model):
    """A ResourceSlice's `spec`."""

    driver: str = ""
    node_name: str = ""
    pool: Pool = field(default_factory=Pool)
    devices: tuple[SliceDevice, ...] = ()


class ResourceSlice(Object):
    """A Kubernetes ResourceSlice."""

    spec: SliceSpec = field(default_factory=SliceSpec)


def claim_name(pod: Pod, entry: PodClaim) -> str | None:
    """Returns the name of the entry's ResourceClaim, "" while it is yet to be made, and None if none is needed."""
    if entry.resource_claim_name:
        return entry.resource_claim_name
    for status in pod.status.resource_claim_statuses:
        if status.name == entry.name:
            return status.resource_claim_name or None
    return ""
