"""Explains one pod, from the ledger and from what kube-scheduler and the filter have made of it so far."""

from collections.abc import Mapping, Sequence

import msgspec

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.moves.defragmenter import Defragmenter
from hami_scheduler_filter.control.preemption import Preemption
from hami_scheduler_filter.insight.decision_log import DecisionLog
from hami_scheduler_filter.insight.kube_scheduler import read_scheduling_status
from hami_scheduler_filter.insight.move_remedies import add_moves
from hami_scheduler_filter.insight.time_slicer import TimeSlicer
from hami_scheduler_filter.insight.turn_notes import TurnNotes
from hami_scheduler_filter.telemetry.kube_scheduler_monitor import KubeSchedulerMonitor
from hami_sdk.explain import words
from hami_sdk.explain.as_written import limits_written_in
from hami_sdk.explain.findings import Explanation, PodUsage, Remedy, State
from hami_sdk.explain.gang_request import GangRequest, Template, gang_in_cluster, gang_in_manifest
from hami_sdk.explain.pods import check, explain
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.model import pod_keys
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.victims.planner import PreemptionPlan

_SECONDS_OF_WORK = 1


class Explainer:
    """Runs explanations between placements. Its answers name every pod, whoever asks."""

    def __init__(
        self,
        api: Api,
        context: ExplainContext,
        cache: ClusterCache,
        state: SchedulingState,
        preemption: Preemption,
        defragmenter: Defragmenter,
        turn_notes: TurnNotes,
        decisions: DecisionLog,
        monitor: KubeSchedulerMonitor,
        slicer: TimeSlicer,
        placeholders: Mapping[str, Pod],
    ) -> None:
        self._api, self.context, self._cache, self._state = api, context, cache, state
        self._preemption, self._decisions, self._monitor, self._slicer = preemption, decisions, monitor, slicer
        self._defragmenter, self.turn_notes = defragmenter, turn_notes
        self._placeholders = placeholders  # The key is the UID of the pod that waits.

    async def new_pod(self, pod: Pod, gang_templates: Sequence[Template] = ()) -> Explanation:
        """Says what would become of a pod if it were created now. Its gang is judged too, if its own template leads."""
        gang = None
        if gang_templates:
            size = self._state.gangs.min_members.get(gang_of(pod), 0)
            gang = await self._slicer.run(gang_in_manifest(gang_templates, size, self.context))
        found = await self._slicer.run(check(pod, self._context_for(pod), gang), max_seconds=_SECONDS_OF_WORK)
        self.turn_notes.add_limit(found, pod)
        return found

    async def stored_pod(self, namespace: str, name: str, *, awaited: bool = True) -> Explanation:
        """Raises ApiError."""
        try:
            stored = await self._api.call("GET", path_of("pods", namespace, name))
        except ApiError as error:
            raise ApiError(404, f"there is no pod {namespace}/{name}") if error.status == 404 else error from None
        pod, status = msgspec.json.decode(stored, type=Pod), read_scheduling_status(stored)
        ledger, queued = self.context.ledger, self._state.queue.by_uid.get(pod.metadata.uid)
        offered: Sequence[str] | None = None
        if status.left_no_node:
            offered = []
        elif queued:
            offered = queued.nodes
        gang = await self._slicer.run(gang_in_cluster(pod, self._state), awaited=awaited)
        nodes = list(ledger.nodes) if offered is None else offered
        steps = explain(pod, self._context_for(pod), nodes, limits_written_in(stored), gang)
        found = await self._slicer.run(steps, awaited=awaited, max_seconds=_SECONDS_OF_WORK)
        # kube-scheduler repeats our own refusal, which is left out here.
        found.ruled_out = [reason for reason in status.reasons if found.summary not in reason]
        self.turn_notes.add_limit(found, pod)
        if gang and found.state is State.FITS and (why_blocked := self._why_blocked(gang)):
            found.state, found.node, found.granted = State.WAITING, "", []
            found.summary = f"There is room for its gang, but {why_blocked}."
        elif queued and queued.preemption_plan:
            self._add_plan(found, queued.preemption_plan, pod.metadata.uid)
        if queued:
            add_moves(found, queued, self._defragmenter, ledger)
        if found.state is State.PLACED and found.granted:
            policy = pod.metadata.annotations.get(pod_keys.NODE_POLICY) or self.context.policy.node
            found.why_node = self._decisions.why_node(pod, policy.strip())
        elif offered is None and status.reasons and (found.remedies or found.state is State.FITS):
            found.notes.append("This counts all nodes: the filter has no record of which ones kube-scheduler left.")
        if queued and found.state is State.WAITING:
            await self._slicer.run(self.turn_notes.add_turn(found, queued), awaited=awaited)
        if placeholder := self._placeholders.get(pod.metadata.uid):
            found.notes.append(f"An autoscaler is being asked for a node. See the events of pod {placeholder.key}.")
        self._say_if_unattended(found, pod.metadata.uid)
        return found

    def _context_for(self, pod: Pod) -> ExplainContext:
        return self.context._replace(held_cards=self._state.holds.cards_refused_to(pod.metadata.uid, pod))

    def _why_blocked(self, request: GangRequest) -> str | None:
        gang = self._state.gangs.by_key.get(request.key)
        return self._state.gangs.why_blocked(gang, request.needed, loop_time()) if gang else None

    def _say_if_unattended(self, found: Explanation, uid: str) -> None:
        if found.state is State.FITS and (why := self._monitor.why_not_retried(uid)):
            found.summary = f"Nobody is scheduling it: {why}."
            found.notes.append(f"There is room for it on {found.node}. See: kubectl hami status")
            found.state, found.node, found.granted = State.WAITING, "", []
        elif why := self._monitor.why_unattended(uid):
            found.notes.append(f"Nobody is scheduling it: {why}. See: kubectl hami status")

    def _add_plan(self, found: Explanation, plan: PreemptionPlan, uid: str) -> None:
        victims = [PodUsage(each.namespace, each.name) for each in plan.victims if each.uid in self._cache.bound]
        if not victims or uid not in plan.placements:
            return
        node = plan.placements[uid].node
        queue_of = self._state.fairness.queue_of
        is_reclaim = queue_of(victims[0].namespace) != queue_of(found.namespace)
        kind = "preempt" if self._preemption.mode == "report" and not is_reclaim else "wait"
        if kind == "preempt":
            found.notes.append("The filter only reports preemption. With --preemption=evict it would carry it out.")
        else:
            how = "Borrowed cards are being reclaimed" if is_reclaim else "Pods are being preempted"
            found.state, found.summary = State.WAITING, f"{how} to make room for it on {node}."
        found.remedies.append(Remedy(kind, words.about_pods(kind, victims), node, 1, pods=victims))
