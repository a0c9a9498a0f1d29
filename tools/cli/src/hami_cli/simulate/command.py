"""The flags of `hami simulate`. The rest is imported only when it runs."""

import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from hami_cli.config import DeviceConfigFile, load_vendors
from hami_sdk.model.errors import ConfigError

_COMPARED = ("binpack/spread", "binpack/binpack", "least-waste")


def simulate(
    nodes: Annotated[
        list[str],
        Option(metavar="FILE", help="A fleet: CSV, manifests or a kubectl dump. Repeat it to compare fleets."),
    ],
    workload: Annotated[
        list[str] | None,
        Option(metavar="FILE", help="The pods, in the same forms. Default: those of the first --nodes."),
    ] = None,
    policy: Annotated[
        list[str] | None,
        Option(
            metavar="NAME", help=f"least-waste or NODE/CARD. Repeat it to compare. Default: {', '.join(_COMPARED)}."
        ),
    ] = None,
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
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every placement.")] = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a report with plots.")] = None,
    scheduler_name: Annotated[
        str, Option(help="A manifest without devices is steered if it names this.")
    ] = "hami-scheduler",
    device_config_file: DeviceConfigFile = "",
) -> None:
    """Replay a workload on a fleet with the production engine, and compare policies or fleets."""
    from hami_cli.simulate import inputs, page, report, study

    if not (0 < hours < 10**6 and (load is None or 0 < load < 10**6)):
        raise ConfigError("--load and --hours must be above 0, and below a million")
    policies, vendors = (
        list(dict.fromkeys(map(study.parse_policy, policy or _COMPARED))),
        load_vendors(device_config_file),
    )
    fleets, jobs = inputs.read_inputs(list(dict.fromkeys(nodes)), workload or nodes[:1], vendors, scheduler_name)
    for job in {job.template: job for job in reversed(jobs) if job.template.refusal}.values():
        print(f"hami: the webhook would refuse {job.name}: {job.template.refusal}", file=sys.stderr)
    if load:
        jobs = inputs.resample(jobs, fleets[0], vendors, load, hours if departures else 0, seed)
    runs = list(
        study.run_all(fleets, policies, jobs, vendors, departures=departures, steering=steering, preemption=preemption)
    )
    if as_json:
        documents = [report.as_json(run, jobs) for run in runs]
        print(json.dumps(documents[0] if len(runs) == 1 else {"runs": documents}))
    else:
        print(report.as_text(runs))
    try:
        if html:
            html.write_text(page.as_html(runs), "utf-8")
    except OSError as error:
        raise ConfigError(f"--html {html}: {error.strerror}") from error
