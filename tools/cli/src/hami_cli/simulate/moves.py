"""The moves of a simulated cluster. They take no time, and are planned and limited as the filter's are."""

from collections.abc import Sequence
from typing import NamedTuple

from hami_cli.simulate.search_budget import SearchBudget
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.placement import Placer
from hami_sdk.model.constraints import Constraints
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.actions.move import MovePlan, MovePlanner
from hami_sdk.scheduling.moves.limits import DEFAULT_DEFRAG_AFTER, MoveHistory, MoveLimits, PastMove
from hami_sdk.scheduling.moves.movable import MovablePods, read_controlled_pod
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.victims.running_pods import RunningPod, RunningPods
from hami_sdk.vendors.pod_request import PodRequest


class DefragSettings(NamedTuple):
    """What the filter's flags would say."""

    after: float = DEFAULT_DEFRAG_AFTER
    limits: MoveLimits = MoveLimits()


class Moves:
    """Knows which running pods may move. Unlike victims, they include those that the fleet starts with."""

    def __init__(self, placer: Placer, settings: DefragSettings) -> None:
        self._ledger, self.after = placer.ledger, settings.after
        self.budget = SearchBudget()
        self._movable = MovablePods(RunningPods(self._ledger))
        self._planner, self.history = MovePlanner(placer, self._movable), MoveHistory(self._ledger, settings.limits)

    def put(self, running: RunningPod, pod: Pod, pod_request: PodRequest, constraints: Constraints) -> None:
        if pod.metadata.controller and running.uid in self._ledger.charges:
            controlled = read_controlled_pod(pod, pod_request, constraints)
            if not pod.metadata.controller.uid:  # It is a row of a sheet, and so a workload of its own.
                controlled.workload += running.uid
            self._movable.running_pods.put(running)
            self._movable.put(running.uid, controlled, is_ready=True)

    def drop(self, uid: str) -> None:
        self._movable.running_pods.drop(uid)
        self._movable.drop(uid)

    def plan(
        self, cause: str, members: Sequence[PendingPod], needed: int, held_cards: frozenset[int], now: float
    ) -> MovePlan | None:
        """Returns a plan that is within the limits. It books nothing."""
        self.budget.note_steps(1)
        if not (allowed := self.history.left_this_hour(now)):
            return None
        left_alone = self.history.cooling_off(cause, now)
        with Draft(self._ledger) as draft:
            steps = self._planner.plan(
                draft, members, needed, left_alone=left_alone, held_cards=held_cards, unix_now=now
            )
            plan = self.budget.search(steps)
        return plan if plan and len(plan.moves) <= allowed else None

    def carry_out(self, cause: str, plan: MovePlan, now: float) -> None:
        """Books each pod that moves at its destination, where it starts over."""
        for move in plan.moves:
            constraints = move.template.constraints
            self._ledger.book(move.pod.uid, move.placement.booking(move.pod.name, constraints.host, constraints.info))
            move.pod.node, move.pod.started, move.pod.gpu, move.pod.parts = move.placement.node, now, None, ()
            self.history.note(PastMove(now, move.workload, cause))
