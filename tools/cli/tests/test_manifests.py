"""The pods that each kind makes. The expected counts are model-labelled, from each project's API types."""

import pytest
import yaml

from hami_cli.manifests.files import Level, parse_manifests
from hami_cli.manifests.workloads import find_workloads

RESOURCES = {"nvidia.com/gpu", "nvidia.com/gpumem"}
ONE = "{limits: {nvidia.com/gpu: 1}}"
SPEC = f"{{containers: [{{name: main, resources: {ONE}}}]}}"
TEMPLATE = f"{{spec: {SPEC}}}"


def read(*objects):
    """Each object is a version, a kind, a spec as YAML, and optionally a name."""
    documents = []
    for version, kind, spec, *name in objects:
        spec = yaml.safe_load(spec.replace("TEMPLATE", TEMPLATE).replace("SPEC", SPEC).replace("ONE", ONE))
        documents.append(
            {"apiVersion": version, "kind": kind, "metadata": {"name": "".join(name) or "x"}, "spec": spec}
        )
    remarks = []
    manifests = parse_manifests(yaml.safe_dump_all(documents).encode(), "file", remarks)
    return find_workloads(manifests, RESOURCES, remarks), remarks


def cards(workload):
    return sum(each.amount("nvidia.com/gpu") or 0 for each in workload.pod().spec.containers)


KSERVE, RAY, ARGO = "serving.kserve.io/v1beta1", "ray.io/v1", "argoproj.io/v1alpha1"
LWS = "leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"
RAY_CLUSTER = """{headGroupSpec: {template: TEMPLATE}, workerGroupSpecs: [
    {groupName: hosts, replicas: 2, numOfHosts: 4, template: TEMPLATE},
    {groupName: least, minReplicas: 3, template: TEMPLATE},
    {groupName: most, replicas: 9, maxReplicas: 5, template: TEMPLATE},
    {groupName: paused, replicas: 2, suspend: true, template: TEMPLATE}]}"""
RAY_PODS = {"head": (1, 1), "hosts": (8, 1), "least": (3, 1), "most": (5, 1), "paused": (0, 1)}
STEPS = """{entrypoint: all, templates: [
    {name: all, steps: [[{name: a, template: fit, withItems: [1, 2, 3]}, {name: b, template: fit}],
                        [{name: c, template: fit}, {name: d, template: score, withSequence: {count: "5"}}],
                        [{name: again, template: all}]]},
    {name: fit, container: {resources: ONE}},
    {name: score, script: {resources: ONE}, sidecars: [{name: server, resources: ONE}]},
    {name: unused, containerSet: {containers: [{name: a, resources: ONE}]}}]}"""
