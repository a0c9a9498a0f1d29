"""What a vendor's plugin supplies, and what it is told."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hami_sdk.model.objects import Container, Pod
from hami_sdk.proto.device_plugin_pb2 import ContainerAllocateResponse as Reply
from hami_sdk.proto.node_agent_pb2 import CardUsage
from hami_sdk.wire.inventory import CardRecord
from hami_sdk.wire.slots import Share

__all__ = ["Allocation", "CardUsage", "Driver", "NodeView", "Notice", "Offer", "Reply", "Scan", "Tenant", "Units"]


class Tenant(NamedTuple):
    """One container, and the shares that one vendor's grant gives it."""

    pod: Pod
    word: str
    position: int
    shares: Sequence[Share]

    @property
    def container(self) -> Container:
        return self.pod.containers[self.position]

    @property
    def folder_name(self) -> str:
        """HAMi's name for a container's files on the host."""
        return f"{self.pod.metadata.uid}_{self.container.name}"


@dataclass(frozen=True)
class NodeView:
    name: str
    labels: Mapping[str, str] = field(default_factory=dict)
    live: frozenset[str] = frozenset()  # the UIDs of the node's unfinished pods; a terminating pod is one
    pods: Sequence[Pod] = ()  # those of them that carry a grant, readable or not
    tenants: Sequence[Tenant] = ()  # of every vendor, admitted or not yet
    container_runtime: str = ""  # as the kubelet reports it, such as containerd://2.1.4

    def tenants_on(self, card: str) -> list[Tenant]:
        return [tenant for tenant in self.tenants if any(share.card == card for share in tenant.shares)]


class Units(NamedTuple):
    """The devices that the kubelet counts for one card."""

    card: str
    ids: Sequence[str]
    healthy: bool
    numa: int | None = None  # a hint for the topology manager

    @classmethod
    def of(cls, card: CardRecord, prefix: str, *, numa_hint: bool = False) -> "Units":
        """One for each slot: `<prefix>0`, `<prefix>1` and so on."""
        ids = [f"{prefix}{slot}" for slot in range(card.slots)]
        return cls(card.id, ids, card.healthy, card.numa if numa_hint else None)


@dataclass(frozen=True)
class Offer:
    """One resource for the kubelet and, if it has a `word`, the inventory for the scheduler."""

    resource: str
    socket: str  # a file name
    units: Sequence[Units]
    word: str = ""  # the vendor's; the agent publishes `cards` under that vendor's key and in its format
    cards: Sequence[CardRecord] = ()
    annotations: Mapping[str, str] = field(default_factory=dict)  # more for the node
    faults: Mapping[str, str] = field(default_factory=dict)  # why a card is unhealthy, by its id
    withheld: bool = False  # take no placements; a Notice should say why
    direct: Callable[[Sequence[str]], Reply] | None = None  # answers from the kubelet's ids alone, with no grant


class Notice(NamedTuple):
    """Something that is wrong on the node. It is logged, and becomes a Warning event."""

    reason: str  # in CamelCase
    message: str


class Scan(NamedTuple):
    offers: Sequence[Offer]
    notices: Sequence[Notice] = ()
    usage: Sequence[CardUsage] = ()  # for the agent's hami_host_gpu_* metrics


class Allocation(NamedTuple):
    reply: Reply
    annotations: Mapping[str, str] = {}  # stored on the pod before the kubelet is answered


class Driver(ABC):
    """All methods are called on one thread, one at a time, so they may block and need no locks."""

    @abstractmethod
    def scan(self, node: NodeView) -> Scan:
        """The cards as they are now; called every few seconds.

        A HamiError means that the driver is absent: the node is closed and the scan is repeated. A ConfigError ends
        the plugin.
        """

    @abstractmethod
    def allocate(self, tenant: Tenant, node: NodeView) -> Allocation:
        """Prepares a container whose grant has been checked. It may be called again for the same container."""

    def restore(self, tenant: Tenant, node: NodeView) -> None:  # noqa: B027
        """Brings back what an earlier reply names, and leaves alone what is there: the container may be running.

        Called for each admitted container before registering, since after a reboot the kubelet reuses its old replies.
        """

    def tidy(self, node: NodeView) -> None:  # noqa: B027
        """Removes what belongs to pods that are not in `node.live`. Called after each scan."""

    def close(self) -> None:  # noqa: B027
        """Lets go of the hardware."""
