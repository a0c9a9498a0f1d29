"""The flags of the insight commands, spelled as in kubectl. Each command imports its code only when it runs."""

from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, NamedTuple

import typer

from hami_cli.config import DeviceConfigFile, load_vendors


class Format(StrEnum):
    """The values of --output."""

    TEXT = "text"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"


class Subject(StrEnum):
    """What `hami top` lists."""

    CARDS = "cards"
    NODES = "nodes"
    PODS = "pods"
    NAMESPACES = "namespaces"
    IDLE = "idle"


class Order(StrEnum):
    """The values of --sort-by."""

    NAME = "name"
    MEMORY = "memory"
    CORES = "cores"


class Target(NamedTuple):
    """How to reach the filter: through the API server, unless its address is given."""

    kubeconfig: str = ""
    context: str = ""
    filter_address: str = ""
    mtls_dir: str = ""


def _completer(kind: str) -> Callable[[typer.Context, str], list[str]]:
    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        from hami_cli.insight.connection import completions

        target = Target(ctx.params.get("kubeconfig") or "", ctx.params.get("context") or "")
        return completions(kind, incomplete, target, ctx.params.get("namespace") or "")

    return complete


def _text_option(*flags: str, metavar: str, about: str, completes: str = "", variable: str | None = None) -> object:
    completion = _completer(completes) if completes else None
    return typer.Option(
        *flags, metavar=metavar, help=about, show_default=False, autocompletion=completion, envvar=variable
    )


Namespace = Annotated[
    str, _text_option("--namespace", "-n", metavar="NAME", about="The namespace.", completes="namespaces")
]
Everywhere = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Every namespace.")]
Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]
AsJson = Annotated[bool, typer.Option("--json", help="The same as -o json.")]
Kubeconfig = Annotated[
    str, _text_option("--kubeconfig", metavar="FILE", about="In place of KUBECONFIG or ~/.kube/config.")
]
Context = Annotated[
    str, _text_option("--context", metavar="NAME", about="The kubeconfig's context.", completes="contexts")
]
FilterAddress = Annotated[
    str,
    _text_option(
        "--filter-address",
        metavar="HOST:PORT",
        about="Ask the filter's gRPC API directly, not through the API server.",
        variable="HAMI_FILTER_ADDRESS",
    ),
]
MtlsDir = Annotated[
    str,
    _text_option(
        "--mtls-dir",
        metavar="DIR",
        about="tls.crt, tls.key and ca.crt, for --filter-address.",
        variable="HAMI_MTLS_DIR",
    ),
]


def explain(
    subject: Annotated[str, typer.Argument(metavar="[NAMESPACE/]POD | KIND/NAME", autocompletion=_completer("pods"))],
    namespace: Namespace = "",
    output: Output = Format.TEXT,
    as_json: AsJson = False,
    kubeconfig: Kubeconfig = "",
    context: Context = "",
    filter_address: FilterAddress = "",
    mtls_dir: MtlsDir = "",
) -> None:
    """Say why a pod or a workload waits and what would fit, or what it got and why.

    A workload is named as in kubectl: job/train, deploy/llama, pytorchjob/bert.
    """
    from hami_cli.insight.explain import run

    run(subject, namespace, Target(kubeconfig, context, filter_address, mtls_dir), Format.JSON if as_json else output)


def check(
    files: Annotated[
        list[str], typer.Option("--filename", "-f", metavar="FILE", help="A file, a folder or - for standard input.")
    ],
    more_files: Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", hidden=True)] = None,
    namespace: Namespace = "",
    offline: Annotated[bool, typer.Option("--offline", help="Ask no cluster, even if one is configured.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    device_config_file: DeviceConfigFile = "",
    output: Output = Format.TEXT,
    as_json: AsJson = False,
    kubeconfig: Kubeconfig = "",
    context: Context = "",
    filter_address: FilterAddress = "",
    mtls_dir: MtlsDir = "",
) -> None:
    """Say what a manifest's pods would get, and whether they fit.

    The exit status is 0 if all is well, 1 for an invalid pod, 2 if the check could not be made, and 3 for a valid pod
    that does not fit the cluster now.
    """
    from hami_cli.insight.check import Checker

    target = None if offline or device_config_file else Target(kubeconfig, context, filter_address, mtls_dir)
    checker = Checker(load_vendors(device_config_file), target, namespace)
    raise typer.Exit(checker.run([*files, *(more_files or ())], Format.JSON if as_json else output, strict=strict))


def top(
    subject: Annotated[Subject, typer.Argument(help="What to list.")] = Subject.CARDS,
    namespace: Namespace = "",
    everywhere: Everywhere = False,
    idle: Annotated[
        bool, typer.Option("--idle", help="List the pods that hold a card and do no work, the longest idle first.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Refresh every two seconds.")] = False,
    sort_by: Annotated[Order, typer.Option(help="By name, or the most booked first.")] = Order.NAME,
    used: Annotated[
        bool | None,
        typer.Option(help="Read what is really used. The default is to do so for up to 256 nodes.", show_default=False),
    ] = None,
    output: Output = Format.TEXT,
    as_json: AsJson = False,
    kubeconfig: Kubeconfig = "",
    context: Context = "",
    filter_address: FilterAddress = "",
    mtls_dir: MtlsDir = "",
) -> None:
    """Show what is booked beside what is really used."""
    from hami_cli.insight.top import Top

    target = Target(kubeconfig, context, filter_address, mtls_dir)
    subject = Subject.IDLE if idle else subject
    Top(subject, sort_by, used, Format.JSON if as_json else output).run(target, namespace, everywhere, watch)


def quota(
    namespace: Namespace = "",
    everywhere: Everywhere = False,
    output: Output = Format.TEXT,
    as_json: AsJson = False,
    kubeconfig: Kubeconfig = "",
    context: Context = "",
    filter_address: FilterAddress = "",
    mtls_dir: MtlsDir = "",
) -> None:
    """Show device memory and cores against each ResourceQuota."""
    from hami_cli.insight.quota import run

    target = Target(kubeconfig, context, filter_address, mtls_dir)
    run(target, namespace, everywhere, Format.JSON if as_json else output)


def queues(
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="Show only this namespace's queue, and those above it.")
    ] = "",
    output: Output = Format.TEXT,
    as_json: AsJson = False,
    kubeconfig: Kubeconfig = "",
    context: Context = "",
    filter_address: FilterAddress = "",
    mtls_dir: MtlsDir = "",
) -> None:
    """Show what each Queue is due, holds, has borrowed and waits for, in cards."""
    from hami_cli.insight.queues import run

    run(Target(kubeconfig, context, filter_address, mtls_dir), namespace, Format.JSON if as_json else output)


def dashboard(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 takes a free one.")] = 0,
    namespace: Namespace = "",
    kubeconfig: Kubeconfig = "",
    context: Context = "",
    filter_address: FilterAddress = "",
    mtls_dir: MtlsDir = "",
) -> None:
    """Serve a live, read-only page of cards, quotas and waiting pods."""
    from hami_cli.insight.dashboard import run

    run(Target(kubeconfig, context, filter_address, mtls_dir), namespace, port)


def register(app: typer.Typer) -> None:
    for command in (explain, check, top, quota, queues, dashboard):
        app.command()(command)
