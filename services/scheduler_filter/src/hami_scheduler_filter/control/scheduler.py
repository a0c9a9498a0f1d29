"""The leader's decisions: filter, claim and abandon. Each changes the ledger in one step, with no wait inside it."""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.gangs import Gangs
from hami_scheduler_filter.control.reservations import Reservation, Reservations
from hami_scheduler_filter.control.unschedulable import UnschedulablePods
from hami_sdk.admission.admit import Forbidden, protect_others
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.engine.grants import write_grant
from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.placement import Placer, SchedulingCycle
from hami_sdk.engine.reasons import Reason, Refusal, node_refusal
from hami_sdk.engine.steering import steer
from hami_sdk.kube.api import Api, path_of
from hami_sdk.kube.watch import Ref
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.model.policy import LEAST_WASTE, DefaultPolicy
from hami_sdk.proto.scheduler_pb2 import AbandonReply, AbandonRequest, ClaimReply, ClaimRequest
from hami_sdk.service.scheduler_client import Refused, Unanswered
from hami_sdk.vendors.pod_request import PodRequest
from hami_sdk.wire import keys

log = logging.getLogger(__name__)


class Verdict(NamedTuple):
    """The outcome of one filter call."""

    nodes: Sequence[str]  # the one node reserved; any that suit a pod without devices; or none
    refusals: Sequence[Refusal | None] = ()  # when there is none: for each node offered
    cycle: SchedulingCycle | None = None  # if a search was made


