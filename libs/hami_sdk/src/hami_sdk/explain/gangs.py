"""Whether a pod's whole gang fits, whether it ever could, and what would let it start."""

from collections.abc import Iterator, Sequence

import numpy as np

from hami_sdk.engine.ledger.ledger import NOT_READY, Ledger
from hami_sdk.engine.ledger.nodes import NO_DOMAIN
from hami_sdk.engine.ledger.quota import min_quota_usage
from hami_sdk.explain import room
from hami_sdk.explain.changes import PodChanges
from hami_sdk.explain.findings import Edit, Explanation, Remedy, State
from hami_sdk.explain.gang_request import GangRequest
from hami_sdk.explain.gang_what_if import MAX_PODS_IN_A_TRIAL, MAX_SHARES_IN_A_TRIAL, GangWhatIf, Outcome
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.explain.words import counted
from hami_sdk.model.objects import Pod, Toleration
from hami_sdk.model.pod_keys import POD_GROUP, POD_GROUP_SIZE
from hami_sdk.model.steps import OutOfTime, Steps
from hami_sdk.scheduling.members import ties_of
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.room import Room

_COST_OF_RESHAPING = 0.2  # A job seldom runs with fewer pods as easily as with less memory.
_PASSING_TAINTS = tuple(
    Toleration(f"node.kubernetes.io/{word}", "Exists") for word in ("unschedulable", "not-ready", "unreachable")
)
_ESTIMATE = (
    "The gang is too large to plan for an explanation. These figures come from counting the room on each node, so "
    "somewhat less may fit."
)


def explain_gang(found: Explanation, pod: Pod, gang: GangRequest, context: ExplainContext) -> Steps[None]:
    """`found` has the verdict on the pod alone, and no remedies."""
    fits_alone = found.state is State.FITS
    granted, node, found.granted, found.node = found.granted, found.node, [], ""
    if fits_alone:
        found.state = State.WAITING if gang.exists else State.VALID
        found.summary = f"It would fit alone, but whether gang {gang.key} fits is not known."
    first, missing = gang.members[0], max(gang.needed - len(gang.members), 0)
    members = [*gang.members, *(first._replace(uid=f"missing {number}") for number in range(missing))]
    what_if = GangWhatIf(context, (yield from _without_dead_nodes(context.ledger, members)), gang.needed)
    outcome = yield from what_if.trial(what_if.members, gang.needed)
    if what_if.is_estimate:
        found.partial = True
        found.notes.append(_ESTIMATE)

    if outcome.placements and missing and gang.exists:
        found.summary = f"It would fit alone, but gang {gang.key} lacks {counted(missing, 'pod')} of its {gang.size:,}."
        found.remedies.append(Remedy("change", f"create {counted(missing, 'more pod')} like it in the gang", node, 0))
        found.remedies += yield from _smaller_gang(what_if, pod, gang, len(gang.members))
        return
    if missing:
        found.notes.append(f"The {counted(missing, 'other pod')} of the gang are taken to be like this one.")
    if outcome.placements:
        found.state, found.granted, found.node = State.FITS, granted, node
        found.summary = f"Its gang {gang.key} fits now, with all {gang.needed:,} of the device pods that it needs."
        found.quota = room.quota_lines(first.pod_request, context.ledger, outcome.placements)
        return

    found.state = State.WAITING
    if fits_alone:
        found.summary = (
            f"It would fit alone, but gang {gang.key} needs {gang.needed:,} pods together, and at most "
            f"{outcome.fitting:,} would fit now."
        )
    if never := (yield from _why_never(context.ledger, members, gang.needed)):
        found.state = State.WAITING if gang.exists else State.INVALID
        found.summary = f"Its gang {gang.key} can never start: {never}."
    yield from _add_remedies(found, pod, gang, what_if, outcome, may_wait=not never)


def _without_dead_nodes(ledger: Ledger, members: Sequence[PendingPod]) -> Steps[Sequence[PendingPod]]:
    """The planner knows cordons and taints, but a node may be down before it is tainted."""
    out_of_service = (ledger.by_row[row] for row in np.flatnonzero(~ledger.in_service).tolist())
    if not (dead := {node.name for node in out_of_service if node.out_of_service == NOT_READY}):
        return members
    narrowed: dict[int, list[str]] = {}  # Members mostly share one list of nodes.
    for member in members:
        if id(member.nodes) not in narrowed:
            narrowed[id(member.nodes)] = [name for name in member.nodes if name not in dead]
            yield
    return [member._replace(nodes=narrowed[id(member.nodes)]) for member in members]


def _why_never(ledger: Ledger, members: Sequence[PendingPod], needed: int) -> Steps[str]:
    """Uses only upper bounds, so a gang that it condemns cannot start. Cordoned and dead nodes count as coming back."""
    yield
    all_nodes = list(ledger.nodes)
    rules = {member.constraints.node_rules for member in members}
    lenient = {each: each._replace(tolerations=(*each.tolerations, *_PASSING_TAINTS)) for each in rules}
    anywhere = []
    for member in members:
        constraints = member.constraints._replace(node_rules=lenient[member.constraints.node_rules])
        anywhere.append(member._replace(nodes=all_nodes, constraints=constraints))
        yield
    ties = yield from ties_of(ledger, anywhere)
    empty = Room(ledger, anywhere, as_if_empty=True)
    most, where = empty.in_all(), "these nodes"
    for tie in (tie for tie in ties if len(tie.uids) == len(members)):
        in_one_domain = int(empty.by_domain(tie.topology_key)[0][NO_DOMAIN + 1 :].max(initial=0))
        if in_one_domain < most:
            most, where = in_one_domain, f"the nodes of any one {tie.topology_key}"
    if most < needed:
        return f"it needs {needed:,} pods together, and even with no other pods {where} could hold only {most:,}"
    return (yield from _over_whole_quota(ledger, members, needed))


