"""The reclaim action: which pods of other queues would have to be evicted for a waiting pod or gang."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from hami_sdk.engine.ledger.charge import usage_by_card
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.ledger.holdings import CardModel, Parts
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.fairness.fair_shares import FairShares
from hami_sdk.scheduling.fairness.policy import Fairness
from hami_sdk.scheduling.fairness.reclaim_rule import Donors, Entitlement, ReclaimRule
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.queue import ReclaimDelay
from hami_sdk.scheduling.victims.planner import PreemptionPlan, VictimPlanner
from hami_sdk.vendors.pod_request import PodRequest

# Priority does not count between queues, but the classes that Kubernetes keeps for its own pods lie above this.
ABOVE_ANY_USERS_PRIORITY = 1_000_000_001


class Patience(NamedTuple):
    """How many seconds a pod waits for others to end by themselves, before any is evicted for it."""

    least: float = 0
    most: float = 0  # Between the two, it waits until it has lost as many card-seconds as its victims would.


_FOR_A_GUARANTEE, _FOR_A_FAIR_SHARE = Patience(60, 300), Patience(300, 3600)


class Reclaim(NamedTuple):
    """The outcome of one search."""

    plan: PreemptionPlan | None
    is_for_guarantee: bool = False
    delay: ReclaimDelay | None = None


def may_reclaim(fairness: Fairness, pod: Pod) -> bool:
    return pod.spec.preemption_policy != "Never" and bool(fairness.queue_of(pod.metadata.namespace))


def entitlement(shares: FairShares, pod_requests: Sequence[PodRequest], needed: int) -> Entitlement:
    """Returns what the queue may claim for `needed` of those pods, of which it takes the smallest."""
    sizes: dict[CardModel, list[int]] = {}
    for pod_request, count in Counter(pod_requests).items():
        for model, parts in shares.fairness.request_of(pod_request).parts.items():
            sizes.setdefault(model, []).extend([parts] * count)
    asked = {model: sum(sorted(each)[:needed]) for model, each in sizes.items()}
    return Entitlement(shares, pod_requests[0].scope.namespace, asked)


def patience_of(fairness: Fairness, claim: Entitlement, unix_now: float) -> Patience:
    """Freed cards go to the queue first. It has no patience unless they come fast enough to give it its due."""
    patience = _FOR_A_GUARANTEE if claim.has_guarantee else _FOR_A_FAIR_SHARE
    lacking = max(max(claim.lacking([claim.leaf], model), parts) for model, parts in claim.asked.items())
    is_served_soon = fairness.turnover.parts_per_second(claim.asked, unix_now) * patience.least >= lacking
    return patience if is_served_soon else Patience()


def plan_reclaim(
    planner: VictimPlanner,
    draft: Draft,
    members: Sequence[PendingPod],
    needed: int,
    *,
    claim: Entitlement,
    waited: float,
    shares_now: Callable[[], Steps[FairShares]],
    unix_now: float,
) -> Steps[Reclaim]:
    """Plans room for `needed` of the members, which must hold nothing. A plan is left booked in the draft."""
    if not (to_try := claim.donors_to_try()):
        return Reclaim(None)
    patience, delay = patience_of(claim.shares.fairness, claim, unix_now), None
    if waited < patience.least:
        return Reclaim(None, delay=ReclaimDelay.TURNOVER)
    if patience.least and claim.has_guarantee:
        # A donor that falls below its fair share soon gets it back, so the victims may come from any borrower.
        to_try.remove(Donors.KEEPING_THEIR_FAIR_SHARE)
    for donors in to_try:
        rule = ReclaimRule(claim, donors, planner.running_pods, unix_now)
        if not rule.has_donors():
            continue
        plan = yield from planner.plan(draft, members, needed, ABOVE_ANY_USERS_PRIORITY, unix_now, rule=rule)
        if rule.young_pods and not claim.has_guarantee:  # A guarantee goes on to take young pods too.
            delay = ReclaimDelay.MIN_RUNTIME
        if plan and waited < patience.most and _seconds_to_make_up_for(planner, plan, unix_now) > waited:
            yield from draft.discard()
            return Reclaim(None, delay=ReclaimDelay.TURNOVER)
        if plan and (exact := _judge_again(planner, (yield from shares_now()), plan, donors, unix_now)):
            return Reclaim(plan, exact.has_guarantee)
        yield from draft.discard()
    return Reclaim(None, delay=delay)


def _seconds_to_make_up_for(planner: VictimPlanner, plan: PreemptionPlan, unix_now: float) -> float:
    """Returns how long the plan's pods would have to run to do as much work as the victims lose."""
    lost = sum(
        max(unix_now - victim.running_since, 0) * parts
        for victim in plan.victims
        for _, parts in planner.running_pods.parts(victim)
    )
    return lost / max(_parts_placed(planner, plan).total(), 1)


def _parts_placed(planner: VictimPlanner, plan: PreemptionPlan) -> Parts:
    parts = Parts()
    for placement in plan.placements.values():
        if node := planner.ledger.nodes.get(placement.node):
            parts.update(node.parts_held(usage_by_card(placement.allocations)))
    return parts


def _judge_again(
    planner: VictimPlanner, shares: FairShares, plan: PreemptionPlan, donors: Donors, unix_now: float
) -> Entitlement | None:
    """The shares may have changed during the search, and the pods may hold more than was reckoned. None refuses."""
    namespace = plan.preemptors[0].pod_request.scope.namespace
    claim = Entitlement(shares, namespace, _on_each_model(shares, _parts_placed(planner, plan)))
    if not claim.donors_to_try():
        return None
    return claim if ReclaimRule(claim, donors, planner.running_pods, unix_now).allows(plan.victims) else None


def _on_each_model(shares: FairShares, parts: Parts) -> Mapping[CardModel, int]:
    """A victim may hold another model of the same group, if it goes for the sake of its CPU or of a limit."""
    groups = {shares.group_of[model] for model in parts if model in shares.group_of}
    return {model: parts.total() for group in groups for model in group}
