"""The switch and the way back, with HAMi v2.10's own chart and scheduler. They are not in the tree, so these skip
unless HAMI_TEST_PEER_CHART and HAMI_TEST_PEER_SCHEDULER give their paths."""

import asyncio
import json
import os
import random
from collections import Counter

import msgspec
import pytest
import yaml

from hami_lab import manifests
from hami_lab.cluster import open_cluster
from hami_lab.nodes import INVENTORY, add_nvidia_node, cards
from hami_lab.scheduling import extenders
from hami_lab.services import Service, start_service
from hami_lab.simulated.vendor_node import add_vendor_node
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.kube.api import path_of
from tests.deploy.charts import CHARTS
from tests.support import checker
from tests.support.builders import nvidia_json
from tests.support.live import as_manifest

CHART, SCHEDULER = (os.environ.get(f"HAMI_TEST_PEER_{what}") for what in ("CHART", "SCHEDULER"))
MOVED = "hami.io/plugin"
NOT_MOVED = {"nodeSelectorTerms": [{"matchExpressions": [{"key": MOVED, "operator": "DoesNotExist"}]}]}


@pytest.mark.skipif(not CHART, reason="HAMI_TEST_PEER_CHART is not set")
async def test_one_release_goes_to_our_chart_and_back_while_nodes_move_one_at_a_time():
    """The commands of docs/migrating.md. No container runs: it looks at which pods the controllers make."""
    async with open_cluster() as cluster:
        await cluster.start_controller_manager()
        await cluster.start_scheduler()
        for name in "a", "b":
            await add_vendor_node(cluster, manifests.node(name, labels={"gpu": "on"}))

        async def kubectl(*words):
            return await cluster.kubectl("-n=kube-system", *words)

        async def upgrade(chart, *flags):  # HAMi's hooks are Jobs, which nothing would run
            await cluster.helm("upgrade", "--install", "hami", chart, "-n=kube-system", "--no-hooks", *flags)

        async def until_plugins(**wanted):
            async def as_wanted():
                found = {}
                for pod in (await cluster.pods("kube-system")).values():
                    if (owner := pod["metadata"]["ownerReferences"][0]["name"]).startswith("hami-device-plugin"):
                        found[pod["spec"].get("nodeName"), owner] = pod["metadata"]["uid"]
                return found.keys() == set(wanted.items()) and found

            return await cluster.until(f"the plugins to be {wanted}", as_wanted)

        hamis, ours = "hami-device-plugin", "hami-device-plugin-nvidia"
        await upgrade(CHART)
        before = await until_plugins(a=hamis, b=hamis)

        kept = [f"{kind}/{hamis}" for kind in ("daemonset", "serviceaccount", "clusterrolebinding")]
        await kubectl("annotate", *kept, f"clusterrole/{hamis}-monitor", "helm.sh/resource-policy=keep")
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": NOT_MOVED}}
        spec = {"updateStrategy": {"type": "OnDelete"}, "template": {"spec": {"affinity": affinity}}}
        await kubectl("patch", "daemonset", hamis, "-p", json.dumps({"spec": spec}))
        selector = r"--set=devicePlugin.nvidiaNodeSelector.hami\.io/plugin=new"
        await upgrade(f"{CHARTS}/hami", selector, "--set=insight.enabled=false")
        assert "deployment.apps/hami-scheduler" not in (await kubectl("get", "deployments", "-o=name")).split()
        await kubectl("get", *kept, f"clusterrole/{hamis}-monitor")
        await kubectl("label", "node", "a", f"{MOVED}=new")
        assert (await until_plugins(a=ours, b=hamis))["b", hamis] == before["b", hamis]

        await kubectl("label", "node", "a", f"{MOVED}-")
        assert (await until_plugins(a=hamis, b=hamis))["b", hamis] == before["b", hamis]
        await kubectl("scale", "deployment", "hami-kube-scheduler", "--replicas=0")
        await upgrade(CHART, "--force-conflicts")
        assert (await kubectl("get", "deployments", "-o=name")).split() == ["deployment.apps/hami-scheduler"]
        assert not await kubectl("get", "validatingadmissionpolicies", "-o=name")


