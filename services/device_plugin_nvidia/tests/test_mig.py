"""Instances that the plugin makes for grants, and those that the operator made."""

import json
import os
import sys
from subprocess import CompletedProcess

import pynvml
import pytest
from msgspec.structs import replace

from hami_device_plugin_nvidia.dynamic_mig import allowed_names
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.config.sections import MigAllowance
from hami_sdk.model.errors import HamiError
from hami_sdk.wire.inventory import encode_json
from hami_sdk.wire.mig import MIG_ALLOCATIONS
from services.device_plugin_nvidia.tests.nvidia_bench import EMPTY, health, make_driver, offer, put_files, tenant, view
from services.device_plugin_nvidia.tests.stand_in_nvml import Instance


def holder(uid, *instances, card="GPU-a"):
    entries = [
        {
            "containerIndex": 0,
            "deviceIndex": i,
            "gpuUUID": card,
            "profile": name,
            "placement": {"start": start, "size": size},
        }
        for i, (name, start, size) in enumerate(instances)
    ]
    return tenant(uid, *[card] * len(instances), annotations={MIG_ALLOCATIONS: json.dumps(entries)})


def served(driver, who, node):
    allocation = driver.allocate(who, node)
    who.pod.metadata.annotations.update(allocation.annotations)
    return allocation.reply


@pytest.fixture
def driver(nvml, tmp_path):
    health(driver := make_driver(tmp_path, operatingmode="mig", devicememoryscaling=2))
    return driver


def test_mig_is_turned_on_and_the_allowed_profiles_are_published(nvml, driver):
    card = offer(driver).cards[0]
    assert (nvml.cards[0].mig, card.mode, card.slots, card.memory, card.cores) == (1, "mig", 7, 40960, 100)
    assert [profile.name for profile in card.mig_profiles] == ["1g.5gb", "2g.10gb", "3g.20gb", "7g.40gb"]
    places = [{"start": start, "size": 2} for start in (0, 2, 4)]
    expected = {"name": "2g.10gb", "memoryMB": 9856, "core": 29, "sliceCount": 2, "placements": places}
    assert json.loads(encode_json(card.mig_profiles[1])) == expected


def test_a_card_that_cannot_have_mig_yet_says_why(nvml, tmp_path):
    nvml.cards[0].busy, nvml.cards[1].mig_needs_reset, nvml.cards[2].name = True, True, "Tesla T4"
    faults = offer(make_driver(tmp_path, operatingmode="mig"), view(tenant("slice", "GPU-d"))).faults
    assert [card.mig for card in nvml.cards] == [0] * 4
    for card, cause in zip("abcd", ["idle", "reset", "no entry for NVIDIA-Tesla T4", "idle"], strict=True):
        assert cause in faults[f"GPU-{card}"]


def test_profiles_are_found_by_the_longest_model_and_their_full_name(nvml, tmp_path):
    for model, smallest in ("NVIDIA H200 NVL", "1g.18gb"), ("NVIDIA H100 80GB HBM3", "1g.10gb"):
        assert allowed_names(DEFAULT_CONFIG.nvidia.mig_profile_allowlist, model)[0] == smallest
    allowance = MigAllowance(models=("A100",), profiles=("1g.10gb", "7g.39gb", "4g.20gb"))
    nvidia = replace(DEFAULT_CONFIG.nvidia, mig_profile_allowlist=(allowance,))
    card = offer(make_driver(tmp_path, nvidia=nvidia, operatingmode="mig")).cards[0]
    assert [(profile.name, profile.memory) for profile in card.mig_profiles] == [("1g.10gb", 9856), ("7g.39gb", 40192)]


def test_instances_live_exactly_as_long_as_their_pod(nvml, driver):
    card, pod = nvml.cards[0], holder("p", ("2g.10gb", 0, 2), ("1g.5gb", 6, 1))
    reply = served(driver, pod, view(pod))
    assert dict(reply.envs) == {"NVIDIA_VISIBLE_DEVICES": "MIG-GPU-a-14-0,MIG-GPU-a-19-6"} and not reply.mounts
    entry = json.loads(pod.pod.metadata.annotations[MIG_ALLOCATIONS])[1]
    assert (entry["migUUID"], entry["gpuInstanceID"], entry["computeInstanceID"]) == ("MIG-GPU-a-19-6", 7, 0)
    assert served(driver, pod, view(pod)) == reply
    pod.pod.metadata.deletion_timestamp = "2027-01-01T00:00:00Z"  # its containers run on
    driver.tidy(view(pod))
    assert card.layout() == [("1g.5gb", 6), ("2g.10gb", 0)]
    driver.tidy(EMPTY)
    assert card.layout() == []


