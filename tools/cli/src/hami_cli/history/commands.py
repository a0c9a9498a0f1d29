"""The flags of `hami report` and `hami advise`. Each command imports its code only when it runs."""

from enum import StrEnum
from typing import Annotated, NamedTuple

import typer

from hami_cli.insight.commands import AsJson


class Format(StrEnum):
    """The values of --output."""

    TABLE = "table"
    CSV = "csv"
    JSON = "json"


class Source(NamedTuple):
    """How to reach Prometheus, and which of its series are this cluster's."""

    url: str
    token_file: str = ""
    ca_file: str = ""
    labels: tuple[str, ...] = ()  # Each is NAME=VALUE.


def _option(*flags: str, metavar: str, about: str, variable: str | None = None) -> object:
    return typer.Option(*flags, metavar=metavar, help=about, show_default=False, envvar=variable)


Url = Annotated[
    str,
    _option("--prometheus", metavar="URL", about="The Prometheus that scrapes HAMi.", variable="HAMI_PROMETHEUS_URL"),
]
TokenFile = Annotated[str, _option("--token-file", metavar="FILE", about="A bearer token for Prometheus.")]
CaFile = Annotated[str, _option("--ca-file", metavar="FILE", about="The CA of Prometheus' certificate.")]
Labels = Annotated[
    list[str] | None,
    _option("--match", metavar="LABEL=VALUE", about="Read only these series, where Prometheus has several clusters."),
]
Namespace = Annotated[str, _option("--namespace", "-n", metavar="NAME", about="Only this namespace.")]
Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]


def report(
    since: Annotated[
        str, _option(metavar="TIME", about="A date, a time, or how long ago, as in 7d. The default is 30d.")
    ] = "",
    until: Annotated[str, _option(metavar="TIME", about="The end, which is not included. The default is now.")] = "",
    month: Annotated[str, _option(metavar="YYYY-MM", about="That month, in UTC.")] = "",
    by: Annotated[str, typer.Option(help="Any of team, namespace, workload and model.")] = "team,namespace",
    prices: Annotated[
        list[str] | None,
        _option(
            "--price", metavar="[MODEL=]PRICE", about="Of a booked card-hour, as in H100=3.50. It may be repeated."
        ),
    ] = None,
    namespace: Namespace = "",
    output: Output = Format.TABLE,
    as_json: AsJson = False,
    prometheus: Url = "",
    token_file: TokenFile = "",
    ca_file: CaFile = "",
    labels: Labels = None,
) -> None:
    """Show the card-hours that were booked and used, from Prometheus. A team is a Queue."""
    from hami_cli.history.periods import read_period
    from hami_cli.history.report import run

    source, period = Source(prometheus, token_file, ca_file, tuple(labels or ())), read_period(since, until, month)
    run(source, period, by, prices or [], namespace, Format.JSON if as_json else output)


def advise(
    window: Annotated[str, typer.Option(metavar="DURATION", help="How far to look back.")] = "7d",
    namespace: Namespace = "",
    output: Output = Format.TABLE,
    as_json: AsJson = False,
    prometheus: Url = "",
    token_file: TokenFile = "",
    ca_file: CaFile = "",
    labels: Labels = None,
) -> None:
    """Say what each workload could ask for, from its use in Prometheus. It changes nothing."""
    from hami_cli.history.advise import run

    source = Source(prometheus, token_file, ca_file, tuple(labels or ()))
    run(source, window, namespace, Format.JSON if as_json else output)


def register(app: typer.Typer) -> None:
    for command in (report, advise):
        app.command()(command)
