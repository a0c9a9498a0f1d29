import json

import pytest
from msgspec.structs import replace

from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.vendors.registry import Vendors
from tests.support.backends import CONFIG
from tests.support.builders import gpu, nvidia_node, quota, sidecar
from tests.support.fake_cluster import FakeCluster

GRANT = "hami.io/vgpu-devices-allocated"
NUMA_BIND = {"nvidia.com/numa-bind": "true"}


def policy(cards=None, nodes=None):
    return {"hami.io/gpu-scheduler-policy": cards or "", "hami.io/node-scheduler-policy": nodes or ""}


def configured(**fields):
    return Vendors(replace(CONFIG, nvidia=replace(CONFIG.nvidia, **fields)))


@pytest.mark.parametrize(
    ("config", "limits", "share"),
    [
        ({}, gpu(), "40960,100"),
        ({}, gpu(None, memory=3000), "3000,0"),
        ({}, gpu(cores=30), "40960,30"),
        ({}, gpu(memory=0), "40960,0"),
        ({}, gpu(percent=25, cores=30), "10240,30"),
        ({}, gpu(memory="3k", percent=25), "3000,0"),
        ({"memory_factor": 1024}, gpu(memory=4), "4096,0"),
        ({"default_memory": 2000, "memory_factor": 4}, gpu(cores=5), "2000,5"),
        ({"default_cores": 20}, gpu(memory=1), "1,20"),
    ],
)
def test_what_a_request_is_granted(config, limits, share):
    bound = FakeCluster(nvidia_node(), vendors=configured(**config)).run(limits)
    assert bound.metadata.annotations[GRANT] == f"n1-0,NVIDIA,{share}:;"


def test_a_grant_has_every_annotation_that_hamis_plugin_needs():
    bound = FakeCluster(nvidia_node(cards=2)).run(gpu(2, 3000, 30), {}, init=[{}])
    slots = ";n1-1,NVIDIA,3000,30:n1-0,NVIDIA,3000,30:;;"
    assert bound.metadata.annotations == {
        GRANT: slots,
        "hami.io/vgpu-devices-to-allocate": slots,
        "hami.io/vgpu-node": "n1",
        "hami.io/vgpu-time": "1700000000",
        "hami.io/bind-time": "1700000000",
        "hami.io/bind-phase": "allocating",
    }


def test_a_refusal_counts_each_card_under_its_first_failing_check():
    cluster = FakeCluster(
        nvidia_node(cards=[{}, {"health": False, "type": "NVIDIA T4"}, {"devmem": 100}, {"devmem": 100}])
    )
    assert cluster.why(gpu(2, 3000), annotations={"nvidia.com/nouse-gputype": "T4"}) == (
        "1/4 AllocatedCardsInsufficientRequest, 1/4 CardNotHealth, 2/4 CardInsufficientMemory"
    )
    assert cluster.why(gpu(5)) == "NodeInsufficientDevice"
    assert cluster.why(gpu(), nodes=["elsewhere"]) == "node unregistered"


@pytest.mark.parametrize(
    ("words", "index"),
    [("binpack", 0), ("spread", 3), ("mutex", 3), ("numa", 3), ("numa,binpack", 2), ("binpack,numa", 0), ("Typo", 3)],
)
def test_card_policies_and_chains(words, index):
    cluster = FakeCluster(nvidia_node(cards=[{}, {}, {"numa": 1}, {"numa": 1}]))
    cluster.hold("n1-0", 20480, 60)
    cluster.hold("n1-2", 1000, 10)
    assert cluster.cards(gpu(1, 4096, 20), annotations=policy(words)) == [index]


@pytest.mark.parametrize(("weights", "index"), [("slot=0,core=1,memory=0", 1), (" memory=3, slot=0,core=0", 0)])
def test_weights_decide_what_counts_as_full(weights, index):
    cluster = FakeCluster(nvidia_node(cards=2))
    cluster.hold("n1-0", 30000, 10)
    cluster.hold("n1-1", 1000, 60)
    assert cluster.cards(gpu(1, 1, 1), annotations=policy("binpack") | {"hami.io/device-scoring-weights": weights}) == [
        index
    ]


