"""MetaX sGPU: slices, with one QoS policy for each card, online and offline classes, and link zones."""

from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from hami_sdk.config.sections import MetaxSection
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Container, Model, Node
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.model.request import MIB, DeviceQuantities, Resource
from hami_sdk.vendors.cards import Card, DeviceUsage
from hami_sdk.vendors.contract.admission import uuid_keys
from hami_sdk.vendors.contract.encoding import Grant, ShareLocation, grant_keys
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.wire.inventory import CardRecord, Count, decode_json, encode_json
from hami_sdk.wire.slots import Share

APP_CLASS = "metax-tech.com/sgpu-app-class"
_QOS = "metax-tech.com/sgpu-qos-policy"
TOPOLOGY_AWARE = "metax-tech.com/sgpu-topology-aware"
_CHOICES = {APP_CLASS: ("online", "offline"), _QOS: ("best-effort", "fixed-share", "burst-share")}


class _Listed(Model):
    uuid: str
    model: str = ""
    total_dev_count: Count = 0
    total_compute: Count = 0
    memory: Count = field(name="totalVRam", default=0)
    numa: int = 0
    healthy: bool = False
    qos_policy: str = ""
    link_zone: int = 0


class ServiceClass(NamedTuple):
    """The app class and the QoS policy of one share."""

    app_class: str
    qos: str  # It is empty if the share does not bind the card to a policy.

    @classmethod
    def of(cls, annotations: Mapping[str, str], cores: int) -> "ServiceClass":
        app_class = annotations.get(APP_CLASS, "")
        return cls(app_class, "" if app_class == "online" or cores == 100 else annotations.get(_QOS, "best-effort"))


class SgpuState(NamedTuple):
    """A card's link zone and QoS policy, and how many shares of each app class it has."""

    zone: int
    qos: str
    online: int
    offline: int
    classless: int

    @property
    def idle(self) -> bool:
        return not (self.online or self.offline or self.classless)

    @property
    def crowding(self) -> tuple[bool, int, int]:
        """For an online pod; lower is better."""
        return bool(self.offline and not self.online), self.online, self.offline


class Sgpu(Vendor):
    """Slices of MetaX cards."""

    word = "Metax-SGPU"
    inventory_key = "metax-tech.com/node-gpu-devices"
    allocated_key, pending_key = grant_keys("metax-sgpu")
    more_grant_keys = ("metax-tech.com/gpu-devices-allocated", "metax-tech.com/predicate-time")
    id_selectors = uuid_keys("metax-tech.com")
    more_options = (APP_CLASS, _QOS, TOPOLOGY_AWARE)

    def __init__(self, config: MetaxSection) -> None:
        self.count = Resource(config.resource_v_count_name)
        self.memory = Resource.memory(config.resource_v_memory_name, 1024)._replace(takes_bytes=True)
        self.cores = Resource.percent(config.resource_v_core_name)
        self.topology_aware = config.sgpu_topology_aware

    def read_quantities(self, container: Container, count: int, annotations: Mapping[str, str]) -> DeviceQuantities:
        online = annotations.get(APP_CLASS) == "online"
        for key in (APP_CLASS,) if online else (APP_CLASS, _QOS):
            if key in annotations and annotations[key] not in _CHOICES[key]:
                choices = ", ".join(_CHOICES[key])
                raise ErrInvalidDeviceRequest(f"annotation {key} is {annotations[key][:40]!r}; choose from {choices}")
        if APP_CLASS in annotations and count > 1:
            raise self.count.invalid(container, f"must be 1 in a pod with {APP_CLASS}")
        cores = self.cores.read(container)
        if online:
            cores = 0
        elif cores is None:
            cores = 100
        return DeviceQuantities(count, self._read_memory(container), cores=cores)

    def _read_memory(self, container: Container) -> int:
        """A bare number is GiB; with a suffix it is bytes."""
        if not any(map(str.isalpha, str(container.amount(self.memory.name) or 0))):
            return (self.memory.read(container) or 0) * self.memory.unit
        in_bytes = self.memory._replace(minimum=MIB, maximum=INT32_MAX * MIB)
        return (in_bytes.read(container) or 0) // MIB

    def mutate(self, edit: PodEdit, container: Container) -> None:
        annotations = edit.pod.metadata.annotations
        if self.read_request(container, annotations) and annotations.get(APP_CLASS) != "online":
            edit.annotate(_QOS, annotations.get(_QOS, "best-effort"))

    def inventory(self, node: Node) -> list[CardRecord]:
        listed = decode_json(node.metadata.annotations.get(self.inventory_key) or "[]", list[_Listed])
        return [
            CardRecord(
                *(gpu.uuid, index, gpu.total_dev_count, gpu.memory, gpu.total_compute, gpu.model),
                numa=max(min(gpu.numa, INT32_MAX), -1),
                healthy=gpu.healthy,
                custom={"zone": gpu.link_zone, "qos": gpu.qos_policy},
            )
            for index, gpu in enumerate(listed)
        ]

    def traits(self, record: CardRecord, node: Node) -> tuple[int, str]:
        return record.info("zone"), record.info("qos")

    def state(self, card: Card) -> Hashable:
        zone, published_qos = card.traits
        shares = dict.fromkeys(("online", "offline", ""), 0)
        policies = []  # A new share's policy holds at once, although the plugin publishes it later.
        for usage in card.usage_by_owner.values():
            classes = [tag for tag in usage.tags if isinstance(tag, ServiceClass) and usage.slots]
            policies += [service_class.qos for service_class in classes if service_class.app_class != "online"]
            if classes:
                shares[classes[0].app_class if classes[0].app_class in shares else ""] += usage.slots
        return SgpuState(zone, max(policies, default=published_qos), *shares.values())

    def read_usage(self, share: Share, location: ShareLocation) -> DeviceUsage:
        service_class = ServiceClass.of(location.pod.metadata.annotations, share.cores)
        return replace(super().read_usage(share, location), tags=frozenset([service_class]))

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        def entry(card: Card, usage: DeviceUsage) -> dict[str, object]:
            fields = {"uuid": card.id, "compute": usage.cores, "vRam": usage.memory}
            return {key: value for key, value in fields.items() if value}

        containers = [[entry(share.card, share.usage) for share in slot] for slot in grant.slots]
        yield from zip(self.more_grant_keys, (encode_json(containers), str(grant.now_ns)), strict=True)
