"""Each vendor's totals. `hami top` and the dashboard both show these, so that their figures agree."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from operator import itemgetter

from hami_cli.insight.fleet_cache import shares_of
from hami_cli.insight.output import Json

Sums = dict[str, Counter[str]]  # The key is the vendor.
_PRECISION = 1000  # Sums are whole numbers, so that they do not depend on the order of the cards.


def size_of(card: Json) -> int:
    """A card weighs as much as its memory. The cards of a vendor that states none all weigh the same."""
    return card["memory"] or 1


def booked_of(card: Json) -> float:
    return size_of(card) * sum(share for _, share in shares_of(card))


def sums_of(cards: Iterable[Json]) -> Sums:
    """A card that is out of service counts as neither booked nor free."""
    sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for card in cards:
        own = sums[card["vendor"]]
        own["cards"] += 1
        if card["out_of_service"]:
            own["out_of_service"] += 1
            continue
        own["idle"] += not card["tenants"]
        own["memory"] += card["memory"]
        own["size"] += size_of(card)
        own["booked"] += round(booked_of(card) * _PRECISION)
    return sums


def totals_of(parts: Iterable[Sums]) -> list[Json]:
    """Returns a row for each vendor. The one with the most cards comes first."""
    sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for part in parts:
        for vendor, own in part.items():
            sums[vendor].update(own)
    rows = [
        {
            "vendor": vendor,
            **{name: own[name] for name in ("cards", "idle", "out_of_service", "memory")},
            "booked_percent": round(100 * own["booked"] / _PRECISION / own["size"]) if own["size"] else None,
        }
        for vendor, own in sorted(sums.items())
    ]
    return sorted(rows, key=itemgetter("cards"), reverse=True)
