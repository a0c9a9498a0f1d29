import json

import pytest
from msgspec.structs import replace

from hami_sdk.config.sections import AmdSection
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.vendors.registry import Vendors
from tests.support.backends import BACKENDS, CONFIG, amd_hive
from tests.support.builders import inventory, node_json, quota
from tests.support.fake_cluster import FakeCluster

PERCENT = "amd.com/gpumem-percentage"
NUMA, LINK = {"amd.com/numa-bind": "true"}, {"amd.com/link-bind": "true"}
TOPOLOGY = {"hami.io/gpu-scheduler-policy": "topology-aware"}
amd = BACKENDS["AMD"].limits


def amd_node(cards, units=304):
    records = inventory("n1", cards, count=10, devmem=65536, devcore=units, type="MI300X")
    return node_json("n1", {"amd.com/gpu": 80}, {"hami.io/node-amd-register": json.dumps(records)})


def hives(*healthy):
    """The hives are cards 0 to 3 and 4 to 7. The NUMA nodes are 0 to 2, 3 to 5, and 6 and 7."""
    return FakeCluster(amd_node([amd_hive(i) | {"health": i in healthy} for i in range(8)]))


@pytest.mark.parametrize(
    ("limits", "memory"),
    [({PERCENT: 25}, 16384), (amd(1, 1000) | {PERCENT: 25}, 1000), (amd(1, 0), 65536), (amd(1), 4096)],
)
def test_memory_is_an_amount_or_a_percentage_or_the_default_and_needs_no_count(limits, memory):
    section = AmdSection(default_memory=4096, default_cores=25, runtime_class_name="rocm")
    cluster = FakeCluster(amd_node(1), vendors=Vendors(replace(CONFIG, amd=section)))
    assert cluster.run(limits).spec.runtime_class_name == "rocm"
    assert cluster.used("n1-0") == (1, memory, 76)


def test_a_percentage_is_checked_and_counts_against_the_memory_quota():
    cluster = FakeCluster(amd_node(1), quotas=[quota({"amd.com/gpumem": 16000})])
    assert cluster.why({PERCENT: 25}) == "1/1 ResourceQuotaNotFit"
    with pytest.raises(ErrInvalidDeviceRequest, match="from 0 to 100"):
        cluster.run({PERCENT: 101})


@pytest.mark.parametrize(
    ("step", "percent", "units"), [(2, 10, 6), (2, 100, 55), (None, 10, 5), ("2", 10, 5), (0, 10, 5)]
)
def test_cores_are_rounded_up_to_the_groups_that_the_plugin_hands_out(step, percent, units):
    cluster = FakeCluster(amd_node([{"custominfo": {"cuPerWGP": step}}], units=55))
    cluster.run(amd(1, 1000, percent))
    assert cluster.used("n1-0")[2] == units


@pytest.mark.parametrize(
    ("annotations", "cards"),
    [({}, [3, 5, 6]), (NUMA, None), (LINK, None), (TOPOLOGY, [3, 5, 6]), (TOPOLOGY | NUMA, None)],
)
def test_a_binding_is_refused_where_enough_cards_are_free_but_not_together(annotations, cards):
    if cards:
        assert sorted(hives(3, 5, 6).cards(amd(3), annotations=annotations)) == cards
    else:
        assert hives(3, 5, 6).why(amd(3), annotations=annotations) == "3/8 NumaNotFit, 5/8 CardNotHealth"


@pytest.mark.parametrize(
    ("annotations", "count", "cards"),
    [
        (NUMA, 2, [3, 4]),
        (LINK, 3, [1, 2, 3]),
        (LINK | NUMA, 2, [1, 2]),
        (TOPOLOGY, 2, [1, 2]),
        (TOPOLOGY, 3, [1, 2, 3]),
    ],
)
def test_cards_that_belong_together_are_found_past_the_first_choice(annotations, count, cards):
    assert sorted(hives(1, 2, 3, 4, 7).cards(amd(count), annotations=annotations)) == cards


@pytest.mark.parametrize("peers", [[], "0000:00:00.0", [["0000:00:00.0"]], None])
def test_a_link_counts_only_if_both_cards_list_it(peers):
    cards = [amd_hive(0), {"custominfo": {"pciBDF": "0000:01:00.0", "xgmiPeers": peers}}]
    assert FakeCluster(amd_node(cards)).why(amd(2), annotations=LINK) == "2/2 NumaNotFit"