class Traffic:
    """Creates more pods than fit, ends each a while after it has started, and judges every change to any pod."""

    def __init__(self, cluster, limits):
        self.cluster, self.limits, self.creating, self.scheduler = cluster, limits, True, ""
        self.created, self.bound_under, self.ran, self.faults, self.fullest = 0, {}, set(), [], 0

    async def create(self):
        rng = random.Random(1)
        while self.creating:
            if self.created - len(self.ran) < 12:
                limits = manifests.nvidia(1, rng.choice([13000, 20000, 27000]), rng.choice([0, 20]))
                await self.cluster.create(manifests.pod(f"p{self.created}", limits, schedulerName="hami-scheduler"))
                self.created += 1
            await asyncio.sleep(0.05)

    async def judge(self):
        pods = {}
        async for line in self.cluster.api.stream(f"{path_of('pods', 'default')}?watch=true", 900):
            event = json.loads(line)
            pod, name = event["object"], event["object"]["metadata"]["name"]
            pods[name] = pod
            if event["type"] == "DELETED":
                del pods[name]
            self.faults += checker.card_violations(self.limits, pods.values())
            self.fullest = max(self.fullest, len(checker.holding(pods.values())))
            if pod["spec"].get("nodeName"):
                self.bound_under.setdefault(name, self.scheduler)
            if pod["status"]["phase"] == "Failed":
                raise AssertionError(f"{name} failed: {pod['status']}")
            if pod["status"]["phase"] == "Running" and name not in self.ran:
                self.ran.add(name)
                self.cluster.spawn(self.end(name))

    async def end(self, name):
        await asyncio.sleep(3)
        await self.cluster.delete_pods(name)

    async def until_bound(self, scheduler, count):
        self.scheduler = scheduler
        await self.cluster.until(
            f"{scheduler} to bind {count} pods", lambda: Counter(self.bound_under.values())[scheduler] >= count, 240
        )


async def start_kube_scheduler(cluster, host, filter_url, binder_url):
    """Under a host name of its own, as in a pod: that is its identity in the Lease."""
    listed = extenders(filter_url, binder_url)
    del listed[0]["preemptVerb"]  # which HAMi lacks
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(cluster.kubeconfig)},
        "leaderElection": {"resourceNamespace": "kube-system", "resourceName": "hami-scheduler"},
        "profiles": [{"schedulerName": "hami-scheduler"}],
        "extenders": listed,
    }
    named = ["unshare", "--map-root-user", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', host]
    flags = [f"--config={cluster.write(f'{host}.json', config)}", "--secure-port=0"]
    return await cluster.start(host, [*named, cluster.binaries / "kube-scheduler", *flags])


async def start_peer(cluster, name):
    """HAMi's pod: its extender, and once that knows the nodes, its kube-scheduler."""
    http, metrics = cluster.address(), cluster.address()
    config = cluster.write("device-config.yaml", yaml.safe_dump(msgspec.to_builtins(DEFAULT_CONFIG)))
    flags = [f"--http_bind={http}", f"--metrics-bind-address={metrics}", f"--device-config-file={config}"]
    command = [SCHEDULER, *flags, "--scheduler-name=hami-scheduler", "--kube-qps=50", "--kube-burst=100"]
    process = await cluster.start(f"{name}-extender", command, {"KUBECONFIG": str(cluster.kubeconfig)})
    extender = Service(cluster, process, f"http://{http}", f"http://{metrics}/metrics")

    async def knows_the_nodes():
        return "old-1-0" in await extender.metrics()

    await cluster.until("HAMi to learn its nodes", knows_the_nodes)
    return process, await start_kube_scheduler(cluster, name, extender.url, extender.url)


@pytest.mark.skipif(not SCHEDULER, reason="HAMI_TEST_PEER_SCHEDULER is not set")
@pytest.mark.timeout(900)
async def test_no_pod_is_lost_and_no_card_overbooked_from_hami_to_us_and_back():
    async with open_cluster() as cluster:
        for name in "old-0", "old-1":
            await add_vendor_node(cluster, as_manifest(nvidia_json(name, 1)))
        await add_nvidia_node(cluster, "new", cards(1))
        nodes = [await cluster.node(name) for name in ("old-0", "old-1", "new")]
        listed = (card for node in nodes for card in json.loads(node["metadata"]["annotations"][INVENTORY]))
        traffic = Traffic(cluster, {card["id"]: checker.Limit(10, 40960, 100) for card in listed})
        peer = await start_peer(cluster, "hami-scheduler-1")
        for work in traffic.judge(), traffic.create():
            cluster.spawn(work)
        await traffic.until_bound("HAMi", 10)

        grpc, own = cluster.address(), "--own-kube-scheduler=hami-kube-scheduler"
        placer = await start_service(
            cluster, "scheduler-filter", f"--grpc-bind={grpc}", "--yield-to-hami-in=kube-system", own
        )
        binder = await start_service(cluster, "binder", f"--filter-address={grpc}")
        await asyncio.gather(placer.ready(), binder.ready())
        scheduler = await start_kube_scheduler(cluster, "hami-kube-scheduler-1", placer.url, binder.url)
        await traffic.until_bound("HAMi, beside us", 10)
        assert "holds the Lease" in placer.process.log()

        await asyncio.gather(*(process.stop() for process in peer))
        await traffic.until_bound("us", 30)

        await scheduler.stop()
        await asyncio.gather(placer.process.stop(), binder.process.stop())
        await start_peer(cluster, "hami-scheduler-2")
        await traffic.until_bound("HAMi again", 15)
        traffic.creating = False
        await cluster.until("every pod to have run", lambda: len(traffic.ran) == traffic.created, 400)

        print(f"{traffic.created} pods, at most {traffic.fullest} at once: {Counter(traffic.bound_under.values())}")
        assert traffic.faults == []
