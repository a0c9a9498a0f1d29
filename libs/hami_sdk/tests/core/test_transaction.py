"""A transaction changes cards, quotas and hosts together, and keeps all of it or none."""

import pytest

from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.model.hosts import HostResources
from tests.support.builders import gpu, nvidia_node, pod, quota
from tests.support.fake_cluster import FakeCluster


@pytest.fixture
def cluster():
    """It has one card, on which the owner `uid-old` holds 30000 MiB and two CPUs."""
    node = nvidia_node()
    node.status.allocatable |= {"cpu": "8", "pods": "10"}
    cluster = FakeCluster(node, quotas=[quota({"nvidia.com/gpumem": 35000})])
    cluster.run(gpu(1, 30000) | {"cpu": 2}, name="old")
    return cluster


def held(cluster):
    """Returns the memory in use by the card, by its column and by the quota, and the free thousandths of a CPU."""
    ledger = cluster.ledger
    row = ledger.nodes["n1"].row
    (limit,) = ledger.quotas.limits("default", cluster.vendors.by_word["NVIDIA"])
    return cluster.used("n1-0")[1], ledger.tables["NVIDIA"].used_memory[0, row], limit.used, ledger.hosts.free[0, row]


def replace_old_pod(cluster, transaction):
    transaction.release("uid-old")
    placement = cluster.start_cycle(pod(gpu(1, 20000))).best()
    transaction.book("new", placement.booking("new", HostResources(cpu=5000)))


def test_changes_show_at_once_and_are_rolled_back_without_a_commit(cluster):
    generation = cluster.ledger.generation
    with Transaction(cluster.ledger) as transaction:
        replace_old_pod(cluster, transaction)
        assert held(cluster) == (20000, 20000, 20000, 3000)
    assert held(cluster) == (30000, 30000, 30000, 6000)
    assert (list(cluster.ledger.charges), cluster.ledger.generation) == (["uid-old"], generation)


def test_an_error_rolls_back_what_came_after_the_last_commit(cluster):
    generation = cluster.ledger.generation
    with pytest.raises(ZeroDivisionError), Transaction(cluster.ledger) as transaction:
        replace_old_pod(cluster, transaction)
        transaction.commit()
        transaction.release("new")
        raise ZeroDivisionError
    assert held(cluster) == (20000, 20000, 20000, 3000)
    assert cluster.ledger.generation > generation


def test_partial_changes_are_rolled_back_and_cannot_be_committed(cluster):
    ledger = cluster.ledger
    with Transaction(ledger) as transaction:
        transaction.remove_from_quotas("default", {"uid-old"})
        assert held(cluster) == (30000, 30000, 0, 6000)
        transaction.replace_quotas("default", {})
        assert ledger.quotas.specs == {"default": {}}
        with pytest.raises(RuntimeError):
            transaction.commit()
    assert held(cluster) == (30000, 30000, 30000, 6000)


@pytest.mark.parametrize(
    ("change", "may_make_room"),
    [
        (lambda cluster: cluster.ledger.release("uid-old"), True),
        (lambda cluster: cluster.ledger.release("unknown"), False),
        (lambda cluster: cluster.run(gpu(1, 1000)), False),
        (lambda cluster: cluster.ledger.put_node(nvidia_node("n2")), True),
        (lambda cluster: cluster.ledger.quotas.drop("default", "quota"), True),
    ],
    ids=["a release", "a release of nothing", "a new pod", "a new node", "a dropped quota"],
)
def test_the_generation_grows_only_if_room_may_have_been_made(cluster, change, may_make_room):
    generation = cluster.ledger.generation
    change(cluster)
    assert (cluster.ledger.generation > generation) == may_make_room


def test_a_change_to_a_node_that_leaves_its_cards_and_labels_alone_is_no_new_room(cluster):
    ledger, node = cluster.ledger, nvidia_node(annotations={"hami.io/mutex.lock": "2027-01-01T00:00:00Z"})
    node.status.allocatable |= {"cpu": "8", "pods": "10"}
    before = ledger.generation, list(ledger.nodes["n1"].cards["NVIDIA"])
    ledger.put_node(node)
    assert (ledger.generation, ledger.nodes["n1"].cards["NVIDIA"]) == before


def test_the_columns_narrow_again_after_a_very_large_node_has_gone(cluster):
    cluster.ledger.put_node(nvidia_node("huge", 128))
    cluster.ledger.drop_node("huge")
    assert len(cluster.ledger.tables["NVIDIA"].listed) == 8
    assert cluster.run(gpu(1, 1000)).spec.node_name == "n1"
