import itertools
import random

import msgspec
import pytest

from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.model.steps import finish
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.victims.planner import VictimPlanner
from hami_sdk.scheduling.victims.running_pods import DisruptionBudget, Exemptions, RunningPod, RunningPods
from tests.support.backends import BACKENDS
from tests.support.builders import A100_MIG, gpu, nvidia_node, pod, quota
from tests.support.fake_cluster import FakeCluster

NOW = 1_800_000_000
EXEMPTIONS = Exemptions("hami-scheduler", ["kube-system"], ["precious"])


class Cluster(FakeCluster):
    def __init__(self, *nodes, **more):
        super().__init__(*nodes, **more)
        self.running_pods, self.pods = RunningPods(self.ledger), {}
        self.planner = VictimPlanner(self.running_pods)

    def track(self, bound):
        if bound.spec.node_name:
            self.pods[bound.metadata.name] = bound
            self.running_pods.put(RunningPod.of(bound, EXEMPTIONS))

    def add_running(self, name, card, memory, priority=0, **fields):
        self.track(
            self.hold(card, memory, name=name, priority=priority, **{"schedulerName": "hami-scheduler", **fields})
        )

    def gpu_held(self, pods):
        cards = [card for node in self.ledger.nodes.values() for pool in node.cards.values() for card in pool]
        usages = [(card, card.usage_by_owner.get(each.metadata.uid)) for card in cards for each in pods]
        return round(sum(card.part_held(usage) for card, usage in usages if usage), 6)

    def cost(self, victims):
        return max(victim.spec.priority for victim in victims), self.gpu_held(victims), len(victims)

    def budget(self, allowed, **labels):
        stored = {
            "metadata": {"name": "b"},
            "spec": {"selector": {"matchLabels": labels}},
            "status": {"disruptionsAllowed": allowed},
        }
        self.running_pods.budgets["default"] = {"b": msgspec.convert(stored, DisruptionBudget)}

    def victims(self, *pods, priority=10):
        """Their names; None if no eviction would help. Planning must leave the ledger as it was."""
        pending_pods = [
            PendingPod(
                p.metadata.uid,
                p.metadata.name,
                self.vendors.read_pod_request(p),
                list(self.ledger.nodes),
                self.vendors.read_constraints(p),
            )
            for p in pods
        ]
        before = dict(self.ledger.charges), repr(self.ledger.quotas.used)
        with Draft(self.ledger) as draft:
            plan = finish(self.planner.plan(draft, pending_pods, len(pods), priority, NOW))
        assert (self.ledger.charges, repr(self.ledger.quotas.used)) == before
        return plan and sorted(victim.name for victim in plan.victims)


def in_gang(name):
    return {"scheduling.x-k8s.io/pod-group": name}


def test_the_lowest_priority_goes_first_and_then_the_fewest():
    cluster = Cluster(nvidia_node(cards=3, memory=10000))
    cluster.add_running("important", "n1-0", 10000, priority=5)
    for i in range(3):
        cluster.add_running(f"crowd{i}", "n1-1", 3000, priority=1)
    cluster.add_running("large", "n1-2", 5000, priority=1)
    cluster.add_running("medium", "n1-2", 3000, priority=0)
    cluster.add_running("small", "n1-2", 1000, priority=0)
    assert cluster.victims(pod(gpu(1, 4000))) == ["medium"]
    assert cluster.victims(pod(gpu(1, 9000))) == ["large", "medium"]
    assert cluster.victims(pod(gpu(1, 9000)), priority=1) is None


@pytest.mark.parametrize(
    "fields",
    [
        {"priority": 10},
        {"schedulerName": "volcano"},
        {"namespace": "kube-system"},
        {"priorityClassName": "precious"},
    ],
)
def test_some_pods_are_spared(fields):
    cluster = Cluster(nvidia_node())
    cluster.add_running("spared", "n1-0", 40960, **fields)
    assert cluster.victims(pod(gpu())) is None


def test_a_gang_member_costs_its_whole_gang():
    cluster = Cluster(nvidia_node(), nvidia_node("n2"), nvidia_node("n3", memory=100))
    for name, card in ("g0", "n1-0"), ("g1", "n3-0"), ("g2", "n3-0"):
        cluster.add_running(name, card, 10, labels=in_gang("g"))
    cluster.add_running("a", "n2-0", 10)
    cluster.add_running("b", "n2-0", 10)
    assert cluster.victims(pod(gpu(1, 40960))) == ["a", "b"]
    assert cluster.victims(pod(gpu(1, 40960)), pod(gpu(1, 40960))) == ["a", "b", "g0", "g1", "g2"]
    cluster.add_running("g3", "n3-0", 10, priority=99, labels=in_gang("g"))
    assert cluster.victims(pod(gpu(1, 40960)), pod(gpu(1, 40960))) is None


