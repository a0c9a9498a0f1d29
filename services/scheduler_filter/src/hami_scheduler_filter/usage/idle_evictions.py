"""Gives the room of pods that are past their idle limit to the pods that wait for it."""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime

from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.plan_runner import PlanRunner, nodes_of
from hami_scheduler_filter.control.searcher import Searcher
from hami_scheduler_filter.usage.device_pods import DevicePods, workload_of
from hami_scheduler_filter.usage.idle_pods import IdlePods
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.kube.events import Events
from hami_sdk.model.steps import Steps, only_while
from hami_sdk.scheduling.actions.preempt import may_be_planned_for
from hami_sdk.scheduling.actions.reclaim import ABOVE_ANY_USERS_PRIORITY
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.preemptors import reserve_in_place_of_victims
from hami_sdk.scheduling.queue import NEVER, QueuedPod
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.turns import in_line
from hami_sdk.scheduling.victims.planner import PreemptionPlan

_SECONDS_BETWEEN_ROUNDS = 1
_REST_PER_SECOND_OF_WORK = 9
_SECONDS_UNTIL_TRIED_AGAIN = 15  # A report may have been too old, which no generation shows.
_SECONDS_TO_REPLACE_A_POD = 900
_SECONDS_AN_EVICTION_IS_REMEMBERED = 7 * 86400


class IdleEvictions:
    """Priority plays no part: any pod that would fit takes the room, in the order of the queue."""

    def __init__(
        self,
        state: SchedulingState,
        idle_pods: IdlePods,
        pods: DevicePods,
        *,
        runner: PlanRunner,
        searcher: Searcher,
        events: Events,
        may_evict: Callable[[], bool],
        unix_now: Callable[[], float],
    ) -> None:
        self._state, self._idle_pods, self._pods = state, idle_pods, pods
        self._runner, self._searcher, self._events = runner, searcher, events
        self._may_evict, self._unix_now = may_evict, unix_now
        self.evictions: Counter[str] = Counter()  # The key is the namespace.
        self._tried: dict[str, tuple[tuple[int, int], float]] = {}  # Each pod has the generations and time of its try.
        self._evicted_at: dict[tuple[str, str], float] = {}  # The key is a namespace and a workload.
        self._planned: asyncio.Queue[tuple[QueuedPod, PreemptionPlan]] = asyncio.Queue()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._plan_forever())
            while True:
                tasks.create_task(self._carry_out(*await self._planned.get()))

    async def _plan_forever(self) -> None:
        took = 0.0
        while True:
            await asyncio.sleep(max(_SECONDS_BETWEEN_ROUNDS, _REST_PER_SECOND_OF_WORK * took))
            began = loop_time()
            if self._idle_pods.by_node and self._state.queue.by_uid:
                await self._searcher.run_alone(only_while(self._may_evict, self._round()))
            took = loop_time() - began

    def _round(self) -> Steps[None]:
        self._tried = {uid: tried for uid, tried in self._tried.items() if uid in self._state.queue.by_uid}
        for queued in (yield from in_line(self._state, self._is_due)):
            if self._is_due(queued):
                yield from self.make_room(queued)
            yield

    def _is_due(self, queued: QueuedPod) -> bool:
        generations, tried_at = self._tried.get(queued.uid, (None, 0))
        return generations != self._generations() or loop_time() - tried_at >= _SECONDS_UNTIL_TRIED_AGAIN

    def _generations(self) -> tuple[int, int]:
        return self._state.preemption_generation, self._idle_pods.generation

    def make_room(self, queued: QueuedPod) -> Steps[bool]:
        """Returns True if idle pods will be evicted for the pod. Preemption and reclaim ask this before they evict."""
        state = self._state
        if not (self._idle_pods.by_node and self._may_evict() and state.queue.by_uid.get(queued.uid) is queued):
            return False
        if not may_be_planned_for(state, queued, loop_time()) or self._replaces_an_idle_pod(queued):
            return False
        self._tried[queued.uid] = self._generations(), loop_time()
        plan = yield from reserve_in_place_of_victims(state, queued, self._search, reserve=True)
        if plan and plan.victims:
            self._planned.put_nowait((queued, plan))
        return bool(plan and plan.awaited)

    def _search(self, draft: Draft, members: Sequence[PendingPod], needed: int) -> Steps[PreemptionPlan | None]:
        planner, idle_pods = self._state.victim_planner, self._idle_pods
        # Victims give back CPU and memory too, so nodes that kube-scheduler has not offered may do. Some members of
        # a gang may fit where nobody idles.
        nodes = list(idle_pods.by_node if needed == 1 else self._state.ledger.nodes)
        members = [member._replace(nodes=nodes) for member in members]
        plan = yield from planner.plan(
            draft, members, needed, ABOVE_ANY_USERS_PRIORITY, self._unix_now(), rule=idle_pods
        )
        # A pod that fits with no eviction is not this action's concern.
        if plan and plan.victims and idle_pods.allows(plan.victims):
            return plan
        yield from draft.discard()
        return None

    def _replaces_an_idle_pod(self, queued: QueuedPod) -> bool:
        """A controller replaces an evicted pod at once. If that pod could evict too, idle pods would take turns."""
        meta = queued.pod.metadata
        evicted_at = self._evicted_at.get((meta.namespace, workload_of(meta))) if meta.controller else None
        created = datetime.fromisoformat(meta.creation_timestamp).timestamp() if meta.creation_timestamp else 0
        return evicted_at is not None and created <= evicted_at + _SECONDS_TO_REPLACE_A_POD

    async def _carry_out(self, queued: QueuedPod, plan: PreemptionPlan) -> None:
        now = self._unix_now()
        victims = [self._pods.by_uid[each.uid] for each in plan.victims if each.uid in self._pods.by_uid]
        self._evicted_at = {
            key: at for key, at in self._evicted_at.items() if now - at < _SECONDS_AN_EVICTION_IS_REMEMBERED
        }
        # This comes first, since a replacement may be there before the API server has answered.
        self._evicted_at |= {(victim.running.namespace, victim.workload): now for victim in victims}
        if await self._runner.evict_victims(plan, queued.pod):
            for victim in victims:
                self.evictions[victim.running.namespace] += 1
                message = "evicted because it was past its idle limit, and another pod waited for its room"
                self._events.warning(victim.ref, "EvictedIdle", message)
            message = f"it fits on {nodes_of(plan)} once {len(plan.victims)} idle pods are evicted"
            self._events.normal(queued.pod.metadata, "EvictingIdlePods", message)
        queued.tried_at = NEVER  # Its room may be free already.
