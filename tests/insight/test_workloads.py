"""`hami explain KIND/NAME`, `quota` and `top`, beside Kubernetes' own controllers. The command has no kubeconfig."""

import json
import re
from functools import partial

import pytest
import pytest_asyncio

from hami_cli.insight.commands import Target
from hami_cli.insight.connection import connect
from hami_lab import manifests
from hami_lab.manifests import nvidia
from hami_lab.scheduling import start_hami
from hami_lab.simulated.vendor_node import add_vendor_node
from hami_sdk import VERSION
from hami_sdk.kube.api import ApiError, path_of
from hami_sdk.model.pod_keys import POD_GROUP, POD_GROUP_SIZE
from tests.insight.lab import change_node, create, deploy, hami, node, on, run_pod, template
from tests.support.live import event_messages

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def address(cluster):
    """The filter's. Node a has two cards of 24,000 MiB, and each test has a namespace of its own."""
    await cluster.start_controller_manager(every_controller=True)
    services = await start_hami(cluster)
    await add_vendor_node(cluster, node("a", cards=2))
    return services.filter_address


@pytest_asyncio.fixture(loop_scope="module")
async def namespace(cluster, request):
    name = re.sub("[^a-z0-9]+", "-", request.node.name.lower())[-50:].strip("-")
    await cluster.add_namespace(name)
    yield name
    for group, plural in [("apps", "deployments"), ("apps", "replicasets"), ("batch", "jobs")]:
        await cluster.api.call("DELETE", path_of(plural, name, group=f"/apis/{group}/v1"))
    await cluster.delete_pods(namespace=name)


@pytest_asyncio.fixture(loop_scope="module")
async def until_said(cluster, address, namespace):
    """Returns the explanation of a workload, once its summary has that text."""
    async with connect(Target(filter_address=address)) as client:

        async def said(subject, text):
            kind, _, name = subject.rpartition("/")
            try:
                found = await client.explain(namespace, name, kind)
            except ApiError as error:
                assert error.status == 404
                return None
            return found if text in found.summary else None

        yield lambda subject, text: cluster.until(f"{subject} to say {text!r}", partial(said, subject, text))


async def command(address, *arguments, **options):
    return await hami("", *arguments, "--filter-address", address, **options)


async def job(cluster, name, namespace, limits, owners=(), **spec):
    metadata = {"name": name, "namespace": namespace, "ownerReferences": list(owners)}
    spec["template"] = template(limits, restartPolicy="Never")
    await cluster.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})


async def set_quota(cluster, namespace, hard):
    await create(cluster, "v1", "ResourceQuota", "gpus", namespace, spec={"hard": hard})

    async def is_counted():
        return (await cluster.read(path_of("resourcequotas", namespace, "gpus")))["status"].get("used")

    if any(key.startswith("requests.") for key in hard):
        await cluster.until("Kubernetes to count the quota", is_counted)


def custom_owner(kind, name):
    return {"apiVersion": "example.com/v1", "kind": kind, "name": name, "uid": f"uid-{name}"}


async def test_a_job_with_an_invalid_request_has_no_pod_and_is_told_why(cluster, address, namespace):
    await job(cluster, "half", namespace, nvidia(1, "16Gi"))
    found = json.loads(await command(address, "explain", "job/half", "-n", namespace, "--json"))
    assert (found["kind"], found["name"], found["state"], found["pods"]) == ("Job", "half", "invalid", [])
    assert re.fullmatch("1 pod could not be created: .* for 16Gi write 16384.", found["summary"])


async def test_a_deployment_over_its_quota_gets_remedies_and_learns_when_it_is_raised(
    cluster, address, namespace, until_said
):
    await set_quota(cluster, namespace, {"limits.nvidia.com/gpumem": "5000"})
    await deploy(cluster, "llama", namespace, nvidia(1, 6000))
    await until_said("deployments.apps/llama", "exceeding resource quota")
    text = await command(address, "explain", "deploy/llama", "-n", namespace)
    assert f"Deployment {namespace}/llama  waiting" in text
    assert "raise limits.nvidia.com/gpumem in quota gpus to 6000" in text
    assert "ask for 5,000 MiB or less" in text

    raised = {"spec": {"hard": {"limits.nvidia.com/gpumem": "6000"}}}
    await cluster.api.call("PATCH", path_of("resourcequotas", namespace, "gpus"), raised)
    await until_said("deploy/llama", "It has 1 device pod: 1 placed.")


