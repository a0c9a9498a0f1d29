"""Everything that scheduling decisions read, and how it follows the cluster's pods."""

import random
from collections.abc import Callable, Sequence

from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.placement import Placer
from hami_sdk.engine.score.least_waste.workload import WorkloadStats
from hami_sdk.engine.score.preferences import NodePreferences
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.scheduling.gangs import Gang, Gangs
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.queue import SchedulingQueue
from hami_sdk.scheduling.reservations import Reservations
from hami_sdk.scheduling.victims.planner import VictimPlanner
from hami_sdk.scheduling.victims.running_pods import Exemptions, RunningPod, RunningPods
from hami_sdk.vendors.pod_request import PodRequest


class SchedulingState:
    """The queue, reservations, gangs and possible victims of one ledger.

    Its owner keeps the ledger in step with the cluster, and reports each change to a pod here afterwards.
    """

    def __init__(
        self,
        ledger: Ledger,
        workload: WorkloadStats,
        preferences: NodePreferences,
        *,
        read_pod_request: Callable[[Pod], PodRequest],
        reservation_timeout: float,
        exemptions: Exemptions | None,
        random_between: Callable[[float, float], float] = random.uniform,
    ) -> None:
        """`exemptions` is None if preemption is off. Running pods are then not tracked, which saves memory."""
        self.ledger, self.workload, self.preferences = ledger, workload, preferences
        self._exemptions = exemptions
        self.placer = Placer(ledger, workload)
        self.queue = SchedulingQueue(ledger)
        self.reservations = Reservations(ledger, workload, reservation_timeout)
        self.gangs = Gangs(ledger, self.queue, self.reservations, read_pod_request, random_between)
        self.running_pods = RunningPods()
        self.victim_planner = VictimPlanner(ledger, self.running_pods)

    def put_unbound_pod(self, pod: Pod, now: float) -> None:
        self.gangs.put_pod(pod, now)

    def put_bound_pod(self, pod: Pod, now: float) -> None:
        uid = pod.metadata.uid
        if pod.metadata.deletion_timestamp:  # A preemptor can now count on its cards.
            self.queue.advance_generation()
        self.reservations.forget(uid)
        self.queue.remove(uid)
        self.gangs.put_pod(pod, now)
        if self._exemptions is not None and (uid in self.ledger.charges or gang_of(pod)):
            self.running_pods.put(RunningPod.of(pod, self._exemptions))

    def drop_pod(self, uid: str) -> None:
        self.reservations.forget(uid)
        self.queue.remove(uid)
        self.gangs.drop_pod(uid)
        self.running_pods.drop(uid)

    def pending_pod(self, uid: str, pod: Pod, pod_request: PodRequest, nodes: Sequence[str]) -> PendingPod:
        return PendingPod(uid, pod.metadata.name, pod_request, nodes, self.preferences.of(pod))

    def pending_members(self, gang: Gang, first: str) -> list[PendingPod]:
        """Returns a gang's pending members, starting with the one whose UID is `first`."""
        members = []
        for uid in sorted(gang.pending, key=lambda uid: uid != first):
            pod, pod_request = gang.pending[uid]
            queued = self.queue.by_uid.get(uid)
            # kube-scheduler has offered no nodes yet for a member that is not queued, so any node may do.
            nodes = queued.nodes if queued else list(self.ledger.nodes)
            members.append(self.pending_pod(uid, pod, pod_request, nodes))
        return members
