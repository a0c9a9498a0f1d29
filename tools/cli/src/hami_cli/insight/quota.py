"""`hami quota`."""

import asyncio
import sys

from hami_cli.insight.commands import Format, Target
from hami_cli.insight.connection import connect, scope
from hami_cli.insight.output import Cell, Json, emit, gauge, plain, table


def run(target: Target, namespace: str, everywhere: bool, output: Format) -> None:
    within = scope(target, namespace, everywhere)

    async def ask() -> list[Json]:
        async with connect(target) as client:
            namespaces = plain((await client.list_quotas(within)).namespaces)
        lines = [{"namespace": each["name"], **line} for each in namespaces for line in each["quota"]]
        return [{key: value for key, value in line.items() if key != "asked"} for line in lines]

    emit({"namespace": within, "items": asyncio.run(ask())}, output, _show)


def _show(result: Json) -> None:
    if result["items"]:
        headings = ("NAMESPACE", "QUOTA", "RESOURCE", "", ">USED", ">LIMIT", ">LEFT", "")
        print(*table(headings, map(_cells, result["items"])), sep="\n")
    else:
        where = f" in namespace {result['namespace']}" * bool(result["namespace"])
        print(f"No ResourceQuota limits device memory or cores{where}.", file=sys.stderr)


def _cells(line: Json) -> list[str | Cell]:
    used, hard = line["used"], line["hard"]
    left = [(f"{hard - used:,}", "" if used < hard else "red")]
    unit = [("MiB" if line["is_memory"] else "cores", "dim")]
    return [line["namespace"], line["quota"], line["resource"], gauge(used, hard), f"{used:,}", f"{hard:,}", left, unit]
