"""Preemption, gangs, preferences and retries, through the real kube-scheduler."""

import asyncio
import json
from collections import Counter

import grpc
import pytest
import pytest_asyncio

from hami_lab.manifests import nvidia, pod, why_waiting
from hami_lab.scheduling import start_hami
from hami_lab.simulated.vendor_node import add_vendor_node
from hami_sdk.kube.api import path_of
from hami_sdk.proto.insight_pb2 import ExplainRequest, Inquiry
from hami_sdk.proto.insight_pb2_grpc import InsightStub
from tests.support.builders import nvidia_json
from tests.support.live import as_manifest, event_messages
from tests.support.scheduling import HOSTNAME, requiring

pytestmark = pytest.mark.asyncio(loop_scope="module")
LOCK_FREE = {"custominfo": {"lockFree": True}}


def custom_resource(kind, group, version):
    plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": plural, "kind": kind},
            "versions": [{"name": version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
        },
    }


POD_GROUPS = custom_resource("PodGroup", "scheduling.x-k8s.io", "v1alpha1")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def hami(cluster):
    for name, value, policy in ("low", 10, None), ("high", 1000, None), ("patient", 1000, "Never"):
        kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        await cluster.create({**kind, "metadata": {"name": name}, "value": value, "preemptionPolicy": policy})
    await cluster.kubectl("create", "-f-", stdin=json.dumps(custom_resource("Workload", "kueue.x-k8s.io", "v1beta2")))
    await cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    return await start_hami(cluster, flags={"scheduler-filter": ["--preemption=evict", "--gang-recovery-timeout=3s"]})


@pytest_asyncio.fixture(autouse=True, loop_scope="module")
async def empty_cluster(cluster, hami):
    yield
    await cluster.delete_pods()
    await cluster.api.call("DELETE", path_of("nodes"))


async def add_node(cluster, name, cards=1, labels=None, **spec):
    await cluster.create(as_manifest(nvidia_json(name, cards, 10000, labels=labels, **LOCK_FREE), **spec))


async def bound(cluster, name, limits, **fields):
    """With no kubelet, a deleted pod stays terminating until the test ends it."""
    await cluster.create(pod(name, limits, **{"terminationGracePeriodSeconds": 600, **fields}))
    return (await cluster.until_pod(name, "Bound"))["spec"]["nodeName"]


async def waiting(cluster, name, limits, **fields):
    await cluster.create(pod(name, limits, **fields))
    return why_waiting(await cluster.until_pod(name, "Unschedulable"))


async def terminating(cluster):
    return sorted(name for name, each in (await cluster.pods()).items() if "deletionTimestamp" in each["metadata"])


async def placed(cluster):
    return sorted(name for name, each in (await cluster.pods()).items() if each["spec"].get("nodeName"))


async def explanation(hami, name):
    async with grpc.aio.insecure_channel(hami.filter_address) as channel:
        return await InsightStub(channel).Explain(ExplainRequest(inquiry=Inquiry(namespace="default"), name=name))


def member(gang, size=None):
    return {
        "labels": {"scheduling.x-k8s.io/pod-group": gang},
        "annotations": {"hami.io/pod-group-size": str(size)} if size else {},
    }


async def test_a_pod_waits_for_a_terminating_one_and_is_placed_when_it_has_gone(cluster):
    await add_node(cluster, "n1")
    await bound(cluster, "a", nvidia())
    await cluster.api.call("DELETE", path_of("pods", "default", "a"))
    await waiting(cluster, "b", nvidia())
    await cluster.delete_pods("a")
    await cluster.until_pod("b", "Bound")


async def test_a_raised_quota_wakes_a_pod_though_kube_scheduler_does_not_notice_it(cluster):
    await add_node(cluster, "n1")
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q", "namespace": "default"}}
    await cluster.create({**quota, "spec": {"hard": {"limits.nvidia.com/gpumem": "1"}}})
    assert "ResourceQuotaNotFit" in await waiting(cluster, "a", nvidia())
    await cluster.api.call("DELETE", path_of("resourcequotas", "default", "q"))
    await cluster.until_pod("a", "Bound")


