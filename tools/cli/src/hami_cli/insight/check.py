"""`hami check`."""

import asyncio
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import msgspec
from rich.console import RenderableType
from rich.text import Text

from hami_cli.insight import explain
from hami_cli.insight.commands import Format, Target
from hami_cli.insight.connection import connect, kubeconfig_of, scope
from hami_cli.insight.output import Json, console, emit, plain
from hami_cli.manifests.claims import FileClaims, claims_not_found
from hami_cli.manifests.files import Level, Manifest, ManifestError, Remark, raise_if_unreadable, read_manifests
from hami_cli.manifests.gangs import gang_faults, gang_mates, with_gang_sizes
from hami_cli.manifests.objects import convert, quota_warnings, with_current_inventory
from hami_cli.manifests.workloads import Workload, find_workloads
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.explain.findings import Explanation, State
from hami_sdk.explain.pods import review
from hami_sdk.explain.unmatched import unmatched_cordon
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.explain.words import counted
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Node, Pod, ResourceQuota
from hami_sdk.model.pod_group import MAX_GANG_SIZE
from hami_sdk.model.quantity import parse_quantity
from hami_sdk.proto.insight_pb2 import CheckRequest
from hami_sdk.service.insight_client import MAX_GANG_TEMPLATES, InsightClient
from hami_sdk.vendors.registry import Vendors

INVALID, INCOMPLETE, DOES_NOT_FIT = 1, 2, 3
_SECONDS_FOR_A_CLUSTER_NOT_ASKED_FOR = 5
_TALLY = {"valid": "valid", "fits": "would fit now", "waiting": "would not fit now", "invalid": "invalid"}
_REMARK_MARKS = {
    Level.SKIPPED: ("-", "dim"),
    Level.WARNING: ("!", "yellow"),
    Level.NOT_CHECKED: ("?", "yellow"),
    Level.UNREADABLE: ("✗", "red"),
}


class Checker:
    """Checks manifests, against a cluster if there is one and otherwise by admission's rules alone."""

    def __init__(self, vendors: Vendors, target: Target | None, namespace: str) -> None:
        self._world, self._namespace = (
            ExplainContext(Ledger(vendors), vendors.with_claims(FileClaims(vendors))),
            namespace,
        )
        self._target = target if target and (any(target) or kubeconfig_of(target)) else None

    def run(self, paths: Sequence[str], output: Format, *, strict: bool) -> int:
        """Returns the exit status."""
        remarks: list[Remark] = []
        manifests = read_manifests(paths, remarks)
        workloads = find_workloads(manifests, self._world.vendors.by_resource, remarks, self._namespace or "default")
        found = with_gang_sizes(workloads, manifests)
        if not found and len(manifests) == 1:
            raise_if_unreadable(remarks)
        remarks += self._read_nodes_and_quotas(manifests)
        answers = asyncio.run(self._ask_cluster(self._target, found)) if self._target else None
        remarks += self._unchecked_claims(found) if answers is None else ()
        items = list(map(_item, found, answers or map(self._offline, found)))
        for index, (is_certain, text) in gang_faults(found).items():
            if not is_certain:
                items[index]["warnings"].append(text)
            elif items[index]["state"] not in (State.INVALID, State.NOT_OURS):
                items[index] |= {"state": State.INVALID.value, "summary": f"It can never start: {text}."}
        shown = [remark._asdict() | {"level": remark.level.value} for remark in remarks]
        emit({"cluster": answers is not None, "items": items, "remarks": shown}, output, _show)
        return _exit_status(items, {remark.level for remark in remarks}, strict=strict)

    def _read_nodes_and_quotas(self, manifests: Sequence[Manifest]) -> Iterator[Remark]:
        """The nodes go into the ledger, so that the pods' selectors can be compared with their cards."""
        ledger = self._world.ledger
        for manifest in manifests:
            warnings: list[str] = []
            try:
                if manifest.kind == "ResourceQuota":
                    warnings += quota_warnings(convert(manifest, ResourceQuota), self._world.vendors)
                elif manifest.kind == "Node":
                    node = convert(manifest, Node)
                    warnings += ledger.put_node(node, trust_inventory=True).faults.values()
                    node = convert(manifest._replace(content=with_current_inventory(manifest.content)), Node)
                    ledger.put_node(node, trust_inventory=True)
                    warnings += filter(None, [unmatched_cordon(node, ledger)])
            except HamiError as error:
                yield Remark(Level.UNREADABLE, manifest.source, str(error).removeprefix(f"{manifest.source}: "))
            yield from (Remark(Level.WARNING, manifest.source, f"{manifest.title}: {text}") for text in warnings)

    def _unchecked_claims(self, found: Sequence[Workload]) -> Iterator[Remark]:
        for workload in found:
            pod, manifest = self._pod(workload, self._namespace), workload.manifest
            for claim in claims_not_found(pod) if isinstance(pod, Pod) else ():
                yield Remark(Level.NOT_CHECKED, manifest.source, f"{manifest.title}: {claim} is not among the files")

    def _offline(self, workload: Workload) -> Json:
        pod = self._pod(workload, self._namespace or "default")
        return _as_json(pod if isinstance(pod, Explanation) else review(pod, self._world)[0])

    async def _ask_cluster(self, target: Target, found: Sequence[Workload]) -> list[Json] | None:
        """A cluster that was named must answer. One that merely is in the kubeconfig need not."""
        namespace = scope(target, self._namespace, everywhere=False)
        try:
            async with connect(target) as client:
                answers: list[Json] = []
                for each, gang in zip(found, gang_mates(found), strict=True):
                    async with asyncio.timeout(
                        None if any(target) or answers else _SECONDS_FOR_A_CLUSTER_NOT_ASKED_FOR
                    ):
                        answers.append(await self._online(client, each, gang, namespace))
                return answers
        except (HamiError, TimeoutError) as error:
            if any(target):
                raise
            print(f"hami: checking without a cluster: {str(error) or 'it did not answer'}", file=sys.stderr)
            return None

    async def _online(
        self, client: InsightClient, workload: Workload, gang: Sequence[Workload], namespace: str
    ) -> Json:
        if isinstance(pod := self._pod(workload, namespace), Explanation):
            return _as_json(pod)
        others = [
            CheckRequest.Template(pod=msgspec.json.encode(other), replicas=min(each.replicas, MAX_GANG_SIZE))
            for each in islice((each for each in gang if each is not workload), MAX_GANG_TEMPLATES)
            if isinstance(other := self._pod(each, namespace), Pod)
        ]
        replicas = min(workload.replicas, MAX_GANG_SIZE)
        found: Json = plain(await client.check(pod.metadata.namespace, msgspec.json.encode(pod), replicas, others))
        return found

    def _pod(self, workload: Workload, namespace: str) -> Pod | Explanation:
        """The pod, or why it would not get as far as HAMi's webhook."""
        try:
            pod = workload.pod(namespace)
            for fault in _unequal(pod, self._world.vendors):
                raise ManifestError(fault)
        except ManifestError as error:
            return Explanation(
                workload.manifest.namespace or namespace, workload.manifest.name, State.INVALID, str(error)
            )
        if pod.metadata.uid:  # A pod from a dump is checked as if it were new.
            pod.spec.node_name = ""
        return pod


