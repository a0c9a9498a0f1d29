"""The status as text for people."""

from collections.abc import Sequence
from datetime import UTC, datetime

from rich.text import Text

from hami_cli.insight.output import Json, console, table
from hami_sdk.explain.words import counted

_MAX_LINES_PER_LIST = 10


def show(result: Json) -> None:
    if result["components"] is not None:
        print(*table(("COMPONENT", ">READY", "VERSION", "LEADER"), map(_cells, result["components"])), "", sep="\n")
    if nodes := result["nodes"]:
        closed = [f"{node['node']}: {node['why']}" for node in nodes["closed"]]
        _section("Nodes", f"{nodes['total'] - len(closed):,} of {nodes['total']:,} take pods", closed)
    if cards := result["cards"]:
        unhealthy = [_card_line(card) for card in cards["unhealthy"]]
        _section("Cards", f"{cards['total'] - len(unhealthy):,} of {cards['total']:,} are healthy", unhealthy)
    if waiting := result["waiting"]:
        _section("Waiting", _waiting_line(waiting))
    if result["certificates"]:
        _section("Certificates", _expiry_line(result["certificates"][0]))
    print()
    for problem in result["problems"]:
        _line(("✗ ", "bold red"), problem["message"], (f"  (runbook {problem['runbook']})", "dim"))
    for skipped in result["not_checked"]:
        _line(("? ", "yellow"), f"{skipped['check']} not checked: {skipped['why']}")
    if result["healthy"]:
        _line(("✓ ", "green"), "All is well.")


def _cells(component: Json) -> list[str]:
    leader = "none" if component["leader"] == "" else component["leader"] or ""
    return [component["name"], f"{component['ready']}/{component['desired']}", ", ".join(component["versions"]), leader]


def _card_line(card: Json) -> str:
    return f"{card['node']} #{card['index']} ({card['id']}): {card['why'] or 'unhealthy'}"


def _waiting_line(waiting: Json) -> str:
    if not (pod := waiting["longest"]):
        return "no pods"
    longest = f"{pod['namespace']}/{pod['name']}, for {_duration(pod['seconds'])}"
    return f"{counted(waiting['total'], 'pod')}; the longest is {longest}"


def _expiry_line(certificate: Json) -> str:
    seconds = (datetime.fromisoformat(certificate["expires"]) - datetime.now(UTC)).total_seconds()
    when = f"ends in {_duration(seconds)}" if seconds > 0 else f"ended {_duration(-seconds)} ago"
    return f"the first, in {certificate['secret']}, {when}"


def _duration(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * length:
            return counted(int(seconds // length), unit)
    return counted(int(seconds), "second")


def _section(title: str, summary: str, details: Sequence[str] = ()) -> None:
    _line((f"{title:<14}", "bold"), summary)
    for detail in details[:_MAX_LINES_PER_LIST]:
        _line(f"  {detail}")
    if len(details) > _MAX_LINES_PER_LIST:
        _line((f"  and {len(details) - _MAX_LINES_PER_LIST:,} more, which --json lists", "dim"))


def _line(*pieces: str | tuple[str, str]) -> None:
    console.print(Text.assemble(*pieces), soft_wrap=True)
