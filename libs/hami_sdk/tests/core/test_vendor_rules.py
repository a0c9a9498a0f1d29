"""What is particular to each vendor, down to the annotations that its plugin reads."""

import json

import pytest
from msgspec.structs import replace

from hami_sdk.engine.fit.vendors.kunlun import choose_indexes
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.vendors.registry import Vendors
from tests.support.backends import BACKENDS, CONFIG, VENDORS
from tests.support.builders import gpu, node_json, pod, quota, with_fields
from tests.support.fake_cluster import NOW_NS, FakeCluster

SPREAD = {"hami.io/node-scheduler-policy": "spread"}


def fleet(word, cards=4, names=("n1",), **more):
    return FakeCluster(*(BACKENDS[word].node(name, cards) for name in names), **more), BACKENDS[word].limits


def own(bound):
    return {
        key: value for key, value in bound.metadata.annotations.items() if "hami.io/" not in key or "-allocated" in key
    }


def per_card(limits):
    (request,) = VENDORS.read_pod_request(pod(limits)).requests
    return request.quantities.memory, request.quantities.cores


def test_one_pod_may_use_two_vendors_and_each_record_has_only_its_own_cards():
    node, other = BACKENDS["NVIDIA"].node("n1", 1), BACKENDS["MLU"].node("n1", 1)
    node["status"]["capacity"] |= other["status"]["capacity"]
    cluster, both = FakeCluster(node, BACKENDS["NVIDIA"].node("n0", 1)), pod(gpu(1, 3000), {"cambricon.com/vmlu": 1})
    assert cluster.start_cycle(both).best().locks == ["cambricon.com/dsmlu.lock", "hami.io/mutex.lock"]
    written = cluster.schedule(both).metadata.annotations
    assert written["hami.io/vgpu-devices-allocated"] == "n1-0,NVIDIA,3000,0:;;"
    assert written["hami.io/cambricon-mlu-devices-allocated"] == ";n1-cambricon-mlu-0,MLU,24576,100:;"


def test_amd_grants_compute_units_and_its_quota_counts_percent():
    cluster, limits = fleet("AMD", 1, quotas=[quota({"amd.com/gpucores": 26})])
    assert own(cluster.run(limits(1, 4096, 25))) == {"hami.io/amd-devices-allocated": "n1-0,AMD,4096,76:;"}
    cluster.run(limits(1, 4096, 1))
    with pytest.raises(ErrInvalidDeviceRequest, match="from 1 to 100"):
        cluster.run(limits(1, 4096, 0))


def test_cambricon_slices_one_card_or_takes_several_whole():
    cluster, limits = fleet("MLU", 3)
    assert own(cluster.run(limits(1, 20, 10))) == {
        "hami.io/cambricon-mlu-devices-allocated": "n1-cambricon-mlu-2,MLU,5120,10:;",
        "CAMBRICON_DSMLU_PROFILE": "2_10_20",
        "CAMBRICON_DSMLU_ASSIGNED": "false",
        "CAMBRICON_DSMLU_ASSIGHED": "false",
    }
    cluster.run(limits(2, 1, 1))
    assert cluster.used("n1-cambricon-mlu-0") == (1, 24576, 100)


@pytest.mark.parametrize(("count", "cores", "each"), [(2, 200, 100), (2, 50, 50), (4, 120, 30)])
def test_iluvatar_totals_are_divided_back(count, cores, each):
    assert per_card(BACKENDS["MR-V100"].limits(count, 64, cores)) == (16384, each)


@pytest.mark.parametrize("count", range(2, 7))
def test_mthreads_totals_are_divided_back_even_under_100(count):
    cluster, limits = fleet("Mthreads", 6)
    bound = cluster.run(limits(count, 4, 7))
    assert bound.containers[0].resources.requests == {
        "mthreads.com/sgpu-core": str(16 * count),
        "mthreads.com/sgpu-memory": str(96 * count),
    }
    assert per_card(bound.containers[0].resources.limits) == (49152, 16)
    assert bound.metadata.annotations["mthreads.com/request-gpu-num"] == str(count)


@pytest.mark.parametrize(
    ("word", "count", "memory", "cores"),
    [
        ("MR-V100", 2, 64, 201),
        ("MR-V100", 2, 64, 400),
        ("MR-V100", 1, 64, 150),
        ("Mthreads", 2, 192, 33),
        ("Mthreads", 2, 191, 32),
        ("Mthreads", 2, 192, 202),
    ],
)
def test_uneven_or_too_large_totals_are_invalid(word, count, memory, cores):
    with pytest.raises(ErrInvalidDeviceRequest):
        per_card(BACKENDS[word].limits(count, memory, cores))


