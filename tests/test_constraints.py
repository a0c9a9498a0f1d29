"""Our model of kube-scheduler's rules, against the real kube-scheduler on random clusters.

`HAMI_FUZZ=10` runs ten times as many.
"""

import os
import random
from collections import Counter

import msgspec
import numpy as np
import pytest
import pytest_asyncio
from aiohttp import web

from hami_lab.manifests import why_waiting
from hami_sdk.engine.constraints.preferences import preference_scores
from hami_sdk.engine.constraints.rules import HARD_RULES, feasible, ruled_out
from hami_sdk.engine.grants import book_bound_pod
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.kube.api import path_of
from hami_sdk.model.objects import Node, Pod
from hami_sdk.model.storage import PersistentVolume, PersistentVolumeClaim
from tests.support.backends import VENDORS
from tests.support.random_rules import NAMESPACES, ZONES, random_node, random_pod

pytestmark = pytest.mark.asyncio(loop_scope="module")
CLUSTERS = 2 * int(os.environ.get("HAMI_FUZZ", "1"))
# These scorers weigh free resources and images. Our policies take their place.
OTHER_SCORERS = [{"name": name} for name in ("NodeResourcesFit", "NodeResourcesBalancedAllocation", "ImageLocality")]


class Judge:
    """An extender that notes which nodes kube-scheduler offers. It refuses all of them, unless a pod is to be bound."""

    def __init__(self):
        self.offers = {}

    async def filter(self, request):
        arguments = await request.json()
        name, nodes = arguments["Pod"]["metadata"]["name"], arguments["NodeNames"]
        self.offers[name] = sorted(nodes)
        return web.json_response({"NodeNames": nodes if name.startswith("soft") else []})


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def judge(cluster):
    judge, app, address = Judge(), web.Application(), cluster.address()
    app.router.add_post("/filter", judge.filter)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, *address.split(":")).start()
    extender = {"urlPrefix": f"http://{address}", "filterVerb": "filter", "nodeCacheCapable": True}
    profile = {"schedulerName": "default-scheduler", "plugins": {"score": {"disabled": OTHER_SCORERS}}}
    judge.scheduler = await cluster.start_scheduler(extenders=[extender], profiles=[profile])
    judge.volumes, judge.claims = [], []
    for namespace, labels in NAMESPACES.items():
        if labels:
            await cluster.add_namespace(namespace)
            await cluster.api.call("PATCH", path_of("namespaces", "", namespace), {"metadata": {"labels": labels}})
        for zone in ZONES:
            await add_bound_claim(cluster, judge, namespace, zone)
    yield judge
    await runner.cleanup()


async def add_bound_claim(cluster, judge, namespace, zone):
    size, name = {"storage": "1Gi"}, f"{namespace}-{zone}"
    in_zone = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}]}
    spec = {"capacity": size, "local": {"path": "/data"}, "nodeAffinity": {"required": in_zone}}
    shared = {"accessModes": ["ReadWriteMany"]}
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec | shared}
    metadata = {"name": zone, "namespace": namespace, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    spec = {"volumeName": name, "resources": {"requests": size}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec | shared}
    judge.volumes.append(msgspec.convert(await cluster.create(volume), PersistentVolume))
    judge.claims.append(msgspec.convert(await cluster.create(claim), PersistentVolumeClaim))


async def random_cluster(cluster, judge, rng):
    """Returns its ledger. kube-scheduler is started last, so that it has seen everything."""
    await judge.scheduler.stop()
    for namespace in NAMESPACES:
        await cluster.api.call("DELETE", path_of("pods", namespace))
    await cluster.api.call("DELETE", path_of("nodes"))
    ledger = Ledger(VENDORS)
    ledger.pods.namespace_labels.update(NAMESPACES)
    for volume, claim in zip(judge.volumes, judge.claims, strict=True):
        ledger.volumes.put_volume(volume)
        ledger.volumes.put_claim(claim)
    for i in range(12):
        ledger.put_node(msgspec.convert(await cluster.create(random_node(rng, f"n{i}")), Node))
    for i in range(16):
        running = random_pod(rng, f"running{i}", hard=0.12, soft=0.2, nodeName=f"n{rng.randrange(12)}")
        book_bound_pod(ledger, msgspec.convert(await cluster.create(running), Pod), VENDORS)
    judge.offers.clear()
    await judge.scheduler.start()
    return ledger


async def judged(cluster, manifest):
    """Returns the pod once kube-scheduler has bound or refused it."""
    path = path_of("pods", manifest["metadata"]["namespace"], manifest["metadata"]["name"])

    async def verdict():
        pod = msgspec.json.decode(await cluster.api.call("GET", path))
        return (pod["spec"].get("nodeName") or why_waiting(pod)) and pod

    return await cluster.until(f"a verdict on {path}", verdict)


def names_of(ledger, rows):
    return sorted(ledger.by_row[row].name for row in rows)


async def test_the_model_offers_the_nodes_that_kube_scheduler_offers(cluster, judge):
    deciding = Counter()
    for seed in range(CLUSTERS):
        rng = random.Random(seed)
        ledger = await random_cluster(cluster, judge, rng)
        probes = [random_pod(rng, f"hard{i}", hard=0.25, soft=0) for i in range(120)]
        for probe in probes:
            await cluster.create(probe)
        for probe in probes:
            stored = await judged(cluster, probe)
            # The manifest is what `check` and the simulator see, and the stored pod what the filter sees.
            for written in (probe, stored):
                constraints = VENDORS.read_constraints(msgspec.convert(written, Pod))
                ours = names_of(ledger, np.flatnonzero(feasible(ledger, constraints)))
                assert ours == judge.offers.get(probe["metadata"]["name"], []), (seed, probe, why_waiting(stored))
            deciding.update(rule for rule, _ in ruled_out(ledger, constraints))
    # These pods have no claims. tests/dra covers that rule.
    assert set(deciding) == {rule for rule in HARD_RULES if rule.plugin != "DynamicResources"}


async def test_kube_scheduler_binds_each_pod_to_one_of_the_nodes_that_the_model_prefers(cluster, judge):
    narrowed = 0
    for seed in range(CLUSTERS):
        rng = random.Random(f"soft {seed}")
        ledger = await random_cluster(cluster, judge, rng)
        for i in range(40):
            probe = random_pod(rng, f"soft{i}", hard=0.03, soft=0.5)
            # Without a preference of its own about pods, a pod is not drawn by the preferences of others.
            if not VENDORS.read_constraints(msgspec.convert(probe, Pod)).info.rules.preferred:
                continue
            await cluster.create(probe)
            pod = msgspec.convert(await judged(cluster, probe), Pod)
            if not pod.spec.node_name:
                await cluster.api.call("DELETE", path_of("pods", pod.metadata.namespace, pod.metadata.name))
                continue
            rows = ledger.rows(judge.offers[pod.metadata.name])
            scores = preference_scores(ledger, VENDORS.read_constraints(pod), rows)
            best = names_of(ledger, rows[scores == scores.max()] if len(rows) > 1 else rows)
            assert pod.spec.node_name in best, (seed, probe, scores)
            narrowed += len(best) < len(rows)
            book_bound_pod(ledger, pod, VENDORS)
    assert narrowed >= 10 * CLUSTERS
