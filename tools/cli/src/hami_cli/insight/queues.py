"""`hami queues`."""

import asyncio
import sys
from collections.abc import Iterator

from hami_cli.insight.commands import Format, Target
from hami_cli.insight.connection import connect
from hami_cli.insight.output import Cell, Json, emit, plain, table
from hami_sdk.proto import insight_pb2 as pb

_HEADINGS = ("QUEUE", "MODEL", ">WEIGHT", ">GUARANTEE", ">LIMIT", ">FAIR SHARE", ">USED", ">BORROWED", ">PENDING")
_NAMESPACES_SHOWN = 3


def run(target: Target, namespace: str, output: Format) -> None:
    async def ask() -> list[Json]:
        async with connect(target) as client:
            return queues_as_json(await client.list_queues(namespace))

    emit({"namespace": namespace, "items": asyncio.run(ask())}, output, _show)


def queues_as_json(listed: pb.QueueList) -> list[Json]:
    """A limit that is not set is null, since 0 is a limit too."""
    queues: list[Json] = plain(listed.queues)
    for message, queue in zip(listed.queues, queues, strict=True):
        for figures, entry in zip([message.total, *message.cards], [queue["total"], *queue["cards"]], strict=True):
            entry["limit"] = figures.limit if figures.HasField("limit") else None
        on_all_cards = (each["limit"] for each in queue["cards"] if not each["model"] and each["limit"] is not None)
        queue["total"]["limit"] = min(on_all_cards, default=None)
    return queues


def _show(result: Json) -> None:
    queues, namespace = result["items"], result["namespace"]
    if not queues:
        print(f"Namespace {namespace} belongs to no Queue." if namespace else "There is no Queue.", file=sys.stderr)
        return
    print(*table((*_HEADINGS, "NAMESPACES"), _rows(queues)), sep="\n", flush=True)
    for queue in queues:
        if queue["fault"]:
            print(f"Warning: queue {queue['name']}: {queue['fault']}", file=sys.stderr)


def _rows(queues: list[Json]) -> Iterator[list[str | Cell]]:
    """A queue comes after its parent, indented. Each model that it names has a row of its own."""
    depths = {"": -1}
    for queue in queues:
        depth = depths[queue["name"]] = depths[queue["parent"]] + 1
        weight = f"{queue['weight']:g}"
        if queue["effective_weight"] < round(queue["weight"], 2):
            weight = f"{queue['effective_weight']:g} of {weight}"
        rest = queue["namespace_count"] - _NAMESPACES_SHOWN
        namespaces = ",".join(queue["namespaces"][:_NAMESPACES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")
        yield ["  " * depth + queue["name"], "all", weight, *_cells(queue["total"]), namespaces]
        yield from (["", each["model"], "", *_cells(each), ""] for each in queue["cards"] if each["model"])


def _cells(figures: Json) -> list[str | Cell]:
    def cell(key: str, style: str = "") -> Cell:
        return [("-" if figures[key] is None else f"{figures[key]:,g}", style if figures[key] else "")]

    return [
        *map(cell, ("guarantee", "limit", "fair_share", "used")),
        cell("borrowed", "yellow"),
        cell("pending", "red"),
    ]
