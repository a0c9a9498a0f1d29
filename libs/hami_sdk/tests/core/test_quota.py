import itertools

import pytest

from tests.support.backends import BACKENDS
from tests.support.builders import gpu, nvidia_node, pod, quota, sidecar
from tests.support.fake_cluster import FakeCluster

MEMORY = "nvidia.com/gpumem"


def limited(*quotas, cards=2):
    return FakeCluster(nvidia_node(cards=cards), quotas=quotas)


def excess(cluster, *containers, **fields):
    return cluster.ledger.quotas.excess(cluster.vendors.read_pod_request(pod(*containers, **fields)))


@pytest.mark.parametrize("containers", [[gpu(2, 2048)], [gpu(1, 2048), gpu(1, 2048)]])
def test_cards_and_containers_add_up_at_admission_and_at_filter(containers):
    cluster = limited(quota({MEMORY: "4k"}))
    assert (
        excess(cluster, *containers, init=[{}])
        == f"quota allows 4000 MiB of {MEMORY}, 0 are in use and this pod asks for 4096"
    )
    assert "ResourceQuotaNotFit" in cluster.why(*containers, init=[{}])


def test_a_whole_card_passes_admission_and_is_caught_by_the_filter():
    cluster = limited(quota({MEMORY: 4000}))
    assert excess(cluster, gpu()) is None
    assert cluster.why(gpu()) == "2/2 ResourceQuotaNotFit"


def test_an_init_container_counts_once_on_a_shared_card_and_twice_on_two():
    shared = limited(quota({MEMORY: 5000}), cards=1)
    assert excess(shared, gpu(1, 3000), init=[gpu(1, 4000), sidecar(gpu(1, 1000))]) is None
    assert shared.cards(gpu(1, 3000), init=[gpu(1, 4000), sidecar(gpu(1, 1000))]) == [0, 0, 0]

    apart = FakeCluster(
        nvidia_node(cards=[{"devmem": 4000, "devcore": 10}, {"devmem": 3000}]), quotas=[quota({MEMORY: 5000})]
    )
    assert "1/2 ResourceQuotaNotFit" in apart.why(gpu(1, 3000, 50), init=[gpu(1, 4000)])


def test_a_sidecar_counts_beside_the_app_containers():
    cluster = limited(quota({MEMORY: 7999}))
    assert excess(cluster, gpu(1, 4000), init=[sidecar(gpu(1, 4000))]).endswith("this pod asks for 8000")
    assert cluster.why(gpu(1, 4000), init=[sidecar(gpu(1, 4000))]) == "2/2 ResourceQuotaNotFit"


@pytest.mark.parametrize(("written", "most"), [("4Ki", 4096), ("1.5k", 1500), ("2e3", 2000)])
def test_a_limit_is_read_exactly(written, most):
    cluster = limited(quota({MEMORY: written}))
    assert cluster.why(gpu(1, most + 1)) == "2/2 ResourceQuotaNotFit"
    cluster.run(gpu(1, most))


@pytest.mark.parametrize("order", list(itertools.permutations(["large", "small", "huge"])), ids="-".join)
def test_every_quota_holds_in_any_order_and_deleting_the_larger_lifts_nothing(order):
    limits = {"large": 5000, "small": 1000, "huge": "1Ei"}
    cluster = limited(*(quota({MEMORY: limits[name]}, name=name) for name in order))
    assert cluster.why(gpu(1, 3000))
    cluster.ledger.quotas.drop("default", "large")
    assert cluster.why(gpu(1, 3000))
    cluster.ledger.quotas.drop("default", "small")
    cluster.run(gpu(1, 3000))


def test_use_is_counted_per_namespace_and_given_back():
    cluster = limited(quota({"nvidia.com/gpucores": 50}))
    first = cluster.run(gpu(1, 1, 30))
    cluster.run(gpu(1, 1, 30), namespace="other")
    assert cluster.why(gpu(1, 1, 30)) == "2/2 ResourceQuotaNotFit"
    cluster.end(first)
    cluster.run(gpu(1, 1, 30))


@pytest.mark.parametrize(
    ("spec", "covered"),
    [
        ({"scopes": ["Terminating"]}, {"activeDeadlineSeconds": 60}),
        (
            {
                "scopeSelector": {
                    "matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["low"]}]
                }
            },
            {"priorityClassName": "low"},
        ),
        (
            {"scopes": ["CrossNamespacePodAffinity"]},
            {
                "affinity": {
                    "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"namespaceSelector": {}}]}
                }
            },
        ),
    ],
)
def test_a_scoped_quota_limits_and_counts_only_the_pods_that_it_covers(spec, covered):
    cluster = limited(quota({MEMORY: 4000}, **spec))
    cluster.run(gpu(1, 9000))
    cluster.run(gpu(1, 3000), **covered)
    assert cluster.why(gpu(1, 3000), **covered) == "2/2 ResourceQuotaNotFit"


@pytest.mark.parametrize("kind", BACKENDS)
def test_each_vendors_count_is_a_quota_of_cards(kind):
    backend = BACKENDS[kind]
    nodes = [backend.node(name, 8) for name in "abcd"]
    # A remote GPU is a whole server, and an Ascend 910C a pair of chips.
    cards = len(FakeCluster(*nodes, nvidia_node("plain")).place(pod(backend.limits())).allocations)
    cluster = FakeCluster(*nodes, nvidia_node("plain"), quotas=[quota({backend.vendor.count.name: 2 * cards})])
    first, _ = cluster.run(backend.limits()), cluster.run(backend.limits())
    assert "ResourceQuotaNotFit" in cluster.why(backend.limits())
    assert f"allows {2 * cards} of" in cluster.ledger.quotas.excess(cluster.read(pod(backend.limits()), webhook=True))
    cluster.run(backend.limits(), namespace="other")
    cluster.end(first)
    cluster.run(backend.limits())


def test_a_quota_of_cards_counts_as_kubernetes_counts_limits():
    cluster = FakeCluster(nvidia_node(cards=4), quotas=[quota({"nvidia.com/gpu": 3})])
    assert "ResourceQuotaNotFit" in cluster.why(gpu(2, 100), gpu(2, 100))
    cluster.run(gpu(1, 100), gpu(1, 100), init=[gpu(3, 100)])
    assert "ResourceQuotaNotFit" in cluster.why(gpu(1, 100))
