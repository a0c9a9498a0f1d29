"""Empties cards: those that an operator drains or wants freed, and those that have failed."""

import asyncio
import secrets
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.control.moves.mover import Mover
from hami_scheduler_filter.control.searcher import Searcher
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.score.least_waste.stranded import in_service
from hami_sdk.kube.api import ApiError
from hami_sdk.kube.events import Events
from hami_sdk.kube.watch import Ref
from hami_sdk.model.steps import Steps, only_while
from hami_sdk.scheduling.actions.vacate import VacatePlan, VacatePlanner, cards_of
from hami_sdk.scheduling.moves.batches import Batch, Move
from hami_sdk.scheduling.moves.waiting import held_cards
from hami_sdk.scheduling.state import SchedulingState

_LANE = "moves on request"  # Two plans that were made at once would each take a part of the room.
_SECONDS_BETWEEN_CHECKS = 5
_SECONDS_UNTIL_FAILED = 30  # A card that is unhealthy for less, as during a reset, keeps its pods.
_SECONDS_BETWEEN_TRIES = 30  # This is for one node.


class Vacated(NamedTuple):
    """A plan, and its batch if it was to be carried out."""

    plan: VacatePlan
    batch: Batch | None


class Vacater:
    """Runs the vacate action. Its calls raise ApiError, with the status that the caller gets."""

    def __init__(self, state: SchedulingState, mover: Mover, searcher: Searcher, events: Events) -> None:
        self._state, self._mover, self._tracker = state, mover, mover.tracker
        self._searcher, self._events = searcher, events

    async def drain(self, node: str, card_ids: Collection[str], *, apply: bool, is_automatic: bool = False) -> Vacated:
        """A workload that is cooling off is moved too, since its card may be harming it."""

        def why_unwanted() -> str:
            return "" if self.are_out_of_service(node, card_ids) else "a card is back in service"

        purpose = "from a card that has failed" if is_automatic else "from a card that is being drained"
        batch = Batch(secrets.token_hex(8), node, purpose, is_drain=True, why_unwanted=why_unwanted)
        left_alone = self._tracker.history.failed_lately(loop_time()) if is_automatic else {}
        return await self._run(lambda planner: planner.drain(node, card_ids), batch if apply else None, left_alone)

    async def defragment(self, *, nodes_only: bool, apply: bool) -> Vacated:
        name = secrets.token_hex(8)
        batch = Batch(name, name, "to free its card", is_needless=self._frees_no_card)
        left_alone = self._tracker.cooling_off(name, loop_time())
        return await self._run(
            partial(VacatePlanner.defragment, nodes_only=nodes_only), batch if apply else None, left_alone
        )

    def _frees_no_card(self, move: Move) -> bool:
        """Nothing keeps new pods off a card that is being emptied."""
        node, leaving = self._state.ledger.nodes.get(move.pod.node), self._mover.movable.moving
        cards = (card for card in (cards_of(node) if node else ()) if move.pod.uid in card.usage_by_owner)
        return not any(card.usage_by_owner.keys() <= leaving for card in cards)

    def are_out_of_service(self, node: str, card_ids: Collection[str]) -> bool:
        info = self._state.ledger.nodes.get(node)
        return info is not None and not any(in_service(card) for card in cards_of(info) if card.id in card_ids)

    async def _run(
        self, plan: Callable[[VacatePlanner], Steps[VacatePlan]], batch: Batch | None, left_alone: Mapping[str, str]
    ) -> Vacated:
        if why := self._mover.why_cannot_begin() if batch else self._mover.why_unavailable():
            raise ApiError(503, why)
        term = self._mover.term
        steps = only_while(lambda: self._mover.term == term, self._plan(plan, batch, left_alone))
        found = await self._searcher.start(f"{_LANE} {secrets.token_hex(8)}", _LANE, steps)
        if found is None:
            raise ApiError(503, "the search was cut short; try again")
        return Vacated(found, batch)

    def _plan(
        self, plan: Callable[[VacatePlanner], Steps[VacatePlan]], batch: Batch | None, left_alone: Mapping[str, str]
    ) -> Steps[VacatePlan]:
        state, slices_before = self._state, self._state.searches.slices
        with Draft(state.ledger) as draft:
            planner = VacatePlanner(
                state.placer,
                self._mover.movable,
                draft,
                left_alone=left_alone,
                held_cards=held_cards(state.holds),
                max_moves=self._tracker.moves_left(loop_time()),
            )
            found = yield from plan(planner)
            if batch and found.moves:
                yield from self._mover.begin(batch, draft, found.moves)
            yield from state.discard(draft, slices_before)
        return found

    async def drain_failed_cards_forever(self) -> None:
        due: dict[tuple[str, str], float] = {}  # Each failed card that has pods is drained at that time.
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_CHECKS)
            now = loop_time()
            due = {card: due.get(card, now + _SECONDS_UNTIL_FAILED) for card in self._failed_cards_in_use()}
            by_node: dict[str, list[str]] = {}
            for (node, card_id), at in due.items():
                if at <= now:
                    by_node.setdefault(node, []).append(card_id)
            for node, card_ids in by_node.items():
                if not self._mover.why_cannot_begin():
                    due |= {(node, card_id): now + _SECONDS_BETWEEN_TRIES for card_id in card_ids}
                    await self._drain_failed_cards(node, card_ids)

    def _failed_cards_in_use(self) -> list[tuple[str, str]]:
        ledger, found = self._state.ledger, []
        for pool, table in ledger.tables.items():
            for position, row in np.argwhere(table.listed & ~table.healthy & (table.used_slots > 0)).tolist():
                found.append((ledger.by_row[row].name, ledger.by_row[row].cards[pool][position].id))
        return found

    async def _drain_failed_cards(self, node: str, card_ids: list[str]) -> None:
        try:
            plan, _ = await self.drain(node, card_ids, apply=True, is_automatic=True)
        except ApiError:  # The next check tries again.
            return
        for uid, why in plan.staying.items():
            pod = self._state.running_pods.by_uid.get(uid)
            if pod and pod.leaves_by is None and uid not in self._tracker.by_pod:
                message = f"its card on {node} has failed, and it cannot be moved: {why}"
                self._events.warning(Ref(pod.namespace, pod.name, uid), "MoveImpossible", message)
