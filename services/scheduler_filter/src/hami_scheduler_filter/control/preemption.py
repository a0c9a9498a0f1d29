"""Preemption by device. kube-scheduler never starts it for a pod that only an extender rejects, so the filter does."""

import asyncio
import logging
from collections.abc import Callable, Hashable
from typing import Literal

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.reservations import Reservations
from hami_scheduler_filter.control.scheduler import Scheduler
from hami_scheduler_filter.control.unschedulable import Waiter, digest_of
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.events import Events
from hami_sdk.kube.watch import Ref, Watch
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.gangs import Applicant
from hami_sdk.scheduling.preemption.occupants import DisruptionBudget, Exemptions, Occupant, Occupants
from hami_sdk.scheduling.preemption.planner import Plan, Planner
from hami_sdk.vendors.pod_request import PodRequest

Mode = Literal["off", "report", "evict"]
log = logging.getLogger(__name__)

_SECONDS_BETWEEN_PLANS = {"report": 30, "evict": 1}  # for one pod
_SECONDS_AFTER_A_REFUSED_EVICTION = 10
_SECONDS_BETWEEN_STEPS = 0.005


class Preemption:
    """Plans evictions for waiting pods, and reports the plans or carries them out."""

    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        reservations: Reservations,
        scheduler: Scheduler,
        events: Events,
        *,
        mode: Mode,
        exemptions: Exemptions,
        now: Callable[[], float],
    ) -> None:
        self._api, self._cache, self._reservations, self._waiting = api, cache, reservations, scheduler.waiting
        self._gangs, self._events, self.mode, self._exemptions, self._now = (
            scheduler.gangs,
            events,
            mode,
            exemptions,
            now,
        )
        self._is_placing, self._occupants = scheduler.is_placing, Occupants()
        self._planner = Planner(cache.ledger, self._occupants)
        path = path_of("poddisruptionbudgets", group="/apis/policy/v1")
        self.budgets = Watch(api, path, DisruptionBudget, self._put_budget, self._drop_budget)
        if mode != "off":
            cache.on_bound.append(self._put_occupant)
            cache.on_gone.append(lambda pod: self._occupants.drop(pod.uid))

    def is_due(self, waiter: Waiter) -> bool:
        """Whether a search for victims could find anything new."""
        return (
            waiter.planned_for != self._cache.generation
            and self._may_preempt(waiter.pod)
            and waiter.plan_after <= asyncio.get_running_loop().time()
            and waiter.pod.metadata.uid not in self._reservations.by_uid
        )

    async def consider(self, waiter: Waiter) -> None:
        pod, clock = waiter.pod, asyncio.get_running_loop().time
        shortlists = await self._shortlists(waiter)
        if not (self._is_placing() and pod.metadata.uid in self._cache.unbound and self.is_due(waiter)):
            return
        members = [m._replace(nodes=shortlists.get(m.uid, m.nodes)) for m in self._preemptors(waiter)]
        plan = self._planner.plan(members, pod.spec.priority, self._now()) if members else None
        for each in filter(None, [waiter, *map(self._waiting.by_uid.get, plan.placements if plan else ())]):
            each.plan, each.planned_for = plan, self._cache.generation
            each.plan_after = clock() + _SECONDS_BETWEEN_PLANS[self.mode]
        if plan is None or not plan.awaited:
            return
        if self.mode == "report":
            if plan.victims:
                self._events.normal(pod.metadata, "PreemptionPossible", f"{_describe(plan)} (--preemption=report)")
            return
        for uid, placement in plan.placements.items():
            preemptor = self._cache.unbound.get(uid, pod)
            self._reservations.hold(Ref.of(preemptor), placement).victims = plan.awaited
        try:
            await self._evict(plan, pod)
        except ApiError as error:
            for uid in plan.placements:
                self._reservations.release_unclaimed(uid)
            waiter.plan_after = clock() + _SECONDS_AFTER_A_REFUSED_EVICTION
            log.warning("evicting for %s: %s", pod.key, error)
            self._events.warning(pod.metadata, "PreemptionFailed", f"an eviction was refused (HTTP {error.status})")

    def amend(self, pod: Pod, pod_request: PodRequest, proposed: dict[str, set[str]]) -> dict[str, set[str]]:
        """Of the victims that kube-scheduler proposes on each node for its own reasons, those that free cards too."""
        if fitting := self._planner.fitting_without(pod_request, proposed):
            return {node: proposed[node] for node in fitting}
        if self.mode != "evict" or not self._may_preempt(pod):
            return {}
        applicant = Applicant(pod.metadata.uid, pod.metadata.name, pod_request, list(proposed))
        if applicant.uid in self._cache.ledger.charges:
            return {}
        plan = self._planner.plan([applicant], pod.spec.priority, self._now(), set[str]().union(*proposed.values()))
        if plan is None:
            return {}
        node = plan.placements[applicant.uid].node
        # kube-scheduler can delete only that node's pods, which would break a gang that reaches further.
        local = all(victim.node == node for victim in plan.victims)
        return {node: proposed[node] | {victim.uid for victim in plan.victims}} if local else {}

    def _preemptors(self, waiter: Waiter) -> list[Applicant]:
        """The pod and as much of its gang as must start with it; none if they are too few, or hold something."""
        alone = [self._waiting.applicant(waiter.pod, waiter.pod_request)], 1
        members, needed = self._gangs.members_to_place(waiter.pod) or alone
        ready = len(members) >= needed and not any(member.uid in self._cache.ledger.charges for member in members)
        return members[:needed] if ready else []

    async def _shortlists(self, waiter: Waiter) -> dict[str, list[str]]:
        """By UID. On a large cluster this is most of the work, so filter calls are answered in between."""
        members, alike, by_uid = self._preemptors(waiter), dict[Hashable, list[str]](), {}
        for uid, _, pod_request, nodes, *_ in members:
            if (key := (pod_request, digest_of(nodes))) not in alike:
                steps = self._planner.shortlist(pod_request, nodes, waiter.pod.spec.priority, self._now(), len(members))
                alike[key] = await _with_pauses(steps)
            by_uid[uid] = alike[key]
        return by_uid

    def _may_preempt(self, pod: Pod) -> bool:
        allowed = pod.spec.preemption_policy != "Never" and (self.mode == "report" or self.budgets.synced.is_set())
        return allowed and self._occupants.any_below(pod.spec.priority)

    async def _evict(self, plan: Plan, preemptor: Pod) -> None:
        """Nobody is evicted unless a dry run has passed for all."""
        for options in ({"dryRun": ["All"]}, {}):
            outcomes = await asyncio.gather(
                *(self._evict_one(v, options) for v in plan.victims), return_exceptions=True
            )
            for error in filter(None, outcomes):
                raise error
        for victim in plan.victims:
            victim.leaves_by = victim.leaves_by or self._now()  # so that no other plan counts it before the watch tells
            message = f"evicted to free its devices for a pod of priority {preemptor.spec.priority}"
            self._events.warning(Ref(victim.namespace, victim.name, victim.uid), "Preempted", message)
        if plan.victims:
            log.info("evicted %s for %s", [f"{v.namespace}/{v.name}" for v in plan.victims], preemptor.key)
            self._events.normal(preemptor.metadata, "Preempting", _describe(plan))

    async def _evict_one(self, victim: Occupant, options: dict[str, list[str]]) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": victim.name},
            "deleteOptions": {"preconditions": {"uid": victim.uid}, **options},
        }
        try:
            await self._api.call("POST", f"{path_of('pods', victim.namespace, victim.name)}/eviction", eviction)
        except ApiError as error:
            if error.status != 404:
                raise

    def _put_occupant(self, pod: Pod) -> None:
        if pod.metadata.uid in self._cache.ledger.charges or gang_of(pod):
            self._occupants.put(Occupant.of(pod, self._exemptions))

    def _put_budget(self, budget: DisruptionBudget) -> None:
        self._occupants.budgets.setdefault(budget.metadata.namespace, {})[budget.metadata.name] = budget
        self._cache.reconsider_waiting_pods()

    def _drop_budget(self, budget: Ref) -> None:
        del self._occupants.budgets[budget.namespace][budget.name]
        if not self._occupants.budgets[budget.namespace]:
            del self._occupants.budgets[budget.namespace]
        self._cache.reconsider_waiting_pods()


async def _with_pauses(steps: Steps[list[str]]) -> list[str]:
    try:
        while True:
            next(steps)
            await asyncio.sleep(_SECONDS_BETWEEN_STEPS)
    except StopIteration as end:
        return list(end.value)


def _describe(plan: Plan) -> str:
    """It names no victim: the preemptor's owner reads it."""
    nodes = ", ".join(sorted({placement.node for placement in plan.placements.values()})[:10])
    highest = max(victim.priority for victim in plan.victims)
    return f"it fits on {nodes} once {len(plan.victims)} pods of priority {highest} or lower are evicted"
