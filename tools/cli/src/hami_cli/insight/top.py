"""`hami top`. Its JSON rows hold the figures of its tables: memory in MiB, and null for what was not measured."""

import asyncio
import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from operator import itemgetter

from hami_cli.insight.commands import Format, Order, Subject, Target
from hami_cli.insight.connection import LIVE_TIMEOUT, connect, scope, widest_scope
from hami_cli.insight.fleet_cache import FleetCache, card_json, shares_of
from hami_cli.insight.output import Cell, Json, bar, colour_of, console, emit, gauge, table
from hami_cli.insight.totals import booked_of, size_of, sums_of, totals_of
from hami_sdk.explain.words import counted
from hami_sdk.model.durations import duration_text
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.service.insight_client import Unreachable

_MAX_NODES_MEASURED = 256
_MAX_FAULTS = 5
_SECONDS_BETWEEN_REFRESHES = 2
_OBJECTS_BETWEEN_COLLECTIONS = 2_000_000  # 40,000 cards make over a million, and hardly a cycle
_SUMMED = ("cards", "booked_memory", "used_memory", "booked_cores", "used_cores")
_LISTED = ("card_ids", "models", "out_of_service")


class Top:
    """Prints the tables of `hami top`, once or repeatedly."""

    def __init__(self, subject: Subject, order: Order, used: bool | None, output: Format) -> None:
        self._subject, self._order, self._used, self._output = subject, order, used, output
        self._on_screen = False

    def run(self, target: Target, namespace: str, everywhere: bool, watch: bool) -> None:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        self._on_screen = watch and console.is_terminal and self._output in (Format.TEXT, Format.WIDE)
        with console.screen() if self._on_screen else nullcontext():
            asyncio.run(self._run(target, namespace, everywhere, watch))

    async def _run(self, target: Target, namespace: str, everywhere: bool, watch: bool) -> None:
        async with connect(target, LIVE_TIMEOUT) if watch else connect(target) as client:
            stated = namespace or everywhere or self._subject is Subject.PODS
            fleet = FleetCache(
                client, scope(target, namespace, everywhere) if stated else await widest_scope(client, target)
            )
            emit(await self._result(fleet), self._output, self._show)
            while watch:
                await asyncio.sleep(_SECONDS_BETWEEN_REFRESHES)
                try:
                    emit(await self._result(fleet), self._output, self._show)
                except Unreachable as error:  # such as during an upgrade
                    print(f"\nhami: not live: {error}; trying again", end="", file=sys.stderr, flush=True)

    async def _result(self, fleet: FleetCache) -> Json:
        await fleet.refresh()
        nodes = [fleet.nodes[name] for name in sorted(fleet.nodes)]
        names = [node.name for node in nodes if node.cards]
        measured = len(names) <= _MAX_NODES_MEASURED if self._used is None else self._used
        measured = measured or self._subject is Subject.IDLE
        cards = list(_cards(nodes, await fleet.usage(names) if measured else []))
        items = _ROWS[self._subject](cards)
        if fleet.namespace and self._subject in (Subject.PODS, Subject.NAMESPACES, Subject.IDLE):
            items = [item for item in items if item["namespace"] == fleet.namespace]
        unknown = {}
        if self._subject is Subject.IDLE:
            unknown = {"pods_not_measured": sum(item["idle_seconds"] is None for item in items)}
            items = sorted(
                (item for item in items if item["idle_seconds"]), key=itemgetter("idle_seconds"), reverse=True
            )
        if self._order is not Order.NAME:
            items.sort(key=lambda item: -item[f"booked_{self._order}"])
        faults = [{"node": node.name, "fault": fault} for node in nodes for fault in node.faults]
        about = {"namespace": fleet.namespace, "measured": measured, "stranded": fleet.stranded, "faults": faults}
        return about | unknown | {"totals": totals_of([sums_of(cards)]), "items": items}

    def _show(self, result: Json) -> None:
        headings, cells = _TABLES[self._subject]
        wide = _WIDE_COLUMNS[self._subject] if self._output is Format.WIDE else {}
        rows = ([*cells(item), *(cell(item) for cell in wide.values())] for item in result["items"])
        lines = table([*headings, *wide], rows) if result["items"] else []
        notes = list(_notes(self._subject, result))
        if self._on_screen:
            room = max(console.height - len(notes) - 2, 2)
            lines = lines if len(lines) <= room else [*lines[: room - 1], f"… and {len(lines) - room + 1:,} more"]
            # From the top left, with no wrapping, clearing what the last frame left behind.
            print("\x1b[H\x1b[?7l" + "\x1b[K\n".join([*lines, "", *notes]) + "\x1b[J\x1b[?7h", end="", flush=True)
            return
        print(*lines, sep="\n", end="\n" * bool(lines), flush=True)
        for note in notes:
            print(note, file=sys.stderr)


