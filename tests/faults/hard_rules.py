"""The rules by which the model of kube-scheduler rules nodes out. They read JSON, with none of the SDK's code."""

from tests.support import checker

HOST = "kubernetes.io/hostname"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def apart_from(labels):
    """The affinity of a pod that must not share a node with one that has these labels."""
    return {"podAntiAffinity": {_REQUIRED: [{"labelSelector": {"matchLabels": labels}, "topologyKey": HOST}]}}


def priority_of(pod):
    return pod["spec"].get("priority", 0)


def neighbours_of(pod, node, pods):
    """The pods that count against it on the node: those bound there, and those nominated there that rank no lower."""
    bound = [other for other in checker.holding(pods) if other["spec"]["nodeName"] == node]
    waiting = [other for other in pods if not other["spec"].get("nodeName") and priority_of(other) >= priority_of(pod)]
    nominated = [other for other in waiting if other["status"].get("nominatedNodeName") == node]
    return [other for other in bound + nominated if other["metadata"]["uid"] != pod["metadata"]["uid"]]


def allows(node, pod, neighbours):
    tolerated = {toleration["key"] for toleration in pod["spec"].get("tolerations", ())}
    if any(taint["key"] not in tolerated for taint in node.get("spec", {}).get("taints", ())):
        return False
    if _cpu(pod) and sum(map(_cpu, [pod, *neighbours])) > int(node["status"]["allocatable"].get("cpu", 0)):
        return False
    return not any(_shuns(pod, other) or _shuns(other, pod) for other in neighbours)


def _cpu(pod):
    """The histories give no CPU to init containers."""
    return sum(int(each["resources"].get("requests", {}).get("cpu", 0)) for each in pod["spec"]["containers"])


def _shuns(pod, other):
    terms = pod["spec"].get("affinity", {}).get("podAntiAffinity", {}).get(_REQUIRED, ())
    return pod["metadata"]["namespace"] == other["metadata"]["namespace"] and any(
        term["labelSelector"]["matchLabels"].items() <= other["metadata"]["labels"].items() for term in terms
    )