def _over_whole_quota(ledger: Ledger, members: Sequence[PendingPod], needed: int) -> Steps[str]:
    scope = members[0].pod_request.scope
    if any(member.pod_request.scope != scope for member in members):  # Different quotas may cover them.
        return ""
    for vendor in dict.fromkeys(request.vendor for request in members[0].pod_request.requests):
        usages = []
        for member in members:
            usages.append(min_quota_usage(member.pod_request, vendor))
            yield
        for limit in ledger.quotas.limits(scope.namespace, vendor, scope):
            least = sum(sorted(limit.amount_of(each.memory, each.cores, each.slots) for each in usages)[:needed])
            if least > limit.hard:
                unit = " MiB" if limit.is_memory else ""
                return f"it needs {least:,}{unit} of {limit.resource}, and quota {limit.quota} allows {limit.hard:,}"
    return ""


def _add_remedies(
    found: Explanation, pod: Pod, gang: GangRequest, what_if: GangWhatIf, outcome: Outcome, *, may_wait: bool
) -> Steps[None]:
    pod_request, ledger = what_if.pod_request, what_if.ledger
    if but_for_quota := (yield from room.least_over_quota(what_if, pod_request)):
        found.quota = room.quota_lines(pod_request, ledger, what_if.placed_with(but_for_quota))
        if room.exceeded(found.quota):
            found.remedies.append(room.raise_quota(found.quota, but_for_quota.node, what_if.context.vendors))
    found.remedies += yield from _smaller_gang(what_if, pod, gang, min(outcome.fitting, len(gang.members)))
    whom = "each pod of the gang" if what_if.alike == len(what_if.members) else "each pod of the gang like this one"
    yield from PodChanges(what_if, pod, pod_request, whom).add_remedies(found.remedies)
    if may_wait:
        yield from _add_wait(found, gang, what_if)


def _smaller_gang(what_if: GangWhatIf, pod: Pod, gang: GangRequest, at_most: int) -> Steps[list[Remedy]]:
    """Returns the remedy of the largest size that fits, if any does."""
    fits, too_many, node = 0, min(at_most + 1, gang.needed), ""
    needed = too_many - 1  # The bound is mostly exact, so it is tried first.
    while too_many - fits > 1:
        if placements := (yield from what_if.trial(what_if.members[: len(gang.members)], needed)).placements:
            fits, node = needed, placements[0].node
        else:
            too_many = needed
        needed = (fits + too_many) // 2
    if not fits:
        return []
    size, stated = gang.size - gang.needed + fits, pod.metadata.annotations.get(POD_GROUP_SIZE, "")
    is_stated = stated.strip() == str(gang.size)  # Otherwise a PodGroup gives the size.
    edits = [Edit("annotation", "", POD_GROUP_SIZE, stated, str(size))] if is_stated else []
    cost = _COST_OF_RESHAPING + 1 - size / gang.size
    return [Remedy("change", f"lower the gang's size from {gang.size:,} to {size:,}", node, cost, edits)]


def _add_wait(found: Explanation, gang: GangRequest, what_if: GangWhatIf) -> Steps[None]:
    """Finds pods whose end is enough, and then leaves out ever smaller runs of them, until each is needed."""
    ledger, over = what_if.ledger, room.exceeded(found.quota)
    for_quota = (
        (yield from room.namespaces_largest(what_if.pod_request, ledger, by_memory=over[0].is_memory)) if over else []
    )
    yield
    gone = _few_enough(ledger, gang, [*for_quota, *_pods_in_the_way(ledger, what_if.members)])
    if not (gone and (placements := (yield from what_if.trial(what_if.members, gang.needed, gone=gone)).placements)):
        return
    try:
        length = len(gone)
        while length > 1:
            length = (length + 1) // 2
            for start in reversed(range(0, len(gone), length)):
                rest = gone[:start] + gone[start + length :]
                if rest and (outcome := (yield from what_if.trial(what_if.members, gang.needed, gone=rest))).placements:
                    gone, placements = rest, outcome.placements
    except OutOfTime:  # The pods found so far are enough.
        found.remedies += room.wait_for(ledger, gone, placements[0].node)
        raise
    found.remedies += room.wait_for(ledger, gone, placements[0].node)


def _pods_in_the_way(ledger: Ledger, members: Sequence[PendingPod]) -> Iterator[str]:
    """Yields UIDs node by node. The nodes that would gain the most members for each pod that ends come first."""
    gain = Room(ledger, members, as_if_empty=True).by_row() - Room(ledger, members).by_row()
    pods_on = {row: ledger.charges_on.get(ledger.by_row[row].name, {}) for row in np.flatnonzero(gain > 0).tolist()}
    for row in sorted(pods_on, key=lambda row: len(pods_on[row]) / gain[row])[:MAX_PODS_IN_A_TRIAL]:
        charges = pods_on[row]
        yield from sorted(charges, key=lambda uid: -sum(each.usage.memory for each in charges[uid].allocations))


def _few_enough(ledger: Ledger, gang: GangRequest, uids: Sequence[str]) -> list[str]:
    """Returns the first of those pods, as many as a trial can take, without the gang's own."""
    chosen: list[str] = []
    shares = 0
    for uid in dict.fromkeys(uids):
        _, _, charge, info = ledger.booking_of(uid)
        if charge is None or (info and f"{info.namespace}/{dict(info.labels).get(POD_GROUP)}" == gang.key):
            continue
        shares += len(charge.allocations)
        if len(chosen) == MAX_PODS_IN_A_TRIAL or shares > MAX_SHARES_IN_A_TRIAL:
            break
        chosen.append(uid)
    return chosen