def test_iluvatar_names_the_container_and_makes_several_cards_whole():
    cluster, limits = fleet("MR-V100")
    (container,) = cluster.run(limits(2, 64, 50)).containers
    assert [(variable.name, variable.value) for variable in container.env] == [("SOL_CONTINER_NAME", "app0")]
    assert container.resources.requests == {"iluvatar.ai/MR-V100.vCore": "200"}
    assert container.resources.limits["iluvatar.ai/MR-V100.vCore"] == "200"


def test_iluvatars_quota_counts_a_total_of_cores_once():
    cluster, limits = fleet("MR-V100", quotas=[quota({"iluvatar.ai/MR-V100.vCore": 200})])
    cluster.run(limits(2, 64, 50))
    assert "ResourceQuotaNotFit" in cluster.why(limits(1, 1, 1))


def test_mthreads_keeps_a_pod_on_one_card():
    cluster, limits = fleet("Mthreads", 2)
    assert "1/2 CardNotFoundCustomFilterRule" in cluster.why(limits(1, 64, 8), limits(1, 64, 8))
    assert own(cluster.run(limits(1, 32, 8), limits(1, 32))) == {
        "hami.io/mthreads-vgpu-devices-allocated": "n1-mthreads-1,Mthreads,16384,8:;n1-mthreads-1,Mthreads,16384,0:;",
        "mthreads.com/gpu-index": "1",
        "mthreads.com/predicate-node": "n1",
        "mthreads.com/predicate-time": str(NOW_NS),
    }


def neuron(devices, cores, instance, name="n1"):
    capacity = {"aws.amazon.com/neuron": devices, "aws.amazon.com/neuroncore": cores}
    return node_json(name, capacity, labels={"node.kubernetes.io/instance-type": instance})


def cores(count):
    return {"aws.amazon.com/neuroncore": count}


def test_neuron_cores_are_the_lowest_adjacent_ones_of_a_four_core_device():
    cluster = FakeCluster(neuron(1, 4, "inf1.xlarge"))
    first, middle, _ = cluster.run(cores(1)), cluster.run(cores(2)), cluster.run(cores(1))
    assert own(middle) == {
        "hami.io/aws-neuron-devices-allocated": "n1-AWSNeuron-0,AWSNeuron,0,6:;",
        "AWS_NEURON_IDS": "1,2",
        "NEURON_RESOURCE_TYPE": "aws.amazon.com/neuroncore",
        "NEURON_ALLOCATED": "false",
        "NEURON_ALLOC_TIME": str(NOW_NS),
        "aws.amazon.com/predicate-node": "n1",
    }
    cluster.end(first)
    assert cluster.why(cores(2)) == "1/1 CardInsufficientCore"


def test_neuron_geometry_is_each_nodes_own_and_the_last_device_takes_the_remainder():
    cluster = FakeCluster(neuron(4, 16, "inf1.6xlarge", "a"), neuron(6, 12, "inf2.24xlarge", "b"))
    on_a, on_b = (cluster.run(cores(6), nodes=[name]).metadata.annotations for name in "ab")
    assert on_a["hami.io/aws-neuron-devices-allocated"] == "a-AWSNeuron-0,AWSNeuron,0,15:a-AWSNeuron-1,AWSNeuron,0,3:;"
    assert (on_b["hami.io/aws-neuron-devices-allocated"].count(":"), on_b["AWS_NEURON_IDS"]) == (3, "0,1,2,3,4,5")


@pytest.mark.parametrize(("per_device", "instance"), [(4, "inf1.6xlarge"), (2, "inf2.24xlarge")])
def test_an_odd_number_of_neuron_cores_is_granted_exactly(per_device, instance):
    bound = FakeCluster(neuron(2, 2 * per_device, instance)).run(cores(3))
    assert len(bound.metadata.annotations["AWS_NEURON_IDS"].split(",")) == 3


def test_several_neuron_devices_honour_the_id_lists():
    cluster, denied = FakeCluster(neuron(4, 8, "inf2.24xlarge")), {"aws.amazon.com/nouse-neuron-uuid": "n1-AWSNeuron-1"}
    assert cluster.cards({"aws.amazon.com/neuron": 2}, annotations=denied) == [2, 3]


