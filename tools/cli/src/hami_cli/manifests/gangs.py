"""The gangs among the workloads in a set of files."""

from collections import defaultdict
from collections.abc import Sequence

from hami_cli.manifests.files import Manifest
from hami_cli.manifests.templates import merged, section
from hami_cli.manifests.workloads import Workload
from hami_sdk.explain.words import counted
from hami_sdk.model.pod_keys import POD_GROUP, POD_GROUP_SIZE


def _gang(workload: Workload) -> tuple[str, str]:
    """Returns the namespace and the gang's name, which is empty for a pod in none."""
    return workload.manifest.namespace, str(section(workload.template, "metadata", "labels").get(POD_GROUP, ""))


def with_gang_sizes(workloads: Sequence[Workload], manifests: Sequence[Manifest]) -> list[Workload]:
    """Writes the size of each PodGroup in the files on its members, since the cluster may not have the group yet."""
    groups = (each for each in manifests if each.kind == "PodGroup")
    sizes = {(each.namespace, each.name): section(each.content, "spec").get("minMember") for each in groups}

    def sized(workload: Workload) -> Workload:
        if not (_gang(workload)[1] and (size := sizes.get(_gang(workload)))):
            return workload
        patch = {"metadata": {"annotations": {POD_GROUP_SIZE: str(size)}}}
        return workload._replace(template=merged(workload.template, patch))

    return list(map(sized, workloads))


def gang_mates(workloads: Sequence[Workload]) -> list[list[Workload]]:
    """Returns, for each workload, all those of its gang. The list is empty for one in no gang."""
    gangs: defaultdict[tuple[str, str], list[Workload]] = defaultdict(list)
    for workload in workloads:
        if _gang(workload)[1] and workload.replicas:
            gangs[_gang(workload)].append(workload)
    return [gangs[_gang(workload)] for workload in workloads]


def gang_faults(workloads: Sequence[Workload]) -> dict[int, tuple[bool, str]]:
    """Finds the workloads, by index, whose gang has fewer pods than its size.

    That is certain to keep it from starting if controllers make them all. Bare pods are often kept one to a file.
    """
    members: defaultdict[tuple[str, str], list[int]] = defaultdict(list)
    for index, workload in enumerate(workloads):
        if _gang(workload)[1] and workload.replicas:
            members[_gang(workload)].append(index)
    faults = {}
    for (_, name), indexes in members.items():
        pods = sum(workloads[index].replicas for index in indexes)
        is_certain = all(workloads[index].manifest.kind not in ("Pod", "DaemonSet") for index in indexes)
        for index in indexes:
            size = str(section(workloads[index].template, "metadata", "annotations").get(POD_GROUP_SIZE)).strip()
            if size.isdecimal() and len(size) < 10 and pods < int(size):
                faults[index] = (
                    is_certain,
                    f"its gang {name} needs {size} pods, and these files make {counted(pods, 'pod')}",
                )
    return faults
