import pytest
from msgspec.structs import replace

from hami_sdk.admission.admit import Forbidden, admit, protect_others
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.vendors.registry import Vendors
from tests.support.backends import CONFIG, VENDORS
from tests.support.builders import gpu, pod, with_fields

PRIVILEGED = {"securityContext": {"privileged": True}}
STRICT = Vendors(
    replace(
        CONFIG,
        nvidia=replace(CONFIG.nvidia, overwrite_env=True, gpu_core_policy="force", runtime_class_name="nvidia"),
        vnpus=replace(CONFIG.vnpus, configs=tuple(replace(chip, overwrite_env=True) for chip in CONFIG.vnpus.configs)),
    ),
    ascend=True,
)


def admitted(new, vendors=VENDORS, **rules):
    return admit(PodEdit(new), vendors, AdmissionConfig(**rules))


def environments(new):
    return [{variable.name: variable.value for variable in container.env} for container in new.containers]


def setting(limits, name, value="true"):
    return with_fields(limits, env=[{"name": name, "value": value}])


def test_a_device_pod_is_sent_to_our_scheduler_with_what_its_request_implies():
    new = pod(gpu(None, percent=100) | {"nvidia.com/priority": 0}, {}, schedulerName="default-scheduler")
    admitted(new, STRICT)
    assert (new.spec.scheduler_name, new.spec.runtime_class_name) == ("hami-scheduler", "nvidia")
    assert new.containers[0].resources.requests == {"nvidia.com/gpu": "1", "nvidia.com/gpucores": "100"}
    assert environments(new) == [
        {"CUDA_TASK_PRIORITY": "0", "GPU_CORE_UTILIZATION_POLICY": "force", "ASCEND_VISIBLE_DEVICES": ""},
        {"NVIDIA_VISIBLE_DEVICES": "void", "ASCEND_VISIBLE_DEVICES": ""},
    ]


def test_an_ascend_container_is_not_hidden_from_its_own_chip_by_the_others():
    new = pod({"huawei.com/Ascend910B3": 1})
    admitted(new, STRICT)
    assert environments(new) == [{"NVIDIA_VISIBLE_DEVICES": "void"}]


def test_each_variable_is_set_once_however_many_chips_there_are_and_however_often_the_webhook_runs():
    new = pod(gpu(1, 3000) | {"nvidia.com/priority": 1}, {})
    admitted(new, STRICT)
    assert admitted(new, STRICT).patch == []
    assert [sorted(variable.name for variable in container.env) for container in new.containers] == [
        ["ASCEND_VISIBLE_DEVICES", "CUDA_TASK_PRIORITY", "GPU_CORE_UTILIZATION_POLICY"],
        ["ASCEND_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES"],
    ]


@pytest.mark.parametrize("off", [gpu(0), gpu(0, 3000), {"aws.amazon.com/neuroncore": 0}])
def test_a_count_of_zero_gets_the_same_changes_as_any_cpu_container(off):
    assert admitted(pod(off), STRICT) == admitted(pod({"cpu": 1}), STRICT)


def test_a_container_that_asked_for_nothing_cannot_ask_its_runtime_for_all_cards():
    new = pod(setting(gpu(0), "NVIDIA_VISIBLE_DEVICES", "all"), schedulerName="default-scheduler")
    assert admitted(new, STRICT).pod_request is None
    assert (environments(new)[0]["NVIDIA_VISIBLE_DEVICES"], new.spec.scheduler_name) == ("void", "default-scheduler")


@pytest.mark.parametrize(
    "new",
    [
        pod(with_fields({}, resources={"claims": [{"name": "gpu"}]})),
        pod(with_fields({}, **PRIVILEGED)),
        pod({}, namespace="gpu-operator"),
        pod(gpu(1, "16Gi"), schedulerName="volcano"),
    ],
    ids=["DRA", "privileged", "trusted namespace", "another scheduler"],
)
def test_pods_that_are_not_our_business_pass_untouched(new):
    assert admitted(new, STRICT, trusted_namespaces=["gpu-operator"]).patch == []


