"""The explanation of one pod: new, waiting or placed."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from hami_sdk.admission.admit import Forbidden, admit, protect_others
from hami_sdk.admission.warnings import lint_warnings
from hami_sdk.engine.constraints import rules
from hami_sdk.engine.fit.vendors.table import fit_contexts
from hami_sdk.engine.grants import charge_of
from hami_sdk.engine.ledger.ledger import NOT_READY
from hami_sdk.engine.reasons import Reason, Refusal, nodes_by_refusal
from hami_sdk.explain import room, words
from hami_sdk.explain.as_written import Limit, as_written
from hami_sdk.explain.changes import PodChanges
from hami_sdk.explain.fields import edited
from hami_sdk.explain.findings import Explanation, Obstacle, QuotaLine, State
from hami_sdk.explain.gang_request import GangRequest
from hami_sdk.explain.gangs import explain_gang
from hami_sdk.explain.nearest import near_cards, nearest_nodes, quota_memory_on
from hami_sdk.explain.placed import describe_placed, granted
from hami_sdk.explain.quota_report import kubernetes_quota_lines
from hami_sdk.explain.unmatched import unmatched_selectors
from hami_sdk.explain.what_if import ExplainContext, WhatIf
from hami_sdk.model.errors import ErrInvalidDeviceRequest, HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.steps import OutOfTime, Steps
from hami_sdk.vendors.pod_request import PodRequest

_EXAMPLES = 3
_OUT_OF_TIME = (
    "The filter ran out of time for this explanation. What it says is true, but a remedy may be missing, or may ask "
    "for more than is needed."
)


def review(pod: Pod, context: ExplainContext) -> tuple[Explanation, PodRequest | None]:
    """Admits, in place, a pod that is yet to be created. The request is None unless the pod is valid and ours."""
    found = _blank(pod, context)
    try:
        if admit(PodEdit(pod), context.vendors, context.rules).pod_request is None:
            # This raises for an invalid request, which is invalid under any scheduler.
            context.vendors.read_pod_request(pod)
            return _not_ours(found, pod, context), None
    except (ErrInvalidDeviceRequest, Forbidden) as error:
        return _invalid(found, error), None
    pod_request = context.vendors.read_pod_request(pod, context.policy)
    found.wanted = [words.wanted(pod, request) for request in pod_request.requests]
    return found, pod_request


def check(pod: Pod, context: ExplainContext, gang: GangRequest | None = None) -> Steps[Explanation]:
    """Explains what would become of the pod if it were created now, with the rest of its gang."""
    written = edited(pod, [])
    found, pod_request = review(pod, context)
    if pod_request is None:
        return found
    yield from _explain_fit(found, written, pod_request, context, list(context.ledger.nodes), gang)
    if found.state is State.INVALID:
        return found
    if excess := context.ledger.quotas.excess(pod_request):
        found.state, found.summary = State.WAITING, f"It would be refused for exceeding its quota: {excess}."
    copies = sum(member.pod_request == pod_request for member in gang.members[: gang.needed]) if gang else 1
    if over := room.exceeded(kubernetes_quota_lines(pod, context, copies)):
        _add_refusal_by_kubernetes(found, over, context)
    return found


def _add_refusal_by_kubernetes(found: Explanation, over: list[QuotaLine], context: ExplainContext) -> None:
    raise_quota = room.raise_quota(over, found.node, context.vendors)
    found.quota += over
    if found.state is State.FITS:
        found.state, found.node, found.granted, found.remedies = State.WAITING, "", [], [raise_quota]
        found.summary = f"There is room for it, but Kubernetes would refuse it for exceeding quota {over[0].quota}."
    else:
        found.notes.append(f"Kubernetes would also refuse it for exceeding a quota: {raise_quota.text}.")


def explain(
    pod: Pod,
    context: ExplainContext,
    offered: Sequence[str],
    written: Collection[Limit] = (),
    gang: GangRequest | None = None,
) -> Steps[Explanation]:
    """Explains a pod that exists.

    `offered` are the nodes that kube-scheduler leaves to choose from. `written` are the limits that the pod had before
    admission, if they are known.
    """
    found = _blank(pod, context)
    try:
        pod_request = context.vendors.read_pod_request(pod, context.policy)
        if pod_request.requests and not pod.spec.node_name:
            protect_others(pod, pod_request, context.vendors, context.rules)
    except (ErrInvalidDeviceRequest, Forbidden) as error:
        found = _invalid(found, error)
        # The scheduler that placed the pod accepted the request.
        if pod.spec.node_name and charge_of(pod, context.vendors):
            return describe_placed(found, pod, context)
        found.notes.append(words.missed_webhook("would have refused it", "Fix and create"))
        return found
    found.wanted = [words.wanted(pod, request) for request in pod_request.requests]
    if pod.spec.node_name and (pod_request.requests or charge_of(pod, context.vendors)):
        return describe_placed(found, pod, context)
    if not (pod_request.requests and context.rules.is_ours(pod)):
        return _not_ours(found, pod, context)
    if context.rules.scheduler_name not in ("", pod.spec.scheduler_name):
        found.state, found.summary = State.WAITING, f"It is left to {pod.spec.scheduler_name}, which knows no slices."
        found.notes.append(words.missed_webhook(f"hands device pods to {context.rules.scheduler_name}"))
    elif reserved := context.ledger.charges.get(pod.metadata.uid):
        found.state, found.node, found.summary = (
            State.FITS,
            reserved.node,
            f"Its cards on {reserved.node} are reserved.",
        )
        found.granted = list(granted(pod, reserved.allocations, context.ledger))
    else:
        found.state = State.WAITING
        found.notes += _missed_defaults(pod, context)
        yield from _explain_fit(
            found, as_written(pod, pod_request, written, context), pod_request, context, offered, gang
        )
    return found


def _blank(pod: Pod, context: ExplainContext) -> Explanation:
    warnings = list(lint_warnings(pod, context.vendors, context.rules))
    warnings += unmatched_selectors(pod, context.vendors, context.ledger)
    return Explanation(pod.metadata.namespace, pod.metadata.name, State.VALID, "It is valid.", warnings=warnings)


def _invalid(found: Explanation, error: HamiError) -> Explanation:
    unsaid = [warning for warning in found.warnings if warning.rpartition(": ")[2] not in str(error)]
    return replace(found, state=State.INVALID, summary=str(error), warnings=unsaid)


def _not_ours(found: Explanation, pod: Pod, context: ExplainContext) -> Explanation:
    fits = any(map(context.vendors.named_by, pod.containers)) and not context.rules.is_ours(pod)
    summary = f"It is left to the scheduler {pod.spec.scheduler_name}." if fits else "It asks for no device of HAMi's."
    return replace(found, state=State.NOT_OURS, summary=summary, node=pod.spec.node_name)


def _missed_defaults(pod: Pod, context: ExplainContext) -> Iterator[str]:
    again = edited(pod, [])
    try:
        admit(PodEdit(again), context.vendors, context.rules)
    except (ErrInvalidDeviceRequest, Forbidden) as error:
        yield words.missed_webhook(f"would have refused it ({error})")
        return
    if context.vendors.read_pod_request(again).requests != context.vendors.read_pod_request(pod).requests:
        yield words.missed_webhook("fills in defaults and rounds amounts")


def _explain_fit(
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
        if placement := (yield from what_if.place(pod_request)):
            found.state, found.node = State.FITS, placement.node
            found.summary = f"It fits now, for example on {placement.node}."
            found.granted = list(granted(pod, placement.allocations, context.ledger))
            found.quota = room.quota_lines(pod_request, context.ledger, [placement])
        # A gang that has members to spare can start without a pod that does not fit.
        if gang and not placement and len(gang.members) > gang.needed:
            gang = None
        if not placement:
            try:
                yield from _explain_refusal(found, pod_request, what_if, closed)
            finally:
                if gang:  # What lets one pod in is not enough.
                    found.remedies.clear()
        if gang:
            yield from explain_gang(found, pod, gang, context)
        elif not placement:
            yield from PodChanges(what_if, pod, pod_request).add_remedies(found.remedies)
    except OutOfTime:
        found.partial = True
        found.notes.append(_OUT_OF_TIME)
    found.remedies.sort(key=lambda remedy: remedy.cost)


class _RuledOut(NamedTuple):
    reason: str
    failure: str  # This says what is wrong with the node, after "the node".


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
) -> Steps[None]:
    ledger = what_if.ledger
    found.state = State.WAITING
    few = {0: "There is no node left to try.", 1: "It does not fit the only node that it may use."}
    found.summary = few.get(len(what_if.nodes), f"It fits none of {len(what_if.nodes):,} nodes.")
    for device_pool in dict.fromkeys(request.vendor.device_pool for request in pod_request.requests):
        if device_pool not in ledger.tables or not ledger.tables[device_pool].listed.any():
            found.notes.append(f"No node offers {device_pool} cards. Is their device plugin running?")
    found.obstacles = _obstacles(what_if.nodes, (yield from what_if.refusals(pod_request)))
    for why in sorted(set(closed.values())):
        names = sorted(name for name, its_why in closed.items() if its_why == why)
        found.obstacles.append(Obstacle(why.reason, f"the node {why.failure}", len(names), names[:_EXAMPLES]))
    but_for_quota = yield from room.least_over_quota(what_if, pod_request)
    found.quota = room.quota_lines(pod_request, ledger, [but_for_quota] if but_for_quota else [])
    if but_for_quota and room.exceeded(found.quota):
        found.summary = "There is room for it, but not in its namespace's quota."
        found.remedies.append(room.raise_quota(found.quota, but_for_quota.node, what_if.context.vendors))
    if len(what_if.nodes) < len(ledger.nodes):
        others = sorted(ledger.nodes.keys() - set(what_if.nodes))
        if elsewhere := (yield from WhatIf(what_if.context, others).place(pod_request)):
            ruled_out = closed.get(elsewhere.node)
            why_not = f"that node {ruled_out.failure}" if ruled_out else "kube-scheduler ruled that node out"
            found.notes.append(f"{elsewhere.node} has the cards for it, but {why_not}.")
    yield from _add_nearest_cards(found, pod_request, what_if, show=but_for_quota is None)


def _add_nearest_cards(found: Explanation, pod_request: PodRequest, what_if: WhatIf, *, show: bool) -> Steps[None]:
    """A pod's own cards and its remote ones are on different nodes, so only one kind can be waited for."""
    local = [request for request in pod_request.requests if not request.vendor.is_remote]
    remote = [request for request in pod_request.requests if request.vendor.is_remote]
    blocked = [requests for requests in (local, remote) if requests]
    if local and remote:
        for requests in (local, remote):
            if (yield from what_if.place(replace(pod_request, requests=tuple(requests)))):
                blocked.remove(requests)
    if not (blocked and what_if.nodes):
        return
    ledger, requests = what_if.ledger, blocked[0]
    fits = fit_contexts(what_if.ledger, pod_request, requests)
    nodes = yield from nearest_nodes(fits, list(ledger.nodes) if requests is remote else what_if.nodes, ledger)
    found.nearest = near_cards(fits, nodes, ledger) if show else []
    if nodes:
        # A request for a card, or for a percentage of one, has a size only on a particular card.
        for line in found.quota:
            line.asked = line.asked or quota_memory_on(fits, nodes[0], line.resource)
    over = room.exceeded(found.quota)
    for_quota = (yield from room.namespaces_largest(pod_request, ledger, by_memory=over[0].is_memory)) if over else []
    if len(blocked) == 1:
        found.remedies += yield from room.BlockingPods(what_if, pod_request, requests, for_quota).remedies(nodes)


def _obstacles(nodes: Sequence[str], refusals: Sequence[Refusal | None]) -> list[Obstacle]:
    groups: defaultdict[tuple[Reason, str], list[str]] = defaultdict(list)
    for refusal, names in nodes_by_refusal(nodes, refusals).items():
        for reason in refusal.reasons:
            groups[reason, refusal.detail or words.meaning(reason)] += names
    found = [Obstacle(*key, len(names), sorted(names)[:_EXAMPLES]) for key, names in groups.items()]
    return sorted(found, key=lambda each: (each.reason in (Reason.UNREGISTERED, Reason.TOO_FEW_CARDS), -each.nodes))
