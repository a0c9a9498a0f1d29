"""The flags of `hami simulate`. The rest is imported only when it runs."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from hami_cli.config import DeviceConfigFile, load_vendors
from hami_sdk.model.durations import seconds_of
from hami_sdk.model.errors import ConfigError

_COMPARED = ("binpack/spread", "binpack/binpack", "least-waste")


def simulate(
    nodes: Annotated[
        list[str],
        Option(metavar="FILE", help="A fleet: CSV, manifests or a kubectl dump. Repeat it to compare fleets."),
    ],
    workload: Annotated[
        list[str] | None,
        Option(
            metavar="FILE", help="The pods, in the same forms, and any Queues. Default: those of the first --nodes."
        ),
    ] = None,
    policy: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help=f"least-waste or NODE/CARD. Repeat it to compare. Default: {', '.join(_COMPARED)}."
        ),
    ] = None,
    add_nodes: Annotated[
        list[int] | None,
        Option(metavar="N", help="Compare the first fleet with one that has N more nodes. Repeat it to try several."),
    ] = None,
    like: Annotated[str, Option(metavar="NODE", help="The node that --add-nodes copies.", show_default=False)] = "",
    departures: Annotated[
        bool, Option(help="Replay the times, and let pods wait. Otherwise offer each pod once, in order, for good.")
    ] = True,
    load: Annotated[
        float | None,
        Option(metavar="PERCENT", help="Draw pods at random until they ask for this much of the first fleet's cards."),
    ] = None,
    hours: Annotated[float, Option(help="With --load and departures: how long pods keep arriving.")] = 2,
    seed: Annotated[int, Option(help="For --load.")] = 1,
    steering: Annotated[
        bool, Option(help="Let least-waste place pods without devices. Otherwise kube-scheduler spreads them.")
    ] = True,
    preemption: Annotated[
        bool, Option(help="Evict pods of lower priority, as the filter's --preemption=evict does.")
    ] = False,
    defrag: Annotated[
        bool, Option(help="Move pods to make room for those that wait, as the filter's --defrag=move does.")
    ] = False,
    defrag_after: Annotated[
        str, Option(metavar="DURATION", help="With --defrag: how long a pod waits before others are moved for it.")
    ] = "1m",
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every placement.")] = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a report with plots.")] = None,
    scheduler_name: Annotated[
        str, Option(help="A manifest without devices is steered if it names this.")
    ] = "hami-scheduler",
    device_config_file: DeviceConfigFile = "",
) -> None:
    """Replay a workload on a fleet with the production engine, and compare policies or fleets."""
    from hami_cli.insight.output import printable
    from hami_cli.manifests.files import Remark
    from hami_cli.simulate import inputs, more_nodes, moves, report, results, study

    if not (0 < hours < 10**6 and (load is None or 0 < load < 10**6)):
        raise ConfigError("--load and --hours must be above 0, and below a million")
    if bool(add_nodes) != bool(like) or not all(0 < count <= more_nodes.MAX_NODES_ADDED for count in add_nodes or ()):
        raise ConfigError(f"give both --add-nodes N and --like NODE, with N from 1 to {more_nodes.MAX_NODES_ADDED}")
    if (after := 0 if defrag_after == "0" else seconds_of(defrag_after)) is None:
        raise ConfigError(f"--defrag-after {defrag_after[:40]!r}: write a duration with its unit, as in 30s or 5m")
    workload = workload or nodes[:1]
    if html:
        _check_output(html, [*nodes, *workload, device_config_file])
    policies = list(dict.fromkeys(map(study.parse_policy, policy or _COMPARED)))
    vendors, remarks = load_vendors(device_config_file), list[Remark]()
    fleets, jobs = inputs.read_inputs(list(dict.fromkeys(nodes)), workload, vendors, scheduler_name, remarks)
    remarks += (remark for fleet in fleets for remark in inputs.likely_mistakes(fleet, jobs, vendors))
    fleets += [more_nodes.with_more_nodes(fleets[0], count, like, vendors) for count in dict.fromkeys(add_nodes or ())]

    warnings = list(dict.fromkeys(map(str, remarks)))
    refused = ((name, each.refusal) for each, name in inputs.first_of_each_template(jobs).items() if each.refusal)
    for line in printable([*warnings, *(f"the webhook would refuse {name}: {why}" for name, why in refused)]):
        print(f"hami: {line}", file=sys.stderr)

    if load:
        jobs = inputs.resample(jobs, fleets[0], vendors, load, hours if departures else 0, seed)
    runs = study.run_all(
        fleets,
        policies,
        jobs,
        vendors,
        departures=departures,
        steering=steering,
        preemption=preemption,
        defrag=moves.DefragSettings(after) if defrag else None,
    )
    compared = results.Study(list(runs))
    print(json.dumps(report.as_json(compared)) if as_json else "\n".join(printable(report.as_text(compared))))
    if html:
        from hami_cli.simulate.page import as_html  # Its library takes half a second to import.

        drawn = f", drawn at random to a load of {load:g}% with seed {seed}" if load else ""
        method = [f"Workload: {len(compared.runs[0].jobs):,} pods from {', '.join(workload)}{drawn}."]
        method += _describe_flags(departures=departures, steering=steering, preemption=preemption)
        method += [f"Pods are moved for one that has waited {defrag_after}, and start over."] if defrag else []
        try:
            html.write_text(as_html(compared, method, warnings), "utf-8", errors="replace")
        except OSError as error:
            raise ConfigError(f"--html {html}: {error.strerror}") from error


def _check_output(html: Path, paths: list[str]) -> None:
    """Runs before the simulation, which may take minutes."""
    from hami_cli.manifests.files import files_in

    if html.is_dir() or not html.parent.is_dir():
        raise ConfigError(f"--html {html}: it must name a file in a folder that exists")
    read = (file for path in paths if path for file in files_in("/dev/stdin" if path == "-" else path))
    if html.exists() and any(file.exists() and file.samefile(html) for file in read):
        raise ConfigError(f"--html {html}: that is one of the input files, and would be overwritten")


def _describe_flags(*, departures: bool, steering: bool, preemption: bool) -> list[str]:
    timed = "Pods arrive at their times, wait until they fit, and then run for their whole duration."
    return [
        timed if departures else "Each pod is offered once, in order, and none leaves.",
        "A pod may evict those of lower priority." if preemption else "No pod is evicted for its priority.",
        f"A policy is written NODE/CARD. least-waste chooses both{', and steers pods without devices' * steering}.",
    ]