@pytest.mark.parametrize(
    "weights",
    ["slot=1,core=1", "slot=0,core=0,memory=0", "slot=1,core=-1,memory=1", "slot=1,slot=1,core=1,memory=1", ""],
)
def test_bad_weights_are_invalid(weights):
    with pytest.raises(ErrInvalidDeviceRequest, match="device-scoring-weights"):
        FakeCluster(nvidia_node()).run(gpu(), annotations={"hami.io/device-scoring-weights": weights})


def test_the_card_score_includes_the_request_so_binpack_prefers_the_smaller_of_two_idle_cards():
    cluster = FakeCluster(nvidia_node(cards=[{"devmem": 16384}, {"devmem": 81920}]))
    assert cluster.cards(gpu(1, 8000), annotations=policy("binpack")) == [0]


def test_equal_cards_go_by_highest_index_then_listed_last_afresh_for_each_container():
    cards = [{"index": 1}, {"index": 5}, {"index": 5}, {"index": 0}]
    assert FakeCluster(nvidia_node(cards=cards)).cards(*[gpu(1, 1)] * 5) == [2, 1, 0, 3, 2]


def test_node_policies_with_ties_going_to_the_lowest_name():
    cluster = FakeCluster(*(nvidia_node(name, cards=2) for name in ("c", "b", "a")))
    cluster.hold("b-0", 20480, 60)
    cluster.hold("b-0", 0, 0)
    assert cluster.ledger.fullness[cluster.ledger.nodes["b"].row] == 6.5
    assert cluster.run(gpu(1, 1), annotations=policy(nodes="spread"), nodes=["c", "b", "a"]).spec.node_name == "a"
    assert cluster.run(gpu(1, 1)).spec.node_name == "b"
    assert cluster.run(gpu(1, 1), nodes=["c"]).spec.node_name == "c"


def test_numa_binding_keeps_a_containers_cards_together_and_counts_those_it_drops():
    cluster = FakeCluster(nvidia_node(cards=[{}, {}, {"numa": 1}, {"numa": 1}, {"numa": 1, "health": False}]))
    assert cluster.why(gpu(3, 1), annotations=NUMA_BIND) == (
        "1/5 CardNotHealth, 2/5 AllocatedCardsInsufficientRequest, 2/5 NumaNotFit"
    )
    cluster.hold("n1-3", 40960)
    assert cluster.cards(gpu(2, 1), annotations=NUMA_BIND) == [1, 0]


def test_selectors_that_are_blank_constrain_nothing_and_modes_select_by_name():
    cluster = FakeCluster(nvidia_node(cards=[{}, {"mode": "mps"}]))
    assert cluster.cards(
        gpu(1, 1), annotations={"nvidia.com/use-gpuuuid": " ", "nvidia.com/vgpu-mode": "hami-core,mig"}
    ) == [0]
    assert cluster.why(gpu(), annotations={"nvidia.com/vgpu-mode": "mig"}) == "2/2 CardTypeMismatch"


def test_a_whole_cards_worth_of_cores_is_exclusive_also_where_cores_are_oversold():
    cluster = FakeCluster(nvidia_node(devcore=200))
    alone = cluster.run(gpu(1, 1, 100))
    assert {cluster.why(gpu(1, 1, cores)) for cores in (0, 50, 100)} == {"1/1 ExclusiveDeviceAllocateConflict"}
    cluster.end(alone)
    assert cluster.cards(gpu(1, 1, 50), gpu(1, 1, 50), gpu(1, 1, 50)) == [0, 0, 0]


def test_app_containers_see_each_other_but_init_containers_run_alone():
    cluster = FakeCluster(nvidia_node(memory=10000))
    assert cluster.why(gpu(1, 6000), gpu(1, 6000)) == "1/1 CardInsufficientMemory"
    cluster.run(gpu(1, 4000), gpu(1, 3000), init=[gpu(1, 9000), gpu(1, 8000)])
    assert cluster.used("n1-0") == (2, 9000, 0)


