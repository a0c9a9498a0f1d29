"""How much of the cards is allocated, and how much of the rest the cluster's pods cannot use. The unit is one card."""

from hami_sdk.engine.fit.context import FitContext
from hami_sdk.engine.fit.prefilter import PreFilter
from hami_sdk.engine.ledger.columns import Cards, CardTable, Column, at_least, negated, where
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.score.least_waste.distribution import MAX_HOST_SIZES, RequestDistribution
from hami_sdk.model.steps import Steps


def _part(cards: Cards, slots: Column, memory: Column, cores: Column, exclusive: Column) -> Column:
    """Returns the larger of the used parts of a card's memory and cores. A card with neither counts its slots."""
    memory, cores = memory / at_least(cards.memory, 1), cores / at_least(cards.cores, 1)
    cores_or_slots = where(cores > 0, cores, slots / at_least(cards.slots, 1))
    part = where(memory > cores, memory, cores_or_slots)
    return where(exclusive | (part > 1), 1, part)


def in_service(cards: Cards) -> Column:
    return cards.healthy & negated(cards.cordoned) & getattr(cards, "listed", True)


def allocated(cards: Cards) -> Column:
    """The part of each card in service that is handed out."""
    return in_service(cards) * _part(cards, cards.used_slots, cards.used_memory, cards.used_cores, cards.exclusive)


def cards_asked(fit: FitContext) -> float:
    """Returns what the request comes to, on average over the cards of its table."""
    table = fit.table
    part = _part(table, fit.slots_on(table), fit.memory_on(table), fit.cores_on(table), fit.exclusive)
    return float((part * fit.shares_on(table))[table.listed].mean())


def _free(table: CardTable, ledger: Ledger) -> Column:
    return (in_service(table) - allocated(table)) * ledger.in_service


def stranded(device_pool: str, ledger: Ledger, distribution: RequestDistribution) -> Steps[float]:
    """Sums each card's free fraction, times the fraction of the demand that could not be placed on that card now."""
    table, hosts = ledger.tables[device_pool], ledger.hosts
    free = _free(table, ledger)
    if not free.any():
        return 0
    reached = wanted = 0.0
    for shape, by_host in distribution.shapes(device_pool):
        yield
        if free.shape != table.listed.shape:  # Nodes were added since the last step.
            free = _free(table, ledger)
        if not (by_host.total() and table.listed.any()):
            continue
        prefilter = PreFilter(shape.fit_context(table))
        on_node, commonest = (
            (free * prefilter.passing).sum(axis=0) * prefilter.may_fit,
            by_host.most_common(MAX_HOST_SIZES),
        )
        reach = sum(n * (on_node @ hosts.fitting(host)) for host, n in commonest) / sum(n for _, n in commonest)
        weight = by_host.total() * min(cards_asked(prefilter.fit), len(table.listed))
        reached, wanted = reached + weight * reach, wanted + weight
    return max(float(free.sum() - reached / wanted), 0) if wanted else 0