async def test_the_least_gpu_is_evicted_and_their_room_is_held_for_the_preemptor(cluster):
    await add_node(cluster, "n1")
    for name, memory in ("large", 6000), ("small0", 2000), ("small1", 2000):
        await bound(cluster, name, nvidia(1, memory), priorityClassName="low")
    await waiting(cluster, "never", nvidia(1, 9000), priorityClassName="patient")
    await waiting(cluster, "urgent", nvidia(1, 4000), priorityClassName="high")
    await event_messages(cluster, "small0", "evicted to free its devices")
    assert await terminating(cluster) == ["small0", "small1"]

    await waiting(cluster, "rival", nvidia(1, 4000), priorityClassName="patient")
    await cluster.delete_pods("small0", "small1")
    await cluster.until_pod("urgent", "Bound")
    assert (await placed(cluster), await terminating(cluster)) == (["large", "urgent"], [])


async def test_nobody_is_evicted_while_a_disruption_budget_covers_one_of_the_set(cluster):
    await add_node(cluster, "n1")
    await bound(cluster, "guarded", nvidia(1, 5000), labels={"app": "guarded"})
    await bound(cluster, "free", nvidia(1, 5000))
    budget = {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "b", "namespace": "default"},
    }
    await cluster.create({**budget, "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}})
    await waiting(cluster, "whole", nvidia(), priorityClassName="high")
    await asyncio.sleep(2)
    assert await terminating(cluster) == []

    await cluster.api.call("DELETE", path_of("poddisruptionbudgets", "default", "b", group="/apis/policy/v1"))
    await event_messages(cluster, "whole", "once 2 pods of priority 0 or lower are evicted")
    assert await terminating(cluster) == ["free", "guarded"]


async def test_kube_scheduler_evicts_for_cpu_only_where_the_cards_would_fit_too(cluster):
    for node, card_holder in ("a-cards-taken", "high"), ("b-cards-free", None):
        await add_node(cluster, node)
        here = {"nodeSelector": {"kubernetes.io/hostname": node}}
        # kube-scheduler alone would choose the node with the less important victim.
        await bound(cluster, f"cpu-{node}", {"cpu": 64}, priorityClassName="" if card_holder else "low", **here)
        if card_holder:
            await bound(cluster, "cards", nvidia(), priorityClassName=card_holder, **here)
    await cluster.create(pod("urgent", {"cpu": 8, **nvidia()}, priorityClassName="high"))
    assert await cluster.until("a victim", lambda: terminating(cluster)) == ["cpu-b-cards-free"]


async def test_gangs_that_compete_run_whole_or_hold_nothing(cluster):
    for i in range(8):
        await add_node(cluster, f"n{i}", cards=4)
    for i in range(8):
        await asyncio.gather(
            *(cluster.create(pod(f"g{gang}-{i}", nvidia(), **member(f"g{gang}", 8))) for gang in range(8))
        )

    async def running_gangs():
        sizes = Counter(name.partition("-")[0] for name in await placed(cluster))
        return sizes if sizes.total() == 32 else None

    first = await cluster.until("four gangs", running_gangs)
    assert list(first.values()) == [8] * 4
    await cluster.delete_pods(*(f"{gang}-{i}" for gang in first for i in range(8)))
    assert list((await cluster.until("the other four", running_gangs)).values()) == [8] * 4


async def test_a_gang_that_cannot_start_lets_ordinary_pods_have_the_room(cluster):
    await add_vendor_node(cluster, as_manifest(nvidia_json("locked", 3)))
    assert "needs 2 more pods with devices, and only 1 exist" in await waiting(
        cluster, "a0", nvidia(), **member("a", 2)
    )
    await bound(cluster, "a1", nvidia(), **member("a", 2))
    await cluster.until_pod("a0", "Bound")
    await waiting(cluster, "b0", nvidia(), **member("b", 2))
    assert "only 1 of the 2 pods that gang default/b needs would fit" in await waiting(
        cluster, "b1", nvidia(), **member("b", 2)
    )
    await bound(cluster, "ordinary", nvidia())
    assert await placed(cluster) == ["a0", "a1", "ordinary"]


async def test_a_pod_group_that_is_installed_later_gives_the_gangs_size(cluster):
    await add_node(cluster, "n1", cards=2)
    await cluster.kubectl("apply", "-f", "-", stdin=json.dumps(POD_GROUPS))
    await cluster.kubectl("wait", "--for=condition=established", "crd/podgroups.scheduling.x-k8s.io")
    group = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup", "spec": {"minMember": 2}}
    await cluster.create({**group, "metadata": {"name": "g", "namespace": "default"}})
    await waiting(cluster, "g0", nvidia(), **member("g"))
    await bound(cluster, "g1", nvidia(), **member("g"))
    await cluster.until_pod("g0", "Bound")


async def test_a_gang_preempts_for_all_its_members_and_takes_a_whole_gang(cluster):
    await add_node(cluster, "n1", cards=3)
    await asyncio.gather(*(bound(cluster, f"low{i}", nvidia(), **member("low", 3)) for i in range(3)))
    for i in range(2):
        await waiting(cluster, f"high{i}", nvidia(), priorityClassName="high", **member("high", 2))
    await event_messages(cluster, "low2", "evicted")
    assert await terminating(cluster) == ["low0", "low1", "low2"]
    await cluster.delete_pods("low0", "low1", "low2")
    for i in range(2):
        await cluster.until_pod(f"high{i}", "Bound")


async def test_preferences_count_before_the_policy(cluster):
    await add_node(cluster, "a-tainted", taints=[{"key": "spot", "effect": "PreferNoSchedule"}])
    await add_node(cluster, "b-fuller")
    await add_node(cluster, "c-liked", labels={"zone": "east"})
    await bound(cluster, "barrier", nvidia(1, 1), nodeSelector={"zone": "east"})  # all three are in the ledger now
    await cluster.delete_pods("barrier")
    assert await bound(cluster, "first", nvidia(1, 3000)) == "b-fuller"
    term = {"weight": 100, "preference": {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["east"]}]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}
    assert await bound(cluster, "second", nvidia(1, 3000), affinity=affinity) == "c-liked"


async def test_kube_scheduler_does_not_look_for_victims_on_nodes_that_the_filter_refused(cluster):
    """It would fail, in other words each time, and each such change to the pod would have it try again at once."""
    for name in ("a", "b", "c"):
        await add_node(cluster, name)
        await bound(cluster, f"on-{name}", nvidia(1, memory=10000), priorityClassName="low")

    why = await waiting(cluster, "too-big", nvidia(1, memory=20000), priorityClassName="high")

    assert "3 1/1 CardInsufficientMemory" in why
    assert "Preemption is not helpful" in why


async def test_a_gang_that_must_run_apart_evicts_one_pod_on_each_node_and_starts(cluster):
    for node in "abc":
        await add_node(cluster, node, cards=2)
    for i in range(6):
        await bound(cluster, f"low{i}", nvidia())
    apart = requiring("podAntiAffinity", {"scheduling.x-k8s.io/pod-group": "apart"})
    for i in range(3):
        await cluster.create(pod(f"m{i}", nvidia(), priorityClassName="high", **member("apart", 3), **apart))

    async def three_are_terminating():
        return len(victims := await terminating(cluster)) >= 3 and victims

    await cluster.delete_pods(*await cluster.until("three evictions", three_are_terminating))
    nodes = {(await cluster.until_pod(f"m{i}", "Bound"))["spec"]["nodeName"] for i in range(3)}
    assert (len(nodes), len(await placed(cluster)), await terminating(cluster)) == (3, 6, [])


async def test_a_gang_on_one_rack_gets_the_rack_with_room_for_all_of_it(cluster):
    for node, rack, cards in ("a", "1", 2), ("b", "2", 2), ("c", "2", 1):
        await add_node(cluster, node, cards, labels={"rack": rack})
    together = requiring("podAffinity", {"scheduling.x-k8s.io/pod-group": "racked"}, "rack")
    for i in range(3):
        await cluster.create(pod(f"m{i}", nvidia(), **member("racked", 3), **together))
    nodes = [(await cluster.until_pod(f"m{i}", "Bound"))["spec"]["nodeName"] for i in range(3)]
    assert sorted(nodes) == ["b", "b", "c"]


async def test_replicas_that_ask_for_soft_spreading_are_spread_even_in_a_burst(cluster):
    for node in "abc":
        await add_node(cluster, node)
    spread = {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "ScheduleAnyway"}
    spread["labelSelector"] = {"matchLabels": {"app": "api"}}
    replicas = [
        pod(f"r{i}", nvidia(1, 100), labels={"app": "api"}, topologySpreadConstraints=[spread]) for i in range(9)
    ]
    await asyncio.gather(*map(cluster.create, replicas))
    nodes = [(await cluster.until_pod(f"r{i}", "Bound"))["spec"]["nodeName"] for i in range(9)]
    assert Counter(nodes) == {"a": 3, "b": 3, "c": 3}


async def test_kueues_label_exempts_a_pod_only_while_kueue_has_admitted_it(cluster):
    await add_node(cluster, "n1")
    admission = {"podSetAssignments": [{"count": 1, "resourceUsage": {"nvidia.com/gpu": "1"}}]}
    workload = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Workload", "status": {"admission": admission}}
    await cluster.kubectl("create", "-f-", stdin=json.dumps(workload | {"metadata": {"name": "w"}}))
    await bound(cluster, "queued", nvidia(), annotations={"kueue.x-k8s.io/workload": "w"})
    await waiting(cluster, "urgent", nvidia(), priorityClassName="high")
    await asyncio.sleep(2)
    assert await terminating(cluster) == []
    await cluster.kubectl("delete", "workload", "w")
    await event_messages(cluster, "queued", "evicted to free its devices")


async def test_a_gang_that_has_lost_a_member_for_good_is_ended_and_one_that_is_finishing_is_not(cluster):
    await add_node(cluster, "n1", cards=4)
    for gang in ("broken", "finishing"):
        for i in range(2):
            await cluster.create(pod(f"{gang}{i}", nvidia(), terminationGracePeriodSeconds=600, **member(gang, 2)))
        for i in range(2):
            await cluster.until_pod(f"{gang}{i}", "Bound")
    for name, phase in ("finishing0", "Succeeded"), ("broken0", "Failed"):
        await cluster.api.call("PATCH", f"{path_of('pods', 'default', name)}/status", {"status": {"phase": phase}})
    await event_messages(cluster, "broken1", "needs 2 pods, and has had only 1", "evicted, as")
    await asyncio.sleep(1)
    assert await terminating(cluster) == ["broken1"]


async def test_a_freed_card_goes_to_the_team_that_holds_least_and_not_to_the_older_sweep(cluster):
    await add_node(cluster, "n1", cards=2)
    await cluster.add_namespace("notebooks")
    for i in range(2):
        await bound(cluster, f"running{i}", nvidia())
    for i in range(6):
        await waiting(cluster, f"sweep{i}", nvidia())
    await cluster.create(pod("notebook", nvidia(), namespace="notebooks"))
    await cluster.until_pod("notebook", "Unschedulable", namespace="notebooks")
    await cluster.delete_pods("running0")
    await cluster.until_pod("notebook", "Bound", namespace="notebooks")
    await cluster.api.call("DELETE", path_of("pods", "notebooks"))


async def test_a_card_is_held_for_a_large_pod_while_small_jobs_end_and_explain_says_so(cluster, hami):
    await add_node(cluster, "n1")
    for i in range(2):
        await bound(cluster, f"job{i}", nvidia(1, 4000), restartPolicy="Never")
    await waiting(cluster, "large", nvidia(1, 9000), priorityClassName="patient")

    async def explained(name):
        return " ".join((await explanation(hami, name)).notes)

    async def is_held():
        return "1 card is held for it on n1" in await explained("large")

    await cluster.until("a hold", is_held)
    assert "CardHeld" in await waiting(cluster, "small", nvidia(1, 2000))
    assert "number 2 of 2 in line" in await explained("small")
    await cluster.delete_pods("job0", "job1")
    await cluster.until_pod("large", "Bound")


async def test_a_deleted_pod_that_a_finalizer_keeps_evicts_nobody(cluster, hami):
    await add_node(cluster, "n1")
    await bound(cluster, "equal", nvidia(), priorityClassName="high")
    await waiting(cluster, "deleted", nvidia(), priorityClassName="high")
    path = path_of("pods", "default", "deleted")
    await cluster.api.call("PATCH", path, {"metadata": {"finalizers": ["example.com/keep"]}})
    await cluster.delete_pods("deleted", "equal")
    await bound(cluster, "unimportant", nvidia())
    await asyncio.sleep(2)  # This is time enough for a search for victims.
    assert await terminating(cluster) == ["deleted"]
    assert "will never be placed" in (await explanation(hami, "deleted")).summary
    await cluster.api.call("PATCH", path, {"metadata": {"finalizers": None}})
