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
    lines = result["items"]
    if not lines:
        where = f" in namespace {result['namespace']}" if result["namespace"] else ""
        print(f"No ResourceQuota names a resource of HAMi's{where}.", file=sys.stderr)
        return
    headings = ("NAMESPACE", "QUOTA", "RESOURCE", "", ">USED", ">LIMIT", ">LEFT", "")
    print(*table(headings, map(_cells, lines)), sep="\n", flush=True)
    for line in lines:
        if line["warning"]:
            print(f"Warning: {line['key']} in {line['namespace']}/{line['quota']} {line['warning']}", file=sys.stderr)


def _cells(line: Json) -> list[str | Cell]:
    used, hard = line["used"], line["hard"]
    names: list[str | Cell] = [line["namespace"], line["quota"], line["key"]]
    unit = [("MiB" if line["is_memory"] else "", "dim")]
    if not line["enforced_by"]:
        return [*names, [("has no effect", "yellow")], "-", f"{hard:,}", "-", unit]
    left = [(f"{hard - used:,}", "" if used < hard else "red")]
    return [*names, gauge(used, hard), f"{used:,}", f"{hard:,}", left, unit]