def test_a_disruption_budget_limits_the_whole_set():
    cluster = Cluster(nvidia_node(memory=9000))
    for name, memory in ("web0", 3000), ("web1", 3000), ("batch0", 1500), ("batch1", 1500):
        cluster.add_running(name, "n1-0", memory, labels={"app": name[:-1]})
    assert cluster.victims(pod(gpu(1, 6000))) == ["web0", "web1"]
    cluster.budget(1, app="web")
    assert cluster.victims(pod(gpu(1, 6000))) in (["batch0", "batch1", "web0"], ["batch0", "batch1", "web1"])
    cluster.budget(0, app="web")
    assert cluster.victims(pod(gpu(1, 6000))) is None


def test_nobody_is_evicted_for_a_pod_that_its_quota_would_still_stop():
    cluster = Cluster(nvidia_node(memory=10000), quotas=[quota({"nvidia.com/gpumem": 7000})])
    cluster.add_running("stranger", "n1-0", 5000, namespace="other")
    cluster.add_running("neighbour", "n1-0", 2000)
    assert cluster.victims(pod(gpu(1, 6000))) == ["neighbour", "stranger"]
    assert cluster.victims(pod(gpu(1, 8000))) is None


@pytest.mark.parametrize(("deadline", "victims"), [("2027-01-15T08:00:20Z", []), ("2027-01-15T07:00:00Z", ["low"])])
def test_a_terminating_pod_is_waited_for_unless_it_is_stuck(deadline, victims):
    cluster = Cluster(nvidia_node(cards=2))
    cluster.add_running("low", "n1-0", 40960)
    cluster.add_running("leaving", "n1-1", 40960, priority=99)
    cluster.pods["leaving"].metadata.deletion_timestamp = deadline
    cluster.track(cluster.pods["leaving"])
    assert cluster.victims(pod(gpu())) == victims


def brute_force(cluster, new, priority):
    """(highest priority, GPU, number) of the cheapest victims, by evicting every set from the ledger and placing."""
    costs = []
    for node in cluster.ledger.nodes:
        evictable = [p for p in cluster.pods.values() if p.spec.node_name == node and p.spec.priority < priority]
        for size in range(1, len(evictable) + 1):
            for victims in itertools.combinations(evictable, size):
                cost = cluster.cost(victims)
                for victim in victims:
                    cluster.end(victim)
                if cluster.place(new, [node]):
                    costs.append(cost)
                for victim in victims:
                    cluster.observe(victim)
    return min(costs, default=None)


@pytest.mark.parametrize("kind", ["NVIDIA", "MIG", "AMD", "AWSNeuron", "kunlun", "Ascend910B3", "Enflame"])
def test_victims_are_as_cheap_as_brute_force_finds_on_small_random_nodes(kind):
    backend, compared = BACKENDS["NVIDIA" if kind == "MIG" else kind], 0
    for seed in range(25 if kind == "NVIDIA" else 8):
        rng = random.Random(f"{kind}{seed}")
        nodes = [
            nvidia_node(n, **A100_MIG) if kind == "MIG" else backend.node(n, rng.choice([2, 4])) for n in ("a", "b")
        ]
        cluster = Cluster(*nodes)

        def valid_pod(rng=rng, **fields):
            limits = (
                backend.random_limits(rng)
                if not kind.startswith("Ascend")
                else backend.limits(*rng.choice([(1, 9000), (1, 20000), (2, None)]))
            )
            return pod(limits or backend.limits(), **fields)

        for node in "ab" * 6:
            cluster.track(cluster.schedule(valid_pod(priority=rng.randrange(3)), [node]))
        for new in (valid_pod() for _ in range(4)):
            if cluster.start_cycle(new).best() is None:
                victims = cluster.victims(new, priority=(priority := rng.choice([2, 3])))
                cost = victims and cluster.cost([cluster.pods[name] for name in victims])
                assert cost == brute_force(cluster, new, priority)
                compared += cost is not None
    assert compared >= 3


def test_the_one_cheap_victim_is_found_among_hundreds_of_nodes_with_small_pods_beside_a_large_job():
    names = [f"n{i}" for i in range(400)]
    cluster = Cluster(*(nvidia_node(name, cards=2, memory=10000) for name in names))
    for name in names[:-1]:
        cluster.track(cluster.run(gpu(2, 9000), name=f"{name}-job", nodes=[name]))
        for card in range(2):
            cluster.add_running(f"{name}-small{card}", f"{name}-{card}", 500)
    cluster.add_running("cheapest", "n399-0", 9000)
    cluster.add_running("dearer", "n399-1", 10000)
    assert cluster.victims(pod(gpu(1, 2000))) == ["cheapest"]