def _notes(subject: Subject, result: Json) -> Iterator[str]:
    where = f" in namespace {result['namespace']}" * bool(result["namespace"])
    if subject is Subject.IDLE:
        yield from _idle_notes(result, where)
    elif not result["items"] and where:
        yield f"No pod{where} holds a card."
    elif not result["items"]:
        yield f"No {'cards' if subject in (Subject.CARDS, Subject.NODES) else 'pods with devices'} found."
    elif where and subject in (Subject.CARDS, Subject.NODES):
        yield f"These are the nodes that hold a pod{where}."
    if not result["measured"]:
        yield "Real use was not read; --used reads it from every node."
    if subject in (Subject.CARDS, Subject.NODES):
        yield from map(_total, result["totals"])
        yield from (f"{each['node']} takes no pods: {each['fault']}" for each in result["faults"][:_MAX_FAULTS])
        if len(result["faults"]) > _MAX_FAULTS:
            yield f"-o json lists all {len(result['faults']):,} such nodes."
        if stranded := [
            f"{cards:,.1f} {vendor}" for vendor, cards in sorted(result["stranded"].items()) if cards >= 0.05
        ]:
            yield f"Stranded, in cards: {', '.join(stranded)}. That room is free, but the cluster's pods cannot use it."


def _idle_notes(result: Json, where: str) -> Iterator[str]:
    items, unknown = result["items"], result["pods_not_measured"]
    if items:
        cards = sum(item["cards_held"] for item in items)
        yield f"{counted(len(items), 'idle pod')}{where}, with {cards:,.2f} cards in all."
    else:
        yield f"No pod{where} is known to be idle." if unknown else f"No pod{where} is idle."
    if unknown:
        yield f"The work of {counted(unknown, 'pod')} is not measured, so there may be more."


def _total(total: Json) -> str:
    facts = [f"{total['idle']:,} idle"]
    if total["booked_percent"] is not None:
        facts.insert(0, f"{total['booked_percent']}% booked")
    if total["out_of_service"]:
        facts.append(f"{total['out_of_service']:,} out of service and left out of those figures")
    return f"{total['vendor']}: {counted(total['cards'], 'card')}, {', '.join(facts)}."


def _cards(nodes: Iterable[pb.NodeUse], readings: Sequence[pb.Usage.Reading]) -> Iterator[Json]:
    used = {(each.node, each.card_id, each.namespace, each.pod): _use(each) for each in readings}
    idle_seconds = {
        (each.node, each.card_id, each.namespace, each.pod): int(each.idle_seconds)
        for each in readings
        if each.HasField("idle_seconds")
    }
    unmeasured = _use(pb.Usage.Reading())
    for node in nodes:
        name = node.name
        for card in map(card_json, node.cards):
            for tenant in card["tenants"]:
                key = name, card["id"], tenant["namespace"], tenant["name"] or "?"
                tenant |= used.get(key, unmeasured) | {"idle_seconds": idle_seconds.get(key)}
            yield {"node": name, **card, **used.get((name, card["id"], "", ""), unmeasured)}


def _use(reading: pb.Usage.Reading) -> Json:
    return {
        "used_memory": reading.memory if reading.HasField("memory") else None,
        "used_cores": round(reading.cores) if reading.HasField("cores") else None,
    }


