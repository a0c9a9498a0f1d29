"""The real Kueue, with its webhooks, admits Jobs and pods. Our filter places them, and may evict."""

import asyncio
from pathlib import Path

import pytest
import pytest_asyncio
import yaml

from hami_lab import manifests
from hami_lab.errors import LabError
from hami_lab.manifests import nvidia
from hami_lab.scheduling import start_hami
from hami_lab.simulated.vendor_node import add_vendor_node
from hami_sdk.kube.api import path_of
from hami_sdk.model import pod_keys
from hami_sdk.model.quantity import parse_quantity
from tests.neighbours.tools import (
    RBAC,
    Checkout,
    apply,
    apply_from_chart,
    give_the_filter_its_own_rights,
    install_crds,
    items,
    with_files,
)
from tests.support.builders import nvidia_json
from tests.support.live import as_manifest

KUEUE = Checkout("HAMI_TEST_KUEUE", "kueue")
pytestmark = [pytest.mark.asyncio(loop_scope="module"), KUEUE.needed]
API, CARD, CARDS = "kueue.x-k8s.io/v1beta2", 40000, 4
QUEUED = {"kueue.x-k8s.io/queue-name": "team"}
QUOTA = {"gpu": 40, "total-gpumem": CARDS * CARD, "total-gpucores": 400, "whole-gpu": 2}


async def start_kueue(cluster):
    await install_crds(cluster, KUEUE / "config/components/crd/bases")
    await cluster.add_namespace("kueue-system")
    host, _, port = cluster.address().partition(":")
    config = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": cluster.address()},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": host, "port": int(port), "certDir": str(cluster.folder)},
        "internalCertManagement": {"enable": False},
        "leaderElection": {"leaderElect": False},
        "integrations": {"frameworks": ["batch/job", "pod"]},
        "featureGates": {"VisibilityOnDemand": False},
        **yaml.safe_load(Path("deploy/kueue/resources.yaml").read_text()),
    }
    as_in_its_pod = with_files("/etc/kueue/metrics/certs", {"tls.crt": cluster.cert_file, "tls.key": cluster.key_file})
    command = [*as_in_its_pod, KUEUE / "bin/kueue", f"--config={cluster.write('kueue.yaml', config)}"]
    await cluster.start("kueue", command, {"KUBECONFIG": str(cluster.kubeconfig), "NAMESPACE": "kueue-system"})
    for registration in yaml.safe_load_all((KUEUE / "config/components/webhook/manifests.yaml").read_text()):
        for webhook in registration["webhooks"]:
            url = f"https://{host}:{port}{webhook['clientConfig']['service']['path']}"
            webhook["clientConfig"] = {"url": url, "caBundle": cluster.ca_bundle}
        await apply(cluster, registration)


async def add_queues(cluster):
    quotas = [{"name": f"nvidia.com/{name}", "nominalQuota": amount} for name, amount in QUOTA.items()]
    group = {"coveredResources": [each["name"] for each in quotas], "flavors": [{"name": "gpu", "resources": quotas}]}
    spec = {"namespaceSelector": {}, "resourceGroups": [group], "preemption": {"withinClusterQueue": "LowerPriority"}}
    objects = [
        {"kind": "ResourceFlavor", "metadata": {"name": "gpu"}},
        {"kind": "ClusterQueue", "metadata": {"name": "team"}, "spec": spec},
        {"kind": "LocalQueue", "metadata": {"name": "team"}, "spec": {"clusterQueue": "team"}},
    ]

    async def are_accepted():
        try:
            await apply(cluster, *({"apiVersion": API, **each} for each in objects))
        except LabError as error:
            if "failed calling webhook" not in str(error):
                raise
            return False
        return True

    await cluster.until("Kueue's webhooks", are_accepted)
    await cluster.kubectl("wait", "--for=condition=Active", "--timeout=90s", "localqueue/team")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def hami(cluster):
    await cluster.start_controller_manager()
    await apply_from_chart(cluster, {"scheduler": {"preemption": {"mode": "evict"}}}, *RBAC)
    hami = await start_hami(cluster, flags={"scheduler-filter": ["--preemption=evict"]})
    await add_vendor_node(cluster, as_manifest(nvidia_json("n1", CARDS, CARD)))
    await cluster.kubectl("create", "priorityclass", "high", "--value=1000")
    await start_kueue(cluster)
    await add_queues(cluster)
    await give_the_filter_its_own_rights(cluster, hami)
    return hami


@pytest_asyncio.fixture(autouse=True, loop_scope="module")
async def without_earlier_work(cluster, hami):
    yield
    for wait in "false", "true":  # The pods of a group stay until their Workload is deleted too.
        await cluster.kubectl(
            "delete", "jobs,pods,workloads", "--all", f"--wait={wait}", "--timeout=60s", "--ignore-not-found"
        )
    await until_usage(cluster, {})


async def submit(cluster, name, limits, pods=1, **fields):
    template = manifests.pod(name, limits, restartPolicy="Never", **fields)
    metadata = {key: template["metadata"][key] for key in ("labels", "annotations")}
    spec = {"parallelism": pods, "completions": pods, "template": {"metadata": metadata, "spec": template["spec"]}}
    metadata = {"name": name, "namespace": "default", "labels": QUEUED}
    await cluster.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})


async def running(cluster, prefix):
    pods = await cluster.pods()
    return [pod for name, pod in pods.items() if name.startswith(prefix) and pod["status"]["phase"] == "Running"]


async def until_running(cluster, prefix, count=1):
    async def have_started():
        return len(pods := await running(cluster, prefix)) == count and pods

    return await cluster.until(f"{count} pods of {prefix} to run", have_started, 45)


