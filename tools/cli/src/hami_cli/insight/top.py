"""`hami top`. Its JSON rows hold the figures of its tables: memory in MiB, and null for what was not measured."""

import asyncio
import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext

from hami_cli.insight.commands import Format, Order, Subject, Target
from hami_cli.insight.connection import connect, scope, widest_scope
from hami_cli.insight.fleet_cache import FleetCache, card_json, shares_of
from hami_cli.insight.output import Cell, Json, bar, colour_of, console, emit, gauge, table
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.service.insight_client import Unreachable

_MAX_NODES_MEASURED = 256
_SECONDS_BETWEEN_REFRESHES = 2
_OBJECTS_BETWEEN_COLLECTIONS = 2_000_000  # 40,000 cards make over a million, and hardly a cycle
_SUMMED = ("cards", "booked_memory", "used_memory", "booked_cores", "used_cores")


class Top:
    """Prints the tables of `hami top`, once or repeatedly."""

    def __init__(self, subject: Subject, order: Order, used: bool | None, output: Format) -> None:
        self._subject, self._order, self._used, self._output = subject, order, used, output
        self._on_screen = False

    def run(self, target: Target, namespace: str, everywhere: bool, watch: bool) -> None:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        self._on_screen = watch and console.is_terminal and self._output is Format.TEXT
        with console.screen() if self._on_screen else nullcontext():
            asyncio.run(self._run(target, namespace, everywhere, watch))

    async def _run(self, target: Target, namespace: str, everywhere: bool, watch: bool) -> None:
        async with connect(target) as client:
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
                    print(f"\nhami: {error}; trying again", end="", file=sys.stderr, flush=True)

    async def _result(self, fleet: FleetCache) -> Json:
        await fleet.refresh()
        nodes = [fleet.nodes[name] for name in sorted(fleet.nodes)]
        names = [node.name for node in nodes if node.cards]
        measured = len(names) <= _MAX_NODES_MEASURED if self._used is None else self._used
        cards = list(_cards(nodes, await fleet.usage(names) if measured else []))
        items = _ROWS[self._subject](cards)
        if fleet.namespace and self._subject in (Subject.PODS, Subject.NAMESPACES):
            items = [item for item in items if item["namespace"] == fleet.namespace]
        if self._order is not Order.NAME:
            items.sort(key=lambda item: -item[f"booked_{self._order}"])
        faults = [{"node": node.name, "fault": fault} for node in nodes for fault in node.faults]
        about = {"namespace": fleet.namespace, "measured": measured, "stranded": fleet.stranded, "faults": faults}
        return about | {"items": items}

    def _show(self, result: Json) -> None:
        headings, cells = _TABLES[self._subject]
        lines = table(headings, map(cells, result["items"])) if result["items"] else []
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
    if not result["items"]:
        yield f"No {'cards' if subject in (Subject.CARDS, Subject.NODES) else 'pods with devices'} found{where}."
    elif where and subject in (Subject.CARDS, Subject.NODES):
        yield f"These are the nodes that hold a pod{where}."
    if not result["measured"]:
        yield "Real use was not read; --used reads it from every node."
    if subject in (Subject.CARDS, Subject.NODES):
        yield from (f"{each['node']} takes no pods: {each['fault']}" for each in result["faults"][:5])
        if stranded := [
            f"{cards:,.1f} {vendor}" for vendor, cards in sorted(result["stranded"].items()) if cards >= 0.05
        ]:
            yield f"Stranded, in cards: {', '.join(stranded)}. That room is free, but the cluster's pods cannot use it."


def _cards(nodes: Iterable[pb.NodeUse], readings: Iterable[pb.Usage.Reading]) -> Iterator[Json]:
    used = {(each.node, each.card_id, each.namespace, each.pod): _use(each) for each in readings}
    unmeasured = _use(pb.Usage.Reading())
    for node in nodes:
        name = node.name
        for card in map(card_json, node.cards):
            for tenant in card["tenants"]:
                tenant |= used.get((name, card["id"], tenant["namespace"], tenant["name"] or "?"), unmeasured)
            yield {"node": name, **card, **used.get((name, card["id"], "", ""), unmeasured)}


