"""KServe's kinds. They hold bare pod specs, and a model server's container is merged with that of its runtime."""

import math
from collections.abc import Iterator

from hami_cli.manifests.files import Json
from hami_cli.manifests.templates import Lookup, PodSet, entries, is_pod_spec, merged, number, picked, section

_SERVERS = "model sklearn xgboost tensorflow pytorch triton onnx huggingface pmml lightgbm paddle art alibi"
_MAIN_CONTAINER = "kserve-container"
_GPU = "nvidia.com/gpu"
_FROM_RUNTIME = ("containers", "nodeSelector", "affinity", "tolerations", "volumes", "schedulerName")


def inference_service(content: Json, lookup: Lookup) -> Iterator[PodSet]:
    for role in ("predictor", "transformer", "explainer"):
        component = section(content, "spec", role)
        if not (pods := _component(role, component, lookup)):
            continue
        # The service's own labels and annotations reach its pods.
        metadata = merged(pods.template["metadata"], picked(section(content, "metadata"), "labels", "annotations"))
        metadata = merged(metadata, picked(component, "labels", "annotations"))
        pods = pods._replace(template=pods.template | {"metadata": metadata})
        if isinstance(workers := component.get("workerSpec"), dict):
            runtime = _runtime(section(component, "model"), lookup)
            yield from _multi_node(pods, merged(section(runtime, "workerSpec"), workers))
        else:
            yield pods


def _runtime(server: Json, lookup: Lookup) -> Json:
    name = server.get("runtime")
    return section(lookup("ServingRuntime", name) or lookup("ClusterServingRuntime", name), "spec")


def _component(role: str, component: Json, lookup: Lookup) -> PodSet | None:
    server = next((component[key] for key in _SERVERS.split() if isinstance(component.get(key), dict)), None)
    spec = {key: value for key, value in component.items() if key not in (*_SERVERS.split(), "workerSpec")}
    metadata, note = Json(), ""
    if server is not None:
        runtime = _runtime(server, lookup)
        own = merged({"containers": [server | {"name": _MAIN_CONTAINER}]}, spec)
        spec, metadata = merged(picked(runtime, *_FROM_RUNTIME), own), picked(runtime, "labels", "annotations")
        if not runtime:
            note = "What its ServingRuntime adds is left out: name that in `runtime`, and give its file too."
    if not is_pod_spec(spec):
        return None
    count = max(number(component, "minReplicas", 1), 1)  # One that scales to zero needs a pod to serve a request.
    return PodSet(role, count, {"metadata": metadata, "spec": spec}, (component,), note)


def _multi_node(head: PodSet, workers: Json) -> Iterator[PodSet]:
    """KServe spreads as many cards as the two parallel sizes multiply to over a head and its workers."""
    total = number(workers, "pipelineParallelSize", 1) * number(workers, "tensorParallelSize", 1)
    workers = workers | {"containers": entries(workers, "containers") or [{"name": "worker-container"}]}
    on_head, on_worker = _cards(head.template["spec"]), _cards(workers)
    if not on_worker:
        on_head, on_worker = on_head or 1, 1
        count = max(total - on_head, 0)
    elif total <= max(on_head, on_worker):
        on_head, count = total, 0
    else:
        count = math.ceil(total / on_worker) - 1
        on_head = on_head or total - count * on_worker
    yield head._replace(template=head.template | {"spec": _with_cards(head.template["spec"], on_head)})
    yield PodSet("worker", head.replicas * count, head.template | {"spec": _with_cards(workers, on_worker)})


def _cards(spec: Json) -> int:
    resources = section(next(iter(entries(spec, "containers")), {}), "resources")
    return number(section(resources, "limits") | section(resources, "requests"), _GPU, 0)


def _with_cards(spec: Json, cards: int) -> Json:
    first, *others = entries(spec, "containers") or [{}]
    resources = {"limits": {_GPU: cards}, "requests": {_GPU: cards}}
    return spec | {"containers": [merged(first, {"resources": resources}), *others]}


def llm_inference_service(content: Json, lookup: Lookup) -> Iterator[PodSet]:
    """Decoding, and prefill if that is separate, each run groups of one leader and its workers."""
    own, spec, note = section(content, "spec"), Json(), ""
    for reference in entries(own, "baseRefs"):
        if not (base := lookup("LLMInferenceServiceConfig", reference.get("name"))):
            note = f"What its LLMInferenceServiceConfig {reference.get('name')} adds is left out: give its file too."
        spec = merged(spec, section(base, "spec"))
    spec = merged(spec, own)
    for prefix, stage, written in ("", spec, own), ("prefill-", section(spec, "prefill"), section(own, "prefill")):
        groups, size = number(stage, "replicas", 1), _group_size(section(stage, "parallelism"))
        workers = groups * (size - 1 if "template" in stage else size)
        for key, role, count in ("template", "main", groups), ("worker", "worker", workers):
            if is_pod_spec(stage.get(key)):
                template = {"metadata": picked(stage, "labels", "annotations"), "spec": stage[key]}
                yield PodSet(prefix + role, count, template, (written.get(key),), note)


def _group_size(parallelism: Json) -> int:
    if picked(parallelism, "data", "dataLocal"):
        return max(number(parallelism, "data", 1) // max(number(parallelism, "dataLocal", 1), 1), 1)
    return max(number(parallelism, "pipeline", 1), 1)


def serving_runtime(content: Json, _: Lookup) -> Iterator[PodSet]:
    spec = section(content, "spec")
    for role, pod_spec in ("", spec), ("worker", section(spec, "workerSpec")):
        if is_pod_spec(pod_spec):
            template = {"metadata": picked(spec, "labels", "annotations"), "spec": picked(pod_spec, *_FROM_RUNTIME)}
            yield PodSet(role, 0, template, (pod_spec["containers"],))
