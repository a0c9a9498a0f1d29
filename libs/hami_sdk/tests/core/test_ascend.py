import json

import pytest
from msgspec.structs import replace

from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.vendors.registry import Vendors
from tests.support.backends import BACKENDS, CONFIG
from tests.support.builders import inventory, node_json, pod
from tests.support.fake_cluster import FakeCluster

SOFT = {"huawei.com/vnpu-mode": "hami-core"}
npu = BACKENDS["Ascend910B3"].limits


def ascend_node(cards=1, budget=100, word="Ascend910B3", name="n1", soft="true", **more):
    records = inventory(name, cards, count=8, devmem=65536, devcore=budget, type=word)
    annotations = {f"hami.io/node-register-{word}": json.dumps(records), "hami-vnpu-core": soft, **more}
    return node_json(name, {f"huawei.com/{word}": 8}, annotations)


def configured(word, **fields):
    chips = tuple(replace(chip, **fields) for chip in CONFIG.vnpus.configs if chip.common_word == word)
    return Vendors(replace(CONFIG, vnpus=replace(CONFIG.vnpus, configs=chips)), ascend=True)


@pytest.mark.parametrize(
    ("written", "entry"),
    [
        (0, {"temp": "vir01", "memory": 3072}),
        (7000, {"temp": "vir04", "memory": 12288}),
        (13000, {"memory": 21527}),
        (24576, {"memory": 21527}),
        (None, {"memory": 21527}),
    ],
)
@pytest.mark.parametrize("webhook", [True, False])
def test_memory_is_rounded_up_to_a_template_or_the_whole_card(written, entry, webhook):
    backend = BACKENDS["Ascend310P"]
    bound = FakeCluster(backend.node("n1", 1)).run(backend.limits(1, written), webhook=webhook)
    assert json.loads(bound.metadata.annotations["huawei.com/Ascend310P"]) == [{"UUID": "n1-0", **entry}]
    assert bound.metadata.annotations["predicate-time"] == "1700000000"


@pytest.mark.parametrize(
    ("limits", "cause"),
    [(npu(1, 65537), "from 0 to 65536"), (npu(1, 1, 10), "needs soft slicing"), (npu(2, 1), "only on a single NPU")],
)
def test_what_templates_cannot_give_is_invalid(limits, cause):
    with pytest.raises(ErrInvalidDeviceRequest, match=cause):
        FakeCluster(ascend_node()).run(limits)


def test_a_memory_factor_applies_before_rounding():
    cluster = FakeCluster(ascend_node(), vendors=configured("Ascend910B3", memory_factor=10))
    assert cluster.run(npu(1, 1000)).containers[0].amount("huawei.com/Ascend910B3-memory") == "1638"
    assert cluster.used("n1-0") == (1, 16384, 0)
    cluster.run(npu(1, 1000), webhook=False)
    assert cluster.used("n1-0") == (2, 2 * 16384, 0)


@pytest.mark.parametrize(("budget", "fourth_fits"), [(150, True), (100, False), (20, False)])
def test_soft_slices_share_the_budget_that_the_plugin_advertises(budget, fourth_fits):
    cluster = FakeCluster(ascend_node(budget=budget))
    for _ in range(3):
        cluster.run(npu(1, 1000, 30), annotations=SOFT)
    if fourth_fits:
        bound = cluster.run(npu(1, 1000, 20), annotations=SOFT)
        assert bound.metadata.annotations["huawei.com/Ascend910B3"] == '[{"UUID":"n1-0","memory":1000,"core":20}]'
    else:
        assert cluster.why(npu(1, 1000, 20), annotations=SOFT) == "1/1 CardInsufficientCore"


def test_a_tenant_of_100_cores_stays_alone_whatever_follows():
    cluster = FakeCluster(ascend_node(budget=150))
    alone = cluster.run(npu(1, 1000, 100), annotations=SOFT)
    followers = [(npu(1, 1000), {}), (npu(1, 1000, 0), SOFT), (npu(1, 1000, 50), SOFT)]
    assert {cluster.why(limits, annotations=mode) for limits, mode in followers} == {
        "1/1 ExclusiveDeviceAllocateConflict"
    }
    cluster.end(alone)
    cluster.run(npu(1, 1000))
    assert cluster.why(npu(1, 1000, 100), annotations=SOFT) == "1/1 ExclusiveDeviceAllocateConflict"


def test_a_tenant_of_100_cores_is_exclusive_even_if_hami_gave_it_company_but_two_of_50_are_not():
    def with_tenants(*cores):
        cluster = FakeCluster(ascend_node(budget=150))
        for each in cores:
            grant = {"hami.io/Ascend910B3-devices-allocated": f"n1-0,Ascend910B3,1000,{each}:;"}
            cluster.observe(pod(npu(1), annotations=grant, nodeName="n1"))
        return cluster

    assert with_tenants(100, 0).why(npu(1, 1000, 50), annotations=SOFT) == "1/1 ExclusiveDeviceAllocateConflict"
    assert with_tenants(50, 50).cards(npu(1, 1000, 50), annotations=SOFT) == [0]


def test_a_soft_pod_needs_a_node_that_allows_it():
    assert FakeCluster(ascend_node(soft="false")).why(npu(1, 1000), annotations=SOFT) == "1/1 ModeNotFit"


