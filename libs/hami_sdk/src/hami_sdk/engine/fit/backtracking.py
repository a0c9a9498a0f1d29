"""Choosing a pod's cards on one node where the allocator's first choices lead nowhere.

Every choice still comes from the allocator, so each vendor's rules hold. Other choices are found by hiding one of the
cards that it took, and asking again. Cards that are alike count as one, which keeps the search small.
"""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence

from hami_sdk.engine.fit.allocator import Allocations, allocate_container, as_later_containers_see_it
from hami_sdk.engine.fit.context import CacheBy, CardKey, FitContext
from hami_sdk.engine.ledger.charge import peak_usage
from hami_sdk.engine.ledger.ledger import NodeInfo
from hami_sdk.engine.reasons import Reason, Refusal
from hami_sdk.model.request import Role
from hami_sdk.vendors.cards import Card


def every_allocation(fits: Sequence[FitContext], node: NodeInfo, card_key: CardKey) -> Iterator[Allocations | None]:
    """Yields each different way to fit the pod, and None after each run of the allocator, for the caller to count."""
    return _Backtracking(_hardest_first(fits), card_key).extend(0, node, [])


def _hardest_first(fits: Sequence[FitContext]) -> list[FitContext]:
    """The order in which the pod lists its containers plays no part in this one."""
    shared_cores = sum(fit.quantities.cores for fit in fits if not fit.exclusive)

    def order(fit: FitContext) -> tuple[object, ...]:
        quantities = fit.quantities
        # A container without cores is refused a card whose cores are all taken, so it must come before they are.
        must_borrow_early = quantities.cores == 0 and shared_cores >= 100
        return fit.request.role.value, not must_borrow_early, [-amount for amount in quantities.size]

    return sorted(fits, key=order)


class _Backtracking:
    """A depth-first search over the containers."""

    def __init__(self, fits: Sequence[FitContext], card_key: CardKey) -> None:
        self._fits, self._card_key = fits, card_key
        self._pools = {fit.vendor.device_pool for fit in fits}
        self._identity_matters = any(
            fit.cache_by is not CacheBy.FAILURE_COUNTS or fit.ids or fit.request.claim or fit.pod_request.held_cards
            for fit in fits
        )
        self._own_shares_matter = any(
            fit.headroom is not None or any(check.ties_containers for check in fit.checks) for fit in fits
        )
        self._seen: set[Hashable] = set()

    def extend(self, done: int, node: NodeInfo, allocations: Allocations) -> Iterator[Allocations | None]:
        """The first `done` containers have those allocations."""
        if done == len(self._fits):
            yield allocations
            return
        for taken in self._choices(self._fits[done], node, allocations):
            yield None
            if taken is not None:
                next_node, so_far = as_later_containers_see_it(node, taken), allocations + taken
                state = done, _multiset(self._kinds(next_node, so_far).values())
                if state not in self._seen:
                    self._seen.add(state)
                    yield from self.extend(done + 1, next_node, so_far)

    def _choices(self, fit: FitContext, node: NodeInfo, earlier: Allocations) -> Iterator[Allocations | None]:
        """Yields the shares that one container could take, and None for each try that fails."""
        pool, kinds = fit.vendor.device_pool, self._kinds(node, earlier)
        cards = node.cards.get(pool, [])
        to_try, tried = deque([frozenset[str]()]), set()
        while to_try:
            hidden = to_try.popleft()
            visible = node.with_cards({pool: [_hidden(card) if card.id in hidden else card for card in cards]})
            taken = allocate_container(fit, visible, earlier, self._card_key)
            if isinstance(taken, Refusal):
                yield None
                to_hide = _dearest(fit, cards, hidden) if Reason.QUOTA in taken.reasons else []
            else:
                yield taken
                to_hide = [allocation.card_id for allocation in taken]
            for card_id in to_hide:
                more = hidden | {card_id}
                if (key := _multiset(kinds[pool, each] for each in more)) not in tried:
                    tried.add(key)
                    to_try.append(more)

    def _kinds(self, node: NodeInfo, allocations: Allocations) -> dict[tuple[str, str], int]:
        """Returns a hash for each card, by pool and id. Cards with the same one can stand in for each other."""
        own: dict[str, Allocations] = {}
        for allocation in allocations if self._own_shares_matter else ():
            own.setdefault(allocation.card_id, []).append(allocation)
        kinds = {}
        for pool in self._pools:
            for card in node.cards.get(pool, ()):
                hardware = pool, card.model, card.mode, card.healthy, card.cordoned, card.slots, card.memory, card.cores
                usage = card.used_slots, card.used_memory, card.used_cores, card.exclusive, card.mask, card.state
                shares = _usage_by_role(own[card.id]) if card.id in own else None
                identity = self._identity_matters and card.id
                kinds[pool, card.id] = hash((hardware, usage, card.unbooked_memory, shares, identity))
        return kinds


def _usage_by_role(allocations: Allocations) -> Hashable:
    """It matters to a claim's constraints which of its requests has the card."""
    of_claims = frozenset(each.position for each in allocations if each.is_of_claim)
    return of_claims, *(peak_usage((role, each.usage) for each in allocations if each.role is role) for role in Role)


def _multiset(kinds: Iterable[int]) -> Hashable:
    return frozenset(Counter(kinds).items())


def _hidden(card: Card) -> Card:
    hidden = card.copy_with(card.usage_by_owner)
    hidden.cordoned = True
    return hidden


def _dearest(fit: FitContext, cards: Sequence[Card], hidden: frozenset[str]) -> list[str]:
    """Returns the card that would count most against the quota, unless all count the same."""
    prices = {card.id: fit.quota_usage_on(card) for card in cards if card.id not in hidden}
    return [max(prices, key=prices.__getitem__)] if len(set(prices.values())) > 1 else []