@pytest.mark.parametrize(("instance", "count", "ids"), [("inf2.48xlarge", 3, "2,3,4"), ("trn1.32xlarge", 4, "4,5,6,7")])
def test_several_neuron_devices_are_idle_and_linked(instance, count, ids):
    cluster = FakeCluster(neuron(16, 32, instance))
    cluster.run(cores(1), annotations={"aws.amazon.com/use-neuron-uuid": "n1-AWSNeuron-1"})
    written = cluster.run({"aws.amazon.com/neuron": count}).metadata.annotations
    assert (written["AWS_NEURON_IDS"], "NEURON_RESOURCE_TYPE" in written) == (ids, False)
    assert cluster.why({"aws.amazon.com/neuron": 13}) == "1/16 NumaNotFit"


@pytest.mark.parametrize(
    ("free", "count", "chosen"),
    [
        ({1, 2, 3, 6, 7}, 1, [1]),
        ({1, 2, 3, 6, 7}, 2, [6, 7]),
        ({1, 2, 3, 6, 7}, 4, [2, 3, 6, 7]),
        ({1, 5}, 2, [1, 5]),
        ({1, 6}, 2, []),
        ({0, 1, 2, 4, 5, 7}, 4, [0, 1, 4, 5]),
        (set(range(8)), 3, []),
        (set(range(8)), 8, list(range(8))),
    ],
)
def test_kunlun_wings(free, count, chosen):
    assert choose_indexes(free, count) == chosen


def test_several_kunlun_cards_of_a_partly_used_node_are_idle_and_linked():
    cluster, limits = fleet("kunlun", 8)
    for index in 0, 4, 5:
        cluster.run(limits(1), annotations={"baidu.com/use-gpuuuid": f"n1-kunlun-{index}"})
    assert cluster.cards(limits(4)) == [2, 3, 6, 7]


@pytest.mark.parametrize("annotations", [{}, SPREAD])
def test_kunlun_prefers_the_node_that_it_leaves_tidy_under_either_policy(annotations):
    cluster, limits = fleet("kunlun", 8, "ab")
    cluster.run(limits(1), nodes=["b"])
    written = cluster.run(limits(1), annotations=annotations).metadata.annotations
    assert (written["hami.io/kunlun-allocated"], written["BAIDU_COM_DEVICE_IDX"]) == (
        "b-kunlun-1,kunlun,98304,100:;",
        "1",
    )


def test_a_vxpu_card_holds_slices_of_one_size():
    cluster, limits = fleet("XPU", 1)
    assert own(cluster.run(limits(1, 0))) == {"hami.io/xpu-devices-allocated": "n1-0,XPU,24576,25:;"}
    assert cluster.why(limits(1, 30000)) == "1/1 NumaNotFit"
    assert per_card(limits(1, 10**6)) == (98304, 100)


def test_vastai_dies_come_from_one_board_and_mutex_covers_the_board():
    cluster, limits = fleet("Vastai")
    assert cluster.cards(limits(), annotations={"vastaitech.com/use-gpuuuid": "n1-3"}) == [3]
    assert cluster.cards(limits(), annotations={"hami.io/gpu-scheduler-policy": "mutex"}) == [1]
    assert cluster.cards(limits(2), annotations={"vastaitech.com/nouse-gpuuuid": "n1-2"}) == [1, 0]


@pytest.mark.parametrize("annotations", [{}, SPREAD])
def test_vastai_prefers_the_node_with_a_whole_board_under_either_policy(annotations):
    split, whole = (BACKENDS["Vastai"].node(name, 4) for name in "ab")
    split["metadata"]["annotations"]["hami.io/device-cordon"] = "a-0,a-2"
    assert FakeCluster(split, whole).run(BACKENDS["Vastai"].limits(2), annotations=annotations).spec.node_name == "b"


@pytest.mark.parametrize(
    ("wish", "profile"),
    [
        ((None, 20480, 40), "3g.20gb"),
        ((None, 20, None), "3g.20gb"),
        ((None, None, 60), "6g.40gb"),
        ((1, 40, 99), "1g.6gb"),
    ],
)
def test_drs_takes_the_smallest_profile_that_satisfies(wish, profile):
    cluster, limits = fleet("Enflame", 1)
    assert (
        json.loads(cluster.run(limits(*wish)).metadata.annotations["assigned-containers"])["app0"]["profileName"]
        == profile
    )