def _item(workload: Workload, answer: Json) -> Json:
    manifest, notes = workload.manifest, [*answer["notes"], *filter(None, [workload.left_out])]
    about = {"file": manifest.source, "kind": manifest.kind, "role": workload.role, "replicas": workload.replicas}
    return answer | about | {"notes": notes}


def _exit_status(items: Sequence[Json], levels: set[Level], *, strict: bool) -> int:
    has_warnings = any(item["warnings"] for item in items) or levels & {Level.WARNING, Level.NOT_CHECKED}
    if any(item["state"] == State.INVALID for item in items) or (strict and has_warnings):
        return INVALID
    ran_out_of_time = any(item["partial"] and item["state"] == State.VALID for item in items)
    if Level.UNREADABLE in levels or ran_out_of_time:
        return INCOMPLETE
    return DOES_NOT_FIT if any(item["state"] == State.WAITING for item in items) else 0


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
        if item["state"] != State.NOT_OURS or item["warnings"] or item["notes"]:
            _show_item(item)
    for remark in result["remarks"]:
        about = (
            f"{remark['source']}: " if remark["level"] == Level.WARNING else f"{remark['source']}, {remark['level']}: "
        )
        explain.rows([[Text(*_REMARK_MARKS[remark["level"]]), Text.assemble((about, "bold"), remark["text"])]], 0, 1)
    if result["remarks"]:
        console.print()
    states = Counter(item["state"] for item in items)
    tally = [f"{states[state]:,} {word}" for state, word in _TALLY.items() if states[state]]
    tally += [f"{states[State.NOT_OURS]:,} not HAMi's to place"] * bool(states[State.NOT_OURS])
    levels = Counter(remark["level"] for remark in result["remarks"])
    if warnings := levels.pop(Level.WARNING, 0) + sum(len(item["warnings"]) for item in items):
        tally.append(counted(warnings, "warning"))
    summary = f"{counted(len(items), 'pod spec')}{': ' * bool(tally)}{', '.join(tally)}."
    if levels:
        summary += f" Besides: {', '.join(f'{count:,} {level}' for level, count in levels.items())}."
    console.print(Text.assemble((summary, "bold"), ("" if result["cluster"] else " No cluster was asked.", "dim")))


def _show_item(item: Json) -> None:
    mark, style = explain.MARKS[item["state"]]
    copies = f"  {item['replicas']:,} replicas" * (item["replicas"] != 1)
    title = f"{item['kind']} {item['namespace']}/{item['name']}" + f", {item['role']}" * bool(item["role"])
    explain.rows([[Text(mark, style), Text.assemble((title, "bold"), (f"{copies}  {item['file']}", "dim"))]], 0, 1)
    explain.rows([Text(each["container"], "dim"), Text(each["text"])] for each in item["wanted"])
    lines: list[list[RenderableType]] = explain.remedies(item)
    lines += ([Text("!", "yellow"), Text(note)] for note in item["notes"] + item["warnings"])
    if item["state"] != State.VALID or item["partial"]:
        one = item["summary"].replace("It fits now", "One replica fits now" if copies else "It fits now")
        explain.rows([[Text(one, style)]])
    explain.rows(lines, gap=1)
    console.print()