@pytest.mark.parametrize(
    ("limits", "hidden"),
    [
        ({"nvidia.com/mig-1g.5gb": 1}, False),
        ({"aliyun.com/gpu-mem": 4}, False),
        ({"tencent.com/vcuda-core": 30}, False),
        ({"example.com/listed": 1}, False),
        ({"nvidia.com/mig-1g.5gb": 0}, True),
        ({"aliyun.com/gpu-mem": "0"}, True),
        ({"rdma/hca": 1, "hugepages-2Mi": "4Mi"}, True),
        ({"amd.com/gpu": 1}, True),
    ],
)
def test_a_container_keeps_its_cards_only_if_another_plugin_really_serves_it(limits, hidden):
    new = pod(limits)
    admitted(new, STRICT, other_plugin_resources=["example.com/listed"])
    assert ("NVIDIA_VISIBLE_DEVICES" in environments(new)[0]) == hidden


@pytest.mark.parametrize("value", ["none", "void", ""])
def test_a_container_that_asks_for_a_card_is_not_left_hidden_from_it(value):
    new = pod(setting(gpu(1, 3000), "NVIDIA_VISIBLE_DEVICES", value))
    assert {"op": "remove", "path": "/spec/containers/0/env/0"} in admitted(new).patch
    assert environments(new) == [{}]


def test_the_filter_refuses_a_helper_that_asks_for_all_cards_in_a_pod_that_skipped_the_webhook():
    new = pod(gpu(1, 3000), setting({}, "NVIDIA_VISIBLE_DEVICES", "all"))
    with pytest.raises(Forbidden, match="app1 sets NVIDIA_VISIBLE_DEVICES"):
        protect_others(new, STRICT.read_pod_request(new), STRICT, AdmissionConfig())


def test_a_slice_with_env_from_has_the_limiters_paths_pinned_and_may_not_choose_others():
    env_from = {"envFrom": [{"configMapRef": {"name": "settings"}}]}
    new = pod(with_fields(gpu(1, 3000), **env_from), with_fields(gpu(1), **env_from), gpu(1, 3000))
    admitted(new, limiter_folder="/opt/vgpu")
    pinned = {"CUDA_DEVICE_MEMORY_SHARED_CACHE": "/opt/vgpu/pinned.cache", "CUDA_REDIRECT": "/opt/vgpu/libvgpu.so"}
    assert environments(new) == [pinned, {}, {}]
    assert admitted(new, limiter_folder="/opt/vgpu").patch == []

    own = with_fields(gpu(1, 3000), env=[{"name": "CUDA_DEVICE_MEMORY_SHARED_CACHE", "value": "/tmp/x"}], **env_from)
    with pytest.raises(Forbidden, match="sets CUDA_DEVICE_MEMORY_SHARED_CACHE"):
        admitted(pod(own))


def test_the_default_schedulers_pods_are_left_to_it_when_the_operator_says_so():
    assert admitted(pod(gpu(), schedulerName="default-scheduler"), take_over_default_scheduler=False).patch == []


@pytest.mark.parametrize("scheduler", ["default-scheduler", "volcano"])
def test_a_pod_cannot_bring_its_own_grant(scheduler):
    forged = {"hami.io/vgpu-devices-allocated": "x", "hami.io/bind-phase": "success", "huawei.com/Ascend310P": "[]"}
    new = pod(gpu(), annotations=forged | {"own": "kept"}, labels={"hami.io/vgpu-node": "n1"}, schedulerName=scheduler)
    admitted(new)
    assert (new.metadata.annotations, new.metadata.labels) == ({"own": "kept"}, {})


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (pod(), "pod has no containers"),
        (pod(gpu(), init=[with_fields({}, **PRIVILEGED)]), "container init0 is privileged"),
        (pod(gpu(), nodeName="n1"), "pod has node assigned"),
        (pod(setting(gpu(1, 4096), "CUDA_DISABLE_CONTROL")), "app0 sets CUDA_DISABLE_CONTROL"),
        (pod(setting(gpu(1, 4096), "CUDA_DEVICE_MEMORY_LIMIT_0", "0")), "sets CUDA_DEVICE_MEMORY_LIMIT_0"),
        (pod(setting(gpu(1, 4096), "GPU_CORE_UTILIZATION_POLICY", "DISABLE")), "sets GPU_CORE_UTILIZATION_POLICY"),
        (pod(setting(gpu(), "NVIDIA_VISIBLE_DEVICES", "all")), "sets NVIDIA_VISIBLE_DEVICES"),
        (pod(setting({"amd.com/gpu": 1, "amd.com/gpumem": 1}, "LD_AUDIT", "")), "sets LD_AUDIT"),
    ],
)
def test_a_pod_that_could_reach_beyond_its_share_is_refused(new, message):
    with pytest.raises(Forbidden, match=message):
        admitted(new)