def test_drs_counts_slices_so_six_small_ones_fill_a_card():
    cluster, limits = fleet("Enflame", 1)
    assert cluster.why(limits(2)) == "1/1 ModeNotFit"
    half = cluster.run(limits(3))
    assert own(half) == {
        "hami.io/enflame-vgpu-devices-allocated": "n1-enflame-drs-0,Enflame,20480,50:;",
        "assigned-containers": '{"app0":{"allocated":false,"request":3,"profileID":"1","profileName":"3g.20gb"}}',
        "enflame.com/gcu-assigned": "false",
        "enflame.com/gcu-assigned-time": str(NOW_NS),
        "enflame.com/gcu-assigned-index": "0",
        "enflame.com/gcu-assigned-id": "0",
        "enflame.com/gcu-assigned-minor": "10",
        "enflame.com/gcu-request-size": "3",
    }
    assert cluster.why(limits(6)) == "1/1 CardTimeSlicingExhausted"
    cluster.end(half)
    assert cluster.cards(*[limits(1)] * 6) == [0] * 6


@pytest.mark.parametrize(("annotations", "node"), [({}, "b"), (SPREAD, "a")])
def test_metax_gpu_follows_the_losses_and_scores_that_nodes_publish(annotations, node):
    def published(name, loss, score):
        topology = {"losses": f'{{"2":{loss}}}', "scores": f'{{"2":{score}}}'}
        return node_json(
            name, {"metax-tech.com/gpu": 4}, {f"metax-tech.com/gpu.topology.{k}": v for k, v in topology.items()}
        )

    cluster, one = FakeCluster(published("a", 200, 500), published("b", 100, 300)), {"metax-tech.com/gpu": 1}
    bound = cluster.run(one, one, annotations=annotations)
    assert (bound.spec.node_name, cluster.indexes(bound)) == (node, [3, 2])


@pytest.mark.parametrize(
    ("written", "memory"), [("4", 4096), ("4Gi", 4096), ("4096Mi", 4096), ("4G", 3814), ("16Gi", 16384)]
)
def test_sgpu_memory_is_gib_when_bare_and_bytes_with_a_suffix(written, memory):
    assert per_card(BACKENDS["Metax-SGPU"].limits(1, written)) == (memory, 100)


@pytest.mark.parametrize("written", ["512Ki", "1k", "1.5"])
def test_sgpu_memory_that_is_under_one_mib_or_a_fraction_is_invalid(written):
    with pytest.raises(ErrInvalidDeviceRequest, match=f"metax-tech.com/vmemory: {written}"):
        per_card(BACKENDS["Metax-SGPU"].limits(1, written))


def sgpu(**choices):
    return {f"metax-tech.com/sgpu-{key.replace('_', '-')}": value for key, value in choices.items()}


def test_an_sgpu_card_has_one_qos_policy_from_the_moment_of_placement():
    cluster, limits = fleet("Metax-SGPU", 1)
    bound = cluster.run({}, limits(1, 4, 60), annotations=sgpu(qos_policy="fixed-share"))
    assert (
        bound.metadata.annotations["metax-tech.com/gpu-devices-allocated"]
        == '[[],[{"uuid":"n1-0","compute":60,"vRam":4096}]]'
    )
    assert cluster.why(limits(1, 4, 10)) == "1/1 CardQosPolicyMismatch"
    assert cluster.why(limits(1, 4, 10), annotations=sgpu(app_class="online")) == "1/1 CardAppClassMismatch"
    with pytest.raises(ErrInvalidDeviceRequest, match="choose from best-effort"):
        cluster.run(limits(), annotations=sgpu(qos_policy="fast"))


def test_online_sgpu_pods_take_no_cores_and_avoid_offline_tenants():
    cluster, limits = fleet("Metax-SGPU", 1, "ab")
    cluster.run(limits(1, 4, 100), annotations=sgpu(app_class="offline"), nodes=["a"])
    assert cluster.run(limits(1, 4, 50), annotations=sgpu(app_class="online")).spec.node_name == "b"
    assert cluster.used("b-0") == (1, 4096, 0)
    assert (
        cluster.why(limits(1, 4, 1), annotations=sgpu(app_class="offline"), nodes=["b"]) == "1/1 CardAppClassMismatch"
    )


