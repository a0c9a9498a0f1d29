"""`hami explain`."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from hami_cli.insight.commands import Format, Target
from hami_cli.insight.connection import connect, working_namespace
from hami_cli.insight.fleet_cache import shares_of
from hami_cli.insight.output import Json, bar, colour_of, console, emit, plain, styled
from hami_sdk.explain.controllers import built_in_kind
from hami_sdk.explain.words import counted
from hami_sdk.kube.api import ApiError
from hami_sdk.model.errors import ConfigError

MARKS = {
    "waiting": ("…", "yellow"),
    "fits": ("✓", "green"),
    "placed": ("✓", "green"),
    "valid": ("✓", "green"),
    "invalid": ("✗", "red"),
    "not-ours": ("·", "dim"),
}
_WIDEST = 110
_HOLDERS_NAMED = 4


class _Reading(NamedTuple):
    """One thing that the command's argument may mean."""

    namespace: str
    name: str
    kind: str = ""


def run(subject: str, namespace: str, target: Target, output: Format) -> None:
    readings = _readings(subject, namespace, target)

    async def ask() -> Json:
        failures = []
        async with connect(target) as client:
            for reading in readings:
                try:
                    found: Json = plain(await client.explain(*reading))
                    if reading.kind and not found["kind"]:  # It has explained a pod of that name.
                        raise ApiError(404, "this cluster's scheduler filter is too old to explain workloads")
                    return found
                except ApiError as error:
                    if error.status not in (403, 404):
                        raise
                    failures.append(error)
        raise failures[-1 if built_in_kind(readings[-1].kind) else 0]

    emit(asyncio.run(ask()), output, show)


def _readings(subject: str, namespace: str, target: Target) -> list[_Reading]:
    """`a/b` is the pod b in namespace a if there is one, and otherwise the workload b of kind a."""
    prefix, _, name = re.sub(r"^pods?/", "", subject).rpartition("/")
    if not name or "/" in prefix:
        raise ConfigError(f"{subject!r} is not POD, NAMESPACE/POD or KIND/NAME")
    if not prefix:
        return [_Reading(namespace or working_namespace(target), name)]
    workload = _Reading(namespace or working_namespace(target), name, kind=prefix)
    return [_Reading(prefix, name), workload] if namespace in ("", prefix) else [workload]


def show(found: Json) -> None:
    is_lost = any(each["trouble"] for each in found["granted"])
    mark, style = ("!", "red") if is_lost else MARKS[found["state"]]
    name = f"{found['kind']} {found['namespace']}/{found['name']}".lstrip()
    title = Text.assemble((name, "bold"), "  ", (found["state"], style))
    rows([[Text(mark, style), title], ["", Text(found["summary"])]], indent=0, gap=1)
    _section(
        "Any one of these makes it fit" if len(found["remedies"]) > 1 else "To make it fit", remedies(found), gap=1
    )
    _section("Note", [[Text("!", "yellow"), Text(note)] for note in found["notes"] + found["warnings"]], gap=1)
    _section("Pods", [_workload_pod(each) for each in found["pods"]])
    _section("It asks for", [[Text(each["container"], "dim"), Text(each["text"])] for each in found["wanted"]])
    _section("It has" if found["state"] == "placed" else "It would get", granted(found))
    _section("Why this node", [[Text(found["why_node"])]] if found["why_node"] else [])
    _section("Quota", [_quota(line) for line in found["quota"]])
    _section("Why not", [_obstacle(each) for each in found["obstacles"]])
    _section("Ruled out by kube-scheduler", [[Text(reason)] for reason in found["ruled_out"]])
    _section("Nearest cards", [_near(each) for each in found["nearest"]])


def remedies(found: Json) -> list[list[RenderableType]]:
    return [
        [Text("→", "green"), Text.assemble((each["text"], "bold"), (f"  (fits {each['node']})", "dim"))]
        for each in found["remedies"]
    ]


