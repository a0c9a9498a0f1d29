"""What a claim adds to any vendor's fit rules: its selectors and its constraints."""

from collections.abc import Sequence
from itertools import takewhile

from hami_sdk.engine.fit.check import check
from hami_sdk.engine.fit.context import CacheBy, CardSequences, FitContext
from hami_sdk.engine.fit.groups import grouped
from hami_sdk.engine.ledger.columns import Cards, Column
from hami_sdk.engine.reasons import Reason, ReasonCounts
from hami_sdk.vendors.cards import Card
from hami_sdk.vendors.pod_request import CardSelection, ClaimConstraint


@check(Reason.NOT_SELECTED, eviction_helps=False, monotone=True, cacheable=True)
def not_selected(cards: Cards, fit: "ClaimFit") -> Column:
    return fit.selection.excludes(cards.key)


@check(Reason.CONSTRAINT, eviction_helps=False, ties_containers=True)
def breaks_constraint(cards: Cards, fit: "ClaimFit") -> Column:
    """A card without the attribute breaks either kind of constraint, as in Kubernetes' own allocator."""
    if fit.progress is None:
        return False
    key_of = {card.id: card.key for card in fit.progress.cards}
    taken = [*fit.progress.earlier, *fit.progress.allocations]
    for attribute, is_distinct, positions in fit.constraints:
        value = fit.selection.attribute(cards.key, attribute)
        others = [
            fit.selection.attribute(key_of[each.card_id], attribute) for each in taken if each.position in positions
        ]
        if value is None or any((other == value) == is_distinct for other in others):
            return True
    return False


class ClaimFit(FitContext):
    """It is mixed into a vendor's own context by `with_claim_rules`."""

    selection: CardSelection
    constraints: tuple[ClaimConstraint, ...]

    def _prepare(self) -> None:
        super()._prepare()
        part = self.request.claim
        assert part is not None and part.cards is not None
        self.selection, self.constraints = part.cards, part.constraints
        # An unhealthy card is in no slice, and must be counted as unhealthy.
        lasting = len(list(takewhile(lambda each: not each.eviction_helps, self.checks)))
        self.checks = (*self.checks[:lasting], not_selected, *self.checks[lasting:])
        if self.constraints:
            self.checks += (breaks_constraint,)
        # Until every card has been judged, a table shows some as passing that would fail by themselves.
        if self.constraints or not self.selection.is_complete:
            self.cache_by = CacheBy.NOTHING

    def card_sequences(self, cards: Sequence[Card], failures: ReasonCounts) -> CardSequences:
        """The best card may have no partner, so each set of cards that match each other is tried by itself."""
        matched = [each.attribute for each in self.constraints if not each.is_distinct]
        if not matched or self.quantities.count == 1:
            return super().card_sequences(cards, failures)
        groups = grouped(cards, lambda card: tuple(self.selection.attribute(card.key, name) for name in matched))
        return [sequence for group in groups for sequence in super().card_sequences(group, failures)]


_MIXED: dict[type[FitContext], type[FitContext]] = {}


def with_claim_rules(vendor_rules: type[FitContext]) -> type[FitContext]:
    if vendor_rules not in _MIXED:
        _MIXED[vendor_rules] = type(f"{vendor_rules.__name__}ForClaims", (ClaimFit, vendor_rules), {})
    return _MIXED[vendor_rules]
