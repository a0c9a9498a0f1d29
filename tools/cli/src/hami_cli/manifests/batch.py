"""Kubernetes' own controllers, and the kinds that run groups of pods: JobSet, LeaderWorkerSet, Ray and Volcano."""

from collections.abc import Iterator

from hami_cli.manifests.files import Json, ManifestError
from hami_cli.manifests.templates import Lookup, PodSet, entries, from_template, number, section, with_defaults


def replicated(content: Json, _: Lookup) -> Iterator[PodSet]:
    spec = section(content, "spec")
    return _required(number(spec, "replicas", 1), spec)


def job(content: Json, _: Lookup) -> Iterator[PodSet]:
    spec = section(content, "spec")
    return _required(_running_at_once(spec), spec)


def cron_job(content: Json, lookup: Lookup) -> Iterator[PodSet]:
    return job(section(content, "spec", "jobTemplate"), lookup)


def _running_at_once(job_spec: Json) -> int:
    parallelism = number(job_spec, "parallelism", 1)
    return min(parallelism, number(job_spec, "completions", parallelism))


def _required(count: int, spec: Json) -> Iterator[PodSet]:
    if not (found := list(from_template("", count, section(spec, "template")))):
        raise ManifestError("it has no pod template with `spec.containers`")
    return iter(found)


def job_set(content: Json, _: Lookup) -> Iterator[PodSet]:
    for each in entries(section(content, "spec"), "replicatedJobs"):
        spec = section(each, "template", "spec")
        count = number(each, "replicas", 1) * _running_at_once(spec)
        yield from from_template(each.get("name"), count, section(spec, "template"))


def leader_worker_set(content: Json, _: Lookup) -> Iterator[PodSet]:
    """`size` includes the leader, which is made from the workers' template unless it has its own."""
    groups, group = number(section(content, "spec"), "replicas", 1), section(content, "spec", "leaderWorkerTemplate")
    size = max(number(group, "size", 1), 1)
    if leader := section(group, "leaderTemplate"):
        yield from from_template("leader", groups, leader)
        yield from from_template("worker", groups * (size - 1), section(group, "workerTemplate"))
    else:
        yield from from_template("", groups * size, section(group, "workerTemplate"))


def ray(content: Json, _: Lookup) -> Iterator[PodSet]:
    """A RayJob and a RayService each hold the spec of a RayCluster."""
    spec = section(content, "spec")
    cluster = section(spec, "rayClusterSpec") or section(spec, "rayClusterConfig") or spec
    yield from from_template("head", 1, section(cluster, "headGroupSpec", "template"))
    for group in entries(cluster, "workerGroupSpecs"):
        replicas = max(number(group, "replicas", 0), number(group, "minReplicas", 0))
        replicas = 0 if group.get("suspend") else min(replicas, number(group, "maxReplicas", replicas))
        count = replicas * number(group, "numOfHosts", 1)
        yield from from_template(group.get("groupName"), count, section(group, "template"))
    yield from from_template("submitter", 1, section(spec, "submitterPodTemplate"))


def volcano_job(content: Json, _: Lookup) -> Iterator[PodSet]:
    spec = section(content, "spec")
    scheduler, priority_class = spec.get("schedulerName") or "volcano", spec.get("priorityClassName")
    for task in entries(spec, "tasks"):
        for pods in from_template(task.get("name"), number(task, "replicas", 0), section(task, "template")):
            yield with_defaults(pods, schedulerName=scheduler, priorityClassName=priority_class)
