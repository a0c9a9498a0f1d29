"""Runs the commands of docs/tasks on `hami demo --keep --fleet`, and compares what they print with the pages.

The `sh` blocks of a page run in one shell. Each line of a `text` block must appear, in order, in the output of the
block before it. There, `...` stands for anything.
"""

import asyncio
import json
import os
import re
import shutil
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

import hatchling
import pytest
import pytest_asyncio

from hami_cli import main
from hami_lab.binaries import fetch_binaries
from hami_lab.manifests import container, nvidia
from hami_lab.process import run
from hami_lab.workspace import Workspace
from tests.support.certificates import issue_all

pytestmark = pytest.mark.asyncio(loop_scope="module")

PAGES = sorted(Path("docs/tasks").glob("*.md"))
HAMI = f"from {main.__name__} import main; main()"
END_OF_BLOCK = "-- end of block --"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shell():
    """A user's second terminal: it has the demo's KUBECONFIG, kubectl and `hami`, and a copy of the examples."""
    binaries = await fetch_binaries()
    async with AsyncExitStack() as resources:
        lab = Workspace(resources)
        shutil.copytree("examples", lab.folder / "examples")
        fleet = f"--fleet={lab.folder}/examples/fleet.csv"
        demo = await lab.start("demo", [sys.executable, "-c", HAMI, "demo", "--keep", "--prometheus", fleet])
        resources.push_async_callback(demo.stop)
        await lab.until("the demo", lambda: "Ctrl-C" in demo.log(), 200)
        exported = dict(re.findall(r"export (\w+)=(\S+)", demo.log()))
        (lab.folder / "bin").mkdir()
        lab.write("bin/hami", f"#!/bin/sh\nexec {sys.executable} -c '{HAMI}' \"$@\"\n").chmod(0o755)
        path = os.pathsep.join(
            map(str, [lab.folder / "bin", binaries, Path(sys.executable).parent, os.environ["PATH"]])
        )
        env = {"KUBECONFIG": exported["KUBECONFIG"], "PATH": path, "HOME": str(lab.folder), "COLUMNS": "200"}
        env["HAMI_PROMETHEUS_URL"] = exported["HAMI_PROMETHEUS_URL"]
        yield SimpleNamespace(lab=lab, env=env, filter_address=exported["HAMI_FILTER_ADDRESS"])


async def bash(shell, script, folder=None, **env):
    script = f"exec 2>&1\ncd '{folder or shell.lab.folder}'\n{script}"
    return await run("bash", "-euo", "pipefail", "-c", script, env=shell.env | env)


async def follow(shell, name, folder=None, **env):
    steps = []
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", Path("docs/tasks", name).read_text(), re.M | re.S):
        if language == "sh":
            steps.append((block, []))
        else:
            steps[-1][1].extend(block.splitlines())
    output = await bash(shell, "".join(f"{commands}echo '{END_OF_BLOCK}'\n" for commands, _ in steps), folder, **env)
    assert any(expected for _, expected in steps)
    for (commands, expected), printed in zip(steps, output.split(END_OF_BLOCK)[:-1], strict=True):
        lines = (r"\s+".join(map(re.escape, line.split())).replace(r"\.\.\.", ".*") for line in expected)
        assert re.search("(?s:.*)".join(lines), printed), f"{commands}\n{printed}"


@pytest.mark.parametrize(
    "page", [page.name for page in PAGES if page.stem not in ("install-the-cli", "call-the-grpc-api")]
)
async def test_a_page_works_with_the_demos_kubeconfig_alone(shell, page):
    await follow(shell, page)


async def test_the_command_installs_from_a_clone(shell):
    """pip builds and installs our package. It takes the libraries from this environment, and so needs no network."""
    libraries = str(Path(hatchling.__file__).parents[1])
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0", "PYTHONPATH": libraries}
    await follow(shell, "install-the-cli.md", Path.cwd(), **offline)


async def test_the_grpc_page_works_on_the_demo_and_under_mutual_tls(shell):
    await follow(shell, "call-the-grpc-api.md", HAMI_FILTER_ADDRESS=shell.filter_address)

    lab, address = shell.lab, shell.lab.address()
    issue_all(lab.folder / "tls")
    flags = [f"--grpc-bind={address}", f"--mtls-dir={lab.folder}/tls/scheduler-filter", f"--http_bind={lab.address()}"]
    command = [sys.executable, "-m", "hami_scheduler_filter.main", "--metrics-bind-address=", *flags]
    secured = await lab.start("filter", command, shell.env)
    env = {"HAMI_FILTER_ADDRESS": address, "HAMI_MTLS_DIR": f"{lab.folder}/tls/reader"}
    await bash(shell, "for _ in $(seq 100); do hami top && exit; sleep 0.2; done; false", **env)
    await follow(shell, "call-the-grpc-api.md", **env)
    await secured.stop()


async def test_the_demo_has_the_dra_api_and_the_controllers_of_ordinary_workloads(shell):
    def workload(kind, version, restart, annotations=None, **spec):
        pod = {"containers": [container(limits=nvidia(1, 1000))], "restartPolicy": restart}
        template = {"metadata": {"labels": {"app": kind}, "annotations": annotations}, "spec": pod}
        return {"apiVersion": version, "kind": kind, "metadata": {"name": "w"}, "spec": {"template": template, **spec}}

    items = [
        workload("StatefulSet", "apps/v1", "Always", replicas=2, selector={"matchLabels": {"app": "StatefulSet"}}),
        workload("Job", "batch/v1", "Never", {"hami.io/simulate-duration": "0.2"}, completions=2),
    ]
    shell.lab.write("workloads.json", json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    async with asyncio.timeout(120):
        output = await bash(
            shell,
            """kubectl apply -f workloads.json
            kubectl rollout status statefulset/w
            kubectl wait --for=condition=Complete job/w --timeout=90s
            hami explain sts/w
            kubectl api-resources --api-group=resource.k8s.io
            kubectl delete -f workloads.json --cascade=foreground""",
        )
    assert "w-1" in output
    assert "ResourceSlice" in output


async def test_the_readme_lists_every_page():
    assert {str(page) for page in PAGES} == set(
        re.findall(r"\((docs/tasks/[\w-]+\.md)\)", Path("README.md").read_text())
    )
