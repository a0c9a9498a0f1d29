"""Ties the processes that a driver lists to their pods and containers, by their cgroups.

A container cannot leave its cgroup, whose path has the pod's UID and the container's id:

    /kubepods/burstable/pod<UID>/<id>                                       (the cgroupfs driver)
    /kubepods.slice/.../kubepods-burstable-pod<UID with _>.slice/cri-containerd-<id>.scope      (systemd)

CRI-O writes `crio-<id>`. Under cgroup v1 there is such a line for each controller. Seen from a cgroup namespace, the
path starts with `/..` and may lack `kubepods`.
"""

import re
from collections.abc import Collection
from pathlib import Path

from hami_sdk.proto.node_agent_pb2 import ProcessUsage

_PROC = Path("/proc")
_POD = re.compile(r"[/-]pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})(?=[./:\n])")
_CONTAINER = re.compile(r"[0-9a-f]{64}")


def identify_process(pid: int, live_pods: Collection[str], proc: Path = _PROC) -> ProcessUsage:
    """Says whose process that is. It stays unknown if it has ended, or is outside our PID namespace."""
    try:
        cgroups = (proc / f"{pid}/cgroup").read_bytes().decode(errors="replace")
        command = (proc / f"{pid}/comm").read_bytes().decode(errors="replace")
    except OSError:
        return ProcessUsage(pid=pid)
    pod_uid, container_id = container_of(cgroups, live_pods)
    printable = "".join(filter(str.isprintable, command)) or "?"
    return ProcessUsage(pid=pid, pod_uid=pod_uid, container_id=container_id, command=printable)


def container_of(cgroups: str, live_pods: Collection[str]) -> tuple[str, str]:
    """Returns the pod's UID and the container's id in the text of /proc/PID/cgroup. Each is empty if it has none.

    The outermost of the node's pods counts. So a container cannot pass for another by naming a cgroup after it,
    and a node may itself run in a pod.
    """
    for match in _POD.finditer(cgroups):
        if (uid := match[1].replace("_", "-")) in live_pods:
            container = _CONTAINER.search(cgroups[match.end() :].partition("\n")[0])
            return uid, container[0] if container else ""
    return "", ""
