"""The umbrella chart on the real kubelet: our services as pods, under the chart's own RBAC and certificates."""

import asyncio
import base64
import json
import math

import aiohttp
import pytest
import pytest_asyncio

from hami_cli.insight.commands import Target
from hami_cli.status.checkup import examine
from hami_lab import manifests
from hami_lab.errors import LabError
from hami_lab.machine.network import NODE_IP
from hami_lab.nodes import INVENTORY
from hami_lab.prometheus import fetch_prometheus
from hami_sdk.kube.api import ApiError, path_of
from tests.deploy.monitoring import dashboard_queries, monitor_release
from tests.deploy.release import NAMESPACE, open_release, why_no_release
from tests.support.builders import nvidia_json
from tests.support.collector import collecting
from tests.support.live import as_manifest

pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    pytest.mark.skipif(bool(why_not := why_no_release()), reason=why_not or ""),
    pytest.mark.timeout(1200),  # The first test may have to build the images, or wait for another build.
]
COLLECTOR = f"{NODE_IP}:4317"
QUICK_OVERRUNS = "--set=usage.overrunAfter=1s"
UPGRADE = (
    QUICK_OVERRUNS,
    f"--set=extraEnv.OTEL_EXPORTER_OTLP_ENDPOINT=http://{COLLECTOR}",
    "--set=extraEnv.OTEL_BSP_SCHEDULE_DELAY=500",
    "--set=devicePlugin.deviceSplitCount=12",
)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def release():
    await fetch_prometheus()  # The machine's network has no way out.
    async with open_release(QUICK_OVERRUNS) as release:
        yield release


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def collector(release):
    async with collecting(COLLECTOR) as collector:
        yield collector


async def restarts(release, *services):
    """By pod UID."""
    pods = [pod for service in services for pod in await release.pods(service)]
    return {pod["metadata"]["uid"]: pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods}


async def scrape(release, service):
    spec = (await release.cluster.read(path_of("services", NAMESPACE, service)))["spec"]
    try:
        async with aiohttp.request("GET", f"http://{spec['clusterIP']}:{spec['ports'][0]['port']}/metrics") as reply:
            return await reply.text()
    except aiohttp.ClientError:
        return ""


async def test_a_pod_runs_with_its_share_and_shows_in_hamis_metrics_services_and_the_insight_api(release):
    cluster, name = release.cluster, await release.run_pod(3000)

    async def booked():
        return [line for line in (await scrape(release, "hami-scheduler")).splitlines() if f'pod="{name}"' in line]

    async def explained():
        try:
            return await cluster.read(path_of("explanations", "default", name, group="/apis/insight.hami.io/v1"))
        except ApiError as error:
            if error.status != 503:
                raise

    assert (await cluster.until("the leader's metrics", booked))[0].endswith(f" {3000 * 2**20}")
    assert "hami_call_duration_seconds_count{" in await scrape(release, "hami-device-plugin-monitor")
    assert release.machine.name in json.dumps(await cluster.until("the insight API", explained))
    assert "forbidden" not in await release.logs()


async def test_the_agents_report_of_its_usage_reaches_the_leader(release):
    async def is_measured():
        return "\nhami_measured_nodes 1\n" in await scrape(release, "hami-scheduler")

    await release.cluster.until("the node's usage report", is_measured)


async def test_a_kube_scheduler_that_is_scaled_to_0_shows_in_status_metrics_and_events(release):
    cluster, scale = release.cluster, ("scale", f"--namespace={NAMESPACE}", "deployment/hami-kube-scheduler")

    async def status():
        return await examine(Target(str(cluster.kubeconfig)), "")

    async def is_healthy():
        return (await status())["healthy"]

    async def is_warned():
        return any(event["reason"] == "SchedulerUnavailable" for event in await cluster.events("ignored"))

    async def has_stopped():
        return not await release.pods("kube-scheduler")

    await cluster.until("the status to be healthy", is_healthy)
    await cluster.kubectl(*scale, "--replicas=0")
    await cluster.until("kube-scheduler to stop", has_stopped)
    await cluster.create(manifests.pod("ignored", manifests.nvidia(1, 1000)))
    await cluster.until("the pod's event", is_warned)

    problems = [problem["message"] for problem in (await status())["problems"]]
    assert problems == ["kube-scheduler is scaled to 0", "nobody is scheduling 1 pod"]
    assert "\nhami_kube_scheduler_lease_held 0.0" in await scrape(release, "hami-scheduler")
    await cluster.kubectl(*scale, "--replicas=2")
    await cluster.until_pod("ignored", "Running")
    await release.settled()


