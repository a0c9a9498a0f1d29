"""Checks which nodes take no device pods, and which cards are unhealthy."""

import asyncio
from collections.abc import Mapping

from msgspec import field

from hami_cli.insight.fleet_cache import FleetCache
from hami_cli.insight.output import Json
from hami_cli.status.findings import Findings
from hami_cli.status.workloads import ComponentPod, Release
from hami_sdk.explain.words import counted
from hami_sdk.kube.api import Api, path_of
from hami_sdk.kube.paging import list_all
from hami_sdk.model.objects import Model, Named, Node
from hami_sdk.proto.insight_pb2 import NodeUse
from hami_sdk.service.insight_client import InsightClient

_CORDONED = "it is cordoned"
# The node agent records one of these when it withdraws a node's cards.
_CLOSING_REASONS = (
    "DriverUnavailable",
    "CardsWithheld",
    "RuntimeMisconfigured",
    "RivalDevicePlugin",
    "RepeatedAllocateFailures",
)
# Our plugin may serve only these on a node. They need no inventory, since the filter does not place their pods.
_RESOURCES_OF_OTHER_SCHEDULERS = ("nvidia.com/mig-", "volcano.sh/vgpu-")


class _Event(Model):
    involved_object: Named = field(default_factory=Named)
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None


async def check_nodes(api: Api, client: InsightClient, release: Release | None, findings: Findings) -> Json:
    """A node counts if the filter knows cards on it, or if our node agent runs there."""
    fleet = FleetCache(client, "")
    await fleet.refresh()
    nodes, warnings = await asyncio.gather(list_all(api, path_of("nodes"), Node), _warnings_by_node(api))
    agents = {pod.spec.node_name: pod for pod in release.pods_of("node-agent")} if release else {}
    total, closed, cards, unhealthy = 0, [], 0, []
    for node in nodes:
        name = node.metadata.name
        use = fleet.nodes.get(name)  # It is None if the filter's node selector leaves the node out.
        if use is None or not (use.cards or use.faults or (name in agents and not _serves_other_schedulers(node))):
            continue
        total, cards = total + 1, cards + len(use.cards)
        events = warnings.get(name, [])
        if why := _why_closed(node, use, agents.get(name), events):
            closed.append({"node": name, "why": why})
        for card in use.cards:
            if not card.healthy:
                unhealthy.append({"node": name, "index": card.index, "id": card.id, "why": _fault_of(card.id, events)})
    if broken := sum(node["why"] != _CORDONED for node in closed):
        findings.problem("nodes", f"{counted(broken, 'node')} of {total:,} can take no pods", "HamiNodeClosed")
    if unhealthy:
        findings.problem("cards", f"{counted(len(unhealthy), 'card')} of {cards:,} failed", "HamiCardUnhealthy")
    return {"nodes": {"total": total, "closed": closed}, "cards": {"total": cards, "unhealthy": unhealthy}}


async def _warnings_by_node(api: Api) -> Mapping[str, list[_Event]]:
    """Returns the node agents' warnings, the newest first."""
    selector = "involvedObject.kind=Node,type=Warning,source=hami-device-plugin"
    events = await list_all(api, path_of("events", "default"), _Event, fieldSelector=selector)
    by_node: dict[str, list[_Event]] = {}
    for event in sorted(events, key=lambda event: event.last_timestamp or "", reverse=True):
        by_node.setdefault(event.involved_object.name, []).append(event)
    return by_node


def _serves_other_schedulers(node: Node) -> bool:
    offered = (name for name, amount in node.status.allocatable.items() if str(amount) != "0")
    return any(name.startswith(_RESOURCES_OF_OTHER_SCHEDULERS) for name in offered)


def _why_closed(node: Node, use: NodeUse, agent: ComponentPod | None, events: list[_Event]) -> str:
    if node.spec.unschedulable:  # This comes first, because a node under maintenance is expected to be broken.
        return _CORDONED
    if any(condition.type == "Ready" and condition.status != "True" for condition in node.status.conditions):
        return "it is not ready"
    if agent and agent.why_not_ready:
        return f"its node agent is {agent.why_not_ready}"
    if use.faults:
        return "; ".join(use.faults)
    if use.cards:
        return ""
    for event in events:
        if event.reason in _CLOSING_REASONS:
            return f"{event.reason}: {event.message}"
    return "it lists no cards: its device plugin is stopped, or has found none"


def _fault_of(card_id: str, events: list[_Event]) -> str:
    """Returns the cause that our node agent gave. Vendors' own plugins give none."""
    prefix = f"{card_id} takes no pods: "
    message = next((event.message for event in events if event.message.startswith(prefix)), "")
    return message.removeprefix(prefix).partition(". Its tenants:")[0]
