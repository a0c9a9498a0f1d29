"""The flags of the commands that move pods, spelled as in kubectl. Each imports its code only when it runs."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from hami_cli.config import DeviceConfigFile
from hami_cli.insight.commands import AsJson, Context, FilterAddress, Format, Kubeconfig, MtlsDir, Output, Target

Node = Annotated[str, typer.Argument(metavar="NODE", help="Its name, or node/NAME.", show_default=False)]
Cards = Annotated[
    list[str] | None,
    typer.Argument(metavar="CARD...", help="Indexes or ids, as `hami top -o wide` lists them.", show_default=False),
]
AllCards = Annotated[bool, typer.Option("--all", help="Every card of the node.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and change nothing.")]
Timeout = Annotated[
    str, typer.Option(metavar="DURATION", help="Evict no further pod after this long, as in 5m. 0 means no limit.")
]
_DRY_RUNS = {"--dry-run=client": ["--dry-run"], "--dry-run=server": ["--dry-run"], "--dry-run=none": []}


class _TakesKubectlsDryRun(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        return super().parse_args(ctx, [word for arg in args for word in _DRY_RUNS.get(arg, [arg])])


def cordon(
    node: Node,
    cards: Cards = None,
    every_card: AllCards = False,
    dry_run: DryRun = False,
    device_config_file: DeviceConfigFile = "",
    kubeconfig: Kubeconfig = "",
    context: Context = "",
) -> None:
    """Keep new pods off some cards of a node. The pods that are there stay."""
    from hami_cli.moves.cordons import Selection, run

    selection = Selection(node, cards or [], every_card, device_config_file)
    run(Target(kubeconfig, context), selection, cordoned=True, dry_run=dry_run)


def uncordon(
    node: Node,
    cards: Cards = None,
    every_card: AllCards = False,
    dry_run: DryRun = False,
    device_config_file: DeviceConfigFile = "",
    kubeconfig: Kubeconfig = "",
    context: Context = "",
) -> None:
    """Put cards back in service. That also ends a drain of them."""
    from hami_cli.moves.cordons import Selection, run

    selection = Selection(node, cards or [], every_card, device_config_file)
    run(Target(kubeconfig, context), selection, cordoned=False, dry_run=dry_run)


def drain(
    node: Node,
    cards: Cards = None,
    every_card: AllCards = False,
    dry_run: DryRun = False,
    timeout: Timeout = "0",
    device_config_file: DeviceConfigFile = "",
    kubeconfig: Kubeconfig = "",
    context: Context = "",
    filter_address: FilterAddress = "",
    mtls_dir: MtlsDir = "",
) -> None:
    """Cordon some cards of a node, and move their pods to other cards.

    A pod is evicted only once a place is held for its replacement. The exit status is 0 if the cards are empty, 1 if
    pods are left on them, and 2 if the drain could not be tried.
    """
    from hami_cli.moves.cordons import Selection
    from hami_cli.moves.drain import run

    selection = Selection(node, cards or [], every_card, device_config_file)
    raise typer.Exit(run(Target(kubeconfig, context, filter_address, mtls_dir), selection, timeout, dry_run=dry_run))


def defrag(
    apply: Annotated[bool, typer.Option("--apply", help="Move the pods, and show the progress.")] = False,
    nodes_only: Annotated[bool, typer.Option("--nodes-only", help="Move pods only to empty whole nodes.")] = False,
    dry_run: DryRun = False,
    timeout: Timeout = "0",
    output: Output = Format.TEXT,
    as_json: AsJson = False,
    kubeconfig: Kubeconfig = "",
    context: Context = "",
    filter_address: FilterAddress = "",
    mtls_dir: MtlsDir = "",
) -> None:
    """Show which nodes and cards would be empty if some pods moved to other cards in use.

    With --apply, the exit status is 0 if every move was made, and 1 if not.
    """
    from hami_cli.moves.defrag import run

    target, chosen = Target(kubeconfig, context, filter_address, mtls_dir), Format.JSON if as_json else output
    raise typer.Exit(run(target, timeout, chosen, apply=apply and not dry_run, nodes_only=nodes_only))


def register(app: typer.Typer) -> None:
    for command in (defrag, cordon, drain, uncordon):
        app.command(cls=_TakesKubectlsDryRun)(command)