async def test_an_upgrade_that_replaces_every_service_loses_no_pod(release, collector):
    running = await release.run_pod()
    before = await restarts(release, "webhook", "scheduler-filter", "binder", "kube-scheduler", "node", "device")

    async with release.creating_pods():
        await release.helm(*UPGRADE)
        await release.settled()

    assert not before.keys() & await restarts(release, "")
    status = (await release.cluster.pod(running))["status"]["containerStatuses"][0]
    assert (status["ready"], status["restartCount"]) == (True, 0)


async def test_one_trace_follows_a_pod_through_all_five_services(release, collector):
    await release.helm(*UPGRADE)
    await release.settled()
    pod = await release.cluster.pod(await release.run_pod())
    services = collector.services[trace := pod["metadata"]["annotations"]["hami.io/traceparent"].split("-")[1]]

    await release.cluster.until("the spans", lambda: len(services) >= 5)

    assert f'"trace_id":"{trace}"' in await release.logs()
    assert services == {
        f"hami-{n}" for n in ("webhook", "scheduler-filter", "binder", "node-agent", "device-plugin-nvidia")
    }


async def test_a_new_ca_and_new_certificates_lose_no_pod_and_restart_none_of_our_services(release):
    cluster, services = release.cluster, ("webhook", "scheduler-filter", "binder")

    async def trusted():
        secrets = [await cluster.read(path_of("secrets", NAMESPACE, f"hami-{name}-tls")) for name in services]
        return {base64.b64decode(secret["data"]["ca.crt"]) for secret in secrets}

    async def only_a_new_one_is_trusted():
        return not any(old in bundle for bundle in await trusted())

    [old], before = await trusted(), await restarts(release, *services)
    async with release.creating_pods():
        await cluster.api.call("DELETE", path_of("secrets", NAMESPACE, "hami-ca"))
        await cluster.until("the old CA to be dropped", only_a_new_one_is_trusted, 180)
        await release.settled()

    assert await restarts(release, *services) == before


async def test_killing_the_leader_loses_no_pod(release):
    async def terms():
        path = path_of("leases", NAMESPACE, "hami-scheduler-filter", group="/apis/coordination.k8s.io/v1")
        return (await release.cluster.read(path))["spec"]["leaseTransitions"]

    before = await terms()
    async with release.creating_pods():
        await release.kill(await release.leader())
        await release.run_pod()

    assert await terms() > before


async def test_the_release_comes_back_after_all_its_pods_are_deleted_at_once(release):
    before = await restarts(release, "")

    await release.cluster.api.call("DELETE", path_of("pods", NAMESPACE))

    await release.settled()
    assert not before.keys() & await restarts(release, "")
    await release.run_pod()


async def test_prometheus_scrapes_every_service_and_every_query_of_the_dashboard_has_data(release):
    cluster = release.cluster
    prometheus = await monitor_release(release)
    # Some panels show only what there is: a quota, a queue, a pod over its share, a lost card and a closed node.
    await cluster.kubectl("create", "quota", "cards", "--hard=limits.nvidia.com/gpumem=100000")
    queue = {"metadata": {"name": "team"}, "spec": {"namespaces": ["default"], "cards": [{"guarantee": 1}]}}
    await cluster.create({"apiVersion": "scheduling.hami.io/v1alpha1", "kind": "Queue", **queue})
    usage = {"hami.io/simulate-usage": "memory=3000,busy=50"}
    # The real limiter counts each process that opens the region.
    count_one = r"printf '\1' | dd of=$CUDA_DEVICE_MEMORY_SHARED_CACHE bs=1 seek=2008896 conv=notrunc"
    busy = manifests.container("main", manifests.nvidia(1, 1000), f"{count_one}; exec sleep inf")
    await cluster.create(manifests.pod("busy", containers=[busy], annotations=usage))
    for node in nvidia_json("lost-card", health=False), nvidia_json("closed", annotations={INVENTORY: "[{"}):
        await cluster.create(as_manifest(node, taints=[{"key": "no-kubelet", "effect": "NoSchedule"}]))
    without_data = dashboard_queries(f"({release.machine.name}|lost-card|closed)")

    async def all_have_data():
        await asyncio.sleep(1)
        for query in list(without_data):
            if any(not math.isnan(value) for _, value in await prometheus.query(query)):
                without_data.remove(query)
        return not without_data

    try:
        await cluster.until("the dashboard's data", all_have_data)
    except LabError as error:
        raise LabError("\n".join([str(error), *without_data])) from None

    scraped = {labels["pod"] for labels, _ in await prometheus.query("up == 1")}
    names = {pod["metadata"]["name"] for pod in await release.pods()}
    assert scraped == {name for name in names if not name.startswith(("hami-kube-scheduler", "hami-device-plugin"))}
    await prometheus.process.stop()