def test_whole_sgpu_cards_come_from_the_smallest_zone_that_suffices_on_the_node_that_breaks_fewest_links():
    cluster, limits = fleet("Metax-SGPU", 8, "ab")
    cluster.run(limits(2), annotations={"metax-tech.com/use-gpuuuid": "b-0,b-1"}, nodes=["b"])
    bound = cluster.run(limits(2), annotations=sgpu(topology_aware="true") | SPREAD)
    assert (bound.spec.node_name, sorted(cluster.indexes(bound))) == ("b", [2, 3])


def remote_fleet():
    backend = BACKENDS["RemoteGPU"]
    large = backend.node("large", 4)
    large["metadata"]["labels"] = {"hami.io/lupine-server": "9000", "rack": "7"}
    return FakeCluster(large, backend.node("small", 2), node_json("worker", {})), backend.limits


def test_a_remote_pod_gets_all_of_the_smallest_idle_server_and_runs_elsewhere():
    cluster, limits = remote_fleet()
    first = cluster.run(limits(1, 2000), limits())
    written = first.metadata.annotations
    assert (first.spec.node_name, written["hami.io/lupine-endpoint"]) == ("worker", "192.0.2.5:14833")
    assert (
        "small/small-0,RemoteGPU,40960,100:small/small-1,RemoteGPU,40960,100:;"
        in written["hami.io/remote-gpu-devices-allocated"]
    )
    assert cluster.used("small-0") == (1, 40960, 100)
    assert cluster.run(limits()).metadata.annotations["hami.io/lupine-endpoint"] == "192.0.2.5:9000"
    assert cluster.why(limits(), nodes=["worker"]).startswith("no GPU server fits")


def test_a_servers_cards_go_to_no_local_pod_and_a_local_tenant_keeps_remote_pods_away():
    cluster, limits = remote_fleet()
    assert cluster.why(gpu(1, 1), nodes=["small"]) == "2/2 CardTypeMismatch"
    cluster.hold("large-0", 1)
    assert "ExclusiveDeviceAllocateConflict" in cluster.why(limits(3), annotations={"hami.io/remote-server": "rack=7"})
    with pytest.raises(ErrInvalidDeviceRequest, match="one label=value"):
        cluster.run(limits(), annotations={"hami.io/remote-server": "rack!=7"})


def test_a_remote_pod_with_a_memory_request_gets_the_limiter_preloaded():
    cluster, limits = remote_fleet()
    bound = cluster.run(with_fields(limits(1, 2000), env=[{"name": "LD_PRELOAD", "value": "/own.so"}]), init=[{}])
    environment = {variable.name: variable.value for variable in bound.spec.containers[0].env}
    assert (environment["LD_PRELOAD"], environment["CUDA_DEVICE_MEMORY_LIMIT"]) == (
        "/hami-remote-gpu/libvgpu.so:/own.so",
        "2000m",
    )
    assert [container.name for container in bound.spec.init_containers] == ["hami-remote-gpu-lib", "init0"]


@pytest.mark.parametrize(("listed", "whole"), [((160,), "160"), (160, "160"), ((96, 160), None)])
def test_moore_threads_sizes_follow_the_memory_of_the_cards(listed, whole):
    vendors = Vendors(replace(CONFIG, mthreads=replace(CONFIG.mthreads, memory_per_card=listed)))
    s5000 = node_json("n1", {"mthreads.com/vgpu": 20, "mthreads.com/sgpu-core": 32, "mthreads.com/sgpu-memory": 320})
    cluster, limits = FakeCluster(s5000, vendors=vendors), BACKENDS["Mthreads"].limits
    assert cluster.run(limits(1)).containers[0].amount("mthreads.com/sgpu-memory") == whole
    cluster.run(limits(1, 128, 2))
    assert [cluster.used(f"n1-mthreads-{index}")[1] for index in (1, 0)] == [160 * 512, 128 * 512]
    with pytest.raises(ErrInvalidDeviceRequest, match="128, 160"):
        cluster.run(limits(1, 100, 2))


@pytest.mark.parametrize("selector", [{"cambricon.com/use-mlutype": "590"}, {"cambricon.com/nouse-mlutype": "mlu370"}])
def test_cambricons_models_are_selected_by_the_nodes_label(selector):
    nodes = [BACKENDS["MLU"].node(name, 1) for name in "abcd"]
    for node, model in zip(nodes[1:], ["R740", "MLU370-X8", "MLU590"], strict=True):
        node["metadata"]["labels"] = {"Model": model}
    assert FakeCluster(*nodes).run(BACKENDS["MLU"].smallest(), annotations=selector).spec.node_name == "d"
