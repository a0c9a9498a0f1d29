"""What the tests of the commands and the page add to a cluster, and how they call it."""

import asyncio
import json
import sys

from hami_cli.insight.commands import Target
from hami_cli.insight.connection import connect
from hami_cli.main import main
from hami_lab import manifests
from hami_lab.process import clean_environment
from hami_sdk.kube.api import path_of
from hami_sdk.service.insight_client import GROUP
from tests.support.builders import nvidia_json

RBAC = "rbac.authorization.k8s.io/v1"


def node(name, **fields):
    made = nvidia_json(name, **{"memory": 24000} | fields)
    return manifests.node(name, made["status"]["capacity"], annotations=made["metadata"]["annotations"])


def on(name):
    return {"nodeSelector": {"kubernetes.io/hostname": name}}


async def create(cluster, version, kind, name, namespace="", **fields):
    metadata = {"name": name, "namespace": namespace}
    return await cluster.create({"apiVersion": version, "kind": kind, **fields, "metadata": metadata})


async def add_tenant(cluster):
    """A user with a role in team-a alone. Returns the kubeconfig."""
    rules = [
        {"apiGroups": [GROUP], "resources": ["*"], "verbs": ["get", "list", "create"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]},
    ]
    await create(cluster, RBAC, "Role", "reader", "team-a", rules=rules)
    subjects = [{"kind": "Group", "name": "system:serviceaccounts:team-a"}]
    await create(
        cluster, RBAC, "RoleBinding", "reader", "team-a", subjects=subjects, roleRef={"kind": "Role", "name": "reader"}
    )
    issued = await cluster.api.call("POST", path_of("serviceaccounts", "team-a", "default") + "/token", {"spec": {}})
    config = json.loads(cluster.write_kubeconfig("tenant", token=json.loads(issued)["status"]["token"]).read_text())
    config["contexts"][0]["context"]["namespace"] = "team-a"
    return cluster.write("tenant", config)


async def hami(kubeconfig, *arguments, stdin="", status=0, notes=False):
    pipe, env = asyncio.subprocess.PIPE, clean_environment() | {"KUBECONFIG": str(kubeconfig)}
    command = [sys.executable, "-c", f"from {main.__module__} import main; main()", *arguments]
    child = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, stderr=pipe, env=env)
    output, complaint = await child.communicate(stdin.encode())
    assert child.returncode == status, complaint.decode()
    return output.decode() + complaint.decode() * (status == 2 or notes)


async def ask(kubeconfig, call, namespace, **fields):
    async with connect(Target(str(kubeconfig))) as client:
        return await call(client, namespace, **fields)


def template(limits, **spec):
    """A controller's pod template, with the label `app: x`."""
    return {"metadata": {"labels": {"app": "x"}}, "spec": manifests.pod("", limits, **spec)["spec"]}


async def deploy(cluster, name, namespace, limits, replicas=1, kind="Deployment", **spec):
    pods = template(limits, **spec)
    pods["metadata"]["labels"]["app"] = name
    wanted = {"selector": {"matchLabels": {"app": name}}, "template": pods}
    if kind != "DaemonSet":
        wanted["replicas"] = replicas
    return await create(cluster, "apps/v1", kind, name, namespace, spec=wanted)


async def run_pod(cluster, name, namespace, limits, node_name):
    await cluster.create(manifests.pod(name, limits, namespace=namespace, **on(node_name)))
    await cluster.until_pod(name, "Running", namespace=namespace)


async def change_node(cluster, name, **parts):
    await cluster.api.call("PATCH", path_of("nodes", name=name) + ("/status" if "status" in parts else ""), parts)
