"""Preemption by device. kube-scheduler never starts it for a pod that only an extender rejects, so the filter does."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Literal

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.nominees import Nominees
from hami_scheduler_filter.control.plan_runner import PlanRunner, nodes_of
from hami_scheduler_filter.control.postponed_proposals import PostponedProposals
from hami_scheduler_filter.control.searcher import Searcher
from hami_sdk.kube.events import Events
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.model.steps import Steps, only_while
from hami_sdk.scheduling import preemptors
from hami_sdk.scheduling.actions import preempt
from hami_sdk.scheduling.assemble import lane_of
from hami_sdk.scheduling.queue import NEVER, QueuedPod, group_of
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.victims.planner import PreemptionPlan
from hami_sdk.vendors.pod_request import PodRequest

Mode = Literal["off", "report", "evict"]

_MAX_PLANS_PER_ROUND = {"report": 1, "evict": 4}
_MAX_PLANS_AT_ONCE = 8  # This many are being made or carried out, and one namespace may have half of them.
_SECONDS_BETWEEN_PLANS = {"report": 30, "evict": 1}  # These are for one pod.
_SECONDS_WHILE_AVOIDING = 30
_SECONDS_BEHIND_AN_ALTERNATIVE = 5
_SECONDS_FOR_A_PROPOSAL = 0.7  # The chart's kube-scheduler waits 1 s for an answer.


class Preemption:
    """Runs the preempt action for waiting pods, and reports its plans or has them carried out."""

    def __init__(
        self,
        cache: ClusterCache,
        state: SchedulingState,
        *,
        runner: PlanRunner,
        searcher: Searcher,
        nominees: Nominees,
        events: Events,
        mode: Mode,
        budgets_are_synced: Callable[[], bool],
        is_placing: Callable[[], bool],
        unix_now: Callable[[], float],
    ) -> None:
        self.mode = mode
        self._cache, self._state, self._runner, self._searcher, self._events = cache, state, runner, searcher, events
        self._budgets_are_synced, self._is_placing, self._unix_now = budgets_are_synced, is_placing, unix_now
        self._under_way: dict[str, str] = {}  # The key of each plan's search maps to its namespace.
        self._started: asyncio.Queue[tuple[str, QueuedPod, asyncio.Future[PreemptionPlan | None]]] = asyncio.Queue()
        self._nominees, self.postponed = nominees, PostponedProposals(state)
        # Each of these is asked before victims are searched for, and returns True if it will make the room instead.
        self.alternatives: list[Callable[[QueuedPod], Steps[bool]]] = []
        self.may_yet_reclaim: Callable[[QueuedPod], bool] = lambda _: False  # Such a pod spares its own queue for now.
        cache.on_bound.append(self._plan_for_nominees)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._finish(*await self._started.get()))

    def start_plans(self, in_order: list[QueuedPod]) -> None:
        """Nobody waits for a plan, so one that takes long holds up only its own namespace."""
        if self.mode == "off" or not self._is_placing():
            return
        plans_left = min(_MAX_PLANS_PER_ROUND[self.mode], _MAX_PLANS_AT_ONCE - len(self._under_way))
        for queued in in_order:
            if plans_left <= 0:
                return
            if self._is_due(queued) and self._start_plan(queued):
                plans_left -= 1

    def _is_due(self, queued: QueuedPod) -> bool:
        if self.mode == "evict" and not self._budgets_are_synced():
            return False
        is_worth_planning = preempt.is_worth_planning(self._state, queued, loop_time())
        return is_worth_planning and queued.uid in self._cache.unbound and not self.may_yet_reclaim(queued)

    def _start_plan(self, queued: QueuedPod) -> bool:
        gang, namespace = self._state.gangs.by_member.get(queued.uid), queued.pod.metadata.namespace
        # Gangs take turns, because each one's draft would make the others' plans fail.
        key, lane = (gang.key, lane_of(gang, if_small="small gangs that preempt")) if gang else (queued.uid, namespace)
        has_had_its_half = list(self._under_way.values()).count(namespace) >= _MAX_PLANS_AT_ONCE // 2
        if key in self._under_way or key in self._state.searches or has_had_its_half:
            return False
        self._under_way[key] = namespace
        self._started.put_nowait((key, queued, self._searcher.start(key, lane, self._plan(queued))))
        return True

    def _plan(self, queued: QueuedPod) -> Steps[PreemptionPlan | None]:
        if not (self._is_placing() and self._is_due(queued)):  # Either may have changed while it waited in its lane.
            return None
        if (yield from self._has_alternative(queued)):
            return None
        state, generation, began = self._state, self._state.preemption_generation, self._state.searches.now
        reserve = self.mode == "evict" or queued.is_nominee(began)
        plan = yield from preemptors.preempt_for(state, queued, self._unix_now(), reserve=reserve)
        gang = state.gangs.by_member.get(queued.uid)
        together = gang.pending if gang and state.gangs.needed(gang, queued.pod) > 1 else [queued.uid]
        # A plan's own draft may have advanced the generation. Only a search that failed can have missed a change.
        tried_at = state.preemption_generation if plan else generation
        now, pause = loop_time(), _SECONDS_BETWEEN_PLANS[self.mode]
        if not plan and any(state.preemptions.nodes_to_avoid(uid, now, with_stuck_pods=False) for uid in together):
            tried_at, pause = NEVER, _SECONDS_WHILE_AVOIDING  # Those nodes open again with no change in the cluster.
        if not plan and queued.is_nominee(began):
            tried_at, pause = NEVER, 0
        state.queue.note_preemption_plan(together, plan, tried_at, now + pause)
        return plan

    def _has_alternative(self, queued: QueuedPod) -> Steps[bool]:
        # kube-scheduler is evicting for a nominee already.
        for alternative in () if queued.is_nominee(loop_time()) else self.alternatives:
            if (yield from alternative(queued)):
                gang = self._state.gangs.by_member.get(queued.uid)
                retry_at = loop_time() + _SECONDS_BEHIND_AN_ALTERNATIVE
                self._state.queue.note_preemption_plan(gang.pending if gang else [queued.uid], None, NEVER, retry_at)
                return True
        return False

    async def _finish(self, key: str, queued: QueuedPod, planning: asyncio.Future[PreemptionPlan | None]) -> None:
        try:
            plan = await planning
            if plan and plan.victims and self.mode == "evict":
                await self._carry_out(plan, queued.pod)
            elif plan and plan.victims:
                message = f"{_describe(plan)} (--preemption=report)"
                self._events.normal(queued.pod.metadata, "PreemptionPossible", message)
        finally:
            del self._under_way[key]
            queued.tried_at = NEVER  # A filter call during the search was told that the pod would be tried again.

    async def _carry_out(self, plan: PreemptionPlan, pod: Pod) -> None:
        if await self._runner.evict_victims(plan, pod):
            for victim in plan.victims:
                message = f"evicted to free its devices for a pod of priority {pod.spec.priority}"
                self._events.warning(Ref(victim.namespace, victim.name, victim.uid), "Preempted", message)
            self._events.normal(pod.metadata, "Preempting", _describe(plan))

    async def amend_proposal(
        self, pod: Pod, pod_request: PodRequest, proposed: preempt.Proposal
    ) -> dict[str, set[str]]:
        """kube-scheduler proposes victims on each node for its own reasons. Returns the sets that free cards too."""
        state, uid = self._state, pod.metadata.uid
        if self._cache.has_ended(uid):
            return {}
        if not (allowed := preempt.within_own_queue(state, pod, proposed)):
            if self.mode == "evict":  # Pods of its own queue may do, which kube-scheduler does not know to prefer.
                self._queue_for_own_plan(pod, pod_request, proposed)
            return {}
        if not (proposed := self.postponed.leave_out_planned_nodes(pod, allowed)):
            return {}
        gang = state.gangs.by_member.get(uid)
        needs_others = gang is not None and uid in gang.pending and state.gangs.needed(gang, pod) > 1
        if needs_others and self._takes_over_for_gang(pod, pod_request, proposed):
            return {}
        if needs_others and state.preemptions.is_backing_off(uid, loop_time()):
            return {}
        deadline, fitting = loop_time() + _SECONDS_FOR_A_PROPOSAL, list[str]()
        steps = only_while(lambda: loop_time() < deadline, self._amend(pod, pod_request, proposed, fitting))
        agreed = await self._searcher.run_alone(steps) or {node: proposed[node] for node in fitting}
        if agreed and needs_others and uid in state.gangs.by_member:  # Nothing holds the room of the other members.
            state.preemptions.note_plan(uid, None, loop_time())
        elif agreed and not needs_others and self.mode != "off" and uid not in self._cache.bound:
            self._cache.track(pod)  # kube-scheduler may have heard of the pod before our watch has.
            self._nominees.add(pod, pod_request, list(agreed))
        return agreed

    def _plan_for_nominees(self, bound: Pod) -> None:
        """The next round would be too late, because a victim's replacement is created at once."""
        if bound.metadata.deletion_timestamp:
            self.start_plans(self._nominees.without_reservation())

    def _takes_over_for_gang(self, pod: Pod, pod_request: PodRequest, proposed: preempt.Proposal) -> bool:
        """kube-scheduler evicts for one member at a time, and others take the room before the last has it.

        So where we can, we queue the member for a plan of our own, which holds the room of the whole gang.
        """
        state, uid = self._state, pod.metadata.uid
        member = state.pending_pod(uid, pod, pod_request, list(proposed))
        if not (self.mode == "evict" and preempt.planner_could_do_the_same(state, member, proposed)):
            return False
        self._queue_for_own_plan(pod, pod_request, proposed)
        return True

    def _queue_for_own_plan(self, pod: Pod, pod_request: PodRequest, nodes: Iterable[str]) -> None:
        state, uid = self._state, pod.metadata.uid
        if uid in self._cache.bound or not pod_request.requests:
            return
        self._cache.track(pod)  # kube-scheduler may have heard of the pod before our watch has.
        offered = state.queue.by_uid[uid].nodes if uid in state.queue.by_uid else ()
        nodes = sorted({*offered, *nodes})
        if gang_of(pod):
            state.gangs.queue_member(uid, pod, pod_request, nodes)
        else:
            state.queue.add(uid, pod, pod_request, nodes, group_of(pod, pod_request, state.read_constraints(pod)))
        queued = state.queue.by_uid[uid]
        queued.preemption_tried_at, queued.waiting_since = NEVER, min(queued.waiting_since, loop_time())

    def _amend(
        self, pod: Pod, pod_request: PodRequest, proposed: preempt.Proposal, fitting: list[str]
    ) -> Steps[dict[str, set[str]]]:
        state = self._state
        preemptor = state.pending_pod(pod.metadata.uid, pod, pod_request, list(proposed))
        if not (yield from preempt.could_start(state, pod)):
            return {}
        if not (yield from preempt.gang_has_plan(state, pod, proposed, self._unix_now())):
            return {}
        yield from preempt.nodes_with_cards_freed(state, preemptor, proposed, fitting)
        may_evict = self.mode == "evict" and self._budgets_are_synced() and preempt.may_preempt(state.running_pods, pod)
        if fitting or not may_evict:
            return {}
        return (yield from preempt.extend_proposal(state, preemptor, pod.spec.priority, proposed, self._unix_now()))


def _describe(plan: PreemptionPlan) -> str:
    """The text names no victim, because the preemptor's owner reads it."""
    highest = max(victim.priority for victim in plan.victims)
    return f"it fits on {nodes_of(plan)} once {len(plan.victims)} pods of priority {highest} or lower are evicted"
