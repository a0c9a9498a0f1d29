from typing import Annotated

import typer

from hami_cli.insight.commands import AsJson, Context, Format, Kubeconfig, Output


def preflight(
    values: Annotated[
        list[str] | None, typer.Option("--values", metavar="FILE", help="Your values for HAMi's chart. Repeatable.")
    ] = None,
    dumps: Annotated[
        list[str] | None,
        typer.Option("--filename", "-f", metavar="FILE", help="A dump, a folder or -, in place of the cluster."),
    ] = None,
    namespace: Annotated[str, typer.Option("--namespace", "-n", metavar="NAME", help="The release's.")] = "kube-system",
    release: Annotated[str, typer.Option(metavar="NAME", help="The Helm release.")] = "hami",
    chart: Annotated[str, typer.Option(metavar="DIR", help="Our umbrella chart.")] = "deploy/charts/hami",
    subchart: Annotated[
        str,
        typer.Option(
            metavar="KEY", help="Where a parent chart's values hold HAMi's, if that is unclear.", show_default=False
        ),
    ] = "",
    output: Output = Format.TEXT,
    as_json: AsJson = False,
    kubeconfig: Kubeconfig = "",
    context: Context = "",
) -> None:
    """List what a switch from HAMi would refuse or change, each with its remedy. It only reads, and needs `helm`.

    The exit status is 0 if nothing would be refused, 1 if something would, and 2 if the check could not be made.
    """
    from hami_cli.manifests.files import Remark, read_manifests
    from hami_cli.preflight.release import Chart, Release
    from hami_cli.preflight.report import run
    from hami_cli.preflight.survey import read_cluster

    planned, remarks = Release(Chart(chart, release, namespace), values or [], subchart), list[Remark]()
    objects = read_manifests(dumps, remarks) if dumps else read_cluster(kubeconfig, context, planned, remarks)
    raise typer.Exit(run(planned, objects, remarks, Format.JSON if as_json else output))
