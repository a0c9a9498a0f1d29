from collections import Counter
from collections.abc import Sequence

from rich.text import Text

from hami_cli.insight.commands import Format
from hami_cli.insight.output import Json, console, emit
from hami_cli.manifests.files import Level, Manifest, Remark
from hami_cli.preflight.findings import Effect, Finding
from hami_cli.preflight.later import check_later_features
from hami_cli.preflight.release import Release
from hami_cli.preflight.running import book_nodes, check_running
from hami_cli.preflight.startup import check_startup
from hami_cli.preflight.workloads import check_workloads
from hami_sdk.engine.ledger.ledger import Ledger

_REFUSED, _INCOMPLETE = 1, 2
_STYLES = {Effect.REFUSED: "red", Effect.CHANGED: "yellow", Effect.NOT_CHECKED: "magenta", Effect.WARNING: "yellow"}


def run(release: Release, objects: Sequence[Manifest], remarks: list[Remark], output: Format) -> int:
    """Returns the exit status."""
    ledger = Ledger(release.vendors)
    found = [*release.findings, *check_startup(objects, release), *book_nodes(objects, ledger)]
    found += [*check_running(objects, ledger, release), *check_workloads(objects, ledger, release, remarks)]
    found += check_later_features(objects, ledger, release)
    found += map(_as_finding, remarks)
    findings = sorted(dict.fromkeys(found), key=lambda finding: list(Effect).index(finding.effect))
    result = {
        "read": dict(Counter(each.kind for each in objects)),
        "subchart": release.subchart,
        "findings": [finding._asdict() | {"effect": finding.effect.value} for finding in findings],
    }
    emit(result, output, _show)
    if any(finding.effect is Effect.REFUSED for finding in findings):
        return _REFUSED
    return _INCOMPLETE if any(remark.level is Level.UNREADABLE for remark in remarks) else 0


def _as_finding(remark: Remark) -> Finding:
    problem = f"{remark.text[:1].upper()}{remark.text[1:]}."
    if remark.level is Level.WARNING:
        return Finding(Effect.WARNING, remark.source, problem, "Correct it if that is not meant.")
    remedy = "Correct it." if remark.level is Level.UNREADABLE else "If pods are made from it, check a dump of those."
    return Finding(Effect.NOT_CHECKED, remark.source, problem, remedy)


def _show(result: Json) -> None:
    for each in result["findings"]:
        effect = (each["effect"], _STYLES[each["effect"]])
        lines = f"\n         {each['problem']}\n         {each['remedy']}"
        console.print(Text.assemble(effect, "  ", (each["subject"], "bold"), lines), soft_wrap=True)
    tally = Counter(each["effect"] for each in result["findings"])
    summary = f"\n{tally[Effect.REFUSED]:,} refused, {tally[Effect.CHANGED]:,} changed"
    summary += f", {tally[Effect.NOT_CHECKED]:,} not checked." if tally[Effect.NOT_CHECKED] else "."
    read = [f"{count:,} {kind}" for kind, count in result["read"].items()]
    read += [f"the values under `{result['subchart']}`"] if result["subchart"] else []
    console.print(Text.assemble((summary, "bold"), (f" Read: {', '.join(read)}.", "dim")), soft_wrap=True)
