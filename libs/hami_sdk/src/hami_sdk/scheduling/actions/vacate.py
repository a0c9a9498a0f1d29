"""The vacate action: which pods would move for cards to be empty, be it to drain them or to gather free room."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hami_sdk.engine.ledger.columns import Rows
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.ledger.ledger import Ledger, NodeInfo
from hami_sdk.engine.placement import Placer
from hami_sdk.engine.score.least_waste.stranded import in_service
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.moves.destinations import Destinations, PlannedMove
from hami_sdk.scheduling.moves.movable import MovablePods, Template
from hami_sdk.vendors.cards import Card

NO_PLACE = "no other card that it may use has room for it"
OVER_THE_LIMIT = "the limit of moves per hour is reached"
_MAX_FAILED_TRIES = 200  # This is for nodes, and again for cards.


class CardOfNode(NamedTuple):
    """One card in the cluster."""

    node: str
    card: Card


@dataclass
class VacatePlan:
    """The moves, and what comes of them."""

    moves: list[PlannedMove] = field(default_factory=list)
    nodes: list[str] = field(default_factory=list)  # No pod would be left on any card of these.
    cards: list[CardOfNode] = field(default_factory=list)  # These would become empty, on those nodes too.
    staying: dict[str, str] = field(default_factory=dict)  # Each owner that cannot move maps to the reason.
    is_partial: bool = False  # It is True if the search ended at a limit, so that more might be freed.


def cards_of(node: NodeInfo) -> list[Card]:
    return [card for cards in node.cards.values() for card in reversed(cards)]


def owners_of(cards: Iterable[Card]) -> list[str]:
    return list(dict.fromkeys(uid for card in cards for uid in card.usage_by_owner))


class VacatePlanner:
    """Makes one plan, and leaves it booked in the draft."""

    def __init__(
        self,
        placer: Placer,
        movable: MovablePods,
        draft: Draft,
        *,
        left_alone: Mapping[str, str],
        held_cards: frozenset[int],
        max_moves: int,
    ) -> None:
        """No pod of a workload in `left_alone` moves, and none moves to `held_cards`."""
        self._ledger, self._movable, self._destinations = placer.ledger, movable, Destinations(placer, movable, draft)
        self._left_alone, self._held_cards, self._max_moves = left_alone, held_cards, max_moves
        self._plan = VacatePlan()
        self._planned: set[str] = set()

    def drain(self, node: str, card_ids: Collection[str]) -> Steps[VacatePlan]:
        """Moves as many pods off those cards as can move."""
        info = self._ledger.nodes.get(node)
        cards = [card for card in (cards_of(info) if info else ()) if card.id in card_ids]
        nodes, kept_off = self._destinations.nodes_in_service(), self._held_cards | {card.key for card in cards}
        staying = self._plan.staying
        staying |= {uid: why for uid in owners_of(cards) if (why := self._why_not(uid, is_draining=True))}
        uids = [uid for uid in owners_of(cards) if uid not in staying]
        if uids and not (len(uids) <= self._max_moves and (yield from self._move(uids, nodes, kept_off))):
            for uid in uids:
                if len(self._plan.moves) >= self._max_moves:
                    staying[uid] = OVER_THE_LIMIT
                elif not (yield from self._move([uid], nodes, kept_off)):
                    staying[uid] = NO_PLACE
        self._plan.cards = [CardOfNode(node, card) for card in cards if staying.keys().isdisjoint(card.usage_by_owner)]
        return self._plan

    def defragment(self, *, nodes_only: bool) -> Steps[VacatePlan]:
        """Empties whole nodes and then single cards, those that hold the least first. It fills no other empty one."""
        in_use: list[CardOfNode] = []
        by_node: dict[str, list[CardOfNode]] = {}  # This has all cards of each node that is in use.
        for name in self._destinations.nodes_in_service():
            if node := self._ledger.nodes.get(name):
                cards = [CardOfNode(name, card) for card in cards_of(node)]
                if own := [each for each in cards if each.card.usage_by_owner]:
                    by_node[name] = cards
                    in_use += own
            yield
        nodes, kept_off = list(by_node), self._held_cards

        def empty_node(cards: Sequence[CardOfNode], uids: list[str]) -> Steps[bool]:
            name = cards[0].node
            if moved := (yield from self._move(uids, [other for other in nodes if other != name], kept_off)):
                nodes.remove(name)
                self._plan.nodes.append(name)
            return moved

        def empty_card(cards: Sequence[CardOfNode], uids: list[str]) -> Steps[bool]:
            nonlocal kept_off
            name, card = cards[0]
            if moved := (yield from self._move(uids, nodes, kept_off | {card.key})):
                on_node = (each.card for each in by_node[name])
                kept_off |= {each.key for each in on_node if each.usage_by_owner.keys() <= self._planned}
            return moved

        yield from self._empty_each(list(by_node.values()), empty_node)
        if not nodes_only:
            kept_off = self._held_cards | _empty_cards(self._ledger, self._ledger.rows(nodes))
            yield from self._empty_each([[each] for each in in_use if in_service(each.card)], empty_card)
        self._plan.cards = [each for each in in_use if each.card.usage_by_owner.keys() <= self._planned]
        return self._plan

    def _empty_each(
        self, groups: list[list[CardOfNode]], empty: Callable[[Sequence[CardOfNode], list[str]], Steps[bool]]
    ) -> Steps[None]:
        ranked: list[tuple[float, str, int, int]] = []
        for cards in groups:
            held = sum(each.card.part_held(usage) for each in cards for usage in each.card.usage_by_owner.values())
            ranked.append((round(held, 6), cards[0].node, cards[0].card.index, len(ranked)))
            yield
        failed: set[tuple[Template, ...]] = set()
        for *_, position in sorted(ranked):
            yield
            cards = groups[position]
            uids = [uid for uid in owners_of(each.card for each in cards) if uid not in self._planned]
            if not uids or not self._may_all_move(uids):
                continue
            if len(self._plan.moves) + len(uids) > self._max_moves or len(failed) >= _MAX_FAILED_TRIES:
                self._plan.is_partial = True
                continue
            # The room only shrinks, so where replicas have found none, others like them need not look.
            templates = tuple(self._movable.by_uid[uid].template for uid in uids)
            if templates not in failed and not (yield from empty(cards, uids)):
                failed.add(templates)

    def _may_all_move(self, uids: Iterable[str]) -> bool:
        objections = {uid: why for uid in uids if (why := self._why_not(uid))}
        running = self._movable.running_pods.by_uid
        self._plan.staying |= {uid: why for uid, why in objections.items() if uid in running}
        return not objections

    def _why_not(self, uid: str, *, is_draining: bool = False) -> str:
        why = self._movable.why_not(uid, is_draining=is_draining)
        return why or self._left_alone.get(self._movable.by_uid[uid].workload, "")

    def _move(self, uids: list[str], nodes: Sequence[str], kept_off: frozenset[int]) -> Steps[bool]:
        moves = yield from self._destinations.find(uids, nodes, kept_off)
        self._plan.moves += moves
        self._planned.update(move.pod.uid for move in moves)
        return bool(moves)


def _empty_cards(ledger: Ledger, rows: Rows) -> set[int]:
    keys: set[int] = set()
    for table in ledger.tables.values():
        is_empty = (table.listed & (table.used_slots == 0))[:, rows]
        keys.update(table.key[:, rows][is_empty].tolist())
    return keys
