"""Sorts one scan of a card by container. A figure that the driver does not give is never taken for 0."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hami_sdk.model.objects import Pod
from hami_sdk.model.request import MIB
from hami_sdk.plugin.driver import CardUsage, Tenant
from hami_sdk.proto.node_agent_pb2 import ProcessUsage
from hami_sdk.wire.slots import Share

_NO_SHARE = Share("", "", 0, 0)
_TOO_LITTLE_FOR_A_PROCESS = 64 * MIB  # A card's total is always a little above the sum of its processes.


@dataclass(slots=True)
class ContainerUse:
    """What one container uses of one card."""

    pod: Pod
    container: str  # It is empty until the pod's status names the container's id.
    tenant: Tenant | None = None  # It is None if the container has no share of the card.
    memory_bytes: int | None = None
    busy_percent: float | None = None
    processes: list[ProcessUsage] = field(default_factory=list)

    def share(self, card_id: str) -> Share:
        """Returns an empty share if it has none."""
        shares = (share for share in (self.tenant.shares if self.tenant else ()) if share.card == card_id)
        return next(shares, _NO_SHARE)


class CardUse(NamedTuple):
    """One scan of a card."""

    card: CardUsage
    containers: list[ContainerUse]
    foreign: list[ProcessUsage]  # These are in none of the node's pods.
    unknown_bytes: int


def attribute(card: CardUsage, tenants: Sequence[Tenant], pods: Mapping[str, Pod]) -> CardUse:
    """`tenants` are those with a share of the card, and `pods` are all of the node's, by UID."""
    uses = {(t.pod.metadata.uid, t.container.name): ContainerUse(t.pod, t.container.name, t) for t in tenants}
    foreign, unknown_bytes = [], 0
    for process in card.processes.items:
        if pod := pods.get(process.pod_uid):
            key = process.pod_uid, process.container_name or _container_name(pod, process.container_id)
            if key not in uses:
                uses[key] = ContainerUse(pod, key[1])
            uses[key].processes.append(process)
        elif process.command and not process.pod_uid:
            foreign.append(process)
        else:
            unknown_bytes += process.memory_used_bytes
    scan = CardUse(card, list(uses.values()), foreign, unknown_bytes)
    for use in scan.containers if card.HasField("processes") else ():
        if all(process.HasField("memory_used_bytes") for process in use.processes):
            use.memory_bytes = sum(process.memory_used_bytes for process in use.processes)
    _attribute_work(scan)
    return scan


def _container_name(pod: Pod, container_id: str) -> str:
    statuses = (*pod.status.container_statuses, *pod.status.init_container_statuses) if container_id else ()
    return next((status.name for status in statuses if status.container_id.endswith(container_id)), "")


def _attribute_work(scan: CardUse) -> None:
    card, uses = scan.card, scan.containers
    named = [*scan.foreign, *(process for use in uses for process in use.processes)]
    lists_all = card.HasField("processes") and scan.unknown_bytes < _TOO_LITTLE_FOR_A_PROCESS
    knows_total = card.HasField("busy_percent") and card.sharing != CardUsage.SHARING_PARTITIONED
    # Work that no process accounts for may be anybody's, as under MPS, or on a card that counts only its total.
    is_unexplained = knows_total and card.busy_percent > 0 and not any(process.busy_percent for process in named)
    suspects = [use for use in uses if use.processes or not lists_all or card.sharing == CardUsage.SHARING_SERVER]
    if not suspects and is_unexplained and not scan.foreign:  # The process may have ended just now.
        suspects = uses
    for use in uses:
        use.busy_percent = 0
    for use in suspects:
        is_sampled = use.processes and all(process.HasField("busy_percent") for process in use.processes)
        if is_sampled and not is_unexplained:
            use.busy_percent = min(sum(process.busy_percent for process in use.processes), 100)
        elif knows_total and (card.busy_percent == 0 or (len(suspects) == 1 and not scan.foreign)):
            use.busy_percent = card.busy_percent
        else:
            use.busy_percent = None
