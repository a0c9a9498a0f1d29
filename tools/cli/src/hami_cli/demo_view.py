"""What the demo prints. It fits 80 columns, and reads the same without colour."""

import re
import shlex
import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle, groupby
from pathlib import Path

from rich.console import Console
from rich.text import Text

from hami_cli.demo_story import GPU_NODE, Outcome, Tenancy
from hami_lab.binaries import KUBERNETES
from hami_lab.manifests import Limits

_COLOURS = ("cyan", "green", "magenta", "blue")
_WIDTH, _BAR_CELLS, _RESULT_COLUMN = 80, 24, 45
_MARKS = {"runs": ("✓", "green"), "waits": ("…", "yellow"), "refused": ("✗", "yellow"), "failed": ("✗", "red")}


class View:
    """Prints the demo's progress and results."""

    def __init__(self, real_kubelet: bool) -> None:
        self._console = Console(soft_wrap=True)
        self._real_kubelet = real_kubelet

    def introduce(self) -> None:
        self._line(("HAMi", "bold"), f" shares cards between pods, here on a real Kubernetes {KUBERNETES}.")
        sockets = "" if self._real_kubelet else " and the kubelet's side of the plugin socket"
        self._line((f"Only the cards{sockets} are simulated.\n", "dim"))

    @contextmanager
    def step(self, what: str) -> Iterator[None]:
        started = time.monotonic()
        with self._console.status(Text(f"{'':7}{what}")):
            yield
        self._line(("✓", "green"), (f"{time.monotonic() - started:5.1f} s ", "dim"), what)

    def cards(self, tenancies: Sequence[Tenancy]) -> None:
        self._heading("Each card's tenants, and the MiB that they hold")
        for node, group in groupby(tenancies, lambda tenancy: tenancy.node):
            cards = list(group)
            self._line(f"  {node}  ", (cards[0].card.model, "dim"))
            for each in cards:
                names = Text(", ").join(Text(pod, colour) for (pod, _), colour in zip(each.tenants, cycle(_COLOURS)))
                booked = (f" {each.memory:>6} / {each.card.memory:<6}  ", "bold red" if each.overbooked else "")
                self._line((f"    {each.card.index}  ", "dim"), _bar(each), booked, names)

    def pods(self, outcomes: Sequence[Outcome], faults: Mapping[str, str]) -> None:
        running = [each for each in outcomes if each.state == "runs"]
        handed = "printed from inside" if self._real_kubelet else "was handed"
        sections = {
            f"The limits that each container {handed}": [each for each in running if each.node == GPU_NODE],
            "The grants for other vendors, whose own plugins the demo plays": [
                each for each in running if each.node != GPU_NODE
            ],
            "What does not run, and why": [each for each in outcomes if each.state != "runs"],
        }
        for heading, members in sections.items():
            self._heading(heading)
            for outcome in members:
                self.pod(outcome, faults[outcome.pod])

    def pod(self, outcome: Outcome, fault: str = "") -> None:
        mark, colour = _MARKS["failed" if fault else outcome.state]
        lead = Text.assemble("  ", (mark, colour), (f" {outcome.pod:<11} ", "bold"), (_asked(outcome.limits), "dim"))
        for result in _got(outcome) or [Text(outcome.state, colour)]:
            self._line(lead, " " * max(2, _RESULT_COLUMN - len(lead)), result)
            lead = Text()
        how = "through a DRA ResourceClaim, on the same cards" if outcome.by_claim else ""
        for text, style in (how, "dim"), (_gist(outcome.why), ""), (_gist(outcome.remedy), ""), (fault, "bold red"):
            for line in textwrap.wrap(text, _WIDTH - 4):
                self._line((f"    {line}", style))

    def queues(self, steps: Sequence[str], table: str) -> None:
        self._heading("Idle cards are lent, and taken back")
        for step in steps:
            self._line(textwrap.fill(step, _WIDTH, initial_indent="  ", subsequent_indent="  "))
        self._line((textwrap.indent(table.rstrip(), "    "), "dim"))

    def conclude(self, pods: int, faults: int, seconds: float) -> None:
        if faults:
            self._line((f"\n✗ Faults: {faults}, marked in red above.", "bold red"))
        else:
            verdict = f"\n✓ All {pods} pods got what they should, and no card is overbooked."
            self._line((verdict, "bold green"), (f"  {seconds:.1f} s", "dim"))

    def offer_claims(self) -> None:
        self._line(("\n  Add --containerd-2 to see a DRA ResourceClaim too. It is built once.", "dim"))

    def offer_to_keep(self) -> None:
        self._line(("  Everything has stopped. Add --keep to try it yourself with kubectl.", "dim"))

    def say_which_nodes_are_served(self, served: int, nodes: int) -> None:
        if served:
            self._line((f"{'':9}HAMi's node agent and NVIDIA plugin run on {served} of them.", "dim"))
        if served < nodes:
            self._line((f"{'':9}The demo plays the device plugin of {nodes - served:,} of them.", "dim"))

    def invite(self, kubeconfig: Path, binaries: Path, example: Path, *, has_pods: bool) -> None:
        hami = "./hami" if Path("hami").is_file() else "hami"
        self._heading("The cluster is up. In another terminal:")
        self._line(f"  export KUBECONFIG={kubeconfig}")
        self._line(f'  export PATH={shlex.quote(str(binaries))}:"$PATH"')
        self._line(f"  kubectl apply -f {example}")
        if has_pods:
            self._line("  kubectl delete pod whole-card  ", ("# makes room for too-big", "dim"))
        self._line("  kubectl logs chat" if self._real_kubelet else "  kubectl get pods -o wide")
        self._line(f"  {hami} top; {hami} explain {'too-big' if has_pods else 'mine'}")
        self._line(f"  tail {example.parent}/*.log")

    def offer_insight(self, filter_address: str, dashboard: str, prometheus_url: str) -> None:
        if prometheus_url:
            self._line(f"  export HAMI_PROMETHEUS_URL={prometheus_url}")
        self._line(f"  export HAMI_FILTER_ADDRESS={filter_address}  ", ("# only to call gRPC directly", "dim"))
        self._line(("\nThe dashboard: ", "bold"), dashboard)

    def say_how_to_stop(self) -> None:
        self._heading("New pods will show below. Ctrl-C here stops and removes everything.")

    def _heading(self, title: str) -> None:
        self._line((f"\n{title}", "bold"))

    def _line(self, *parts: str | Text | tuple[str, str]) -> None:
        self._console.print(Text.assemble(*parts))