class Scheduler:
    """Places pods, and prepares their binds."""

    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        reservations: Reservations,
        rules: AdmissionConfig,
        policy: DefaultPolicy,
        is_placing: Callable[[], bool],
        now_ns: Callable[[], int],
    ) -> None:
        self._api, self._cache, self._reservations = api, cache, reservations
        self._rules, self._policy, self.is_placing, self._now_ns = rules, policy, is_placing, now_ns
        self.placer = Placer(cache.ledger, cache.workload)
        self.waiting = UnschedulablePods(cache)
        self.gangs = Gangs(api, cache, reservations, self.waiting, self.placer, self.read_pod_request)

    def read_pod_request(self, pod: Pod) -> PodRequest:
        """Raises ErrInvalidDeviceRequest or Forbidden."""
        pod_request = self._cache.vendors.read_pod_request(pod, self._policy)
        if pod_request.requests:
            protect_others(pod, pod_request, self._cache.vendors, self._rules)
        return pod_request

    def filter(self, pod: Pod, nodes: Sequence[str]) -> Verdict:
        """Raises HamiError for a pod that no node could take now, whatever room it has."""
        pod_request, ref = self.read_pod_request(pod), Ref.of(pod)
        self._cache.track(pod)
        if not pod_request.requests:
            if pod_request.policy.node_scorer == LEAST_WASTE and ref.uid not in self._cache.bound:
                nodes = steer(self.placer, ref.uid, pod_request, nodes, self._cache.preferences.of(pod))
            return Verdict(nodes)
        if ref.uid in self._cache.bound:
            raise Refused(f"pod {pod.key} is already bound to {self._cache.bound[ref.uid]}")
        if (earlier := self._reservations.by_uid.get(ref.uid)) and earlier.claims:
            if earlier.placement.node in nodes:
                return Verdict([earlier.placement.node])
            earlier.due = 0
            raise Refused(f"an earlier bind to {earlier.placement.node} is being called off; try again")
        self._cache.workload.expect(ref.uid, pod_request)
        if gang_of(pod):
            self.waiting.note(pod, pod_request, nodes)  # its gang is planned on the nodes that each member was offered
        if why := self.gangs.admit(pod):
            failure_reason = Verdict([], [node_refusal(Reason.GANG, why)] * len(nodes))
        else:
            failure_reason = self._place(pod, pod_request, nodes)
        self.gangs.filtered(ref.uid, placed=bool(failure_reason.nodes))
        if failure_reason.nodes:
            self.waiting.forget(ref.uid)
        else:
            self.waiting.note(pod, pod_request, nodes)
            self._cache.workload.note_unschedulable(ref.uid, pod, pod_request)
        return failure_reason

    def _place(self, pod: Pod, pod_request: PodRequest, nodes: Sequence[str]) -> Verdict:
        ref, reservations = Ref.of(pod), self._reservations
        awaits_victims = reservations.awaits_victims(ref.uid)
        with Transaction(self._cache.ledger) as transaction:
            transaction.release(ref.uid)
            cycle = self.placer.start_cycle(pod_request, nodes)
            placement = cycle.best(self._cache.preferences.of(pod))
            refusals = [] if placement else cycle.refusals()
            # A preemptor that fits nowhere yet keeps the room that its victims are leaving.
            if placement or not awaits_victims:
                transaction.commit()
        if placement:
            reservations.hold(ref, placement)
            return Verdict([placement.node], cycle=cycle)
        if awaits_victims:
            reservations.extend(reservations.by_uid[ref.uid])
        else:
            reservations.release(ref.uid)
        return Verdict([], refusals, cycle)

    async def claim(self, request: ClaimRequest) -> ClaimReply:
        """Raises Refused if the pod must not be bound there, and ApiError or Unanswered if that is not known."""
        ref = Ref(request.pod.namespace, request.pod.name, request.pod.uid)
        pod = await self._read(ref, reread=request.reread)
        try:
            return await self._claim(pod, request)
        finally:
            self._cache.track(pod)  # last, as it may have been deleted during any wait

    async def _claim(self, pod: Pod, request: ClaimRequest) -> ClaimReply:
        ref = Ref.of(pod)
        try:
            pod_request = self.read_pod_request(pod)
        except (ErrInvalidDeviceRequest, Forbidden) as error:
            raise Refused(str(error)) from error
        if pod_request.requests and not (pod.spec.node_name or is_fenced_at_takeover(pod, self._rules)):
            mark = self._api.annotate(path_of("pods", ref.namespace, ref.name), {keys.FENCE: ""}, uid=ref.uid)
            pod = msgspec.json.decode(await mark, type=Pod)  # so that our successors fence it too
        if pod_request.requests and not pod.spec.node_name and not await self.gangs.may_bind(pod):
            return ClaimReply(assembling=True)
        # Only now, after the pod's version was read: a successor's fence must come later than that version.
        if not self.is_placing():
            raise Unanswered("this replica is not the leader")
        if node := pod.spec.node_name or self._cache.bound.get(ref.uid):
            if node != request.node:
                raise Refused(f"pod {pod.key} is already bound to {node}")
            return ClaimReply(already_bound=True)
        annotations = pod.metadata.annotations
        # Whatever its owner wrote under a scheduler's keys would count once it is bound.
        forged = dict.fromkeys(sorted(self._cache.vendors.grant_keys.intersection(annotations) - {keys.FENCE}), "")
        reply = ClaimReply(annotations=forged, traceparent=annotations.get(keys.TRACE_CONTEXT, ""))
        if pod_request.requests:
            reservation = self._reserve_on(request.node, ref, pod_request)
            self._reservations.extend(reservation)
            reply.locks_needed.extend(key for key in reservation.placement.locks if key not in request.locks_held)
            if not reply.locks_needed:
                reservation.claims += 1
                reply.resource_version = pod.metadata.resource_version
                reply.annotations.update(write_grant(reservation.placement, self._now_ns()))
        return reply

    async def abandon(self, request: AbandonRequest) -> AbandonReply:
        ref = Ref(request.pod.namespace, request.pod.name, request.pod.uid)
        if ref.uid in self._cache.bound:
            return AbandonReply(bound_to=self._cache.bound[ref.uid])
        # With no reservation, the claim was fenced already: by a sweep, or when this leader took over.
        if (reservation := self._reservations.by_uid.get(ref.uid)) is None:
            return AbandonReply()
        keep_room = self.gangs.is_assembling(ref.uid) or self._reservations.awaits_victims(ref.uid)
        return AbandonReply(bound_to=await self._reservations.revoke(reservation, keep_room=keep_room))

    async def _read(self, ref: Ref, *, reread: bool) -> Pod:
        """The watch's copy will do at first: if it is stale, the Binding is refused."""
        pod = None if reread else self._cache.unbound.get(ref.uid)
        pod = pod or await self._api.get(path_of("pods", ref.namespace, ref.name), Pod)
        if pod is None or Ref.of(pod) != ref:
            raise Refused(f"there is no pod {ref.namespace}/{ref.name} with UID {ref.uid}")
        if pod.metadata.deletion_timestamp or pod.finished:
            raise Refused(f"pod {pod.key} has ended or is being deleted")
        return pod

    def _reserve_on(self, node: str, ref: Ref, pod_request: PodRequest) -> Reservation:
        """The filter's reservation if it is still right, or else a new one on that node."""
        if earlier := self._reservations.by_uid.get(ref.uid):
            placement, ledger = earlier.placement, self._cache.ledger
            if placement.node != node:
                raise Refused(f"the pod is reserved on {placement.node}, not on {node}")
            if self._reservations.awaits_victims(ref.uid):
                raise Refused("the pods preempted for it have not ended yet")
            if earlier.claims and not (
                placement.pod_request.requests == pod_request.requests and placement.is_open(ledger)
            ):
                earlier.due = 0
                raise Refused("the pod's request or its node changed during its bind; try again")
            current = placement.pod_request == pod_request and not earlier.victims and placement.still_stands(ledger)
            if earlier.claims or current:
                return earlier
            self._reservations.release(ref.uid)
        cycle = self.placer.start_cycle(pod_request, [node])
        if (fresh := cycle.best()) is None:
            why = cycle.refusals()[0]
            raise Refused(f"the pod no longer fits node {node}: {why and why.text}")
        return self._reservations.hold(ref, fresh)


def is_fenced_at_takeover(pod: Pod, rules: AdmissionConfig) -> bool:
    """Other schedulers' pods are left alone, unless one of us has claimed them all the same."""
    return rules.scheduler_name in ("", pod.spec.scheduler_name) or keys.FENCE in pod.metadata.annotations