CASES = {
    "a Job with few completions": (
        "batch/v1",
        "Job",
        "{parallelism: 8, completions: 3, template: TEMPLATE}",
        {"": (3, 1)},
    ),
    "groups with a leader": (
        *LWS,
        "{replicas: 3, leaderWorkerTemplate: {size: 5, leaderTemplate: TEMPLATE, workerTemplate: TEMPLATE}}",
        {"leader": (3, 1), "worker": (12, 1)},
    ),
    "groups of one template": (*LWS, "{leaderWorkerTemplate: {size: 2, workerTemplate: TEMPLATE}}", {"": (2, 1)}),
    "a JobSet": (
        "jobset.x-k8s.io/v1alpha2",
        "JobSet",
        """{replicatedJobs: [{name: a, replicas: 2, template: {spec: {parallelism: 3, template: TEMPLATE}}},
                             {name: b, template: {spec: {template: TEMPLATE}}}]}""",
        {"a": (6, 1), "b": (1, 1)},
    ),
    "a RayCluster": (RAY, "RayCluster", RAY_CLUSTER, RAY_PODS),
    "a RayJob": (RAY, "RayJob", f"{{rayClusterSpec: {RAY_CLUSTER}}}", RAY_PODS),
    "a RayService": (RAY, "RayService", f"{{rayClusterConfig: {RAY_CLUSTER}}}", RAY_PODS),
    "a TFJob": (
        "kubeflow.org/v1",
        "TFJob",
        "{tfReplicaSpecs: {PS: {replicas: 1, template: TEMPLATE}, Worker: {replicas: 4, template: TEMPLATE}}}",
        {"ps": (1, 1), "worker": (4, 1)},
    ),
    "Katib's trials": (
        "kubeflow.org/v1beta1",
        "Experiment",
        "{parallelTrialCount: 6, trialTemplate: {trialSpec: {kind: Job, spec: {template: TEMPLATE}}}}",
        {"": (6, 1)},
    ),
    "a model server and its transformer": (
        KSERVE,
        "InferenceService",
        "{predictor: {minReplicas: 3, model: {modelFormat: {name: vllm}, resources: ONE}}, transformer: SPEC}",
        {"predictor": (3, 1), "transformer": (1, 1)},
    ),
    "a server that scales to zero": (
        KSERVE,
        "InferenceService",
        "{predictor: {minReplicas: 0, triton: {resources: ONE}}}",
        {"": (1, 1)},
    ),
    "a server on several nodes": (
        KSERVE,
        "InferenceService",
        """{predictor: {model: {}, workerSpec: {pipelineParallelSize: 3, tensorParallelSize: 2,
            containers: [{name: worker-container, resources: {limits: {nvidia.com/gpu: 2}}}]}}}""",
        {"predictor": (1, 2), "worker": (2, 2)},
    ),
    "an LLM with separate prefill": (
        "serving.kserve.io/v1alpha1",
        "LLMInferenceService",
        "{replicas: 2, parallelism: {data: 8, dataLocal: 2}, template: SPEC, worker: SPEC, prefill: {template: SPEC}}",
        {"main": (2, 1), "worker": (6, 1), "prefill-main": (1, 1)},
    ),
    "a runtime": ("serving.kserve.io/v1alpha1", "ServingRuntime", "SPEC", {"": (0, 1)}),
    "Argo's steps": (ARGO, "Workflow", STEPS, {"fit": (4, 1), "score": (5, 2), "unused": (0, 1)}),
    "a template of those": (ARGO, "WorkflowTemplate", STEPS, {"fit": (0, 1), "score": (0, 2), "unused": (0, 1)}),
    "cards in a patch": (
        ARGO,
        "CronWorkflow",
        """{workflowSpec: {entrypoint: a, arguments: {parameters: [{name: cards, value: 4}]}, templates: [{name: a,
            container: {image: x}, podSpecPatch: 'containers: [{name: main, resources: {limits: {
            nvidia.com/gpu: {{workflow.parameters.cards}} }}}]'}]}}""",
        {"": (1, 4)},
    ),
    "a bare pod spec of an unknown kind": ("example.com/v1", "Job", "{replicas: 2, podSpec: SPEC}", {"": (2, 1)}),
}


@pytest.mark.parametrize(("version", "kind", "spec", "expected"), CASES.values(), ids=CASES)
def test_each_template_has_its_number_of_pods_and_cards(version, kind, spec, expected):
    workloads, remarks = read((version, kind, spec))
    assert {each.role: (each.replicas, cards(each)) for each in workloads} == expected
    assert remarks == []


@pytest.mark.parametrize(
    ("version", "kind", "spec", "scheduler"),
    [
        ("batch.volcano.sh/v1alpha1", "Job", "{tasks: [{replicas: 2, template: TEMPLATE}]}", "volcano"),
        ("batch.volcano.sh/v1alpha1", "Job", "{schedulerName: own, tasks: [{template: TEMPLATE}]}", "own"),
        (ARGO, "Workflow", "{schedulerName: own, templates: [{name: a, container: {resources: ONE}}]}", "own"),
        (KSERVE, "InferenceService", "{predictor: {schedulerName: own, model: {resources: ONE}}}", "own"),
    ],
)
def test_a_scheduler_that_is_named_outside_the_template_counts(version, kind, spec, scheduler):
    [workload], _ = read((version, kind, spec))
    assert workload.pod().spec.scheduler_name == scheduler


