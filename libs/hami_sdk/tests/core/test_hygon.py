import pytest

from hami_sdk.config.reader import parse_device_config
from hami_sdk.vendors.registry import Vendors
from tests.support.backends import BACKENDS
from tests.support.builders import as_node
from tests.support.fake_cluster import FakeCluster

DCU, HCU = BACKENDS["DCU"], BACKENDS["HCU"]


def test_each_name_goes_to_the_nodes_whose_plugin_has_it():
    cluster = FakeCluster(DCU.node("old", 1), HCU.node("new", 1))
    old, new = (cluster.run(backend.limits(1, 2000)).metadata.annotations for backend in (DCU, HCU))
    assert old["hami.io/dcu-devices-to-allocate"] == "old-0,DCU,2000,100:;"
    assert new["hami.io/hcu-devices-to-allocate"] == "new-0,HCU,2000,0:;"


@pytest.mark.parametrize(("before", "after"), [(DCU, HCU), (HCU, DCU)])
def test_a_node_that_changes_its_name_for_the_cards_takes_no_pods_until_the_earlier_ones_have_ended(before, after):
    cluster = FakeCluster(before.node("n1", 1))
    running = cluster.run(before.limits(1))
    cluster.ledger.put_node(as_node(after.node("n1", 1)))
    restarted = FakeCluster(after.node("n1", 1))
    restarted.observe(running)
    for each in cluster, restarted:
        assert each.why(after.limits(1)) == f"NodeClosed: a pod there still holds a card under the name {before.word}"
        each.end(running)
        assert each.cards(after.limits(1)) == [0]


@pytest.mark.parametrize(
    ("section", "counts"),
    [
        ("{resourceCountName: hygon.com/hcunum}", ["hygon.com/dcunum", "hygon.com/hcunum"]),
        ("{resourceCountName: example.com/card}", ["example.com/card", "hygon.com/hcunum"]),
        ("{resourceCountName: example.com/hcu}", ["hygon.com/dcunum", "example.com/hcu"]),
        ("{resourceCountName: example.com/card, resourcePrefix: hcu}", ["hygon.com/dcunum", "example.com/card"]),
    ],
)
def test_a_renamed_resource_belongs_to_one_of_the_names(section, counts):
    assert [vendor.count.name for vendor in Vendors(parse_device_config(f"hygon: {section}".encode()))] == counts
