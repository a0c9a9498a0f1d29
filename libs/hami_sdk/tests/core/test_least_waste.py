import random

import pytest

from hami_sdk.admission.admit import admit
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.engine.placement import Placer
from hami_sdk.engine.score.least_waste.workload import WorkloadStats
from hami_sdk.engine.steering import steer
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.pod_keys import CARD_POLICY, NODE_POLICY
from hami_sdk.model.policy import DefaultPolicy
from tests.support.backends import BACKENDS
from tests.support.builders import as_node, gpu, node_json, nvidia_json, pod
from tests.support.fake_cluster import FakeCluster

LEAST_WASTE = DefaultPolicy("least-waste")


class Watched(FakeCluster):
    """A cluster with workload statistics, and least-waste as the flag."""

    def __init__(self, *nodes, policy=LEAST_WASTE):
        super().__init__()
        self.policy, self.workload = policy, WorkloadStats(self.ledger, self.vendors)
        self.placer = Placer(self.ledger, self.workload)
        for node in nodes:
            self.add(node)

    def add(self, manifest):
        node = as_node(manifest)
        node.status.allocatable = {"cpu": 64, "memory": "512Gi", "pods": 110} | node.status.allocatable
        self.ledger.put_node(node)

    def read(self, new, webhook):
        admit(PodEdit(new), self.vendors, AdmissionConfig())
        self.workload.expect(new.metadata.uid, pod_request := self.vendors.read_pod_request(new, self.policy))
        return pod_request

    def observe(self, bound):
        super().observe(bound)
        self.workload.observe(bound)

    def end(self, bound):
        super().end(bound)
        self.workload.forget(bound.metadata.uid)

    def has_seen(self, limits, times=10, **fields):
        for _ in range(times):
            self.start_cycle(pod(limits, **fields))

    def node_for(self, *containers, **fields):
        return self.run(*containers, **fields).spec.node_name

    def steer(self, new):
        demand = self.vendors.read_pod_request(new, self.policy)
        return steer(
            self.placer, new.metadata.uid, demand, sorted(self.ledger.nodes), self.vendors.read_constraints(new)
        )


def host(name, cards, cpu=64, memory=10000, **fields):
    node = nvidia_json(name, cards, memory, **fields)
    node["status"]["allocatable"]["cpu"] = str(cpu)
    return node


def with_gaps(**fields):
    """Card 0 has 5000 MiB free and card 1 has 7000, and most pods ask for 5000."""
    cluster = Watched(host("n1", 2), **fields)
    cluster.hold("n1-0", 5000), cluster.hold("n1-1", 3000)
    cluster.has_seen(gpu(1, 5000), 40, annotations={CARD_POLICY: "least-waste"})
    return cluster


def test_it_leaves_gaps_that_the_usual_pods_fit():
    assert with_gaps().cards(gpu(1, 2000)) == [1]
    assert with_gaps().cards(gpu(1, 2000), annotations={CARD_POLICY: "binpack"}) == [0]


@pytest.mark.parametrize(
    ("flags", "annotations"),
    [
        (DefaultPolicy("binpack", "least-waste"), {}),
        (DefaultPolicy("binpack", "binpack"), {NODE_POLICY: "least-waste"}),
        (DefaultPolicy("binpack", "binpack"), {CARD_POLICY: "least-waste"}),
    ],
)
def test_either_flag_or_either_annotation_chooses_it_for_cards(flags, annotations):
    assert with_gaps(policy=flags).cards(gpu(1, 2000), annotations=annotations) == [1]


def test_mutex_in_the_card_flag_still_holds():
    assert "ExclusiveDeviceAllocateConflict" in with_gaps(policy=DefaultPolicy("least-waste", "mutex")).why(gpu(1, 10))


def test_cores_count_as_well_as_memory():
    cluster = Watched(host("n1", 2))
    cluster.hold("n1-0", 1000, 50), cluster.hold("n1-1", 1000, 30)
    cluster.has_seen(gpu(1, 500, 50), 40)
    assert cluster.cards(gpu(1, 500, 20)) == [1]


