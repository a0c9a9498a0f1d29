"""How much card is handed out, and how much of the rest is out of the mix's reach. Both are in cards."""

from hami_sdk.engine.ask import Ask
from hami_sdk.engine.columns import Cards, Column, Table, at_least, negated, where
from hami_sdk.engine.least_waste.mix import MOST_HOSTS, Mix
from hami_sdk.engine.screen import Screen
from hami_sdk.model.hosts import Hosts
from hami_sdk.model.steps import Steps


def _part(cards: Cards, slots: Column, memory: Column, cores: Column, exclusive: Column) -> Column:
    """Of each card: the larger of the parts of its memory and of its cores, or where it has neither, of its slots."""
    memory, cores = memory / at_least(cards.memory, 1), cores / at_least(cards.cores, 1)
    part = where(memory > cores, memory, where(cores > 0, cores, slots / at_least(cards.slots, 1)))
    return where(exclusive | (part > 1), 1, part)


def in_service(cards: Cards) -> Column:
    return cards.healthy & negated(cards.cordoned) & getattr(cards, "listed", True)


def allocated(cards: Cards) -> Column:
    """The part of each card in service that is handed out."""
    return in_service(cards) * _part(cards, cards.used_slots, cards.used_memory, cards.used_cores, cards.exclusive)


def cards_asked(ask: Ask) -> float:
    """What the request comes to, on average over the cards of its table."""
    table = ask.table
    part = _part(table, ask.slots_on(table), ask.memory_on(table), ask.cores_on(table), ask.exclusive)
    return float((part * ask.shares_on(table))[table.listed].mean())


def stranded(family: str, table: Table, mix: Mix, hosts: Hosts) -> Steps[float]:
    """Each card's free part, times the part of the mix that could not be placed on that card now."""
    free = in_service(table) - allocated(table)
    reached = wanted = 0.0
    for shape, by_host in mix.shapes(family) if free.any() else ():
        yield
        if free.shape != table.listed.shape:  # nodes were added meanwhile
            free = in_service(table) - allocated(table)
        if not (by_host.total() and table.listed.any()):
            continue
        screen = Screen(shape.ask(table))
        on_node, commonest = (free * screen.passing).sum(axis=0) * screen.hopeful, by_host.most_common(MOST_HOSTS)
        reach = sum(n * (on_node @ hosts.fitting(host)) for host, n in commonest) / sum(n for _, n in commonest)
        weight = by_host.total() * min(cards_asked(screen.ask), len(table.listed))
        reached, wanted = reached + weight * reach, wanted + weight
    return max(float(free.sum() - reached / wanted), 0) if wanted else 0
