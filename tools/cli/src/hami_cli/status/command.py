"""The flags of `hami status`."""

from typing import Annotated

import typer

from hami_cli.insight.commands import AsJson, Context, FilterAddress, Format, Kubeconfig, MtlsDir, Output, Target


def status(
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", metavar="NAME", help="The release's. By default it is looked for.")
    ] = "",
    output: Output = Format.TEXT,
    as_json: AsJson = False,
    kubeconfig: Kubeconfig = "",
    context: Context = "",
    filter_address: FilterAddress = "",
    mtls_dir: MtlsDir = "",
) -> None:
    """Show whether all is well: components, leaders, nodes, cards, waiting pods and certificates.

    The exit status is 0 if all is well, 1 if something is wrong, and 2 if nothing was found wrong but something could
    not be checked.
    """
    from hami_cli.status.checkup import run

    target = Target(kubeconfig, context, filter_address, mtls_dir)
    raise typer.Exit(run(target, namespace, Format.JSON if as_json else output))
