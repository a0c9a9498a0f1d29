"""`hami check`."""

import asyncio
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
from rich.console import RenderableType
from rich.text import Text

from hami_cli.insight import explain
from hami_cli.insight.commands import Format, Target
from hami_cli.insight.connection import connect, kubeconfig_of, scope
from hami_cli.insight.output import Json, console, emit, plain
from hami_cli.manifests import ManifestError, Workload, read_manifests, workloads
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.explain.findings import Explanation, State
from hami_sdk.explain.pods import review
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.explain.words import counted
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.quantity import parse_quantity
from hami_sdk.service.insight_client import InsightClient
from hami_sdk.vendors.registry import Vendors

INVALID, DOES_NOT_FIT = 1, 3
_SECONDS_FOR_A_CLUSTER_NOT_ASKED_FOR = 5
_TALLY = {"valid": "valid", "fits": "would fit now", "waiting": "would not fit now", "invalid": "invalid"}


class Checker:
    """Checks manifests, against a cluster if there is one and otherwise by admission's rules alone."""

    def __init__(self, vendors: Vendors, target: Target | None, namespace: str) -> None:
        self._world, self._namespace = ExplainContext(Ledger(vendors), vendors), namespace
        self._target = target if target and (any(target) or kubeconfig_of(target)) else None

    def run(self, paths: Sequence[str], output: Format, *, strict: bool) -> int:
        """Returns the exit status."""
        if not (manifests := list(read_manifests(paths))):  # The command before a pipe may have failed.
            named = ", ".join("standard input" if path == "-" else path for path in paths)
            raise ManifestError(f"there is no Kubernetes object in {named}")
        found = list(workloads(manifests))
        answers = asyncio.run(self._ask_cluster(self._target, found)) if self._target else None
        items = [
            {"file": each.source, "kind": each.kind, "replicas": each.replicas, **answer}
            for each, answer in zip(found, answers or map(self._offline, found), strict=True)
        ]
        emit({"cluster": answers is not None, "items": items}, output, _show)
        if any(item["state"] == State.INVALID or (strict and item["warnings"]) for item in items):
            return INVALID
        return DOES_NOT_FIT if any(item["state"] == State.WAITING for item in items) else 0

    def _offline(self, workload: Workload) -> Json:
        pod = self._pod(workload, self._namespace or "default")
        return _as_json(pod if isinstance(pod, Explanation) else review(pod, self._world)[0])

    async def _ask_cluster(self, target: Target, found: Sequence[Workload]) -> list[Json] | None:
        """A cluster that was named must answer. One that merely is in the kubeconfig need not."""
        namespace = scope(target, self._namespace, everywhere=False)
        try:
            async with connect(target) as client:
                answers: list[Json] = []
                for each in found:
                    async with asyncio.timeout(
                        None if any(target) or answers else _SECONDS_FOR_A_CLUSTER_NOT_ASKED_FOR
                    ):
                        answers.append(await self._online(client, each, namespace))
                return answers
        except (HamiError, TimeoutError) as error:
            if any(target):
                raise
            print(f"hami: checking without a cluster: {str(error) or 'it did not answer'}", file=sys.stderr)
            return None

    async def _online(self, client: InsightClient, workload: Workload, namespace: str) -> Json:
        if isinstance(pod := self._pod(workload, namespace), Explanation):
            return _as_json(pod)
        found: Json = plain(await client.check(pod.metadata.namespace, msgspec.json.encode(pod)))
        return found

    def _pod(self, workload: Workload, namespace: str) -> Pod | Explanation:
        """The pod, or why it would not get as far as HAMi's webhook."""
        try:
            pod = workload.pod(namespace)
            for fault in _unequal(pod, self._world.vendors):
                raise ManifestError(fault)
        except ManifestError as error:
            return Explanation(workload.namespace or namespace, workload.name, State.INVALID, str(error))
        if "uid" in workload.template.get("metadata", ()):  # A pod from a dump is checked as if it were new.
            pod.spec.node_name = ""
        return pod


def _unequal(pod: Pod, vendors: Vendors) -> Iterator[str]:
    for container in pod.containers:
        requests, limits = container.resources.requests, container.resources.limits
        for name in sorted(requests.keys() & vendors.by_resource.keys()):
            try:
                equal = name in limits and parse_quantity(limits[name]) == parse_quantity(requests[name])
            except ValueError:
                equal = limits[name] == requests[name]
            if not equal:
                yield f"container {container.name!r} requests {name} without an equal limit, which Kubernetes refuses"


def _as_json(found: Explanation) -> Json:
    as_json: Json = msgspec.json.decode(msgspec.json.encode(found))
    return as_json


def _show(result: Json) -> None:
    items = result["items"]
    for item in items:
        if item["state"] != State.NOT_OURS or item["warnings"]:
            _show_item(item)
    states = Counter(item["state"] for item in items)
    tally = [f"{states[state]:,} {word}" for state, word in _TALLY.items() if states[state]]
    tally += [f"{states[State.NOT_OURS]:,} not HAMi's to place"] * bool(states[State.NOT_OURS])
    tally += [counted(warnings, "warning")] if (warnings := sum(len(item["warnings"]) for item in items)) else []
    summary = f"{counted(len(items), 'pod spec')}{': ' * bool(tally)}{', '.join(tally)}."
    console.print(Text.assemble((summary, "bold"), ("" if result["cluster"] else " No cluster was asked.", "dim")))


def _show_item(item: Json) -> None:
    mark, style = explain.MARKS[item["state"]]
    copies = f"  {item['replicas']:,} replicas" * (item["replicas"] != 1)
    title = f"{item['kind']} {item['namespace']}/{item['name']}"
    explain.rows([[Text(mark, style), Text.assemble((title, "bold"), (f"{copies}  {item['file']}", "dim"))]], 0, 1)
    explain.rows([Text(each["container"], "dim"), Text(each["text"])] for each in item["wanted"])
    lines: list[list[RenderableType]] = explain.remedies(item)
    lines += ([Text("!", "yellow"), Text(note)] for note in item["notes"] + item["warnings"])
    if item["state"] != State.VALID:
        one = item["summary"].replace("It fits now", "One replica fits now" if copies else "It fits now")
        explain.rows([[Text(one, style)]])
    explain.rows(lines, gap=1)
    console.print()
