"""Other projects' programs, which no package registry has. A variable names a checkout that has them in `bin/`."""

import json
import os
import shlex
from pathlib import Path

import pytest

from tests.deploy.charts import render

RBAC = ("ServiceAccount", "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding")


class Checkout:
    def __init__(self, variable, *programs):
        self.folder = Path(os.environ.get(variable, ""))
        wanted = ", ".join(f"bin/{program}" for program in programs)
        self.needed = pytest.mark.skipif(
            not os.environ.get(variable), reason=f"set {variable} to a checkout with {wanted}"
        )

    def __truediv__(self, path):
        return self.folder / path


def with_files(folder, files):
    """Returns the start of a command whose program finds those files in that folder. The host's stay as they are."""
    steps = [["mount", "-t", "tmpfs", "tmpfs", "/" + Path(folder).parts[1]], ["mkdir", "-p", folder]]
    steps += [["cp", str(source), f"{folder}/{name}"] for name, source in files.items()]
    script = " && ".join([*map(shlex.join, steps), 'exec "$@"'])
    return "unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"


async def apply(cluster, *objects):
    listed = {"apiVersion": "v1", "kind": "List", "items": objects}
    await cluster.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", stdin=json.dumps(listed))


async def install_crds(cluster, *paths):
    await cluster.kubectl("apply", "--server-side", *(f"--filename={path}" for path in paths))
    await cluster.kubectl("wait", "--for=condition=Established", "--timeout=90s", "crd", "--all")


async def apply_from_chart(cluster, values, *kinds):
    """Applies the chart's objects of those kinds, and returns all of its objects by kind and name."""
    await cluster.add_namespace("hami-system")
    objects = await render(values)
    await apply(cluster, *(each for kind in kinds for each in objects.values() if each["kind"] == kind))
    return objects


async def kubeconfig_of(cluster, namespace, account):
    token = await cluster.kubectl("create", "token", account, f"--namespace={namespace}")
    return str(cluster.write_kubeconfig(f"{account}.kubeconfig", token=token.strip()))


async def give_the_filter_its_own_rights(cluster, hami):
    """The chart's RBAC must have been applied."""
    hami.filter.process.env["KUBECONFIG"] = await kubeconfig_of(cluster, "hami-system", "hami-scheduler-filter")
    await hami.filter.restart()


async def items(cluster, kind, *flags):
    return json.loads(await cluster.kubectl("get", kind, "--output=json", *flags))["items"]
