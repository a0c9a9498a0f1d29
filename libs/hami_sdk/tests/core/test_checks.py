"""Each fit check alone. It must say the same of one card as of a table that holds it."""

import numpy as np
import pytest
from msgspec.structs import replace

from hami_sdk.engine.fit import checks
from hami_sdk.engine.fit.vendors.nvidia import NvidiaFit
from hami_sdk.engine.fit.vendors.table import new_fit_context
from tests.support.builders import gpu, nvidia_node, pod, quota
from tests.support.fake_cluster import FakeCluster

MUTEX = {"hami.io/gpu-scheduler-policy": "mutex"}

# The check, the request, the pod's annotations, and how the card that fails differs from the one that passes.
CASES = [
    (checks.unhealthy, gpu(), {}, {"health": False}, []),
    (checks.cordoned, gpu(), {}, {"id": "cordoned"}, []),
    (checks.wrong_model, gpu(), {"nvidia.com/use-gputype": "h100, a100"}, {"type": "NVIDIA T4"}, []),
    (checks.wrong_model, gpu(), {"nvidia.com/nouse-gputype": "t4"}, {"type": "NVIDIA T4"}, []),
    (checks.wrong_id, gpu(), {"nvidia.com/use-gpuuuid": "n1-0"}, {}, []),
    (checks.wrong_id, gpu(), {"nvidia.com/nouse-gpuuuid": " n1-1 ,x"}, {}, []),
    (checks.no_slot, gpu(), {}, {"count": 1}, [(1, 0)]),
    (checks.occupied_under_mutex, gpu(), MUTEX, {}, [(1, 0)]),
    (checks.over_quota, gpu(percent=100), {}, {"devmem": 81920}, []),
    (checks.short_of_memory, gpu(memory=40960), {}, {}, [(1, 0)]),
    (checks.short_of_memory, gpu(), {}, {"devmem": 0}, []),
    (checks.short_of_cores, gpu(cores=50), {}, {}, [(1, 51)]),
    (checks.cannot_be_alone, gpu(cores=100), {}, {}, [(1, 0)]),
    (checks.no_cores_to_borrow, gpu(cores=0), {}, {}, [(1, 50), (1, 50)]),
    (checks.held_exclusively, gpu(cores=10), {}, {"devcore": 200}, [(1, 100)]),
]


@pytest.mark.parametrize(
    ("check", "limits", "annotations", "oddity", "tenants"), CASES, ids=[c[0].fails.__name__ for c in CASES]
)
def test_a_check_fails_only_the_card_that_it_is_about(check, limits, annotations, oddity, tenants):
    node = nvidia_node(cards=[{}, oddity], annotations={"hami.io/device-cordon": "x, cordoned"})
    cluster = FakeCluster(node, quotas=[quota({"nvidia.com/gpumem": 50000})])
    for memory, cores in tenants:
        cluster.hold("n1-1", memory, cores)
    pod_request, ledger = cluster.vendors.read_pod_request(pod(limits, annotations=annotations)), cluster.ledger
    (request,), table, node = pod_request.requests, ledger.tables["NVIDIA"], ledger.nodes["n1"]
    fit = new_fit_context(request, pod_request, table, ledger.quotas.headroom(pod_request.scope, request.vendor))

    odd, plain = node.cards["NVIDIA"]
    assert (bool(check.fails(odd, fit)), bool(check.fails(plain, fit))) == (True, False)
    assert np.broadcast_to(check.fails(table, fit), table.listed.shape)[:, node.row].tolist() == [True, False]


def test_a_bug_in_a_check_is_an_error_and_never_a_reason_for_refusing_a_card(monkeypatch):
    cluster = FakeCluster(nvidia_node())
    broken = replace(checks.short_of_memory, fails=lambda cards, fit: 1 / 0)
    monkeypatch.setattr(NvidiaFit, "checks", (broken,))
    with pytest.raises(ZeroDivisionError):
        cluster.why(gpu())