def test_a_sidecar_runs_beside_everything_even_an_init_container_listed_before_it():
    cluster = FakeCluster(nvidia_node(memory=10000))
    assert cluster.why({}, init=[gpu(1, 7000), sidecar(gpu(1, 4000))]) == "1/1 CardInsufficientMemory"
    cluster.run(gpu(1, 4000), init=[sidecar(gpu(1, 4000))])
    assert cluster.why(gpu(1, 4000)) == "1/1 CardInsufficientMemory"


def test_a_node_with_chunks_rounds_shares_up_to_at_most_the_card():
    cluster = FakeCluster(nvidia_node(cards=3, memory=10000, custominfo={"memoryFactor": 4096}))
    shares = [cluster.run(gpu(1, memory)).metadata.annotations[GRANT].split(",")[2] for memory in (1, 4097, 9000)]
    assert shares == ["4096", "8192", "10000"]
    assert FakeCluster(nvidia_node(memory=10000, custominfo={"memoryFactor": 4096})).why(gpu(1, 10001))


def test_a_quota_counts_whole_chunks():
    cluster = FakeCluster(nvidia_node(custominfo={"memoryFactor": 4096}), quotas=[quota({"nvidia.com/gpumem": 8000})])
    cluster.run(gpu(1, 1))
    assert cluster.why(gpu(1, 1)) == "1/1 ResourceQuotaNotFit"


def linked_node(scores, cards):
    links = [
        {"uuid": f"n1-{a}", "score": {f"n1-{b}": scores.get((min(a, b), max(a, b)), 0) for b in range(len(cards))}}
        for a in range(len(cards))
    ]
    return nvidia_node(cards=cards, annotations={"hami.io/node-nvidia-score": json.dumps(links)})


def linked(scores, cards, **more):
    return FakeCluster(linked_node(scores, cards), **more)


LINKS = {(0, 1): 1230, (0, 2): 20, (0, 3): 10, (1, 2): 20, (1, 3): 10, (2, 3): 430}


@pytest.mark.parametrize(("count", "indexes"), [(1, [3]), (2, [0, 1]), (3, [0, 1, 2])])
def test_topology_takes_the_best_linked_cards_or_the_one_worst_linked(count, indexes):
    assert sorted(linked(LINKS, [{}] * 4).cards(gpu(count, 1), annotations=policy("topology-aware"))) == indexes


@pytest.mark.parametrize("words", ["topology-aware", "binpack,topology-aware"])
def test_topology_alone_or_in_a_list_charges_a_quota_only_for_the_chosen_cards(words):
    cluster = linked(LINKS, [{}] * 4, quotas=[quota({"nvidia.com/gpumem": 2000})])
    assert sorted(cluster.cards(gpu(2, 1000), annotations=policy(words))) == [0, 1]


def test_a_change_of_link_scores_alone_counts_at_once():
    cluster = linked(LINKS, [{}] * 4)
    for pair in (0, 1), (1, 2), (0, 3):
        cluster.ledger.put_node(linked_node({pair: 1000}, [{}] * 4))
        bound = cluster.run(gpu(2, 1), annotations=policy("topology-aware"))
        assert sorted(cluster.indexes(bound)) == list(pair)
        cluster.end(bound)


def test_topology_with_numa_binding_compares_all_numa_nodes():
    cluster = linked(LINKS | {(1, 2): 9000}, [{"numa": 1}, {"numa": 1}, {}, {}])
    assert sorted(cluster.cards(gpu(2, 1), annotations=policy("topology-aware") | NUMA_BIND)) == [0, 1]


@pytest.mark.parametrize("cards", [16, 32])
def test_topology_finds_the_linked_group_among_many_cards(cards):
    group = range(1, 16, 2)
    cluster = linked({(a, b): 1800 for a in group for b in group}, [{}] * cards)
    assert sorted(cluster.cards(gpu(8, 1), annotations=policy("topology-aware"))) == list(group)


def test_corrupt_link_scores_cost_only_the_preference():
    cluster = FakeCluster(nvidia_node(cards=2, annotations={"hami.io/node-nvidia-score": "{"}))
    assert cluster.cards(gpu(2, 1), annotations=policy("topology-aware")) == [1, 0]