def _bar(tenancy: Tenancy) -> Text:
    bar, booked = Text(), 0
    for (_, share), colour, cell in zip(tenancy.tenants, cycle(_COLOURS), cycle("▇▅")):
        booked += share.memory
        bar.append(cell * max(1, round(_BAR_CELLS * booked / tenancy.card.memory) - len(bar)), colour)
    return bar.append("·" * (_BAR_CELLS - len(bar)), "dim")


def _asked(limits: Limits) -> str:
    """As in `2 cards, 60% mem, 50% cores`."""
    count, memory, cores = "", "", ""
    for resource, amount in limits.items():
        if resource.endswith("percentage"):
            memory = f"{amount}% mem"
        elif "mem" in resource:
            memory = f"{amount} MiB" if isinstance(amount, int) else f"memory {amount}"
        elif "core" in resource:
            cores = f"{amount}% cores"
        elif amount != 1 or len(limits) == 1:
            count = f"{amount} card{'s' * (amount != 1)}"
    return ", ".join(filter(None, (count, memory, cores)))


def _got(outcome: Outcome) -> list[Text]:
    """The container's limits or, where they cannot be seen, its grant."""
    limits = sorted(item for item in outcome.handed.items() if re.match(r"CUDA_DEVICE_\w+_LIMIT", item[0]))
    return [Text.assemble((f"{name}=", "dim"), value) for name, value in limits] or [
        Text.assemble((f"{share.card}: ", "dim"), f"{share.memory} MiB", f", {share.cores} cores" * bool(share.cores))
        for share in outcome.shares
    ]


def _gist(why: str) -> str:
    """Without the API server's preamble, kube-scheduler's notes on claims and preemption, or pointers to more."""
    return re.sub(
        r'^admission webhook "[^"]+" denied the request: |\s*(no new claims|preemption:|More: kubectl).*', "", why
    )