def _use(reading: pb.Usage.Reading) -> Json:
    return {
        "used_memory": reading.memory if reading.HasField("memory") else None,
        "used_cores": round(reading.cores) if reading.HasField("cores") else None,
    }


def _totals(rows: Iterable[Json], keys: Sequence[str], summed: Sequence[str]) -> list[Json]:
    """A sum counts the parts that were measured, and is None if none was."""
    groups: defaultdict[tuple[str, ...], list[Json]] = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    totals = []
    for group, members in sorted(groups.items()):
        columns = {name: [member[name] for member in members if member[name] is not None] for name in summed}
        sums = {name: sum(values) if values else None for name, values in columns.items()}
        totals.append(dict(zip(keys, group, strict=True)) | sums)
    return totals


def _nodes(cards: list[Json]) -> list[Json]:
    rows = (card | {"cards": 1, "shares": len(card["tenants"]), "fill": _fill(card)} for card in cards)
    return _totals(rows, ("node", "vendor"), (*_SUMMED, "shares", "memory", "cores", "fill"))


def _fill(card: Json) -> float:
    return sum(share for _, share in shares_of(card))


def _pods(cards: list[Json]) -> list[Json]:
    rows = (
        tenant
        | {"node": card["node"], "vendor": card["vendor"], "cards": 1}
        | {"booked_memory": tenant["memory"], "booked_cores": tenant["cores"]}
        for card in cards
        for tenant in card["tenants"]
        if tenant["name"]
    )
    return _totals(rows, ("namespace", "name", "node", "vendor"), _SUMMED)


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


def _card_cells(card: Json) -> list[str | Cell]:
    fill = bar((share, colour_of(tenant["namespace"])) for tenant, share in shares_of(card))
    trouble = [("unhealthy", "red")] if not card["healthy"] else [("cordoned", "yellow")] if card["cordoned"] else []
    model = [(card["model"] or card["vendor"], ""), (" mig" * (card["mode"] == "mig"), "dim")]
    return [card["node"], str(card["index"]), model, _of(card, "slots"), fill, *_capacity(card), trouble]


def _namespace_cell(row: Json) -> Cell:
    return [(row["namespace"], colour_of(row["namespace"]))]


_ROWS: dict[Subject, Callable[[list[Json]], list[Json]]] = {
    Subject.CARDS: list,
    Subject.NODES: _nodes,
    Subject.PODS: _pods,
    Subject.NAMESPACES: _namespaces,
}
_CAPACITY, _HOLDINGS = (">BOOKED MiB", ">USED", ">CORES", ">BUSY"), (">BOOKED MiB", ">USED", ">CORES", ">USED")
_TABLES: dict[Subject, tuple[Sequence[str], Callable[[Json], Sequence[str | Cell]]]] = {
    Subject.CARDS: (("NODE", ">CARD", "MODEL", ">SHARES", "", *_CAPACITY, ""), _card_cells),
    Subject.NODES: (
        ("NODE", "VENDOR", ">CARDS", ">SHARES", "", *_CAPACITY),
        lambda r: [
            r["node"],
            r["vendor"],
            str(r["cards"]),
            str(r["shares"]),
            gauge(r["fill"], r["cards"]),
            *_capacity(r),
        ],
    ),
    Subject.PODS: (
        ("NAMESPACE", "POD", "NODE", "VENDOR", ">CARDS", *_HOLDINGS),
        lambda r: [_namespace_cell(r), r["name"], r["node"], r["vendor"], str(r["cards"]), *_holdings(r)],
    ),
    Subject.NAMESPACES: (
        ("NAMESPACE", "VENDOR", ">PODS", *_HOLDINGS),
        lambda r: [_namespace_cell(r), r["vendor"], str(r["pods"]), *_holdings(r)],
    ),
}
