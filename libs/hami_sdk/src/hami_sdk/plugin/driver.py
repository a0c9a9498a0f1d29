"""What a vendor's plugin supplies, and what it is told."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from hami_sdk.model.claims import SliceDevice
from hami_sdk.model.objects import Container, Pod
from hami_sdk.proto.device_plugin_pb2 import ContainerAllocateResponse as Reply
from hami_sdk.proto.node_agent_pb2 import CardUsage
from hami_sdk.wire.inventory import CardRecord
from hami_sdk.wire.slots import Share

__all__ = [
    "Allocation",
    "CardUsage",
    "Claimable",
    "Driver",
    "NodeView",
    "Notice",
    "Offer",
    "Reply",
    "Scan",
    "Tenant",
    "Units",
]


class Tenant(NamedTuple):
    """One container, and the shares that one vendor's grant gives it."""

    pod: Pod
    word: str  # This is the vendor's name, such as NVIDIA.
    position: int  # This is the container's index in the pod, with init containers first.
    shares: Sequence[Share]
    claim_folder: str = ""  # It is set if the shares are a claim's, whose files all of its containers have in common.

    @property
    def container(self) -> Container:
        return self.pod.containers[self.position]

    @property
    def folder_name(self) -> str:
        """HAMi's name for a container's files on the host."""
        return self.claim_folder or f"{self.pod.metadata.uid}_{self.container.name}"


@dataclass(frozen=True)
class NodeView:
    """The node and its pods, as the node agent last showed them."""

    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    live: frozenset[str] = frozenset()  # These are the UIDs of the unfinished pods, including terminating ones.
    pods: Sequence[Pod] = ()  # These are the live pods that carry a grant, even an unreadable one.
    tenants: Sequence[Tenant] = ()  # These are every vendor's, including those that still wait for Allocate.
    container_runtime: str = ""  # The kubelet reports it in the form containerd://2.1.4.
    claims: frozenset[str] = frozenset()  # The live pods name these ResourceClaims, each as `namespace/name`.

    def tenants_on(self, card: str) -> list[Tenant]:
        return [tenant for tenant in self.tenants if any(share.card == card for share in tenant.shares)]


class Units(NamedTuple):
    """The devices that the kubelet counts for one card."""

    card: str
    ids: Sequence[str]
    healthy: bool
    numa: int | None = None  # This is a hint for the kubelet's topology manager.

    @classmethod
    def of(cls, card: CardRecord, prefix: str, *, numa_hint: bool = False) -> "Units":
        """Makes one device for each slot of the card: `<prefix>0`, `<prefix>1` and so on."""
        ids = [f"{prefix}{slot}" for slot in range(card.slots)]
        return cls(card.id, ids, card.healthy, card.numa if numa_hint else None)


class Claimable(NamedTuple):
    """The cards of an offer that can be claimed too. `Driver.allocate` prepares a claim as it does a container."""

    driver: str
    devices: Sequence[SliceDevice]
    cdi_folder: Path
    host_root: Path | None = None  # The node's / is mounted here. Without it, only the runtime's version is checked.


@dataclass(frozen=True)
class Offer:
    """One resource for the kubelet and, if it has a `word`, the inventory for the scheduler."""

    resource: str
    socket: str  # This is a file name in the kubelet's device-plugins folder.
    units: Sequence[Units]
    word: str = ""  # This is the vendor's name. The agent publishes `cards` under that vendor's key.
    cards: Sequence[CardRecord] = ()
    annotations: Mapping[str, str] = field(default_factory=dict)  # These are published on the node too.
    faults: Mapping[str, str] = field(default_factory=dict)  # These say why cards are unhealthy, by id.
    withheld: bool = False  # If True, no pod is placed on the cards. A Notice should say why.
    # If this is set, it answers Allocate from the kubelet's device ids alone, and no grant is needed.
    direct: Callable[[Sequence[str]], Reply] | None = None
    claimable: Claimable | None = None


class Notice(NamedTuple):
    """Something that is wrong on the node. It is logged, and becomes a Warning event."""

    reason: str  # This is the event's reason, in CamelCase.
    message: str


class Scan(NamedTuple):
    """What a driver found when it looked at its hardware."""

    offers: Sequence[Offer]
    notices: Sequence[Notice] = ()
    usage: Sequence[CardUsage] = ()  # The agent serves these as its hami_host_gpu_* metrics.


class Allocation(NamedTuple):
    """What a driver has prepared for one container."""

    reply: Reply
    annotations: Mapping[str, str] = {}  # These are stored on the pod before the kubelet is answered.


class Driver(ABC):
    """The part of a device plugin that knows one vendor's hardware.

    All methods are called on one thread, one at a time, so they may block and need no locks.
    """

    @abstractmethod
    def scan(self, node: NodeView) -> Scan:
        """Returns the cards as they are now. It is called every few seconds.

        A HamiError means that the driver is absent: the node is closed and the scan is repeated. A ConfigError ends
        the plugin.
        """

    @abstractmethod
    def allocate(self, tenant: Tenant, node: NodeView) -> Allocation:
        """Prepares a container whose grant has been checked. It may be called again for the same container."""

    def restore(self, tenant: Tenant, node: NodeView) -> None:  # noqa: B027
        """Brings back what an earlier reply names, and leaves alone what is there: the container may be running.

        It is called before registering, for each container that has devices: a rebooted kubelet reuses its old replies.
        """

    def tidy(self, node: NodeView) -> None:  # noqa: B027
        """Removes what belongs to pods that are not in `node.live`. It is called after each scan."""

    def close(self) -> None:  # noqa: B027
        """Releases the hardware."""
