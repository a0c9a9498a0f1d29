"""The answers of the Moves service. Faults are ApiErrors, with the status that the caller gets."""

import asyncio
import logging
from collections.abc import Collection, Iterable

from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.moves.mover import Mover
from hami_scheduler_filter.control.moves.vacater import Vacater
from hami_scheduler_filter.insight.authorizer import Authorizer
from hami_scheduler_filter.insight.time_slicer import TimeSlicer
from hami_sdk.engine.ledger.charge import Charge
from hami_sdk.kube.api import ApiError
from hami_sdk.model.steps import Steps
from hami_sdk.proto import moves_pb2 as pb
from hami_sdk.proto.insight_pb2 import Inquiry
from hami_sdk.scheduling.actions.vacate import VacatePlan, cards_of
from hami_sdk.scheduling.moves.batches import Batch, Move
from hami_sdk.scheduling.moves.destinations import NO_QUOTA
from hami_sdk.scheduling.state import SchedulingState
from hami_sdk.scheduling.victims.running_pods import RunningPod

log = logging.getLogger(__name__)
_MAX_STAYING = 500
_POLLS_FOR_A_CORDON, _SECONDS_BETWEEN_POLLS = 50, 0.1


class MovesService:
    """Implements the calls of the Moves service."""

    def __init__(
        self,
        state: SchedulingState,
        mover: Mover,
        vacater: Vacater,
        authorizer: Authorizer,
        slicer: TimeSlicer,
        *,
        is_on: bool,
    ) -> None:
        self._mover, self._tracker, self._vacater = mover, mover.tracker, vacater
        self._running_pods, self._reservations = state.running_pods, state.reservations
        self._ledger, self._authorizer, self._slicer, self._is_on = state.ledger, authorizer, slicer, is_on

    async def PlanMoves(self, request: pb.MovesRequest) -> pb.MovePlan:
        return await self._plan(request, apply=False)

    async def StartMoves(self, request: pb.MovesRequest) -> pb.MovePlan:
        reply = await self._plan(request, apply=True)
        if reply.id:
            log.info("%r has started %d moves", request.inquiry.viewer.user or "a direct caller", len(reply.moves))
        return reply

    async def ListMoves(self, request: pb.MovesQuery) -> pb.MovePlan:
        self._check(request.inquiry)
        reply, moves = pb.MovePlan(), list(self._tracker.by_pod.values())
        if request.id:
            batch = self._batch(request.id)
            reply, moves = pb.MovePlan(id=batch.id, stopped=batch.stopped, inherited=batch.is_inherited), batch.moves
        reply.moves.extend(await self._slicer.map(self._progress, moves))
        return await self._for_viewer(reply, request.inquiry)

    async def StopMoves(self, request: pb.MovesQuery) -> pb.MovePlan:
        self._check(request.inquiry)
        self._tracker.stop(self._batch(request.id), "it was called off", loop_time())
        return await self.ListMoves(request)

    def _check(self, inquiry: Inquiry) -> None:
        if not self._is_on:
            raise ApiError(409, "moves are turned off, by the filter's --defrag=off")
        if inquiry.namespace:  # Otherwise a Role in one namespace would allow moves in all.
            raise ApiError(400, "moves concern the whole cluster, and take no namespace")
        if why := self._mover.why_unavailable():
            raise ApiError(503, why)

    def _batch(self, name: str) -> Batch:
        if batch := self._tracker.batches.get(name) or self._tracker.ended_batches.get(name):
            return batch
        raise ApiError(404, "the filter's leader knows no such plan")

    async def _plan(self, request: pb.MovesRequest, *, apply: bool) -> pb.MovePlan:
        self._check(request.inquiry)
        if request.node:
            card_ids = await self._cards_to_drain(request, must_be_cordoned=apply)
            plan, batch = await self._vacater.drain(request.node, card_ids, apply=apply)
        elif request.card_ids:
            raise ApiError(400, "cards need their node")
        else:
            plan, batch = await self._vacater.defragment(nodes_only=request.nodes_only, apply=apply)
        if batch and plan.moves and not batch.moves:
            raise ApiError(409, f"no pod is moved, because {batch.stopped}")
        reply = await self._slicer.run(self._describe(plan))
        reply.id = batch.id if batch and batch.moves else ""
        return await self._for_viewer(reply, request.inquiry)

    async def _cards_to_drain(self, request: pb.MovesRequest, *, must_be_cordoned: bool) -> Collection[str]:
        node, card_ids = self._ledger.nodes.get(request.node), set(request.card_ids)
        if node is None:
            raise ApiError(404, f"the filter places no pods on a node {request.node[:253]!r}")
        if unknown := sorted(card_ids.difference(card.id for card in cards_of(node))):
            why = "; ".join(node.faults.values()) or f"it has no card {unknown[0][:100]!r}"
            raise ApiError(400, f"node {node.name} cannot be drained: {why}")
        # The caller has only just cordoned them, and our watch may lag behind.
        for _ in range(_POLLS_FOR_A_CORDON):
            if not must_be_cordoned or self._vacater.are_out_of_service(node.name, card_ids):
                return card_ids
            await asyncio.sleep(_SECONDS_BETWEEN_POLLS)
        raise ApiError(409, "the cards must be cordoned before they are drained")

    def _describe(self, plan: VacatePlan) -> Steps[pb.MovePlan]:
        reply = pb.MovePlan(nodes=sorted(plan.nodes), partial=plan.is_partial, all_staying=len(plan.staying))
        for planned in plan.moves:
            reply.moves.append(self._entry(planned.pod, planned.booking.charge, "planned"))
            yield
        for node, card in plan.cards:
            reply.cards.add(node=node, index=card.index, id=card.id)
            yield
        for uid, reason in list(plan.staying.items())[:_MAX_STAYING]:
            if charge := self._ledger.charges.get(uid):
                # A card that is being drained is cordoned, so a reservation there ends, or soon is a running pod.
                is_on_its_way = uid in self._reservations.by_uid or charge.scope == NO_QUOTA
                is_leaving = is_on_its_way or uid in self._tracker.by_pod or uid in self._running_pods.terminating
                reply.staying.add(
                    namespace=charge.scope.namespace,
                    name=charge.name,
                    node=charge.node,
                    reason=reason,
                    is_leaving=is_leaving,
                )
            yield
        return reply

    def _progress(self, move: Move) -> pb.MovePlan.Move:
        # The replacement may have found room elsewhere.
        arrived = self._ledger.charges.get(move.replacement) if move.replacement_name else None
        entry = self._entry(move.pod, arrived or move.destination.charge, move.phase)
        entry.detail, entry.replacement = move.detail, move.replacement_name
        return entry

    def _entry(self, pod: RunningPod, destination: Charge | None, phase: str) -> pb.MovePlan.Move:
        return pb.MovePlan.Move(
            namespace=pod.namespace,
            name=pod.name,
            uid=pod.uid,
            from_node=pod.node,
            from_cards=self._indexes(self._ledger.charges.get(pod.uid)),
            to_node=destination.node if destination else "",
            to_cards=self._indexes(destination),
            phase=phase,
        )

    def _indexes(self, charge: Charge | None) -> Iterable[int]:
        if charge is None or (node := self._ledger.nodes.get(charge.node)) is None:
            return ()
        card_ids = {allocation.card_id for allocation in charge.allocations}
        return [card.index for card in cards_of(node) if card.id in card_ids]

    async def _for_viewer(self, reply: pb.MovePlan, inquiry: Inquiry) -> pb.MovePlan:
        pods: list[pb.MovePlan.Move | pb.MovePlan.Staying] = [*reply.moves, *reply.staying]
        visible = await self._authorizer.visible(inquiry, (pod.namespace for pod in pods))
        for move in reply.moves:
            if move.namespace not in visible:
                move.replacement = ""
        for pod in pods:
            if pod.namespace not in visible:
                pod.namespace = pod.name = ""
        return reply