def _totals(rows: Iterable[Json], keys: Sequence[str], summed: Sequence[str], listed: Sequence[str] = ()) -> list[Json]:
    """A sum counts the parts that were measured, and is None if none was. A list has each value once."""
    groups: defaultdict[tuple[str, ...], list[Json]] = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    totals = []
    for group, members in sorted(groups.items()):
        columns = {name: [member[name] for member in members if member[name] is not None] for name in summed}
        sums = {name: sum(values) if values else None for name, values in columns.items()}
        lists = {name: list(dict.fromkeys(member[name] for member in members if member[name])) for name in listed}
        totals.append(dict(zip(keys, group, strict=True)) | sums | lists)
    return totals


def _card_facts(card: Json) -> Json:
    return {"cards": 1, "card_ids": card["id"], "models": card["model"], "out_of_service": card["out_of_service"]}


def _nodes(cards: list[Json]) -> list[Json]:
    rows = (
        card
        | _card_facts(card)
        | {"shares": len(card["tenants"]), "fill": booked_of(card) / size_of(card)}
        | {"cards_out_of_service": int(bool(card["out_of_service"]))}
        for card in cards
    )
    return _totals(
        rows, ("node", "vendor"), (*_SUMMED, "shares", "memory", "cores", "fill", "cards_out_of_service"), _LISTED
    )


def _pods(cards: list[Json]) -> list[Json]:
    rows = (
        tenant
        | _card_facts(card)
        | {"node": card["node"], "vendor": card["vendor"]}
        | {"booked_memory": tenant["memory"], "booked_cores": tenant["cores"]}
        for card in cards
        for tenant in card["tenants"]
        if tenant["name"]
    )
    return _totals(rows, ("namespace", "name", "node", "vendor"), _SUMMED, _LISTED)


def _idle_times(cards: list[Json]) -> list[Json]:
    """A pod has been idle for as long as all of its cards have. That is None if it is not known."""
    shares = defaultdict(list)
    for card in cards:
        for tenant in card["tenants"]:
            parts = (tenant[name] / card[name] for name in ("memory", "cores") if card[name])
            part = max(parts, default=0) or 1 / max(card["slots"], 1)
            shares[tenant["namespace"], tenant["name"]].append((tenant["idle_seconds"], part, card["vendor"]))
    pods = _pods(cards)
    for pod in pods:
        times, parts, vendors = zip(*shares[pod["namespace"], pod["name"]], strict=True)
        pod["idle_seconds"] = 0 if 0 in times else None if None in times else min(times)
        held = (part for part, vendor in zip(parts, vendors, strict=True) if vendor == pod["vendor"])
        pod["cards_held"] = round(sum(held), 4)
    return pods


def _namespaces(cards: list[Json]) -> list[Json]:
    return _totals((pod | {"pods": 1} for pod in _pods(cards)), ("namespace", "vendor"), ("pods", *_SUMMED[1:]))


def _figure(value: int | None) -> Cell:
    return [("-", "dim")] if value is None else [(f"{value:,}", "")]


def _of(row: Json, name: str) -> Cell:
    """As in `3,000/24,000`."""
    over = row[f"booked_{name}"] > row[name] and row.get("mode") != "mig"
    return [(f"{row[f'booked_{name}']:,}", "bold red" if over else ""), (f"/{row[name]:,}", "dim")]


def _capacity(row: Json) -> list[Cell]:
    cores = row["used_cores"]
    busy = [("-", "dim")] if cores is None else [(f"{cores / row.get('cards', 1):.0f}%", "")]
    return [_of(row, "memory"), _figure(row["used_memory"]), _of(row, "cores"), busy]


def _holdings(row: Json) -> list[Cell]:
    return [_figure(row[name]) for name in _SUMMED[1:]]


def _status(reasons: Sequence[str], part: str = "") -> Cell:
    if not reasons:
        return []
    is_deliberate = all(reason.endswith("cordoned") for reason in reasons)
    return [(part + ", ".join(reasons), "yellow" if is_deliberate else "red")]


