"""The table of subcommands."""

from typing import Annotated

import typer

from hami_cli import config, serve
from hami_cli.doctor.command import doctor
from hami_cli.history import commands as history
from hami_cli.insight import commands as insight
from hami_cli.moves import commands as moves
from hami_cli.preflight.command import preflight
from hami_cli.simulate.command import simulate
from hami_cli.status.command import status

app = typer.Typer(
    help="Share GPUs and NPUs between Kubernetes pods, by memory and cores.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
insight.register(app)
history.register(app)
moves.register(app)
app.add_typer(config.app, name="config")
app.command()(simulate)
app.command()(status)
app.command()(doctor)
app.command()(preflight)


def _print_version(asked: bool) -> None:
    if asked:
        version()
        raise typer.Exit


@app.callback()
def _flags(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Declares the flags that need no subcommand."""


@app.command()
def demo(
    kubelet: Annotated[bool, typer.Option("--kubelet", help="Use a real kubelet and containers. Needs root.")] = False,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the cluster up for kubectl, until Ctrl-C.")] = False,
    fleet: Annotated[
        str,
        typer.Option(
            metavar="FILE",
            help="Keep up these nodes, as `simulate --nodes` reads them, with no pods.",
            show_default=False,
        ),
    ] = "",
    prometheus: Annotated[
        bool, typer.Option("--prometheus", help="Keep up a Prometheus too, for `hami report` and `hami advise`.")
    ] = False,
    containerd_2: Annotated[
        bool, typer.Option("--containerd-2", help="With --kubelet: build containerd 2 once, which claims need.")
    ] = False,
) -> None:
    """Share simulated cards between pods on a real, throwaway Kubernetes."""
    import asyncio
    import os

    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # Otherwise gRPC logs each connection that ends.
    from hami_cli.demo import Demo

    raise typer.Exit(asyncio.run(Demo(kubelet, keep, fleet, prometheus, containerd_2).run()))


@app.command("serve")
def run_service(
    service: Annotated[str, typer.Argument(help=", ".join(serve.SERVICES))],
    flags: Annotated[list[str] | None, typer.Argument(help="See `hami serve SERVICE --help`.")] = None,
) -> None:
    """Run one service."""
    serve.serve(service, flags or [])


@app.command()
def version() -> None:
    """Print the version."""
    from hami_sdk import VERSION

    print(VERSION)