def test_a_model_server_gets_what_its_runtime_adds_and_says_so_if_that_is_missing():
    service = KSERVE, "InferenceService", "{predictor: {model: {runtime: mine, resources: ONE}}}"
    spec = "{containers: [{name: kserve-container, resources: {limits: {nvidia.com/gpumem: 900}}}]}"
    [merged, _], _ = read(service, ("serving.kserve.io/v1alpha1", "ClusterServingRuntime", spec, "mine"))
    [container] = merged.pod().containers
    assert (container.resources.limits, merged.left_out) == ({"nvidia.com/gpu": 1, "nvidia.com/gpumem": 900}, "")
    assert "ServingRuntime" in read(service)[0][0].left_out


def test_a_train_job_runs_its_runtimes_pods_with_its_own_size_and_patches():
    version = "trainer.kubeflow.org/v1alpha1"
    runtime = """{mlPolicy: {numNodes: 2}, template: {spec: {replicatedJobs: [{name: node, template: {spec: {template:
        {spec: {containers: [{name: node, resources: ONE}]}}}}}]}}}"""
    job = """{runtimeRef: {name: torch}, trainer: {numNodes: 5},
        podTemplateOverrides: [{targetJobs: [{name: node}], spec: {nodeSelector: {pool: a}}}]}"""
    [pods, template], remarks = read((version, "TrainJob", job), (version, "ClusterTrainingRuntime", runtime, "torch"))
    assert (pods.replicas, cards(pods), pods.template["spec"]["nodeSelector"]) == (5, 1, {"pool": "a"})
    assert (template.replicas, remarks) == (0, [])

    [alone], _ = read((version, "TrainJob", "{runtimeRef: {name: torch}, trainer: {resourcesPerNode: ONE}}"))
    assert (cards(alone), "ClusterTrainingRuntime torch" in alone.left_out) == (1, True)


@pytest.mark.parametrize(
    ("version", "kind", "spec", "said"),
    [
        (
            "sparkoperator.k8s.io/v1beta2",
            "SparkApplication",
            "{executor: {gpu: {name: nvidia.com/gpu}}}",
            "executor.gpu",
        ),
        ("helm.toolkit.fluxcd.io/v2", "HelmRelease", "{values: {resources: ONE}}", "`spec.values.resources.limits`"),
        ("v1", "LimitRange", "{limits: [{default: {nvidia.com/gpumem: 9}}]}", "nvidia.com/gpumem"),
        ("example.com/v1", "Mixed", "{template: TEMPLATE, helper: {resources: ONE}}", "spec.helper"),
        (
            ARGO,
            "Workflow",
            """{templates: [{name: a, container: {image: x}, podSpecPatch: '{"nvidia.com/gpu": "{{inputs.n}}"}'}]}""",
            "podSpecPatch",
        ),
        (ARGO, "Workflow", "{workflowTemplateRef: {name: elsewhere}}", "WorkflowTemplate elsewhere"),
    ],
)
def test_an_object_that_names_our_resources_elsewhere_is_reported_as_not_checked(version, kind, spec, said):
    [remark] = read((version, kind, spec))[1]
    assert remark.level is Level.NOT_CHECKED
    assert said in remark.text


def test_a_toleration_is_no_request():
    assert read(("example.com/v1", "Pool", "{tolerations: [{key: nvidia.com/gpu}]}")) == ([], [])


def test_a_count_that_is_no_number_is_named_and_the_other_objects_are_read():
    workloads, [remark] = read(
        (*LWS, "{leaderWorkerTemplate: {size: many, workerTemplate: TEMPLATE}}"),
        ("apps/v1", "Deployment", "{template: TEMPLATE}"),
    )
    assert [each.manifest.kind for each in workloads] == ["Deployment"]
    assert (remark.level, "`size` is 'many'" in remark.text) == (Level.UNREADABLE, True)


@pytest.mark.parametrize("piece", [b"1,", b"[", b"{", b"- ", b"a:\n", b"a:\r"])
def test_a_file_of_too_many_values_is_refused_before_it_is_read(piece):
    remarks = []
    assert parse_manifests(b"kind: Pod\n---\n" + piece * 10_000_001, "file", remarks) == []
    assert [str(each) for each in remarks] == [
        "file: it has more than the limit of 10000000 values; split it into several files"
    ]
