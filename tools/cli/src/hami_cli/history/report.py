"""`hami report`. In its JSON and CSV, a figure that is not known is null or empty."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from hami_cli.history.card_hours import CardHours, Entry, read_card_hours
from hami_cli.history.commands import Format, Source
from hami_cli.history.output import print_result
from hami_cli.history.periods import Period
from hami_cli.history.prices import Prices
from hami_cli.history.prometheus import connect
from hami_cli.insight.output import Json, table
from hami_sdk.explain.words import counted, listed
from hami_sdk.model.errors import ConfigError
from hami_sdk.model.text import comma_list
from hami_sdk.wire.lock import rfc3339

_KEYS = ("team", "namespace", "workload", "model")
_GAPS_NAMED = 3
PriceByModel = Mapping[str, float | None]


def run(source: Source, period: Period, by: str, price_flags: Sequence[str], namespace: str, output: Format) -> None:
    keys, prices = list(dict.fromkeys(comma_list(by.lower()))), Prices(price_flags)
    if not keys or not set(keys) <= set(_KEYS):
        raise ConfigError(f"--by {by!r}: choose from {', '.join(_KEYS)}, with commas between them")

    async def read() -> tuple[CardHours, set[str]]:
        async with connect(source) as prometheus:
            return await read_card_hours(prometheus, period), prometheus.warnings

    hours, warnings = asyncio.run(read())
    entries = [entry for entry in hours.entries if namespace in ("", entry.namespace)]
    price_by_model = {model: prices.of(model) for model in {entry.model for entry in entries}} if prices else None
    groups = defaultdict(list)
    for entry in entries:
        groups[tuple(getattr(entry, key) for key in keys)].append(entry)
    items = [dict(zip(keys, group, strict=True)) | _sum(own, price_by_model) for group, own in sorted(groups.items())]
    total = _sum(entries, price_by_model)
    result = {
        "since": rfc3339(period.start),
        "until": rfc3339(period.end),
        "items": items,
        "total": total,
        "gaps": [{"since": rfc3339(gap.start), "until": rfc3339(gap.end)} for gap in hours.gaps],
    }
    result["notes"] = [*_notes(result, price_by_model or {}), *(f"Prometheus warns: {each}" for each in warnings)]
    print_result(result, [*keys, *total], output, partial(_table, keys))


def _sum(entries: Sequence[Entry], prices: PriceByModel | None) -> Json:
    """`measured_hours` are the booked hours of the pods whose use is known, and `used_percent` is of those."""
    measured = sum(entry.booked_hours for entry in entries if entry.used_hours is not None)
    used = sum(entry.used_hours or 0 for entry in entries)
    figures: Json = {
        "booked_hours": round(sum(entry.booked_hours for entry in entries), 6),
        "measured_hours": round(measured, 6),
        "used_hours": round(used, 6) if measured else None,
        "used_percent": round(100 * used / measured, 1) if measured else None,
    }
    if prices is not None:
        are_all_priced = all(prices[entry.model] is not None for entry in entries)
        cost = sum(entry.booked_hours * (prices[entry.model] or 0) for entry in entries)
        figures["cost"] = round(cost, 2) if are_all_priced else None
    return figures


def _notes(result: Json, prices: PriceByModel) -> Iterator[str]:
    total, gaps = result["total"], result["gaps"]
    yield f"Card-hours from {result['since']} until {result['until']}." + " No pod held a card." * (not result["items"])
    if gaps:
        named = [f"from {gap['since']} until {gap['until']}" for gap in gaps[:_GAPS_NAMED]]
        named += [f"in {counted(len(gaps) - _GAPS_NAMED, 'more gap')}"] * (len(gaps) > _GAPS_NAMED)
        yield f"Prometheus has nothing {listed(named)}. Pods that ended in a gap lack the hours that they ran in it."
    if total["measured_hours"] < 0.995 * total["booked_hours"]:
        part = f"{100 * total['measured_hours'] / total['booked_hours']:.0f}%"
        yield f"Use is known for {part} of the booked hours. It comes from the node agents' metrics."
    if unpriced := sorted(model for model, price in prices.items() if price is None):
        yield f"No --price covers {listed(unpriced)}, so the rows with those cards have no cost."


def _table(keys: Sequence[str], result: Json) -> list[str]:
    formats = {"booked_hours": "{:,.2f}", "used_hours": "{:,.2f}", "used_percent": "{:.0f}%", "cost": "{:,.2f}"}
    headings = {"booked_hours": ">BOOKED", "used_hours": ">USED", "used_percent": ">USE", "cost": ">COST"}
    shown = [name for name in formats if name in result["total"]]

    def figures(row: Json) -> list[str]:
        return ["-" if row[name] is None else formats[name].format(row[name]) for name in shown]

    rows = [[*(item[key] or "<none>" for key in keys), *figures(item)] for item in result["items"]]
    rows.append(["TOTAL", *[""] * (len(keys) - 1), *figures(result["total"])])
    return table([*map(str.upper, keys), *(headings[name] for name in shown)], rows)
