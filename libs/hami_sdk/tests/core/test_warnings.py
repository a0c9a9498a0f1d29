import msgspec
import pytest

from hami_sdk.admission.admit import admit
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.vendors.registry import Vendors

VENDORS = Vendors(DEFAULT_CONFIG, ascend=True, iluvatar=True)
GPU = {"nvidia.com/gpu": 1}


def warnings(limits, scheduler="", **metadata):
    spec = {"schedulerName": scheduler, "containers": [{"name": "main", "resources": {"limits": limits}}]}
    return admit(
        PodEdit(msgspec.convert({"metadata": metadata, "spec": spec}, Pod)), VENDORS, AdmissionConfig()
    ).warnings


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("nvidia.com/gpumemory", "nvidia.com/gpumem"),
        ("nvidia.com/gpu-memory", "nvidia.com/gpumem"),
        ("nvidia.com/gpucore", "nvidia.com/gpucores"),
        ("nvidia.com/GPU", "nvidia.com/gpu"),
        ("nvida.com/gpumem", "nvidia.com/gpumem"),
        ("nvidia.io/gpu", "nvidia.com/gpu"),
        ("hygon.com/dcumemory", "hygon.com/dcumem"),
    ],
)
def test_a_misspelt_resource_is_named_with_the_right_one(written, meant):
    assert warnings({written: 1}) == [f"{written} is no resource of HAMi's; did you mean {meant}?"]


@pytest.mark.parametrize(
    "name", ["nvidia.com/mig-1g.5gb", "nvidia.com/gpu.shared", "intel.com/gpu", "volcano.sh/vgpu-memory", "rdma/hca"]
)
def test_other_plugins_resources_pass_in_silence(name):
    assert warnings({name: 1}) == []


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"annotations": {"nvidia.com/gpumem": "3000"}}, "put it under the container's resources.limits"),
        ({"labels": {"nvidia.com/use-gputype": "A100"}}, "put it under the pod's annotations"),
        ({"annotations": {"hami.io/gpu-scheduler-policy": "binpak"}}, "did you mean binpack?"),
        ({"annotations": {"hami.io/node-scheduler-policy": "random"}}, "choose from binpack, spread"),
        ({"annotations": {"nvidia.com/use-gpu-type": "A100"}}, "did you mean nvidia.com/use-gputype?"),
        ({"annotations": {"nvidia.com/gpu-scheduler-policy": "spread"}}, "did you mean hami.io/gpu-scheduler-policy?"),
    ],
)
def test_a_setting_in_the_wrong_place_or_spelling_is_pointed_out(metadata, expected):
    (warning,) = warnings(GPU, **metadata)
    assert expected in warning


def test_only_a_device_pod_is_warned_about_another_scheduler():
    (warning,) = warnings(GPU | {"nvidia.com/gpumem": 3000}, "my-scheduler")
    assert "will not grant nvidia.com/gpumem" in warning
    assert warnings({"cpu": 1}, "my-scheduler") == warnings({"nvidia.com/gpu": 0}, "my-scheduler") == []


def test_a_pod_full_of_slips_gets_a_few_warnings():
    assert len(warnings({f"nvidia.com/gpumem{number}": 1 for number in range(5000)})) == 10


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({"hami.io/movable": "false"}, []),
        ({"hami.io/moveable": "false"}, ["annotation hami.io/moveable is ignored; did you mean hami.io/movable?"]),
        ({"hami.io/movable": "yes"}, ["annotation hami.io/movable: 'yes' counts as false; write true or false"]),
    ],
)
def test_a_mistake_in_whether_a_pod_may_move_is_named(annotations, expected):
    assert warnings(GPU, annotations=annotations) == expected