def test_910c_comes_in_whole_modules():
    cards, limits = [{"health": index in (1, 2, 3, 5)} for index in range(6)], BACKENDS["Ascend910C"].limits
    cluster = FakeCluster(ascend_node(cards, word="Ascend910C"))
    assert cluster.why(limits(4)) == "2/6 AllocatedCardsInsufficientRequest, 2/6 CardNotHealth"
    assert cluster.cards(limits(1)) == [3, 2]
    assert cluster.why(limits(2)).startswith("0/6 AllocatedCardsInsufficientRequest")
    with pytest.raises(ErrInvalidDeviceRequest, match="modules of two"):
        cluster.run(limits(3))
    unpaired = FakeCluster(ascend_node(cards, word="Ascend910C"), vendors=configured("Ascend910C", super_pod=False))
    assert len(unpaired.cards(limits(3))) == 3


@pytest.mark.parametrize("policy", ["binpack", "spread"])
def test_cards_come_from_the_largest_network_and_the_node_with_one_wins_under_either_policy(policy):
    def networks(*ids):
        return [{"custominfo": {"NetworkID": network}} for network in ids]

    cluster = FakeCluster(ascend_node(networks(0, 0, 1, 1), name="a"), ascend_node(networks(1, 1, 1, 0, 0), name="b"))
    bound = cluster.run(npu(3), annotations={"hami.io/node-scheduler-policy": policy})
    assert (bound.spec.node_name, sorted(cluster.indexes(bound))) == ("b", [0, 1, 2])


def test_a_chip_never_gets_the_cards_of_one_whose_name_contains_its_own():
    cluster = FakeCluster(ascend_node(word="Ascend910B4-1"))
    assert cluster.why({"huawei.com/Ascend910B4": 1}) == "NodeInsufficientDevice"


def enpu(policy=None):
    return {"huawei.com/vnpu-mode": "enpu"} | ({"huawei.com/enpu-policy": policy} if policy else {})


def enpu_node(cards=1, soft="false", **more):
    return ascend_node(cards, soft=soft, **{"hami.io/enpu": "true"}, **more)


def test_an_enpu_slice_is_one_die_with_the_memory_asked_and_keeps_its_policy():
    limits, cluster = BACKENDS["Ascend910C"].limits, FakeCluster(enpu_node(2, word="Ascend910C"))
    annotations = cluster.run(limits(1, 20480, 20), annotations=enpu()).metadata.annotations
    assert annotations["huawei.com/Ascend910C"] == '[{"UUID":"n1-1","memory":20480,"core":20}]'
    assert annotations["huawei.com/enpu-policy"] == "elastic"
    cluster.run(limits(1), annotations={"huawei.com/vnpu-mode": "vcann-rt"})
    assert cluster.used("n1-0") == (1, 65536, 100)


def test_an_enpu_policy_may_be_in_huaweis_label():
    labels = {"huawei.com/scheduler.softShareDev.policy": "3"}
    bound = FakeCluster(enpu_node()).run(npu(1, 1000), annotations=enpu(), labels=labels)
    assert bound.metadata.annotations["huawei.com/enpu-policy"] == "best-effort"


@pytest.mark.parametrize(("count", "policy", "cause"), [(2, None, "a single die"), (1, "fast", "must be one of")])
@pytest.mark.parametrize("webhook", [True, False])
def test_what_enpu_cannot_give_is_invalid(count, policy, cause, webhook):
    with pytest.raises(ErrInvalidDeviceRequest, match=cause):
        FakeCluster(enpu_node(2)).run(npu(count, 1000), annotations=enpu(policy), webhook=webhook)


@pytest.mark.parametrize("first", [enpu("fixed-share"), enpu("elastic"), SOFT])
@pytest.mark.parametrize("second", [enpu("fixed-share"), enpu("elastic"), SOFT])
def test_a_die_is_shared_only_under_one_enpu_policy_or_without_enpu(first, second):
    cluster = FakeCluster(enpu_node(soft="true"))
    running = cluster.run(npu(1, 1000, 10), annotations=first)
    if first != second:
        assert cluster.why(npu(1, 1000, 10), annotations=second) == "1/1 CardQosPolicyMismatch"
        cluster.end(running)
    assert cluster.cards(npu(1, 1000, 10), annotations=second) == [0]


def test_enpu_pods_and_enpu_nodes_are_only_for_each_other():
    assert FakeCluster(ascend_node()).why(npu(1, 1000), annotations=enpu()) == "1/1 ModeNotFit"
    assert FakeCluster(enpu_node()).why(npu(1, 1000)) == "1/1 ModeNotFit"
    by_default = Vendors(replace(CONFIG, vnpus=replace(CONFIG.vnpus, hami_vnpu_mode="enpu")), ascend=True)
    assert FakeCluster(ascend_node(), vendors=by_default).cards(npu(1, 1000), annotations=enpu()) == [0]


def test_the_950dt_comes_whole():
    cluster = FakeCluster(BACKENDS["Ascend950DT"].node("n1", 2))
    cluster.run({"huawei.com/Ascend950DT": 2})
    assert cluster.used("n1-0") == (1, 98304, 0)
