"""Whether a valid pod fits now, and if not, why not and what would help."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from hami_sdk.engine.constraints import rules
from hami_sdk.engine.fit.vendors.table import fit_contexts
from hami_sdk.engine.ledger.ledger import NOT_READY
from hami_sdk.engine.placement import Placement
from hami_sdk.engine.reasons import Reason, Refusal, nodes_by_refusal
from hami_sdk.explain import room, words
from hami_sdk.explain.changes import PodChanges
from hami_sdk.explain.findings import Explanation, Obstacle, State
from hami_sdk.explain.gang_request import GangRequest
from hami_sdk.explain.gangs import explain_gang
from hami_sdk.explain.nearest import near_cards, nearest_nodes, quota_memory_on
from hami_sdk.explain.placed import granted
from hami_sdk.explain.what_if import ExplainContext, WhatIf
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import OutOfTime, Steps
from hami_sdk.vendors.pod_request import PodRequest

_EXAMPLES = 3
_SECONDS_FOR_THE_VERDICT = 0.4  # This leaves time for remedies.
_OUT_OF_TIME = (
    "The filter ran out of time for this explanation. What it says is true, but a remedy may be missing, or may ask "
    "for more than is needed."
)


class _RuledOut(NamedTuple):
    reason: str
    failure: str  # This says what is wrong with the node, after "the node".


def explain_fit(
    found: Explanation,
    pod: Pod,
    pod_request: PodRequest,
    context: ExplainContext,
    offered: Sequence[str],
    gang: GangRequest | None,
) -> Steps[None]:
    """Fills in the explanation as it goes, so that it is true whenever time runs out."""
    closed = _nodes_ruled_out(pod, context, offered)
    what_if = WhatIf(context, [name for name in offered if name not in closed] if closed else offered)
    found.summary = "It is valid, but whether it fits is not known."
    try:
        yield from _explain_fit(found, pod, pod_request, what_if, closed, gang)
    except OutOfTime:
        what_if.gave_up = True
    if what_if.gave_up:
        found.partial = True
        found.notes.append(_OUT_OF_TIME)
    found.remedies.sort(key=lambda remedy: remedy.cost)


def _explain_fit(
    found: Explanation,
    pod: Pod,
    pod_request: PodRequest,
    what_if: WhatIf,
    closed: Mapping[str, _RuledOut],
    gang: GangRequest | None,
) -> Steps[None]:
    context, changes = what_if.context, PodChanges(what_if, pod, pod_request)
    if placement := (yield from what_if.place(pod_request, seconds=_SECONDS_FOR_THE_VERDICT)):
        found.state, found.node = State.FITS, placement.node
        found.summary = f"It fits now, for example on {placement.node}."
        found.granted = list(granted(pod, placement.allocations, context.ledger))
        found.quota = room.quota_lines(pod_request, context.ledger, [placement])
        if gang:
            yield from explain_gang(found, pod, gang, context)
        return
    if what_if.gave_up:  # A smaller pod may still be certain to fit.
        if not gang:
            yield from changes.add_remedies(found.remedies)
        return
    but_for_quota = yield from _explain_refusal(found, pod_request, what_if, closed)
    blocking_pods = yield from _add_nearest_cards(found, pod_request, what_if, show=but_for_quota is None)
    # A gang that has members to spare can start without this pod, which then needs room only for itself.
    if gang and len(gang.members) <= gang.needed:
        yield from explain_gang(found, pod, gang, context)
        return
    if but_for_quota and room.exceeded(found.quota):
        found.remedies.append(room.raise_quota(found.quota, but_for_quota.node, context.vendors))
    yield from changes.add_remedies(found.remedies)
    if blocking_pods:
        found.remedies += yield from blocking_pods.remedies()


def _nodes_ruled_out(pod: Pod, context: ExplainContext, offered: Sequence[str]) -> dict[str, _RuledOut]:
    """Returns the nodes that are out of service, and those of the offered ones that break a rule of kube-scheduler."""
    ledger, found = context.ledger, dict[str, _RuledOut]()
    is_offered = np.zeros(len(ledger.by_row), bool)
    is_offered[ledger.rows(offered)] = True
    for rule, failing in rules.ruled_out(ledger, context.vendors.read_constraints(pod)):
        rows = np.flatnonzero(failing & (is_offered | ~ledger.in_service)).tolist()
        found |= dict.fromkeys((ledger.by_row[row].name for row in rows), _RuledOut(rule.plugin, rule.failure))
    # A pod may tolerate the taints of a node that is down, but it would not run there.
    for row in np.flatnonzero(~ledger.in_service).tolist():
        if (node := ledger.by_row[row]).out_of_service == NOT_READY:
            found[node.name] = _RuledOut("NodeNotReady", f"is {NOT_READY}")
    return found


def _explain_refusal(
    found: Explanation, pod_request: PodRequest, what_if: WhatIf, closed: Mapping[str, _RuledOut]
) -> Steps[Placement | None]:
    """Returns where the pod would fit under a larger quota, if anywhere."""
    ledger = what_if.ledger
    found.state = State.WAITING
    few = {0: "There is no node left to try.", 1: "It does not fit the only node that it may use."}
    found.summary = few.get(len(what_if.nodes), f"It fits none of {len(what_if.nodes):,} nodes.")
    for device_pool in dict.fromkeys(request.vendor.device_pool for request in pod_request.requests):
        if device_pool not in ledger.tables or not ledger.tables[device_pool].listed.any():
            found.notes.append(f"No node offers {device_pool} cards. Is their device plugin running?")
    for request in pod_request.requests:
        if (part := request.claim) and part.cards and not part.cards.has_card_with(0):
            cause = _selector_failure(part.cards.error, request.vendor.dra_driver)
            found.notes.append(f"No card matches request {part.request} of claim {part.claim}: {cause}.")
    found.obstacles = _obstacles(what_if.nodes, (yield from what_if.refusals(pod_request)))
    for why in sorted(set(closed.values())):
        names = sorted(name for name, its_why in closed.items() if its_why == why)
        found.obstacles.append(Obstacle(why.reason, f"the node {why.failure}", len(names), names[:_EXAMPLES]))
    but_for_quota = yield from room.least_over_quota(what_if, pod_request)
    found.quota = room.quota_lines(pod_request, ledger, [but_for_quota] if but_for_quota else [])
    if but_for_quota and room.exceeded(found.quota):
        found.summary = "There is room for it, but not in its namespace's quota."
    if len(what_if.nodes) < len(ledger.nodes):
        others = sorted(ledger.nodes.keys() - set(what_if.nodes))
        if elsewhere := (yield from WhatIf(what_if.context, others).place(pod_request)):
            ruled_out = closed.get(elsewhere.node)
            why_not = f"that node {ruled_out.failure}" if ruled_out else "kube-scheduler ruled that node out"
            found.notes.append(f"{elsewhere.node} has the cards for it, but {why_not}.")
    return but_for_quota


def _add_nearest_cards(
    found: Explanation, pod_request: PodRequest, what_if: WhatIf, *, show: bool
) -> Steps[room.BlockingPods | None]:
    """Returns the search for pods to wait for.

    A pod's own cards and its remote ones are on different nodes, so only one kind can be waited for.
    """
    local = [request for request in pod_request.requests if not request.vendor.is_remote]
    remote = [request for request in pod_request.requests if request.vendor.is_remote]
    blocked = [requests for requests in (local, remote) if requests]
    if local and remote:
        for requests in (local, remote):
            if (yield from what_if.place(replace(pod_request, requests=tuple(requests)))):
                blocked.remove(requests)
    if not (blocked and what_if.nodes):
        return None
    ledger, requests = what_if.ledger, blocked[0]
    fits = fit_contexts(what_if.ledger, what_if.off_held_cards(pod_request), requests)
    nodes = yield from nearest_nodes(fits, list(ledger.nodes) if requests is remote else what_if.nodes, ledger)
    found.nearest = near_cards(fits, nodes, ledger) if show else []
    if nodes:
        # A request for a card, or for a percentage of one, has a size only on a particular card.
        for line in found.quota:
            line.asked = line.asked or quota_memory_on(fits, nodes[0], line.resource)
    over = room.exceeded(found.quota)
    for_quota = (yield from room.namespaces_largest(pod_request, ledger, by_memory=over[0].is_memory)) if over else []
    return room.BlockingPods(what_if, pod_request, requests, nodes, for_quota) if len(blocked) == 1 else None


def _obstacles(nodes: Sequence[str], refusals: Sequence[Refusal | None]) -> list[Obstacle]:
    groups: defaultdict[tuple[Reason, str], list[str]] = defaultdict(list)
    for refusal, names in nodes_by_refusal(nodes, refusals).items():
        for reason in refusal.reasons:
            groups[reason, refusal.detail or words.meaning(reason)] += names
    found = [Obstacle(*key, len(names), sorted(names)[:_EXAMPLES]) for key, names in groups.items()]
    return sorted(found, key=lambda each: (each.reason in (Reason.UNREGISTERED, Reason.TOO_FEW_CARDS), -each.nodes))


def _selector_failure(error: str, driver: str) -> str:
    if not error:
        return "no ResourceSlice has one"
    if missing := re.search(r'Key not found in map : (".{0,80}")', error):
        return f'a selector reads {missing[1]}, which it does not find. A card has its attributes under "{driver}"'
    return f"a selector fails with: {error[:200]}"
