import pytest

from hami_sdk.engine.ledger.charge import Booking
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.errors import HamiError
from hami_sdk.model.hosts import HostResources, host_request
from tests.support.backends import VENDORS
from tests.support.builders import as_node, node_json, pod, sidecar, with_fields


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
    assert host_request(asking) == HostResources(cpu, 0, 1)


def test_a_bad_quantity_is_named():
    with pytest.raises(HamiError, match="'lots' is not a Kubernetes quantity"):
        host_request(pod({"memory": "lots"}))


def test_pods_count_whichever_comes_first_and_a_reused_row_starts_empty():
    ledger = Ledger(VENDORS)
    ledger.book("early", Booking("a", HostResources(1000, 10, 1)))
    row = ledger.put_node(as_node(node_json("a", {"cpu": 4, "memory": 100, "pods": 5}))).row
    for _ in range(2):
        ledger.book("late", Booking("a", HostResources(500, 10, 1)))
    assert ledger.hosts.free[:, row].tolist() == [2500, 80, 3]
    assert [ledger.hosts.fitting(HostResources(cpu, 0, 1), row) for cpu in (2500, 2501)] == [True, False]

    ledger.drop_node("a")
    assert ledger.put_node(as_node(node_json("b", {"cpu": 8, "memory": 100, "pods": 5}))).row == row
    ledger.release("early")
    assert ledger.hosts.free[:, row].tolist() == [8000, 100, 5]
