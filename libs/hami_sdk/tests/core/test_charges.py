"""What the ledger makes of pods and nodes that it did not place or write itself."""

import pytest

from hami_sdk.engine.grants import charge_of
from tests.support.backends import BACKENDS, VENDORS
from tests.support.builders import as_node, gpu, nvidia_json, nvidia_node, pod, sidecar
from tests.support.fake_cluster import FakeCluster

GRANT = "hami.io/vgpu-devices-allocated"


def bound(slots, *containers, **fields):
    return pod(*containers, annotations={GRANT: slots}, **{"nodeName": "n1", **fields})


def exited(**codes):
    return {"initContainerStatuses": [{"name": n, "state": {"terminated": {"exitCode": c}}} for n, c in codes.items()]}


def charged(running):
    cluster = FakeCluster(nvidia_node())
    cluster.observe(running)
    return cluster.used("n1-0")


@pytest.mark.parametrize(
    ("restart", "status", "used"),
    [
        ("Never", {}, (3, 17000, 0)),
        ("Never", exited(init0=0), (3, 8000, 0)),
        ("Never", exited(init0=1), (3, 17000, 0)),
        ("Never", exited(init1=0), (3, 17000, 0)),
        ("Always", exited(init0=0), (3, 17000, 0)),
        ("Never", {"phase": "Succeeded"}, (0, 0, 0)),
    ],
)
def test_an_init_containers_peak_is_released_only_when_it_cannot_run_again(restart, status, used):
    slots = "".join(f"n1-0,NVIDIA,{memory},0:;" for memory in (16000, 1000, 4000, 3000))
    running = bound(slots, gpu(), gpu(), init=[gpu(), sidecar(gpu())], restartPolicy=restart, status=status)
    assert charged(running) == used


def test_a_short_slot_list_from_hami_is_matched_to_the_containers_that_ask():
    running = bound("n1-0,NVIDIA,3000,0:;", gpu(), init=[{}], restartPolicy="Never", status=exited(init0=0))
    assert charged(running) == (1, 3000, 0)


@pytest.mark.parametrize("limits", [gpu(1, 10), gpu(1, 10, 150), {"renamed.example/gpu": 1}])
def test_a_grant_is_charged_as_written_whatever_the_spec_or_config_now_says(limits):
    assert charged(bound("n1-0,NVIDIA,3000,100:;", limits)) == (1, 3000, 100)


def test_a_pod_is_charged_on_the_node_that_it_is_bound_to_whatever_its_annotations_name():
    running = bound("n1-0,NVIDIA,3000,0:;", gpu())
    running.metadata.annotations["hami.io/vgpu-node"] = "elsewhere"
    assert charged(running) == (1, 3000, 0)


def test_a_terminating_pod_is_still_charged():
    running = bound("n1-0,NVIDIA,3000,0:;", gpu())
    running.metadata.deletion_timestamp = "2027-01-01T00:00:00Z"
    assert charged(running) == (1, 3000, 0)


@pytest.mark.parametrize("slots", ["n1-0,NVIDIA,40000,0:;", "n1-0,NVIDIA,-1,0:;"])
def test_annotations_on_unbound_or_deviceless_pods_have_no_effect(slots):
    for forged in bound(slots, gpu(), nodeName=""), bound(slots, {"cpu": 1}), bound(slots, gpu(0, 3000)):
        assert charge_of(forged, VENDORS) is None


def test_an_unreadable_grant_closes_only_that_node_for_that_vendor_until_the_pod_goes():
    both, hygon = nvidia_json(), BACKENDS["DCU"].node("n1", 1)
    both["metadata"]["annotations"] |= hygon["metadata"]["annotations"]
    both["status"]["allocatable"] |= hygon["status"]["allocatable"]
    cluster, broken = FakeCluster(both, nvidia_node("n2")), bound("n1-0,NVIDIA,-3000,0:;", gpu())
    cluster.observe(broken)
    assert cluster.why(gpu(1, 1), nodes=["n1"]) == "NodeClosed: a pod there has an unreadable NVIDIA grant"
    assert cluster.run(gpu(1, 1)).spec.node_name == "n2"
    assert cluster.run({"hygon.com/dcunum": 1}).spec.node_name == "n1"
    cluster.end(broken)
    cluster.run(gpu(1, 1), nodes=["n1"])


@pytest.mark.parametrize(
    ("inventory", "cause"),
    [
        ("[{", "unreadable"),
        ('[{"id":"a","devmem":-1}]', "devmem"),
        ('[{"id":"a"},{"id":"a"}]', "distinct"),
        ('[{"id":"a;b"}]', "free of"),
        pytest.param(str([{"id": str(i)} for i in range(129)]).replace("'", '"'), "more than 128", id="too many"),
    ],
)
def test_a_corrupt_inventory_replaces_the_old_one_and_costs_only_its_node(inventory, cause):
    cluster = FakeCluster(nvidia_node(), nvidia_node("n2"))
    cluster.ledger.put_node(nvidia_node(annotations={"hami.io/node-nvidia-register": inventory}))
    assert cause in cluster.why(gpu(), nodes=["n1"])
    assert cluster.run(gpu()).spec.node_name == "n2"


@pytest.mark.parametrize("left", [{}, {"hami.io/node-nvidia-register": ""}, {"hami.io/node-nvidia-register": "[]"}])
def test_a_node_whose_inventory_is_removed_or_emptied_takes_nothing_until_it_is_back(left):
    cluster, bare = FakeCluster(nvidia_node()), nvidia_node()
    bare.metadata.annotations = left
    cluster.ledger.put_node(bare)
    assert cluster.why(gpu(1, 1)) == "node unregistered"
    cluster.ledger.put_node(nvidia_node())
    assert cluster.cards(gpu(1, 1)) == [0]


@pytest.mark.parametrize("nothing", [{"count": 0}, {"devmem": 0}, {"count": 0, "devmem": 0, "devcore": 0}])
@pytest.mark.parametrize("policy", ["binpack", "spread"])
def test_a_card_with_no_capacity_is_skipped(nothing, policy):
    cluster = FakeCluster(nvidia_node(cards=[nothing, {}, nothing]), nvidia_node("n0", cards=[nothing]))
    annotations = {"hami.io/node-scheduler-policy": policy, "hami.io/gpu-scheduler-policy": policy}
    for limits in gpu(1, 1), gpu(percent=10):
        assert cluster.cards(limits, annotations=annotations) == [1]


def test_a_node_whose_plugin_is_down_takes_nothing_and_keeps_its_charges_for_its_return():
    cluster, down = FakeCluster(nvidia_node()), nvidia_json()
    cluster.hold("n1-0", 30000)
    down["status"]["allocatable"] = {"nvidia.com/gpu": "0"}
    cluster.ledger.put_node(as_node(down))
    assert cluster.why(gpu(1, 1)) == "node unregistered: its NVIDIA device plugin offers nothing to the kubelet"
    cluster.ledger.put_node(nvidia_node())
    assert cluster.why(gpu(1, 20000)) == "1/1 CardInsufficientMemory"


def test_pods_may_arrive_before_their_node_and_outlive_its_object():
    cluster = FakeCluster()
    cluster.hold("n1-0", 30000)
    cluster.hold("n1-7", 30000)
    for _ in range(2):
        cluster.ledger.put_node(nvidia_node())
        assert cluster.used("n1-0") == (1, 30000, 0)
        cluster.ledger.drop_node("n1")
        assert cluster.why(gpu(1, 1), nodes=["n1"]) == "node unregistered"