def _card_cells(card: Json) -> list[str | Cell]:
    parts = [(share, colour_of(tenant["namespace"])) for tenant, share in shares_of(card)]
    fill = bar(parts, unusable=1 if card["out_of_service"] else 0)
    model = [(card["model"] or card["vendor"], ""), (" mig" * (card["mode"] == "mig"), "dim")]
    status = _status([card["out_of_service"]] if card["out_of_service"] else [])
    if card["unbooked_memory"] and not status:
        status = [(f"{card['unbooked_memory']:,} MiB unbooked", "yellow")]
    return [card["node"], str(card["index"]), model, _of(card, "slots"), fill, *_capacity(card), status]


def _node_cells(row: Json) -> list[str | Cell]:
    cards, out = row["cards"], row["cards_out_of_service"]
    booked = row["booked_memory"] / row["memory"] if row["booked_memory"] and row["memory"] else row["fill"] / cards
    fill = gauge(booked, 1, unusable=out / cards)
    status = _status(row["out_of_service"], f"{out} of {cards} " if out < cards else "")
    return [row["node"], row["vendor"], str(cards), str(row["shares"]), fill, *_capacity(row), status]


def _pod_cells(row: Json) -> list[str | Cell]:
    names = [row["name"], row["node"], row["vendor"]]
    return [_namespace_cell(row), *names, str(row["cards"]), *_holdings(row), _status(row["out_of_service"])]


def _idle_cells(row: Json) -> list[str | Cell]:
    held: list[str | Cell] = [f"{row['cards_held']:.2f}", *_holdings(row)[:3]]
    return [_namespace_cell(row), row["name"], row["node"], *held, duration_text(row["idle_seconds"])]


def _pods_on(card: Json) -> str:
    return ",".join(f"{each['namespace']}/{each['name']}" if each["name"] else "<hidden>" for each in card["tenants"])


def _namespace_cell(row: Json) -> Cell:
    return [(row["namespace"], colour_of(row["namespace"]))]


_ROWS: dict[Subject, Callable[[list[Json]], list[Json]]] = {
    Subject.CARDS: list,
    Subject.NODES: _nodes,
    Subject.PODS: _pods,
    Subject.NAMESPACES: _namespaces,
    Subject.IDLE: _idle_times,
}
_CAPACITY, _HOLDINGS = (">BOOKED MiB", ">USED", ">CORES", ">BUSY"), (">BOOKED MiB", ">USED", ">CORES", ">USED")
_TABLES: dict[Subject, tuple[Sequence[str], Callable[[Json], Sequence[str | Cell]]]] = {
    Subject.CARDS: (("NODE", ">CARD", "MODEL", ">SHARES", "", *_CAPACITY, "STATUS"), _card_cells),
    Subject.NODES: (("NODE", "VENDOR", ">CARDS", ">SHARES", "", *_CAPACITY, "STATUS"), _node_cells),
    Subject.PODS: (("NAMESPACE", "POD", "NODE", "VENDOR", ">CARDS", *_HOLDINGS, "CARD STATUS"), _pod_cells),
    Subject.IDLE: (("NAMESPACE", "POD", "NODE", ">CARDS", *_HOLDINGS[:3], ">IDLE"), _idle_cells),
    Subject.NAMESPACES: (
        ("NAMESPACE", "VENDOR", ">PODS", *_HOLDINGS),
        lambda r: [_namespace_cell(r), r["vendor"], str(r["pods"]), *_holdings(r)],
    ),
}
_MODELS_AND_IDS: dict[str, Callable[[Json], str]] = {
    "MODELS": lambda row: ",".join(row["models"]),
    "CARD IDS": lambda row: ",".join(row["card_ids"]),
}
_WIDE_COLUMNS: dict[Subject, dict[str, Callable[[Json], str]]] = {
    Subject.CARDS: {"ID": itemgetter("id"), "PODS": _pods_on},
    Subject.NODES: _MODELS_AND_IDS,
    Subject.PODS: _MODELS_AND_IDS,
    Subject.NAMESPACES: {},
    Subject.IDLE: _MODELS_AND_IDS,
}