async def test_a_quota_that_kubernetes_enforces_is_a_cause_with_a_remedy(cluster, namespace, until_said):
    await set_quota(cluster, namespace, {"requests.nvidia.com/gpu": "1"})
    await job(cluster, "pair", namespace, nvidia(2, 1000))
    found = await until_said(
        "job/pair", "gpus allows 1 of requests.nvidia.com/gpu, 0 are in use and this pod asks for 2"
    )
    assert [remedy.text for remedy in found.remedies] == ["raise requests.nvidia.com/gpu in quota gpus to 2"]


async def test_a_gang_that_can_never_start_fails_check_and_its_pods_get_remedies(
    cluster, address, namespace, until_said
):
    pods = template(nvidia(1, 20000), restartPolicy="Never")
    pods["metadata"] = {"labels": {POD_GROUP: "ring"}, "annotations": {POD_GROUP_SIZE: "3"}}
    metadata = {"name": "ring", "namespace": namespace}
    ring = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"parallelism": 3, "template": pods}}
    text = await command(address, "check", "-f", "-", stdin=json.dumps(ring), status=1)
    assert f"Its gang {namespace}/ring can never start" in " ".join(text.split())

    await cluster.create(ring)
    found = await until_said("job/ring", "It has 3 device pods: 3 waiting")
    assert "can never start" in found.summary
    assert found.remedies[1].text == "lower the gang's size from 3 to 2"

    async def is_in_an_event():
        return "To fit, in each pod of the gang, ask for 12,000 MiB" in str(
            await cluster.read(path_of("events", namespace))
        )

    await cluster.until("the gang's remedy to be in an event", is_in_an_event)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
async def test_a_refusal_by_kubernetes_is_passed_on_and_listed(cluster, address, namespace, until_said, kind):
    await deploy(cluster, "db", namespace, nvidia(1, 1000), kind=kind, serviceAccountName="absent")
    found = await until_said(f"{kind}/db", 'serviceaccount "absent" not found')
    assert (found.state, list(found.remedies)) == ("waiting", [])
    assert found.summary.startswith("1 pod could not be created: error looking up service account")
    async with connect(Target(filter_address=address)) as client:

        async def listed():
            return (await client.list_waiting(namespace)).refused

        (refused,) = await cluster.until("the workload to be listed", listed)
    assert (refused.kind, refused.name, refused.wanted) == (kind, "db", "1 NVIDIA card, with 1,000 MiB")


async def test_the_pod_that_waits_stands_for_its_deployment(cluster, namespace, until_said):
    await deploy(cluster, "web", namespace, nvidia(1, 20000), replicas=3)
    await deploy(cluster, "other", namespace, nvidia(1, 100))
    await until_said("deploy/other", "1 placed")
    found = await until_said("deploy/web", "It has 3 device pods: 1 waiting and 2 placed.")
    assert [pod.state for pod in found.pods] == ["waiting", "placed", "placed"]
    assert found.state == "waiting"
    assert "ask for 4,000 MiB or less (nvidia.com/gpumem: 4000)" in [remedy.text for remedy in found.remedies]


async def test_a_workload_that_wants_no_pod_now_has_its_template_checked(cluster, namespace, until_said):
    await job(cluster, "later", namespace, nvidia(1, 30000), suspend=True)
    assert (await until_said("job/later", "as it is suspended")).remedies[0].edits[0].after == "24000"
    spec = {"schedule": "@yearly", "jobTemplate": {"spec": {"template": template(nvidia(1), restartPolicy="Never")}}}
    await create(cluster, "batch/v1", "CronJob", "yearly", namespace, spec=spec)
    await until_said("cj/yearly", "as it is not due. If one were created: It fits now")
    await deploy(cluster, "plain", namespace, {"cpu": 1})
    assert (await until_said("deploy/plain", "None of its pods asks for a device")).state == "not-ours"


