"""AWS Neuron's fit rules."""

from collections.abc import Sequence

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.check import check
from hami_sdk.engine.fit.context import CacheBy, CardSequences, FitContext
from hami_sdk.engine.fit.groups import refuse_layout
from hami_sdk.engine.ledger.columns import Cards, Column, each
from hami_sdk.engine.reasons import Reason, ReasonCounts
from hami_sdk.vendors.cards import Card, DeviceUsage
from hami_sdk.vendors.neuron import NeuronState, usage_of_cores

_RING_SIZES = (4, 8, 16)  # Trainium links only aligned groups of these sizes


@check(Reason.CORES, cacheable=True)
def no_adjacent_cores(cards: Cards, fit: "NeuronFit") -> Column:
    return each(cards.state, lambda device: not fit.free_mask(device, fit.cores_wanted_of(device)))


class NeuronFit(FitContext):
    """It takes adjacent cores or linked devices. `quantities.cores` is 1 if the count is of cores, and else 0."""

    checks = (*checks.USABLE, *checks.AVAILABLE, no_adjacent_cores)
    cache_by = CacheBy.CARD_STATES

    def cores_wanted_of(self, device: NeuronState) -> int:
        return min(self.quantities.count, device.cores) if self.quantities.cores else device.cores

    def free_mask(self, device: NeuronState, cores: int) -> int:
        """Returns the mask of the first free adjacent cores of that number, or 0 if there are none."""
        masks = (((1 << cores) - 1) << start for start in range(device.cores - cores + 1))
        return next((mask for mask in masks if not mask & device.used), 0)

    def cores_on(self, cards: Cards) -> Column:
        if self.progress and self.quantities.cores:  # The last device takes the remainder.
            taken = sum(allocation.usage.cores for allocation in self.progress.allocations)
            return min(self.quantities.count - taken, cards.cores)
        return each(cards.state, self.cores_wanted_of)

    def shares_on(self, cards: Cards) -> Column:
        count = self.quantities.count
        return each(cards.state, lambda device: -(-count // device.cores)) if self.quantities.cores else count

    def card_sequences(self, cards: Sequence[Card], failures: ReasonCounts) -> CardSequences:
        if (count := self.shares_on(cards[0])) == 1:
            return (cards,)
        idle = {card.index: card for card in self.passing(cards, failures)}
        starts: Sequence[int] = ()
        if cards[0].state.chained:
            starts = range(len(cards))
        elif count in _RING_SIZES:
            starts = range(0, len(cards), count)
        for start in starts:
            if all(index in idle for index in range(start, start + count)):
                failures.clear()
                return ([idle[index] for index in range(start, start + count)],)
        refuse_layout(failures)
        return ()

    def usage_on(self, card: Card) -> DeviceUsage:
        return usage_of_cores(self.free_mask(card.state, self.cores_on(card)))