def test_whole_cards_and_trusted_namespaces_may_turn_the_limiter_off():
    assert admitted(pod(setting(gpu(4), "CUDA_DISABLE_CONTROL"))).pod_request
    assert admitted(pod(setting(gpu(1, 4096), "CUDA_DISABLE_CONTROL")), trusted_namespaces=["default"]).pod_request


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        (
            gpu(1, "16Gi"),
            "nvidia.com/gpumem: 16Gi, which must be a whole number from 0 to 1048575; "
            "the unit is MiB, so for 16Gi write 16384",
        ),
        (
            gpu("500m"),
            "nvidia.com/gpu: 500m, which must be a whole number from 0 to 2147483647; "
            "for a part of a card, write nvidia.com/gpu: 1 and nvidia.com/gpumem-percentage: 50",
        ),
        (
            gpu(1.5),
            "nvidia.com/gpu: 1.5, which must be a whole number from 0 to 2147483647; "
            "for a part of a card, write nvidia.com/gpu: 2 and nvidia.com/gpumem-percentage: 75",
        ),
        (gpu(1, cores=150), "nvidia.com/gpucores: 150, which must be a whole number from 0 to 100"),
        (gpu(1, percent=101), "nvidia.com/gpumem-percentage: 101, which must be a whole number from 0 to 100"),
        (gpu(1, cores=2**32 + 50), "nvidia.com/gpucores: 4294967346, which must be a whole number from 0 to 100"),
        ({"hygon.com/dcumem": 2000}, "hygon.com/dcumem: 2000, which needs hygon.com/dcunum beside it"),
    ],
)
def test_an_invalid_request_is_refused_with_container_resource_value_and_range(limits, message):
    with pytest.raises(ErrInvalidDeviceRequest) as refusal:
        admitted(pod({}, limits))
    assert str(refusal.value) == f"ErrInvalidDeviceRequest: container 'app1' asks for {message}"


def test_memory_is_bounded_after_its_factor():
    vendors = Vendors(replace(CONFIG, nvidia=replace(CONFIG.nvidia, memory_factor=4096)))
    assert admitted(pod(gpu(1, 2**19 - 1)), vendors).pod_request
    with pytest.raises(ErrInvalidDeviceRequest, match=r"from 0 to 524287$"):
        admitted(pod(gpu(1, 2**19)), vendors)


def test_a_pod_with_very_many_device_containers_is_refused():
    with pytest.raises(ErrInvalidDeviceRequest, match="the limit is 64"):
        admitted(pod(*[gpu(1, 1)] * 65))


def test_a_listed_scheduler_loses_its_device_pods_to_ours_and_keeps_the_others():
    pods = [pod(limits, schedulerName=name) for limits, name in ((gpu(1), "hub"), ({}, "hub"), (gpu(1), "volcano"))]
    for each in pods:
        admitted(each, take_over_schedulers=["hub"])
    assert [each.spec.scheduler_name for each in pods] == ["hami-scheduler", "hub", "volcano"]


def test_only_a_helper_without_devices_may_be_privileged_and_only_in_a_listed_namespace():
    helper, allowed = with_fields({}, **PRIVILEGED), {"privileged_helper_namespaces": ["hub"]}
    assert admitted(pod(gpu(1, 3000), init=[helper], namespace="hub"), **allowed).pod_request
    with pytest.raises(Forbidden, match="--privileged-helper-namespaces"):
        admitted(pod(gpu(1, 3000), init=[helper]), **allowed)
    with pytest.raises(Forbidden, match="app0 is privileged"):
        admitted(pod(with_fields(gpu(1, 3000), **PRIVILEGED), init=[helper], namespace="hub"), **allowed)


@pytest.mark.parametrize(("written", "meant"), [("1Gi", 1024), ("512Mi", 512), ("1Mi", 1), ("1G", 954), ("500M", 477)])
def test_memory_written_as_bytes_is_refused_however_small(written, meant):
    with pytest.raises(ErrInvalidDeviceRequest, match=f"for {written} write {meant}$"):
        admitted(pod(gpu(1, written)))


@pytest.mark.parametrize("word", ["MLU", "Mthreads", "DCU", "HCU"])
def test_memory_or_cores_without_a_count_are_refused(word):
    vendor = VENDORS.by_word[word]
    for resource in (vendor.memory, vendor.cores):
        with pytest.raises(ErrInvalidDeviceRequest, match=f"needs {vendor.count.name} beside it"):
            admitted(pod({resource.name: 4}))
