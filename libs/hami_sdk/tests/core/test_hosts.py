import pytest

from hami_sdk.model.errors import HamiError
from hami_sdk.model.hosts import Host, Hosts, host_request
from tests.support.builders import pod, sidecar, with_fields


@pytest.mark.parametrize(
    ("asking", "cpu"),
    [
        (pod({"cpu": "500m"}, {"cpu": 2}), 2500),
        (pod(with_fields({}, resources={"limits": {"cpu": "4"}, "requests": {"cpu": "1"}})), 1000),
        (pod({"cpu": 1}, init=[{"cpu": 3}, {"cpu": 2}]), 3000),
        (pod({"cpu": 1}, init=[sidecar({"cpu": 1}), {"cpu": 3}]), 4000),
        (pod({"cpu": 1}, init=[{"cpu": 3}, sidecar({"cpu": 1})]), 3000),
        (pod({"cpu": 1}, resources={"requests": {"cpu": "5"}}, overhead={"cpu": "250m"}), 5250),
    ],
    ids=["apps add", "request before limit", "largest init", "earlier sidecar", "later sidecar", "pod-level"],
)
def test_a_pod_asks_for_what_kube_scheduler_counts(asking, cpu):
    assert host_request(asking) == Host(cpu, 0, 1)


def test_a_bad_quantity_is_named():
    with pytest.raises(HamiError, match="'lots' is not a Kubernetes quantity"):
        host_request(pod({"memory": "lots"}))


def test_pods_count_whichever_comes_first_and_a_reused_row_starts_empty():
    hosts = Hosts()
    hosts.book("early", "a", Host(1000, 10, 1))
    hosts.put_node("a", 1, 3, Host(4000, 100, 5))
    for _ in range(2):
        hosts.book("late", "a", Host(500, 10, 1))
    assert hosts.free[:, 1].tolist() == [2500, 80, 3]
    assert [hosts.fitting(Host(cpu, 0, 1), 1) for cpu in (2500, 2501)] == [True, False]

    hosts.drop_node("a")
    hosts.put_node("b", 1, 3, Host(8000, 100, 5))
    hosts.book("early", "")
    assert hosts.free[:, 1].tolist() == [8000, 100, 5]
