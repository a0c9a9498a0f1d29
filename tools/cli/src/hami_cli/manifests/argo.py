"""Argo's Workflow and its kin. Each template with a container becomes a pod, once for each step that calls it."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache, reduce
from operator import or_

import yaml

from hami_cli.manifests.files import Json, LenientLoader, ManifestError
from hami_cli.manifests.templates import Lookup, NotAmongTheFiles, PodSet, entries, merged, number, picked, section

_SCHEDULING = ("nodeSelector", "affinity", "tolerations", "schedulerName", "hostNetwork")
_PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")


def workflow(content: Json, lookup: Lookup) -> Iterator[PodSet]:
    spec = section(content, "spec", "workflowSpec") or section(content, "spec")  # The first is a CronWorkflow's.
    if reference := section(spec, "workflowTemplateRef"):
        kind = "ClusterWorkflowTemplate" if reference.get("clusterScope") else "WorkflowTemplate"
        if not (base := lookup(kind, reference.get("name"))):
            raise NotAmongTheFiles(f"{kind} {reference.get('name')}")
        spec = merged(section(base, "spec"), spec)
    templates = {str(each.get("name")): each for each in entries(spec, "templates")}
    for step in _all_steps(spec):
        if inline := section(step, "inline"):
            templates[_callee(step)] = inline
    calls = _count_calls(templates, str(spec.get("entrypoint")))
    is_partial = any("templateRef" in step or "withParam" in step for step in _all_steps(spec))
    note = "Its steps count as running at the same time." if len(calls) > 1 else ""
    if is_partial:
        note = f"{note} Steps with `templateRef` are left out, and those with `withParam` count once.".strip()
    for name, template in templates.items():
        if pods := _pods(name, template, spec):
            yield pods._replace(replicas=min(calls[name], number(spec, "parallelism", calls[name])), about_count=note)


def _containers(template: Json) -> list[Json]:
    if main := section(template, "container") or section(template, "script"):
        return [main | {"name": "main"}]
    return entries(section(template, "containerSet"), "containers")


def _pods(name: str, written: Json, spec: Json) -> PodSet | None:
    if not _containers(written):
        return None
    template = merged(section(spec, "templateDefaults"), written)
    pod_spec = picked(spec, *_SCHEDULING) | picked(template, *_SCHEDULING, "initContainers")
    pod_spec |= {"containers": _containers(template) + entries(template, "sidecars"), "restartPolicy": "Never"}
    if priority_class := template.get("priorityClassName") or spec.get("podPriorityClassName"):
        pod_spec["priorityClassName"] = priority_class
    read_from = [written.get(key) for key in ("container", "script", "containerSet", "sidecars", "initContainers")]
    read_from.append(section(spec, "templateDefaults", "container"))
    for text in spec.get("podSpecPatch"), template.get("podSpecPatch"):
        if isinstance(text, str) and (patch := _read_patch(text, spec, template)):
            pod_spec = merged(pod_spec, patch)
            read_from.append(text)
    metadata = merged(section(spec, "podMetadata"), section(template, "metadata"))
    return PodSet(name, 1, {"metadata": metadata, "spec": pod_spec}, tuple(read_from))


def _read_patch(text: str, spec: Json, template: Json) -> Json:
    """Returns {} if the patch depends on a value that is known only when the workflow runs."""
    values = {
        f"workflow.parameters.{each.get('name')}": each.get("value")
        for each in entries(section(spec, "arguments"), "parameters")
    }
    passed = {
        each.get("name")
        for caller in (spec, *_all_steps(spec))
        for each in entries(section(caller, "arguments"), "parameters")
        if isinstance(each.get("name"), str)
    }
    for each in entries(section(template, "inputs"), "parameters"):
        if str(each.get("name")) not in passed:
            values[f"inputs.parameters.{each.get('name')}"] = each.get("value", each.get("default"))
    text = _PLACEHOLDER.sub(lambda match: match[0] if (value := values.get(match[1])) is None else str(value), text)
    if "{{" in text:
        return {}
    try:
        return section(LenientLoader(text.encode()).only_document())
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ManifestError(f"its podSpecPatch is not YAML: {' '.join(str(error).split())}") from error


def _step_groups(template: Json) -> list[list[Json]]:
    """The groups run one after another, and the steps of a group at once. A DAG counts as one group."""
    groups = template["steps"] if isinstance(template.get("steps"), list) else []
    return [*(entries({"steps": group}, "steps") for group in groups), entries(section(template, "dag"), "tasks")]


def _all_steps(spec: Json) -> list[Json]:
    return [step for template in entries(spec, "templates") for group in _step_groups(template) for step in group]


def _callee(step: Json) -> str:
    return f"{step.get('name')}-inline" if "inline" in step else str(step.get("template"))


def _fan_out(step: Json) -> int:
    if isinstance(step.get("withItems"), list):
        return len(step["withItems"])
    sequence = {key: value for key, value in section(step, "withSequence").items() if str(value).isdecimal()}
    return number(sequence, "count", abs(number(sequence, "end", 0) - number(sequence, "start", 0)) + 1)


def _count_calls(templates: dict[str, Json], entrypoint: str) -> Counter[str]:
    """Returns the most pods of each template that may run at once."""
    entered: set[str] = set()

    @cache
    def calls(name: str) -> Counter[str]:
        if name in entered or name not in templates:  # A template may call itself, to loop.
            return Counter()
        entered.add(name)
        template = templates[name]
        if _containers(template):
            return Counter([name])
        peak = reduce(or_, map(calls_of_group, _step_groups(template)))
        return Counter({callee: min(count, number(template, "parallelism", count)) for callee, count in peak.items()})

    def calls_of_group(steps: list[Json]) -> Counter[str]:
        total = Counter[str]()
        for step in steps:
            total.update({callee: count * _fan_out(step) for callee, count in calls(_callee(step)).items()})
        return total

    return calls(entrypoint)
