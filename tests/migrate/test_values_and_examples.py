"""deploy/values and examples/, on a real API server."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from hami_cli.app import app
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.vendors.registry import Vendors
from tests.deploy.charts import EVERY_PLUGIN, container_of, render, template

VALUES = Path("deploy/values")
AFTER = {"openshift": ["gpu-operator"], "gke": ["gpu-operator"]}


def flags_for(name):
    return [f"--values={VALUES / each}.yaml" for each in (*AFTER.get(name, ()), name)]


@pytest.mark.asyncio(loop_scope="module")
@pytest.mark.parametrize("name", sorted(file.stem for file in VALUES.glob("*.yaml")))
async def test_a_values_file_applies_twice_and_the_second_time_changes_nothing(cluster, name):
    await cluster.add_namespace("hami-system")
    # No pod runs here: a webhook that is down would refuse the examples, and such an APIService slows every client.
    values = {"insight": {"enabled": False}, "scheduler": {"admissionWebhook": {"whitelistNamespaces": ["default"]}}}
    manifests = await template(values, *flags_for(name))
    apply = ["apply", "--server-side", "--filename=-", "--output=json"]
    first, second = [json.loads(await cluster.kubectl(*apply, stdin=manifests))["items"] for _ in range(2)]
    for crd in (each for each in first + second if each["kind"] == "CustomResourceDefinition"):
        # The API server writes its status meanwhile. A change to its spec would show in its generation.
        del crd["status"], crd["metadata"]["resourceVersion"]
    assert first == second != []


def images_of(objects):
    pods = [
        each["spec"]["template"]["spec"] for (kind, _), each in objects.items() if kind in ("Deployment", "DaemonSet")
    ]
    return {container["image"] for pod in pods for container in pod["containers"] + pod.get("initContainers", [])}


async def test_the_list_has_every_image_and_an_air_gapped_release_pulls_each_from_its_own_registry():
    everything = ["--set=devices.ascend.hamiVnpuCore=true", "--kube-version=1.34.3"]
    listed = (VALUES / "images.txt").read_text().split()
    assert images_of(await render(EVERY_PLUGIN, *everything)) == set(listed)
    mirrored = images_of(await render(EVERY_PLUGIN, *everything, *flags_for("air-gapped")))
    assert mirrored == {f"registry.example.com/{image.partition('/')[2]}" for image in listed}


async def test_openshift_chooses_the_user_of_every_control_plane_pod():
    pods = [each for (kind, _), each in (await render({}, *flags_for("openshift"))).items() if kind == "Deployment"]
    assert {each["spec"]["template"]["spec"]["securityContext"].get("runAsUser") for each in pods} == {None}


async def test_jupyterhubs_pods_reach_the_webhook_and_the_filter_allows_them_too():
    objects = await render({}, *flags_for("jupyterhub"))
    webhook = objects["MutatingWebhookConfiguration", "hami-webhook"]["webhooks"][0]
    assert '"jupyterhub-user-scheduler"' in webhook["matchConditions"][1]["expression"]
    wanted = {"--take-over-schedulers=jupyterhub-user-scheduler", "--privileged-helper-namespaces=jupyterhub"}
    for service in "webhook", "scheduler-filter":
        assert wanted <= set(container_of(objects["Deployment", f"hami-{service}"])["args"])


def test_every_example_passes_hami_check_and_every_vendor_has_one():
    result = CliRunner().invoke(app, ["check", "--offline", "--strict", "--json", "-f", "examples"])
    items, files = json.loads(result.stdout)["items"], list(Path("examples").rglob("*.yaml"))
    assert result.exit_code == 0
    assert {item["file"]: item["state"] for item in items} == {str(file): "valid" for file in files}
    text = "".join(file.read_text() for file in files)
    domains = {name.partition("/")[0] for name in Vendors(DEFAULT_CONFIG, ascend=True, iluvatar=True).by_resource}
    assert [domain for domain in domains if f"{domain}/" not in text] == []


@pytest.mark.asyncio(loop_scope="module")
async def test_the_api_server_accepts_every_example(cluster):
    assert "pod/notebook created" in await cluster.kubectl("create", "--dry-run=server", "-R", "-f", "examples")
