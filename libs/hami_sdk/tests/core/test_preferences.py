import pytest

from hami_sdk.model.objects import Taint
from tests.support.builders import gpu, nvidia_node, pod
from tests.support.fake_cluster import FakeCluster


def preferring(*terms):
    preferred = [{"weight": weight, "preference": {field: [rule]}} for weight, field, rule in terms]
    return {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}}


def label(weight, key, operator, *values):
    return weight, "matchExpressions", {"key": key, "operator": operator, "values": list(values)}


def winner(tainted=(), memory=1000, **spec):
    """Of three nodes, of which binpack alone would take `full`."""
    nodes = [
        nvidia_node("full"),
        nvidia_node("east", labels={"zone": "east", "gen": "3"}),
        nvidia_node("west", labels={"gen": "9"}, memory=50000),
    ]
    cluster = FakeCluster(*nodes)
    cluster.hold("full-0", 20000)
    for node in nodes:
        node.spec.taints = [Taint("spot", "yes", "PreferNoSchedule")] if node.metadata.name in tainted else []
        cluster.ledger.put_node(node)
    new = pod(gpu(1, memory), **spec)
    return cluster.place(new).node


@pytest.mark.parametrize(
    ("terms", "node"),
    [
        ([], "full"),
        ([label(1, "zone", "In", "east")], "east"),
        ([label(100, "zone", "DoesNotExist")], "full"),
        ([label(50, "zone", "Exists"), label(30, "gen", "Gt", "5"), label(30, "zone", "NotIn", "east")], "west"),
        ([label(1, "gen", "Lt", "5")], "east"),
        ([(1, "matchFields", {"key": "metadata.name", "operator": "In", "values": ["west"]})], "west"),
    ],
)
def test_the_highest_sum_of_weights_wins_and_the_policy_breaks_ties(terms, node):
    assert winner(**preferring(*terms)) == node


def test_a_preferred_node_without_room_is_passed_over():
    assert winner(memory=45000, **preferring(label(100, "zone", "In", "east"))) == "west"


def test_a_taint_that_is_not_tolerated_outweighs_any_affinity_but_does_not_forbid():
    likes_east = preferring(label(100, "zone", "In", "east"))
    assert winner(["east", "full"], **likes_east) == "west"
    assert winner(["east", "full", "west"], **likes_east) == "east"
    assert winner(["full"], tolerations=[{"key": "spot", "operator": "Exists"}]) == "full"
    assert winner(["full"], tolerations=[{"key": "spot", "value": "no"}]) == "east"