def test_a_small_pod_does_not_take_the_last_slot_of_an_almost_empty_card():
    cluster = Watched(host("n1", 2, count=3))
    cluster.hold("n1-0", 1100), cluster.hold("n1-0", 1100), cluster.hold("n1-1", 2000)
    cluster.has_seen(gpu(1, 7000), 40)
    assert cluster.cards(gpu(1, 500)) == [1]


def test_a_pod_that_would_starve_a_nodes_other_cards_of_cpu_goes_elsewhere():
    cluster = Watched(host("a-lean", 4, cpu=32), host("b-rich", 4, cpu=96))
    cluster.has_seen(gpu(1) | {"cpu": 8})
    cluster.has_seen(gpu(1, 10**6), 1), cluster.has_seen(gpu(1000), 1)  # which fit nowhere, and must sway nothing
    assert cluster.node_for(gpu(1) | {"cpu": 30}) == "b-rich"
    assert cluster.node_for(gpu(1) | {"cpu": 1}) == "a-lean"


def test_other_schedulers_pods_count_against_a_host():
    cluster = Watched(host("a", 4), host("b", 4))
    cluster.has_seen(gpu(1) | {"cpu": 8})
    cluster.observe(pod({"cpu": 30}, nodeName="a", schedulerName="other"))
    assert cluster.node_for(gpu(1) | {"cpu": 30}) == "b"


@pytest.mark.parametrize("scarce", ["a", "b"])
def test_a_pod_that_takes_any_model_spares_the_one_that_others_need(scarce):
    cluster = Watched(host("a", 4, type="model-a"), host("b", 4, type="model-b"))
    cluster.has_seen(gpu(1), annotations={"nvidia.com/use-gputype": f"model-{scarce}"})
    assert cluster.node_for(gpu(1)) != scarce


