"""Moves on a real control plane, with the real Deployment and disruption controllers, and the commands for them."""

import asyncio
import json
import re
from types import SimpleNamespace

import pytest
import pytest_asyncio

from hami_lab import insight_api, manifests
from hami_lab.manifests import nvidia
from hami_lab.scheduling import start_hami
from hami_lab.simulated.vendor_node import add_vendor_node
from hami_sdk.kube.api import path_of
from hami_sdk.kube.watch import Watch
from hami_sdk.model.objects import Pod
from hami_sdk.service.insight_client import InsightClient
from hami_sdk.wire.keys import CORDON
from tests.insight.lab import RBAC, add_tenant, ask, create, deploy, hami, node, on

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def lab(cluster):
    address = cluster.address()
    flags = ["--defrag=move", "--defrag-after=5s", "--move-cooling-off=0", *insight_api.filter_flags(cluster, address)]
    await start_hami(cluster, flags={"scheduler-filter": flags})
    await cluster.start_controller_manager(every_controller=True)
    await insight_api.register_api(cluster, address)

    async def run(*arguments, **expected):
        return await hami(cluster.kubeconfig, *arguments, notes=True, **expected)

    return SimpleNamespace(hami=run)


async def scatter(cluster, name, replicas, memory=10_000, **spec):
    """Adds a namespace with a node of four cards and a Deployment, whose pods the default policy spreads over them."""
    await cluster.add_namespace(name)
    await add_vendor_node(cluster, node(name, cards=4, memory=40_000, custominfo={"lockFree": True}))
    await deploy(cluster, "web", name, nvidia(1, memory), replicas, **on(name), **spec)
    await cluster.kubectl("-n", name, "rollout", "status", "deployment/web", "--timeout=90s")


async def cards_in_use(cluster, namespace):
    grants = (
        pod["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"]
        for pod in (await cluster.pods(namespace)).values()
    )
    return {grant.partition(",")[0] for grant in grants}


async def cordons(cluster, name):
    return (await cluster.node(name))["metadata"]["annotations"].get(CORDON)


async def test_defrag_shows_what_moves_would_free_and_frees_it_on_request(cluster, lab):
    await scatter(cluster, "packing", 4)
    shown = await lab.hami("defrag")
    assert "3 moves would free 3 cards and 0 whole nodes." in shown
    assert "No move would free" in await lab.hami("defrag", "--nodes-only")
    assert len(json.loads(await lab.hami("defrag", "--apply", "--dry-run", "--json"))["moves"]) == 3
    assert len(await cards_in_use(cluster, "packing")) == 4

    applied = await lab.hami("defrag", "--apply")
    assert "[3/3] pod packing/web-" in applied
    assert applied.endswith("3 pods moved.\n")
    assert len(await cards_in_use(cluster, "packing")) == 1


async def test_exactly_two_of_four_replicas_move_and_three_are_always_ready(cluster, lab):
    await scatter(cluster, "shop", 4)
    budget = {"minAvailable": 3, "selector": {"matchLabels": {"app": "web"}}}
    await create(cluster, "policy/v1", "PodDisruptionBudget", "web", "shop", spec=budget)
    before, ready, counts = set(await cluster.pods("shop")), set(), []

    def note(name, is_ready):
        (ready.add if is_ready else ready.discard)(name)
        counts.append(len(ready))

    def put(pod):
        note(pod.metadata.name, pod.is_ready and not pod.metadata.deletion_timestamp)

    watch = Watch(cluster.api, path_of("pods", "shop"), Pod, put, lambda pod: note(pod.name, False))
    watching = asyncio.create_task(watch.run())
    await watch.synced.wait()
    counts.clear()

    await cluster.create(manifests.pod("train", nvidia(2), **on("shop")))

    async def reported():
        return [event for event in await cluster.events("train") if event["reason"] == "MovePossible"]

    await cluster.until("the plan to be reported", reported)
    explained = await ask(cluster.kubeconfig, InsightClient.explain, "default", name="train")
    assert re.fullmatch(r"move shop/web-\S+ and shop/web-\S+ to other cards", explained.remedies[0].text)
    assert "The moves begin once it has waited 5 s." in explained.notes
    await cluster.until_pod("train", "Running")
    await cluster.kubectl("-n", "shop", "rollout", "status", "deployment/web", "--timeout=90s")
    watching.cancel()
    assert (len(before - set(await cluster.pods("shop"))), min(counts)) == (2, 3)


async def test_cordon_and_uncordon_take_indexes_and_ids_and_keep_the_other_cordons(cluster, lab):
    await add_vendor_node(cluster, node("spare", cards=3))
    assert (
        await lab.hami("cordon", "spare", "0", "--dry-run=server") == "node/spare card 0 (spare-0) cordoned (dry run)\n"
    )
    assert await cordons(cluster, "spare") is None
    await cluster.kubectl("annotate", "node", "spare", f"{CORDON}=taken-out, spare-1")
    assert "1 (spare-1) already cordoned" in await lab.hami("cordon", "node/spare", "1,spare-2")
    assert "has no card '7'; it has 0 (spare-0), 1" in await lab.hami("cordon", "spare", "0", "7", status=2)
    assert await cordons(cluster, "spare") == "taken-out,spare-1,spare-2"
    await lab.hami("uncordon", "spare", "taken-out", "2")
    assert await cordons(cluster, "spare") == "spare-1"
    await lab.hami("uncordon", "spare", "--all")
    assert await cordons(cluster, "spare") is None
    assert "give --all" in await lab.hami("drain", "spare", status=2)


async def test_drain_moves_what_it_can_and_names_the_rest(cluster, lab):
    await scatter(cluster, "team-a", 4)
    pinned = {"nvidia.com/use-gpuuuid": "team-a-0"}
    await cluster.create(manifests.pod("bare", nvidia(1, 1000), namespace="team-a", annotations=pinned))
    await cluster.until_pod("bare", "Running", namespace="team-a")

    tried = await lab.hami("drain", "team-a", "0", "--dry-run", status=1)
    assert "would move to team-a card" in tried
    assert await cordons(cluster, "team-a") is None

    drained = await lab.hami("drain", "team-a", "0", status=1)
    assert "is Ready on team-a card" in drained
    assert "pod team-a/bare cannot move: it has no controller" in drained
    await cluster.delete_pods("bare", namespace="team-a")
    assert "1 card of node/team-a drained" in await lab.hami("drain", "team-a", "0")
    assert "team-a-0" not in await cards_in_use(cluster, "team-a")


async def test_rbac_decides_who_may_ask_for_moves_and_whose_pods_they_see(cluster, lab):
    tenant = await add_tenant(cluster)
    assert "forbidden" in await hami(tenant, "defrag", "--apply", status=2)

    rules = [{"apiGroups": ["insight.hami.io"], "resources": ["moveplans"], "verbs": ["list"]}]
    await create(cluster, RBAC, "ClusterRole", "planner", rules=rules)
    await cluster.kubectl(
        "create", "clusterrolebinding", "planner", "--clusterrole=planner", "--serviceaccount=team-a:default"
    )
    await scatter(cluster, "secret", 2)
    shown = await hami(tenant, "defrag", "-o", "wide")
    assert ("team-a/web-" in shown, "secret/" in shown, "(a pod of another namespace)" in shown) == (True, False, True)
    assert "forbidden" in await hami(tenant, "defrag", "--apply", status=2)
