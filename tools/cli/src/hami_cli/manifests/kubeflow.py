"""Kubeflow's TrainJob and Katib's Experiment. Its older kinds, such as PyTorchJob, need no reader of their own."""

from collections.abc import Iterator

from hami_cli.manifests.batch import job_set
from hami_cli.manifests.files import Json
from hami_cli.manifests.templates import Lookup, PodSet, entries, find_templates, merged, number, picked, section

_TRAINER = "node"  # Runtimes give this name to the job that trains, and to its container.
_KATIB_PARALLEL_TRIALS = 3


def train_job(content: Json, lookup: Lookup) -> Iterator[PodSet]:
    """The pods are those of its runtime's JobSet, with the trainer's size, resources and variables."""
    spec = section(content, "spec")
    reference, trainer = section(spec, "runtimeRef"), section(spec, "trainer")
    kind = str(reference.get("kind", "ClusterTrainingRuntime"))
    runtime = section(lookup(kind, reference.get("name")), "spec")
    pod_sets = {pods.role: pods._replace(read_from=()) for pods in job_set(section(runtime, "template"), lookup)}
    note = "" if runtime else f"What its {kind} {reference.get('name')} adds is left out: give its file too."

    container = {"name": _TRAINER, **picked(trainer, "image", "env")}
    if resources := section(trainer, "resourcesPerNode"):
        container["resources"] = resources
    base = pod_sets[_TRAINER].template if _TRAINER in pod_sets else {}
    count = number(trainer, "numNodes", number(section(runtime, "mlPolicy"), "numNodes", 1))
    pod_sets[_TRAINER] = PodSet(_TRAINER, count, merged(base, {"spec": {"containers": [container]}}), (trainer,), note)

    for role, patch in _patches(spec):
        if pods := pod_sets.get(role):
            pod_sets[role] = pods._replace(template=merged(pods.template, patch), read_from=(*pods.read_from, patch))
    return iter(pod_sets.values())


def _patches(spec: Json) -> Iterator[tuple[str, Json]]:
    """Yields the name of a job, and a patch of its pod template. Later releases replaced the first field."""
    for override in entries(spec, "podTemplateOverrides"):
        for target in entries(override, "targetJobs"):
            yield str(target.get("name")), override
    for patch in entries(spec, "runtimePatches"):
        for job in entries(section(patch, "trainingRuntimeSpec", "template", "spec"), "replicatedJobs"):
            yield str(job.get("name")), section(job, "template", "spec", "template")


def experiment(content: Json, _: Lookup) -> Iterator[PodSet]:
    spec = section(content, "spec")
    trials = number(spec, "parallelTrialCount", _KATIB_PARALLEL_TRIALS)
    trials = min(trials, number(spec, "maxTrialCount", trials))
    return find_templates(section(spec, "trialTemplate", "trialSpec"), trials)