@pytest.mark.parametrize("scarce", ["A100", "H100"])
@pytest.mark.parametrize("pods_between_calls", [1, 5, 12, 100])
def test_prices_follow_a_new_demand_however_many_pods_come_between_two_calls(scarce, pods_between_calls):
    cluster = Watched(host("A100", 4, type="A100"), host("H100", 4, type="H100"))
    cluster.has_seen(gpu(1, 10000), 160)
    for _ in range(100 // pods_between_calls):
        for _ in range(pods_between_calls):
            cluster.read(pod(gpu(1, 10000), annotations={"nvidia.com/use-gputype": scarce}), webhook=True)
        cluster.workload.value_models()
    assert cluster.node_for(gpu(1, 10000)) != scarce


def test_a_small_slice_spares_the_only_cards_that_large_ones_fit():
    cluster = Watched(host("a-large", 2, memory=80000), host("b-small", 2, memory=16000))
    cluster.has_seen(gpu(1, 40000))
    assert cluster.node_for(gpu(1, 8000)) == "b-small"


def test_single_cards_leave_whole_nodes_to_pods_that_need_them():
    cluster = Watched(*(host(name, 4) for name in "abc"))
    cluster.run(gpu(1), nodes=["c"])
    assert [cluster.node_for(gpu(1)) for _ in range(3)] == ["c"] * 3


def test_where_pods_come_and_go_a_nearly_idle_node_is_left_to_drain_for_large_pods():
    cluster = Watched(host("a-draining", 8), host("b-busy", 8))
    cluster.run(gpu(1), nodes=["a-draining"]), cluster.run(gpu(5), nodes=["b-busy"])
    cluster.has_seen(gpu(8), 3)
    for _ in range(30):
        cluster.end(cluster.run(gpu(1), nodes=["b-busy"]))
    assert cluster.node_for(gpu(1)) == "b-busy"


def test_the_second_container_is_weighed_on_what_the_first_leaves():
    cluster = Watched(host("a", 2), host("b", 2))
    cluster.hold("a-0", 6000), cluster.hold("b-0", 6000), cluster.hold("b-1", 6000)
    cluster.has_seen(gpu(1), 40)
    assert cluster.node_for(gpu(1, 4000), gpu(1, 4000)) == "b"


def test_containers_that_fit_only_in_another_order_of_cards_are_placed():
    cluster = with_gaps()
    assert cluster.cards(gpu(1, 2000), gpu(1, 7000)) == [0, 1]


def test_a_pod_without_devices_is_steered_to_spare_cpu_or_to_nodes_without_cards():
    cluster = Watched(host("a-lean", 4, cpu=64), host("b-rich", 1, cpu=48))
    assert cluster.steer(pod({"cpu": 36})) == ["a-lean", "b-rich"], "nothing is known yet"
    cluster.has_seen(gpu(1) | {"cpu": 12})
    assert cluster.steer(first := pod({"cpu": 30})) == ["b-rich"]
    assert cluster.steer(first) == ["b-rich"], "a second call does not count it twice"
    assert cluster.steer(pod({"cpu": 15})) == ["a-lean"], "the first counts before it is bound"
    cluster.add(node_json("plain-1", {})), cluster.add(node_json("plain-2", {}))
    assert cluster.steer(pod({"cpu": 1})) == ["plain-1", "plain-2"]


def test_stranded_room_is_what_the_mix_cannot_reach():
    cluster = Watched(host("n1", 2, cpu=8))
    assert cluster.workload.stranded() == {"NVIDIA": 0}
    cluster.run(gpu(1, 7000) | {"cpu": 2})
    assert cluster.workload.stranded() == {"NVIDIA": pytest.approx(0.3)}
    cluster.observe(hog := pod({"cpu": 5}, nodeName="n1"))
    assert cluster.workload.stranded() == {"NVIDIA": pytest.approx(1.3)}
    cluster.end(hog)
    cluster.has_seen(gpu(1, 1000), 7)
    assert cluster.workload.stranded() == {"NVIDIA": pytest.approx(0.15)}


def test_room_on_a_cordoned_node_is_not_free_and_so_not_stranded():
    cluster = Watched(node := host("n1", 2, cpu=8))
    cluster.run(gpu(1, 7000) | {"cpu": 2})
    cluster.add(node | {"spec": {"unschedulable": True}})
    assert cluster.workload.stranded() == {"NVIDIA": 0}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("word", BACKENDS)
def test_for_every_vendor_it_places_whatever_binpack_or_spread_could(word):
    backend, rng = BACKENDS[word], random.Random(word)
    cluster, running, placed = Watched(node_json("plain", {}), backend.node("n0", 8)), [], 0
    for step in range(70):
        if step % 15 == 14:
            cluster.add(backend.node(f"n{step % 4}", rng.choice([2, 4, 8])))
        if step == 40:
            cluster.ledger.drop_node("n0")
        if running and rng.random() < 0.3:
            cluster.end(running.pop(rng.randrange(len(running))))
        containers = [backend.random_limits(rng) | {"cpu": rng.randrange(9)} for _ in range(rng.choice([1, 1, 2]))]
        annotations = rng.choice(backend.annotations)
        if containers[0].keys() == {"cpu"}:
            continue
        try:
            others = [annotations | {NODE_POLICY: "binpack", CARD_POLICY: order} for order in ("binpack", "spread")]
            fits = any(cluster.start_cycle(pod(*containers, annotations=each)).best() for each in others)
        except ErrInvalidDeviceRequest:
            continue
        new = cluster.schedule(pod(*containers, annotations=annotations))
        assert new.spec.node_name or not fits, containers
        running.append(new)
        placed += bool(new.spec.node_name)
        assert all(0 <= cards <= 32 for cards in cluster.workload.stranded().values())
    assert placed >= 3


def test_somebodys_absurd_quantities_stop_nobody_else():
    cluster = Watched(host("n1", 2))
    cluster.observe(pod({"cpu": "1e10000"}, nodeName="n1")), cluster.observe(pod({"memory": "1e900"}, nodeName="n1"))
    assert cluster.node_for(gpu(1) | {"memory": "1Gi"}) == "n1"


def test_once_every_pod_has_gone_nothing_of_them_is_kept():
    cluster = Watched(host("n1", 2))
    pods = [cluster.schedule(pod(gpu(1, 6000) | {"cpu": 3})) for _ in range(4)]
    assert len(cluster.workload.distribution) == 4
    for each in pods:
        cluster.end(each)
    assert cluster.workload.distribution.shapes("NVIDIA") == []
    assert (cluster.ledger.hosts.free == cluster.ledger.hosts.allocatable).all()
