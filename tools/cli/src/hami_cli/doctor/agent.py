"""What the plugins see. They hold the drivers' libraries, so the node agent is asked for their last reports."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import grpc

from hami_cli.doctor.findings import Finding, Level
from hami_sdk.proto import node_agent_pb2 as wire
from hami_sdk.proto.node_agent_pb2_grpc import NodeAgentStub
from hami_sdk.wire.inventory import decode_json_inventory

_SECONDS_TO_ANSWER = 10
_SUPPLY = "supply what is missing; the plugin tries again at each scan"
# By a notice's reason: its check, how bad it is, and what to do.
_NOTICES = {
    "DriverUnavailable": ("driver", Level.FAIL, "install or load the driver, and mount it in the plugin's pod"),
    "CardsWithheld": ("limiter", Level.FAIL, _SUPPLY),
    "SoftSlicesWithheld": ("limiter", Level.FAIL, _SUPPLY),
    "LimiterUnknown": ("limiter", Level.WARN, "use the library of HAMi v2.10, which is the chart's default"),
    "RuntimeMisconfigured": ("runtime", Level.FAIL, "make that change; the plugin checks again at each scan"),
    "CdiUnavailable": ("runtime", Level.WARN, "make that change, and then create the pods with envFrom anew"),
    "CardWithheld": ("cards", Level.WARN, ""),
    "DeviceUnhealthy": ("cards", Level.FAIL, "see the kernel's log for that card"),
    "RivalDevicePlugin": ("rival", Level.FAIL, "keep the other plugin's DaemonSet off this node"),
}
_OTHER_NOTICE = ("plugin", Level.WARN, "")


def examine(socket: Path) -> tuple[wire.InspectReply, list[Finding]]:
    try:
        with grpc.insecure_channel(f"unix:{socket}", [("grpc.enable_http_proxy", 0)]) as channel:
            reply = NodeAgentStub(channel).Inspect(wire.InspectRequest(), timeout=_SECONDS_TO_ANSWER)
    except grpc.RpcError:
        fix = "run this as root on the node, with --agent-socket if it was moved; if so, see the node agent's pod"
        return wire.InspectReply(), [Finding("agent", Level.FAIL, f"no node agent answers on {socket}", fix)]
    return reply, list(_findings(reply))


def _findings(reply: wire.InspectReply) -> Iterator[Finding]:
    if reply.why_not_ready:
        fix = "check its NODE_NAME, its rights and its way to the API server"
        yield Finding("agent", Level.FAIL, f"the node agent is not ready: {reply.why_not_ready}", fix)
        return
    yield Finding("agent", Level.OK, "the node agent is ready")
    if not reply.reports:
        fix = "label the node for the plugin's DaemonSet, and give both the same --agent-socket"
        yield Finding("plugin", Level.FAIL, "no device plugin has reported to the node agent", fix)
    for report in reply.reports:
        noticed = set()
        for notice in report.notices:
            check, level, fix = _NOTICES.get(notice.reason, _OTHER_NOTICE)
            noticed.add(check)
            yield Finding(check, level, notice.message, fix)
        if "driver" not in noticed:  # Without a driver, its inventories are out of date.
            for inventory in report.inventories:
                yield from _about(inventory, noticed, is_open=inventory.word in reply.open_words)


def _about(inventory: wire.Inventory, noticed: set[str], *, is_open: bool) -> Iterator[Finding]:
    word, cards = inventory.word, decode_json_inventory(inventory.cards)
    passed = {
        "driver": f"the {word} driver answers its plugin",
        "limiter": f"the {word} plugin has what it needs to hold containers to their shares",
        "rival": f"the {word} plugin has seen no other with its resource",
    }
    yield from (Finding(check, Level.OK, message) for check, message in passed.items() if check not in noticed)
    for model, count in Counter(card.model for card in cards if card.healthy).items():
        yield Finding("cards", Level.OK, f"{count} x {model}")
    for card in (card for card in cards if not card.healthy):
        fault = inventory.faults.get(card.id, "it is unhealthy")
        fix = "see to it; it takes pods again once the plugin finds it healthy"
        yield Finding("cards", Level.FAIL, f"{card.id} takes no pods: {fault}", fix)
    if is_open:
        yield Finding("plugin", Level.OK, f"{word} cards take placements")
    else:
        yield Finding("plugin", Level.FAIL, f"{word} cards take no placements", _how_to_open(inventory, bool(cards)))


def _how_to_open(inventory: wire.Inventory, has_cards: bool) -> str:
    if not has_cards:
        return "it offers none: check the node's device filter"
    if inventory.withheld:
        return "fix the other failures; with none, the plugin is starting or stopping"
    return "see the node's events for failed allocations; with none, the driver hangs: see the plugin's log"