def test_a_gone_pods_instance_makes_way_at_once(nvml, driver):
    old, new = holder("old", ("7g.40gb", 0, 8)), holder("new", ("3g.20gb", 4, 4))
    served(driver, old, view(old))
    served(driver, new, view(new))
    assert nvml.cards[0].layout() == [("3g.20gb", 4)]


def test_an_instance_in_use_closes_its_card_and_a_failed_container_leaves_nothing(nvml, driver):
    card, pod = nvml.cards[0], holder("p", ("2g.10gb", 0, 2), ("2g.10gb", 4, 2))
    card.instances.append(stray := Instance(card, 19, 5, computes=True, busy=True))
    with pytest.raises(HamiError, match="at slice 4"):
        driver.allocate(pod, view(pod))
    assert (card.layout(), health(driver)) == ([("1g.5gb", 5)], [False, True, True, True])
    stray.busy = False
    driver.tidy(EMPTY)
    assert (card.layout(), health(driver)) == ([], [True] * 4)


def test_an_unreadable_record_protects_its_own_card_only(nvml, driver):
    pods = [holder("p", ("1g.5gb", 0, 1)), holder("q", ("1g.5gb", 0, 1), card="GPU-b")]
    for pod in pods:
        served(driver, pod, view(*pods))
    pods[0].pod.metadata.annotations[MIG_ALLOCATIONS] = '[{"gpuUUID":"GPU-a"'
    driver.tidy(view(pods[0]))
    assert [card.layout() for card in nvml.cards[:2]] == [[("1g.5gb", 0)], []]
    served(driver, neighbour := holder("r", ("1g.5gb", 6, 1)), view(pods[0], neighbour))
    assert nvml.cards[0].layout() == [("1g.5gb", 0), ("1g.5gb", 6)]


def test_a_pod_whose_instance_is_not_made_yet_holds_up_neither_reclaiming_nor_other_pods(nvml, driver):
    waiting, gone, new = (holder(f"p{start}", ("1g.5gb", start, 1)) for start in range(3))
    served(driver, gone, view(waiting, gone))
    served(driver, new, view(waiting, new))
    assert nvml.cards[0].layout() == [("1g.5gb", 2)]


def test_a_new_instance_is_named_by_uuid_and_is_in_the_cdi_spec(nvml, tmp_path, monkeypatch):
    def generate(command, **_):
        names = [instance.uuid for instance in nvml.cards[0].instances]
        return CompletedProcess(command, 0, json.dumps({"devices": [{"name": name} for name in names]}))

    monkeypatch.setattr("subprocess.run", generate)  # as nvidia-ctk describes what exists when it runs
    cdi = ["--device-list-strategy=envvar,cdi-cri", f"--nvidia-ctk={sys.executable}", f"--cdi-folder={tmp_path}/cdi"]
    health(driver := make_driver(tmp_path, *cdi, "--device-id-strategy=index", operatingmode="mig"))
    pods = [holder(f"p{start}", ("1g.5gb", start, 1)) for start in range(2)]
    for start, pod in enumerate(pods):
        reply, uuid = served(driver, pod, view(*pods)), f"MIG-GPU-a-19-{start}"
        assert reply.envs["NVIDIA_VISIBLE_DEVICES"] == uuid
        assert [device.name for device in reply.cdi_devices] == [f"k8s.device-plugin.nvidia.com/gpu={uuid}"]
        (spec,) = (tmp_path / "cdi").iterdir()
        assert {"name": uuid} in json.loads(spec.read_text())["devices"]


def test_a_restart_keeps_instances_and_a_reboot_brings_them_back(nvml, driver, tmp_path):
    card, pod = nvml.cards[0], holder("p", ("3g.20gb", 4, 4))
    served(driver, pod, view(pod))
    (before,) = card.instances
    for reboot in False, True:
        if reboot:
            card.instances, card.mig, card.pending_mig = [], 0, 0
        health(again := make_driver(tmp_path, operatingmode="mig"), view(pod))
        again.tidy(view(pod))
        again.restore(pod, view(pod))
        (after,) = card.instances
        assert (after.uuid, after.computes, after is before) == (before.uuid, True, not reboot)


def test_a_card_with_mig_on_is_withheld_from_sharing_until_it_is_off(nvml, tmp_path):
    nvml.cards[1].mig, driver = 1, make_driver(tmp_path)
    assert offer(driver).faults == {
        "GPU-b": "MIG is on, but the node is in hami-core mode: run `nvidia-smi -i 1 -mig 0`"
    }
    nvml.cards[1].mig = 0
    assert health(driver) == [True] * 4


def partition(card, *instances):
    card.mig, card.instances = 1, [Instance(card, profile, start, computes=True) for profile, start in instances]


