"""What the leader's calls do besides for a pod that has ResourceClaims.

A pod whose claims are all ours comes from a profile of kube-scheduler that has no allocator of its own. Its claims are
allocated when its bind is prepared. Any other pod comes from the profile that has one, which would allocate ours too.
So there they are allocated at the pod's first filter call, which is refused, and kube-scheduler's next pass finds the
other drivers' devices on that node.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

from hami_scheduler_filter.control.scheduler import Scheduler
from hami_scheduler_filter.dra.writer import ClaimWriter, path_of_claim
from hami_sdk.dra.claims import Claims
from hami_sdk.dra.results import grant_of, uses_of
from hami_sdk.engine.reasons import Reason, node_refusal
from hami_sdk.model.claims import ResourceClaim, claim_name
from hami_sdk.model.objects import Pod, PodClaim
from hami_sdk.proto.scheduler_pb2 import ClaimReply, ClaimRequest
from hami_sdk.scheduling.reservations import Reservation
from hami_sdk.scheduling.reserve import ScheduleResult
from hami_sdk.service.scheduler_client import Refused, Unanswered
from hami_sdk.vendors.claims import OwnClaim
from hami_sdk.vendors.device_classes import ClaimNotReady
from hami_sdk.wire import keys
from hami_sdk.wire.claims import ClaimGrant, ClaimUse
from hami_sdk.wire.inventory import encode_json

_ELSEWHERE = node_refusal(Reason.CLAIM, "the pod shares a claim that is allocated on another node")


class ClaimScheduler(Scheduler):
    """Places pods as `Scheduler` does, and allocates their claims before they are bound."""

    _claims: Claims
    _writer: ClaimWriter

    def serve_claims(self, claims: Claims, writer: ClaimWriter) -> None:
        self._claims, self._writer = claims, writer
        self.blocked: dict[str, Pod] = {}  # These wait for something to happen to a claim. The key is the UID.
        self.early_allocations: asyncio.Queue[tuple[Pod, Reservation]] = asyncio.Queue()

    def why_waiting(self, pod: Pod) -> str | None:
        """Raises ErrInvalidDeviceRequest."""
        try:
            return self._claims.why_waiting(pod)
        except ClaimNotReady as error:
            return str(error)

    def filter(self, pod: Pod, nodes: Sequence[str]) -> ScheduleResult:
        uid, state = pod.metadata.uid, self._state
        if not pod.spec.resource_claims or uid in self._cache.bound or self._cache.has_ended(uid):
            return super().filter(pod, nodes)
        if why := self.why_waiting(pod):
            self._cache.track(pod)
            self.blocked[uid] = pod
            state.queue.remove(uid)
            state.reservations.release_unless_prepared(uid)  # Nobody would wake a pod that seems to be on its way.
            return ScheduleResult([], [node_refusal(Reason.CLAIM, why)] * len(nodes))
        self.blocked.pop(uid, None)
        own_claims = self._claims.own_claims(pod)
        if not self._has_builtin_allocator(pod):
            self._refuse_other_drivers(pod, own_claims)
        result = self._filter_beside_claims(pod, nodes)
        if not result.nodes and self._cache.is_unconfirmed(uid):  # A change to its claims would not wake it yet.
            self.blocked[uid] = pod
        reservation = state.reservations.by_uid.get(uid)
        if (
            result.nodes
            and reservation
            and self._has_builtin_allocator(pod)
            and self._lacks_allocation(pod, own_claims)
        ):
            if reservation.prepared_binds:  # That allocation may have failed, and is then being called off.
                self.blocked[uid] = pod
            else:
                reservation.prepared_binds += 1  # Like a Binding, the allocation may land at any time from now on.
                self.early_allocations.put_nowait((pod, reservation))
            why = f"its cards on {result.nodes[0]} are being allocated, and it will then be tried again"
            return ScheduleResult([], [node_refusal(Reason.CLAIM, why)] * len(nodes))
        return result

    def _has_builtin_allocator(self, pod: Pod) -> bool:
        return pod.spec.scheduler_name != self._admission.claims_scheduler_name

    def _lacks_allocation(self, pod: Pod, own_claims: list[OwnClaim]) -> bool:
        return any(own.claim.status.allocation is None for own in own_claims)

    def _entries_of_other_drivers(self, pod: Pod, own_claims: list[OwnClaim]) -> list[PodClaim]:
        ours = {own.entry.name for own in own_claims}
        return [
            each for each in pod.spec.resource_claims if each.name not in ours and claim_name(pod, each) is not None
        ]

    def _refuse_other_drivers(self, pod: Pod, own_claims: list[OwnClaim]) -> None:
        for entry in self._entries_of_other_drivers(pod, own_claims):
            raise Refused(
                f"claim {entry.name!r} is another driver's, which {pod.spec.scheduler_name} cannot allocate: create "
                f"the pod again with the schedulerName {self._admission.scheduler_name}"
            )

    def _filter_beside_claims(self, pod: Pod, nodes: Sequence[str]) -> ScheduleResult:
        uid, pinned = pod.metadata.uid, self._claims.nodes_of(pod)
        if not pinned:
            return super().filter(pod, nodes)
        allowed = [name for name in pinned if len(pinned) == 1 and name in nodes]
        result = super().filter(pod, allowed)
        if not self._pod_requests.read(pod).requests:  # It may have waited for cards that another pod has now brought.
            self._state.queue.remove(uid)
            self._state.reservations.release_unless_prepared(uid)
        if result.nodes:
            return result
        refusals = dict(zip(allowed, result.refusals, strict=False))
        return result._replace(refusals=[refusals.get(name, _ELSEWHERE) for name in nodes])

    async def _prepare_bind(self, pod: Pod, request: ClaimRequest) -> ClaimReply:
        if not pod.spec.resource_claims or pod.spec.node_name or pod.metadata.uid in self._cache.bound:
            return await super()._prepare_bind(pod, request)
        self._check_claims(pod, request.node)
        for entry in self._entries_of_other_drivers(pod, self._claims.own_claims(pod)):
            await self._check_other_drivers_claim(pod, entry)
        reply = await super()._prepare_bind(pod, request)
        if reply.already_bound or reply.assembling or reply.locks_needed:
            return reply
        reservation = self._state.reservations.by_uid.get(pod.metadata.uid) if reply.resource_version else None
        if uses := await self.write_claims(pod, request.node, reservation):
            reply.resource_version = reply.resource_version or pod.metadata.resource_version
            reply.annotations[keys.CLAIM_SHARES] = encode_json(uses)
        return reply

    async def _check_other_drivers_claim(self, pod: Pod, entry: PodClaim) -> None:
        """kube-scheduler has just written it, so our watch may be behind."""
        state = self._claims.state_of(pod, entry)
        if state and not state.claim.is_reserved_for(pod.metadata.uid):
            current = await self._api.get(path_of_claim(state.claim), ResourceClaim)
            state = state if current and current.is_reserved_for(pod.metadata.uid) else None
        if state is None:
            raise Refused(f"kube-scheduler has not allocated claim {entry.name!r}, which is another driver's")

    def _check_claims(self, pod: Pod, node: str) -> None:
        if why := self.why_waiting(pod):
            raise Refused(why)
        if self._claims.nodes_of(pod) - {node}:
            raise Refused(_ELSEWHERE.detail)

    async def write_claims(self, pod: Pod, node: str, reservation: Reservation | None) -> list[ClaimUse]:
        """Allocates or joins each of our claims. The reservation must have a prepared bind. Raises HamiError."""
        uses: list[ClaimUse] = []
        try:
            for own in self._claims.own_claims(pod):
                grant = grant_of(reservation.placement, pod, own) if reservation else None
                check = partial(self._check_write, pod, node, reservation, own, grant)
                await self._writer.reserve(pod, own, grant, check)
                state = self._claims.state_of(pod, own.entry)
                if (grant := grant or (state.stored if state else None)) is None:
                    raise Refused(f"its claim {own.entry.name!r} was freed during its bind; try again")
                uses += uses_of(pod, own, grant)
        except Refused:
            if reservation:
                reservation.make_overdue()
            raise
        return uses

    def _check_write(
        self, pod: Pod, node: str, reservation: Reservation | None, own: OwnClaim, grant: ClaimGrant | None
    ) -> None:
        if not self._is_placing():
            raise Unanswered("this replica is not the leader")
        self._check_claims(pod, node)
        current = self._state.reservations.by_uid.get(pod.metadata.uid)
        if reservation and (current is not reservation or reservation.is_called_off):
            raise Refused(f"its bind to {node} has been called off; try again")
        if self._claims.needs_cards(pod, own) != (grant is not None):
            raise Refused(f"the allocation of claim {own.entry.name!r} changed during its bind; try again")