async def until_usage(cluster, expected):
    used = None

    async def is_counted():
        nonlocal used
        status = (await cluster.read(path_of("clusterqueues", name="team", group=f"/apis/{API}")))["status"]
        totals = {each["name"]: parse_quantity(each["total"]) for each in status["flavorsUsage"][0]["resources"]}
        used = {name.removeprefix("nvidia.com/"): total for name, total in totals.items() if total}
        return used == expected

    try:
        await cluster.until(f"Kueue to count {expected}", is_counted, 30)
    except LabError as error:
        raise LabError(f"{error}; it counts {used}") from None


def granted_memory(pod):
    shares = pod["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"].replace(";", "").split(":")
    return sum(int(share.split(",")[2]) for share in shares if share)


@pytest.mark.parametrize(
    ("limits", "counted"),
    [
        (nvidia(1, 3000, 20), {"gpu": 2, "total-gpumem": 6000, "total-gpucores": 40}),
        (nvidia(2, 10000, 30), {"gpu": 4, "total-gpumem": 40000, "total-gpucores": 120}),
        (nvidia(1, percent=25) | {"nvidia.com/priority": 1}, {"gpu": 2, "total-gpumem": 20000}),
        (nvidia(2, percent=50), {"gpu": 4, "total-gpumem": 80000}),
        (nvidia(None, 3000), {"total-gpumem": 6000}),
    ],
)
async def test_kueue_counts_the_memory_that_we_grant(cluster, limits, counted):
    await submit(cluster, "job", limits, pods=2)

    pods = await until_running(cluster, "job", 2)

    await until_usage(cluster, counted)
    assert sum(map(granted_memory, pods)) == counted["total-gpumem"]


@pytest.mark.parametrize("limits", [nvidia(2, percent=100), nvidia(1)])
async def test_a_job_beyond_the_quota_has_no_pod_until_another_ends(cluster, limits):
    for number in range(2):
        await submit(cluster, f"early-{number}", limits)
    await until_running(cluster, "early", 2)
    await submit(cluster, "late", limits)
    await cluster.kubectl(
        "wait", "--for=condition=QuotaReserved=false", "--timeout=30s", *await workload_of(cluster, "late")
    )
    assert len(await cluster.pods()) == 2

    await cluster.kubectl("delete", "job", "early-0")

    await until_running(cluster, "late")


async def workload_of(cluster, job):
    async def made():
        return [name for name in (await cluster.kubectl("get", "workloads", "-oname")).split() if f"-{job}-" in name]

    return await cluster.until(f"the Workload of {job}", made)


async def test_a_gang_that_kueue_admits_starts_only_when_all_its_members_fit_cards(cluster):
    await cluster.create(manifests.pod("outsider", nvidia(2, 30000)))
    await cluster.until_pod("outsider", "Running")
    gang = {"labels": {pod_keys.POD_GROUP: "gang"}, "annotations": {pod_keys.POD_GROUP_SIZE: "3"}}
    await submit(cluster, "gang", nvidia(1, 30000), pods=3, **gang)
    await until_usage(cluster, {"gpu": 3, "total-gpumem": 90000})
    await asyncio.sleep(3)
    assert (len(await cluster.pods()), await running(cluster, "gang")) == (4, [])

    await cluster.delete_pods("outsider")

    await until_running(cluster, "gang", 3)


async def test_gated_members_of_a_gang_hold_no_cards_and_start_together_once_admitted(cluster):
    await submit(cluster, "first", nvidia(4, 25000))
    await until_running(cluster, "first")
    labels = QUEUED | {"kueue.x-k8s.io/pod-group-name": "group", pod_keys.POD_GROUP: "group"}
    annotations = {"kueue.x-k8s.io/pod-group-total-count": "8", pod_keys.POD_GROUP_SIZE: "8"}
    for number in range(8):
        member = manifests.pod(f"member-{number}", nvidia(1, 10000), labels=labels, annotations=annotations)
        assert (await cluster.create(member))["spec"]["schedulingGates"]
    await cluster.create(manifests.pod("outsider", nvidia(4, 15000)))
    await cluster.until_pod("outsider", "Running")
    await cluster.delete_pods("outsider")

    await cluster.kubectl("delete", "job", "first")

    await until_running(cluster, "member", 8)


async def test_kueue_preempts_its_own_jobs_and_we_evict_none_of_them(cluster):
    await submit(cluster, "low", nvidia(1, CARD), pods=CARDS)
    before = {pod["metadata"]["uid"] for pod in await until_running(cluster, "low", CARDS)}
    await cluster.create(manifests.pod("outsider", nvidia(1, CARD), priorityClassName="high"))
    await cluster.until_pod("outsider", "Unschedulable")
    await asyncio.sleep(5)
    assert {pod["metadata"]["uid"] for pod in await running(cluster, "low")} == before
    await cluster.delete_pods("outsider")

    await submit(cluster, "urgent", nvidia(1, CARD), priorityClassName="high")

    await until_running(cluster, "urgent")
    await until_usage(cluster, {"gpu": 1, "total-gpumem": CARD})
    preempted = [event for event in await items(cluster, "events") if event["reason"] == "Preempted"]
    assert {event["involvedObject"]["kind"] for event in preempted} == {"Workload"}


async def test_an_admitted_job_may_take_the_card_of_a_less_important_pod_outside_kueue(cluster):
    await cluster.create(manifests.pod("outsider", nvidia(CARDS, CARD)))
    await cluster.until_pod("outsider", "Running")

    await submit(cluster, "urgent", nvidia(1, CARD), priorityClassName="high")

    await until_running(cluster, "urgent")
    assert "outsider" not in await cluster.pods()