def test_mixed_offers_a_resource_for_each_profile_beside_the_shared_cards(nvml, tmp_path):
    partition(nvml.cards[0], (9, 0), (19, 4), (19, 5))
    driver = make_driver(tmp_path, "--mig-strategy=mixed")
    offers = {each.resource: each for each in driver.scan(EMPTY).offers}
    assert {name: len(each.units) for name, each in offers.items()} == {
        "nvidia.com/gpu": 3,
        "nvidia.com/mig-3g.20gb": 1,
        "nvidia.com/mig-1g.5gb": 2,
    }
    assert dict(offers["nvidia.com/mig-1g.5gb"].direct(["MIG-GPU-a-19-5"]).envs) == {
        "NVIDIA_VISIBLE_DEVICES": "MIG-GPU-a-19-5"
    }
    driver.tidy(EMPTY)
    assert len(nvml.cards[0].instances) == 3


def test_an_xid_in_one_instance_spares_the_others_unless_the_card_needs_a_reset(nvml, tmp_path):
    partition(card := nvml.cards[0], (19, 4), (19, 5))
    driver = make_driver(tmp_path, "--mig-strategy=mixed")

    def healthy_instances():
        instances = (each for each in driver.scan(EMPTY).offers if each.direct)
        return [units.card for each in instances for units in each.units if units.healthy]

    assert healthy_instances() == ["MIG-GPU-a-19-4", "MIG-GPU-a-19-5"]
    nvml.xids.append((card, 94, 5))  # GPU instance 5 begins at slice 4.
    assert healthy_instances() == ["MIG-GPU-a-19-5"]
    card.recovery_action = pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET
    assert healthy_instances() == []


def test_an_xid_in_a_dynamic_instance_is_reported_and_leaves_its_card_open(nvml, driver):
    nvml.xids.append((nvml.cards[0], 94, 5))
    scan = driver.scan(EMPTY)
    assert [card.healthy for card in scan.offers[0].cards] == [True] * 4
    assert [notice.message for notice in scan.notices] == ["MIG GPU instance 5 of GPU-a had XID 94"]


@pytest.mark.parametrize(
    ("model", "largest"),
    [
        ("NVIDIA GB200", "7g.186gb"),
        ("NVIDIA B200", "7g.180gb"),
        ("NVIDIA B300 SXM6 AC", "7g.269gb"),
        ("NVIDIA GH200 480GB", "7g.96gb"),
        ("NVIDIA GH200 144G HBM3e", "7g.144gb"),
        ("NVIDIA H800", "7g.80gb"),
        ("NVIDIA H800 NVL", "7g.94gb"),
        ("NVIDIA A800-SXM4-80GB", "7g.80gb"),
        ("NVIDIA RTX A3000", None),
    ],
)
def test_a_model_matches_the_allowlist_by_whole_words(model, largest):
    names = allowed_names(DEFAULT_CONFIG.nvidia.mig_profile_allowlist, model)
    assert (names[-1] if names else None) == largest


@pytest.mark.skipif(os.geteuid() != 0, reason="making device nodes needs root")
def test_a_new_instances_device_nodes_are_made_on_the_node(nvml, tmp_path):
    minors = "config 1\ngpu4/gi1/access 552\ngpu4/gi1/ci0/access 553\n"
    files = {"proc/driver/nvidia-caps/mig-minors": minors, "proc/devices": "Character devices:\n 60 nvidia-caps\n"}
    put_files(root := tmp_path / "host", files | {"dev/nvidia4": ""})
    health(driver := make_driver(tmp_path, f"--host-root={root}", "--pass-device-specs", operatingmode="mig"))

    reply = served(driver, who := holder("p", ("1g.5gb", 0, 1)), view(who))

    made = {f"/dev/nvidia-caps/{node.name}": node.stat().st_rdev for node in (root / "dev/nvidia-caps").iterdir()}
    assert made == {f"/dev/nvidia-caps/nvidia-cap{minor}": os.makedev(60, minor) for minor in (552, 553)}
    assert {node.host_path for node in reply.devices} >= made.keys()


def test_single_offers_equal_instances_as_whole_cards(nvml, tmp_path):
    del nvml.cards[1:]
    partition(nvml.cards[0], (9, 0), (9, 4))
    single = offer(driver := make_driver(tmp_path, "--mig-strategy=single"))
    assert (single.resource, [units.ids for units in single.units]) == (
        "nvidia.com/gpu",
        [["MIG-GPU-a-9-0"], ["MIG-GPU-a-9-4"]],
    )
    assert [(card.slots, card.memory, card.custom) for card in single.cards] == [
        (1, 19968, {"memoryFactor": 19968})
    ] * 2
    partition(nvml.cards[0], (9, 0), (19, 4))
    with pytest.raises(HamiError, match="one profile"):
        driver.scan(EMPTY)


def test_a_grant_from_before_a_change_of_mode_gets_nothing(driver):
    with pytest.raises(HamiError, match="changed to mig mode"):
        driver.allocate(tenant("slice", "GPU-a"), EMPTY)