async def test_a_custom_kind_is_known_by_what_it_owns_and_by_its_events(cluster, namespace, until_said):
    worker = manifests.pod("bert-worker-0", nvidia(1, 30000), namespace=namespace)
    worker["metadata"]["ownerReferences"] = [custom_owner("PyTorchJob", "bert")]
    await cluster.create(worker)
    assert (await until_said("pytorchjob/bert", "Pod bert-worker-0: It does not fit")).kind == "PyTorchJob"

    await job(cluster, "set-0", namespace, nvidia(1, cores=150), [custom_owner("JobSet", "set")])
    assert (await until_said("jobsets.example.com/set", "nvidia.com/gpucores: 150")).state == "invalid"

    about = custom_owner("TFJob", "mnist") | {"namespace": namespace}
    message = 'Error creating: admission webhook "vgpu.hami.io" denied the request: container main is privileged'
    await create(
        cluster, "v1", "Event", "e", namespace, involvedObject=about, reason="FailedCreatePod", message=message
    )
    await until_said("tfjob/mnist", "a pod could not be created: container main is privileged.")


async def test_a_namespace_may_have_the_name_of_a_kind_and_what_is_missing_is_named(cluster, address):
    await cluster.add_namespace("job")
    await cluster.create(manifests.pod("x", namespace="job"))
    assert json.loads(await command(address, "explain", "job/x", "--json"))["kind"] == ""
    for subject, complaint in [
        (["job/y"], "there is no Job default/y"),
        (["job/x", "-n", "default"], "there is no Job default/x"),
        (["team/y"], "there is no pod team/y"),
        (["rayjob/y", "-n", "default"], "no pod, controller or event in namespace default belongs to rayjob/y"),
    ]:
        assert await command(address, "explain", *subject, status=2) == f"hami: {complaint}\n"


async def test_cores_that_only_the_webhook_added_are_in_no_remedy(cluster, namespace, until_said):
    for name in ("first", "second"):
        await run_pod(cluster, name, namespace, nvidia(1, 13000, 1), "a")
    for name, limits, keys in [("bare", nvidia(1), ["gpumem"]), ("own", nvidia(1, cores=100), ["gpumem", "gpucores"])]:
        stored = await cluster.create(manifests.pod(name, limits, namespace=namespace))
        assert stored["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpucores"] == "100"
        found = await until_said(name, "fit")
        assert [edit.key.partition("/")[2] for each in found.remedies for edit in each.edits] == keys


async def test_quota_shows_every_line_on_our_resources_and_its_mistakes(cluster, address, namespace, until_said):
    hard = {"limits.nvidia.com/gpumem": "2Gi", "limits.nvidia.com/gpumem-percentage": "50", "pods": "9"}
    await set_quota(cluster, namespace, hard | {"requests.nvidia.com/gpu": "4", "limits.hygon.com/dcumem": "1000000"})
    await run_pod(cluster, "p", namespace, nvidia(2, 1000), "a")
    text = await command(address, "quota", "-n", namespace, notes=True)
    assert re.search(r"requests.nvidia.com/gpu .* 2 +4 +2$", text, re.MULTILINE), text
    assert re.search(r"limits.hygon.com/dcumem .* 0 +1,000,000 +1,000,000 +MiB$", text, re.MULTILINE)
    assert [line.partition("/gpus ")[2] for line in text.splitlines() if line.startswith("Warning")] == [
        "limits next to nothing: the unit is MiB, so for 2Gi write 2048",
        "has no effect: write limits.nvidia.com/gpumem",
    ]
    assert "pods" not in text
    await event_messages(cluster, "gpus", "limits.nvidia.com/gpumem limits next to nothing: the unit is MiB")
    assert {event["involvedObject"]["kind"] for event in await cluster.events("gpus")} == {"ResourceQuota"}


async def test_a_dead_node_is_marked_in_top_and_its_pods_are_told(cluster, address, namespace, until_said):
    await add_vendor_node(cluster, node("frail", cards=2))
    await deploy(cluster, "api", namespace, nvidia(1, 1000), **on("frail"))
    await until_said("deploy/api", "It is placed on frail.")
    await change_node(cluster, "frail", status={"conditions": [{"type": "Ready", "status": "Unknown"}]})
    await until_said("deploy/api", "It is placed on frail, but node frail is not ready.")
    for subject, ending in [
        ("cards", f"node not ready +frail-1 +{namespace}/api-.*"),
        ("nodes", "node not ready +NVIDIA A100-SXM4-40GB +frail-0,frail-1"),
        ("pods", "node not ready +NVIDIA A100-SXM4-40GB +frail-1"),
    ]:
        text = await command(address, "top", subject, "-n", namespace, "-o", "wide")
        assert re.search(f"{ending}$", text, re.MULTILINE), text
    await cluster.api.call("DELETE", path_of("nodes", name="frail"))


async def test_the_version_is_a_flag():
    assert await hami("", "--version") == f"{VERSION}\n"