def granted(found: Json) -> list[list[RenderableType]]:
    return [
        [
            Text(each["container"], "dim"),
            Text(f"{each['node']} #{each['index']}" if each["index"] >= 0 else each["node"]),
            Text(", ".join(_amounts(each)) or "a share", "bold"),
            Text.assemble(
                (f"{each['model']}  {each['card_id']}".strip(), "dim"), ("  lost" if each["trouble"] else "", "red")
            ),
        ]
        for each in found["granted"]
    ]


def _workload_pod(pod: Json) -> list[RenderableType]:
    state = Text(pod["state"], "yellow" if pod["state"] == "waiting" else "")
    return [Text(pod["name"]), state, Text(pod["node"], "dim"), Text(pod["trouble"], "red")]


def _amounts(share: Json) -> list[str]:
    return [f"{share['memory']:,} MiB"] * bool(share["memory"]) + [f"{share['cores']} cores"] * bool(share["cores"])


def _quota(line: Json) -> list[RenderableType]:
    total, unit = line["used"] + line["asked"], " MiB" * line["is_memory"]
    over = total > line["hard"]
    sums = f"{line['used']:,} in use + {line['asked']:,} asked = {total:,}{unit}"
    verdict = f"{total - line['hard']:,} over" if over else "within"
    return [
        Text.assemble(line["resource"], (f"\n{line['quota']}", "dim")),
        Text.assemble(sums, "\n", (f"{verdict} the limit of {line['hard']:,}", "red" if over else "green")),
    ]


def _obstacle(each: Json) -> list[RenderableType]:
    examples = ", ".join(each["examples"]) + ", …" * (each["nodes"] > len(each["examples"]))
    return [
        Text(counted(each["nodes"], "node"), "bold", justify="right"),
        Text.assemble(each["meaning"], (f"  {each['reason']} on {examples}", "dim")),
    ]


def _near(near: Json) -> list[RenderableType]:
    card = near["card"]
    holders = sorted(card["tenants"], key=lambda tenant: -tenant["memory"])
    details = Text(near["shortfall"], "yellow" if near["reason"] else "green")
    for tenant in holders[:_HOLDERS_NAMED]:
        name = f"{tenant['namespace']}/{tenant['name']}" if tenant["name"] else "another namespace's pod"
        details.append("\n").append(name, f"not bold {colour_of(tenant['namespace'])}")
        details.append(f" {', '.join(_amounts(tenant))}", "dim default")
    if len(holders) > _HOLDERS_NAMED:
        details.append(f"\nand {len(holders) - _HOLDERS_NAMED} more", "dim default")
    fill = styled(bar((share, colour_of(tenant["namespace"])) for tenant, share in shares_of(card)))
    if card["memory"]:
        free = card["memory"] - card["booked_memory"] - card["unbooked_memory"]
        fill.append(f"\n{max(free, 0):,} MiB free", "dim")
    if card["unbooked_memory"]:
        details.append(f"\n{card['unbooked_memory']:,} MiB in use and not booked", "dim default")
    return [Text.assemble(f"{near['node']} #{card['index']}", (f"\n{card['model']}", "dim")), fill, details]


def _section(title: str, content: Sequence[Sequence[RenderableType]], gap: int = 2) -> None:
    if content:
        console.print(Text(f"\n{title}", "bold"))
        rows(content, gap=gap)


def rows(content: Iterable[Sequence[RenderableType]], indent: int = 2, gap: int = 2) -> None:
    """Columns that wrap, and never cut anything off."""
    content = list(content)
    if not content:
        return
    grid = Table.grid(padding=(0, gap))
    for _ in content[0]:
        grid.add_column(overflow="fold")
    for row in content:
        grid.add_row(*row)
    options = console.options.update_width(min(console.width, _WIDEST) if console.is_terminal else _WIDEST)
    for line in console.render_lines(Padding(grid, (0, 0, 0, indent), expand=False), options, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in line))
        text.rstrip()
        console.print(text, soft_wrap=True)
