"""The leader's decisions: filter, claim and abandon. Each changes the books in one step, with no wait inside it."""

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
from hami_sdk.engine.placement import Offer, Placer
from hami_sdk.engine.reasons import Reason, Refusal, node_refusal
from hami_sdk.kube.api import Api, path_of
from hami_sdk.kube.watch import Ref
from hami_sdk.model.demand import Demand
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of
from hami_sdk.model.policy import DefaultPolicy
from hami_sdk.proto.scheduler_pb2 import AbandonReply, AbandonRequest, ClaimReply, ClaimRequest
from hami_sdk.service.scheduler_client import Refused, Unanswered
from hami_sdk.wire import keys

log = logging.getLogger(__name__)


class Verdict(NamedTuple):
    nodes: Sequence[str]  # the one node reserved; any that suit a pod without devices; or none
    refusals: Sequence[Refusal | None] = ()  # when there is none: for each node offered
    offer: Offer | None = None  # if a search was made


class Scheduler:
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
        self.placer = Placer(cache.ledger, cache.census.advise)
        self.waiting = UnschedulablePods(cache)
        self.gangs = Gangs(api, cache, reservations, self.waiting, self.placer, self.demand)

    def demand(self, pod: Pod) -> Demand:
        """Raises ErrInvalidDeviceRequest or Forbidden."""
        demand = self._cache.vendors.demand(pod, self._policy)
        if demand.requests:
            protect_others(pod, demand, self._cache.vendors, self._rules)
        return demand

    def filter(self, pod: Pod, nodes: Sequence[str]) -> Verdict:
        """Raises HamiError for a pod that no node could take now, whatever room it has."""
        demand, ref = self.demand(pod), Ref.of(pod)
        self._cache.hear_of(pod)
        if not demand.requests:
            if demand.policy.least_waste_nodes and ref.uid not in self._cache.bound:
                nodes = self._cache.census.steer(ref.uid, demand, nodes, self.placer, self._cache.preferences.of(pod))
            return Verdict(nodes)
        if ref.uid in self._cache.bound:
            raise Refused(f"pod {pod.key} is already bound to {self._cache.bound[ref.uid]}")
        if (earlier := self._reservations.by_uid.get(ref.uid)) and earlier.claims:
            if earlier.placement.node in nodes:
                return Verdict([earlier.placement.node])
            earlier.due = 0
            raise Refused(f"an earlier bind to {earlier.placement.node} is being called off; try again")
        self._cache.census.expect(ref.uid, demand)
        if gang_of(pod):
            self.waiting.note(pod, demand, nodes)  # its gang is planned on the nodes that each member was offered
        if why := self.gangs.admit(pod):
            verdict = Verdict([], [node_refusal(Reason.GANG, why)] * len(nodes))
        else:
            verdict = self._place(pod, demand, nodes)
        self.gangs.filtered(ref.uid, placed=bool(verdict.nodes))
        if verdict.nodes:
            self.waiting.forget(ref.uid)
        else:
            self.waiting.note(pod, demand, nodes)
            self._cache.census.turned_away(ref.uid, pod, demand)
        return verdict

    def _place(self, pod: Pod, demand: Demand, nodes: Sequence[str]) -> Verdict:
        ref, reservations = Ref.of(pod), self._reservations
        preempted = reservations.by_uid[ref.uid] if reservations.awaits_victims(ref.uid) else None
        reservations.release(ref.uid)
        offer = self.placer.offer(demand, nodes)
        if placement := offer.best(self._cache.preferences.of(pod)):
            reservations.hold(ref, placement)
            return Verdict([placement.node], offer=offer)
        refusals = offer.refusals()
        if preempted:
            reservations.hold(ref, preempted.placement).victims = preempted.victims
        return Verdict([], refusals, offer)

    async def claim(self, request: ClaimRequest) -> ClaimReply:
        """Raises Refused if the pod must not be bound there, and ApiError or Unanswered if that is not known."""
        ref = Ref(request.pod.namespace, request.pod.name, request.pod.uid)
        pod = await self._read(ref, reread=request.reread)
        try:
            return await self._claim(pod, request)
        finally:
            self._cache.hear_of(pod)  # last, as it may have been deleted during any wait

    async def _claim(self, pod: Pod, request: ClaimRequest) -> ClaimReply:
        ref = Ref.of(pod)
        try:
            demand = self.demand(pod)
        except (ErrInvalidDeviceRequest, Forbidden) as error:
            raise Refused(str(error)) from error
        if demand.requests and not (pod.spec.node_name or is_fenced_at_takeover(pod, self._rules)):
            mark = self._api.annotate(path_of("pods", ref.namespace, ref.name), {keys.FENCE: ""}, uid=ref.uid)
            pod = msgspec.json.decode(await mark, type=Pod)  # so that our successors fence it too
        if demand.requests and not pod.spec.node_name and not await self.gangs.may_bind(pod):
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
        if demand.requests:
            reservation = self._reserve_on(request.node, ref, demand)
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

    def _reserve_on(self, node: str, ref: Ref, demand: Demand) -> Reservation:
        """The filter's reservation if it is still right, or else a new one on that node."""
        if earlier := self._reservations.by_uid.get(ref.uid):
            placement, ledger = earlier.placement, self._cache.ledger
            if placement.node != node:
                raise Refused(f"the pod is reserved on {placement.node}, not on {node}")
            if self._reservations.awaits_victims(ref.uid):
                raise Refused("the pods preempted for it have not ended yet")
            if earlier.claims and not (placement.demand.requests == demand.requests and placement.is_open(ledger)):
                earlier.due = 0
                raise Refused("the pod's request or its node changed during its bind; try again")
            current = placement.demand == demand and not earlier.victims and placement.still_stands(ledger)
            if earlier.claims or current:
                return earlier
            self._reservations.release(ref.uid)
        offer = self.placer.offer(demand, [node])
        if (fresh := offer.best()) is None:
            why = offer.refusals()[0]
            raise Refused(f"the pod no longer fits node {node}: {why and why.text}")
        return self._reservations.hold(ref, fresh)


def is_fenced_at_takeover(pod: Pod, rules: AdmissionConfig) -> bool:
    """Other schedulers' pods are left alone, unless one of us has claimed them all the same."""
    return rules.scheduler_name in ("", pod.spec.scheduler_name) or keys.FENCE in pod.metadata.annotations
