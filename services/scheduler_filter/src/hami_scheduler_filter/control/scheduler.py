"""The calls that only the leader answers. Each changes the ledger in one step, with no wait inside it."""

from collections.abc import Callable, Sequence

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.executor import Executor
from hami_scheduler_filter.control.gang_permit import GangPermit
from hami_scheduler_filter.control.nominees import Nominees
from hami_scheduler_filter.control.pod_requests import PodRequestReader
from hami_scheduler_filter.ha.fences import is_ours_to_place
from hami_sdk.admission.admit import Forbidden
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.engine.grants import write_grant
from hami_sdk.engine.steering import steer
from hami_sdk.kube.api import Api, path_of
from hami_sdk.kube.watch import Ref
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Pod
from hami_sdk.model.policy import LEAST_WASTE
from hami_sdk.proto.scheduler_pb2 import AbandonReply, AbandonRequest, ClaimReply, ClaimRequest
from hami_sdk.scheduling.reserve import ReservationRefused, ScheduleResult, reserve_for_bind, reserve_pod
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.service.scheduler_client import Refused, Unanswered
from hami_sdk.vendors.pod_request import PodRequest
from hami_sdk.wire import keys


class Scheduler:
    """Places pods, and prepares and abandons their binds."""

    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        state: SchedulingState,
        *,
        pod_requests: PodRequestReader,
        gang_permit: GangPermit,
        executor: Executor,
        nominees: Nominees,
        admission: AdmissionConfig,
        is_placing: Callable[[], bool],
        unix_now: Callable[[], float],
    ) -> None:
        self._api, self._cache, self._state = api, cache, state
        self._pod_requests, self._gang_permit, self._executor = pod_requests, gang_permit, executor
        self._admission, self._is_placing, self._unix_now = admission, is_placing, unix_now
        self._nominees = nominees
        self.on_call: list[Callable[[Pod], None]] = []  # These hear of each filter call, before it is answered.
        # These may reserve cards for the pod, which its call then confirms, or raise HamiError.
        self.before_reserving: list[Callable[[Pod, PodRequest, Sequence[str]], None]] = []

    def filter(self, pod: Pod, nodes: Sequence[str]) -> ScheduleResult:
        """Raises HamiError for a pod that no node could take now, whatever room it has."""
        state, cache = self._state, self._cache
        if cache.has_ended(pod.metadata.uid):  # kube-scheduler has yet to hear of it.
            raise Refused(f"pod {pod.key} has ended or is being deleted")
        for listener in self.on_call:
            listener(pod)
        pod_request, uid = self._pod_requests.read(pod), Ref.of(pod).uid
        cache.track(pod)
        if not pod_request.requests:
            if pod_request.policy.node_scorer == LEAST_WASTE and uid not in cache.bound:
                nodes = steer(state.placer, uid, pod_request, nodes, state.read_constraints(pod))
            return ScheduleResult(nodes)
        if uid in cache.bound:
            raise Refused(f"pod {pod.key} is already bound to {cache.bound[uid]}")
        if self._nominees.must_yield(pod, nodes):
            raise Refused("kube-scheduler is evicting for a pod of higher priority; this pod is tried again shortly")
        now = loop_time()
        has_overtaken_watch = uid not in cache.unbound
        if has_overtaken_watch and not state.reservations.has_prepared_bind(uid):
            state.put_unbound_pod(pod, now)
        for prepare in self.before_reserving:
            prepare(pod, pod_request, nodes)
        return reserve_pod(state, uid, pod, pod_request, nodes, now)

    async def prepare_bind(self, request: ClaimRequest) -> ClaimReply:
        """Raises Refused if the pod must not be bound there, and ApiError or Unanswered if that is not known."""
        ref = Ref(request.pod.namespace, request.pod.name, request.pod.uid)
        pod = await self._read_pod(ref, reread=request.reread)
        try:
            return await self._prepare_bind(pod, request)
        except (ErrInvalidDeviceRequest, Forbidden, ReservationRefused) as error:
            raise Refused(str(error)) from error
        finally:
            self._cache.track(pod)  # This comes last, because the pod may have been deleted during any wait.

    async def _prepare_bind(self, pod: Pod, request: ClaimRequest) -> ClaimReply:
        ref, pod_request = Ref.of(pod), self._pod_requests.read(pod)
        if pod_request.requests and not pod.spec.node_name and not is_ours_to_place(pod, self._admission):
            pod = await self._executor.mark_for_fencing(ref)
        if pod_request.requests and not pod.spec.node_name and not await self._gang_permit.acquire(pod):
            return ClaimReply(assembling=True)
        # This check must follow the read of the pod's version, so that a successor's fence comes after that version.
        if not self._is_placing():
            raise Unanswered("this replica is not the leader")
        if node := pod.spec.node_name or self._cache.bound.get(ref.uid):
            if node != request.node:
                raise Refused(f"pod {pod.key} is already bound to {node}")
            return ClaimReply(already_bound=True)
        annotations = pod.metadata.annotations
        # Whatever the pod's owner wrote under a scheduler's keys would count once it is bound, so it is blanked.
        forged_keys = sorted(self._cache.vendors.grant_keys.intersection(annotations) - {keys.FENCE})
        traceparent = annotations.get(keys.TRACE_CONTEXT, "")
        reply = ClaimReply(annotations=dict.fromkeys(forged_keys, ""), traceparent=traceparent)
        if pod_request.requests:
            pending_pod = self._state.pending_pod(ref.uid, pod, pod_request, [request.node])
            reservation = reserve_for_bind(self._state, pending_pod, loop_time())
            reply.locks_needed.extend(key for key in reservation.placement.locks if key not in request.locks_held)
            if not reply.locks_needed:
                reservation.prepared_binds += 1
                reply.resource_version = pod.metadata.resource_version
                reply.annotations.update(write_grant(reservation.placement, int(self._unix_now() * 1e9)))
        return reply

    async def abandon(self, request: AbandonRequest) -> AbandonReply:
        uid, state = request.pod.uid, self._state
        if uid in self._cache.bound:
            return AbandonReply(bound_to=self._cache.bound[uid])
        reservation = state.reservations.by_uid.get(uid)
        if reservation is None:  # The bind was fenced already, by a sweep or when this leader took over.
            return AbandonReply()
        keep_room = state.gangs.is_assembling(uid) or state.reservations.awaits_victims(uid)
        return AbandonReply(bound_to=await self._executor.revoke(reservation, keep_room=keep_room))

    async def _read_pod(self, ref: Ref, *, reread: bool) -> Pod:
        """The watch's copy will do at first. If it is stale, the API server refuses the Binding."""
        pod = None if reread else self._cache.unbound.get(ref.uid)
        if pod is None:
            pod = await self._api.get(path_of("pods", ref.namespace, ref.name), Pod)
        if pod is None or Ref.of(pod) != ref:
            raise Refused(f"there is no pod {ref.namespace}/{ref.name} with UID {ref.uid}")
        if pod.metadata.deletion_timestamp or pod.finished:
            raise Refused(f"pod {pod.key} has ended or is being deleted")
        return pod
