"""`hami explain`."""

import asyncio
from collections.abc import Iterable, Sequence

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from hami_cli.insight.commands import Format, Target
from hami_cli.insight.connection import connect, working_namespace
from hami_cli.insight.fleet_cache import shares_of
from hami_cli.insight.output import Json, bar, colour_of, console, emit, plain, styled
from hami_sdk.explain.words import counted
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


def run(pod: str, namespace: str, target: Target, output: Format) -> None:
    stated, _, name = pod.removeprefix("pod/").removeprefix("pods/").rpartition("/")
    if not name or "/" in stated or (stated and namespace and stated != namespace):
        raise ConfigError(f"{pod!r} is not POD or NAMESPACE/POD" + f" in namespace {namespace}" * bool(namespace))

    async def ask() -> Json:
        async with connect(target) as client:
            found: Json = plain(await client.explain(stated or namespace or working_namespace(target), name))
            return found

    emit(asyncio.run(ask()), output, show)


def show(found: Json) -> None:
    mark, style = MARKS[found["state"]]
    title = Text.assemble((f"{found['namespace']}/{found['name']}", "bold"), "  ", (found["state"], style))
    rows([[Text(mark, style), title], ["", Text(found["summary"])]], indent=0, gap=1)
    _section(
        "Any one of these makes it fit" if len(found["remedies"]) > 1 else "To make it fit", remedies(found), gap=1
    )
    _section("Note", [[Text("!", "yellow"), Text(note)] for note in found["notes"] + found["warnings"]], gap=1)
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
            Text(f"{each['model']}  {each['card_id']}".strip(), "dim"),
        ]
        for each in found["granted"]
    ]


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
        fill.append(f"\n{max(card['memory'] - card['booked_memory'], 0):,} MiB free", "dim")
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
