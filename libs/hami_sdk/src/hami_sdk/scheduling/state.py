"""Everything that scheduling decisions read, and how it follows the cluster's pods."""

import random
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.placement import Placer
from hami_sdk.engine.score.least_waste.workload import WorkloadStats
from hami_sdk.model.constraints import Constraints
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.model.steps import Steps, stopped_clock
from hami_sdk.scheduling.fairness.fair_shares import FairShares
from hami_sdk.scheduling.fairness.policy import Fairness
from hami_sdk.scheduling.fairness.reach import ReachFinder
from hami_sdk.scheduling.gangs import Gang, Gangs
from hami_sdk.scheduling.holds import Holds
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.queue import SchedulingQueue
from hami_sdk.scheduling.reservations import Reservations
from hami_sdk.scheduling.searches import Searches
from hami_sdk.scheduling.victims.history import PreemptionHistory
from hami_sdk.scheduling.victims.planner import VictimPlanner
from hami_sdk.scheduling.victims.running_pods import Exemptions, RunningPod, RunningPods
from hami_sdk.vendors.pod_request import PodRequest

_MEMBERS_PER_STEP = 100


class SchedulingState:
    """The queue, reservations, gangs, holds and possible victims of one ledger.

    Its owner keeps the ledger in step with the cluster, and reports each change to a pod here afterwards.
    """

    def __init__(
        self,
        ledger: Ledger,
        workload: WorkloadStats,
        *,
        read_pod_request: Callable[[Pod], PodRequest],
        read_constraints: Callable[[Pod], Constraints],
        reservation_timeout: float,
        exemptions: Exemptions,
        hold_after: float,
        random_between: Callable[[float, float], float] = random.uniform,
        cpu_time: Callable[[], float] = stopped_clock,
        unix_now: Callable[[], float] | None = None,
    ) -> None:
        """`unix_now` is the clock that plans are given, if it is not the API server's."""
        self._unix_now = unix_now
        self.ledger, self.workload = ledger, workload
        self.read_pod_request, self.read_constraints, self.exemptions = read_pod_request, read_constraints, exemptions
        self.placer = Placer(ledger, workload, cpu_time)
        self.searches = Searches(cpu_time)
        self.fairness = Fairness(ledger)
        self.queue = SchedulingQueue(ledger, self.fairness)
        self.reservations = Reservations(ledger, workload, reservation_timeout)
        self.gangs = Gangs(ledger, self.queue, self.reservations, self.searches, read_pod_request, random_between)
        self.running_pods = RunningPods(ledger)
        self.victim_planner = VictimPlanner(self.running_pods)
        self.victim_planner.victims_of_other_plans = self.reservations.victims_for
        self.preemptions = PreemptionHistory()
        self.holds = Holds(self.fairness, hold_after)
        self._reach_finder = ReachFinder(self.fairness, self.queue, self.gangs, read_constraints)
        self._running_pods_added = 0

    @property
    def preemption_generation(self) -> int:
        """It also grows when a pod is bound. Unlike its reservation, that pod can be a victim."""
        return self.gangs.generation_without_drafts + self._running_pods_added

    def put_unbound_pod(self, pod: Pod, now: float) -> None:
        self.gangs.put_pod(pod, now)

    def put_bound_pod(self, pod: Pod, now: float) -> None:
        uid = pod.metadata.uid
        if pod.metadata.deletion_timestamp:  # A preemptor can now count on its cards.
            self.queue.advance_generation()
        self._forget_unbound(uid)
        self.holds.put_bound_pod(pod)
        self.gangs.put_pod(pod, now)
        if uid in self.ledger.charges or gang_of(pod):
            running = RunningPod.of(pod, self.exemptions)
            earlier = self.running_pods.by_uid.get(uid)
            if earlier is None:
                self._running_pods_added += 1
            elif self._unix_now:
                running.time_by_own_clock(earlier, self._unix_now())
            if self._unix_now:
                running.first_seen = earlier.first_seen if earlier else self._unix_now()
            if self.fairness.has_queues:  # The ledger no longer has its charge when we hear of its end.
                self.running_pods.parts(running)
            self.running_pods.put(running)
            self.running_pods.kueue.put_pod(pod)

    def drop_pod(self, uid: str) -> None:
        if self.reservations.planned:  # What it leaves may let a pod in beside those.
            self.queue.advance_generation()
        self._forget_unbound(uid)
        self.gangs.drop_pod(uid)
        running = self.running_pods.by_uid.get(uid)
        if running and running.parts and running.leaves_by is None and self._unix_now:
            self.fairness.turnover.note_end(dict(running.parts), self._unix_now())
        self.running_pods.drop(uid)
        self.holds.drop_pod(uid)

    def _forget_unbound(self, uid: str) -> None:
        self.reservations.forget(uid)
        self.queue.remove(uid)
        self.preemptions.forget(uid)
        self.gangs.note_change_of_hosts()

    def pending_pod(self, uid: str, pod: Pod, pod_request: PodRequest, nodes: Sequence[str]) -> PendingPod:
        if self.holds.by_key:
            pod_request = replace(pod_request, held_cards=self.holds.cards_refused_to(uid, pod))
        return PendingPod(uid, pod.metadata.name, pod_request, nodes, self.read_constraints(pod))

    def pending_members(self, gang: Gang, first: str) -> Steps[list[PendingPod]]:
        """Returns a gang's pending members, starting with the one whose UID is `first`."""
        members, all_nodes = [], list(self.ledger.nodes)
        for uid, (pod, pod_request) in sorted(gang.pending.items(), key=lambda item: item[0] != first):
            queued = self.queue.by_uid.get(uid)
            # If kube-scheduler has offered no nodes for a member yet, any node may do.
            nodes = queued.nodes if queued and queued.nodes else all_nodes
            members.append(self.pending_pod(uid, pod, pod_request, nodes))
            if len(members) % _MEMBERS_PER_STEP == 0:
                yield
        return members

    def fair_shares(self) -> Steps[FairShares]:
        """A pod counts for its queue from its reservation until it is terminating, or is some plan's victim."""
        reach = yield from self._reach_finder.find(self._leaving())
        waiting = self.queue.requests.copy()
        for queued in filter(None, map(self.queue.by_uid.get, self.reservations.planned)):
            waiting[queued.pod_request] -= 1
        shares = FairShares(self.fairness)
        yield from shares.work_out(waiting, self._leaving(), reach)
        return shares

    def _leaving(self) -> set[str]:
        leaving = set(self.running_pods.terminating)
        for victims in {reservation.victims for reservation in self.reservations.planned.values()}:
            leaving.update(victims.uids if victims else ())
        return leaving

    def discard(self, draft: Draft, slices_before: int) -> Steps[None]:
        """Empties the draft of a search that began at that count of slices. Pods that it kept out are tried again."""
        yield from draft.discard()
        if draft.most_booked and self.searches.slices != slices_before:
            self.gangs.note_discarded_draft()
