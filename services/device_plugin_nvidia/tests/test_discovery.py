"""What is offered for the cards that NVML shows, as they fail and recover."""

import json

import pynvml
import pytest

from hami_device_plugin_nvidia.nvml.health import Health, XidPolicy
from hami_device_plugin_nvidia.nvml.session import Nvml
from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.wire.inventory import CardRecord
from services.device_plugin_nvidia.tests.nvidia_bench import EMPTY, HOST, health, make_driver, offer, tenant
from services.device_plugin_nvidia.tests.stand_in_nvml import Card


def test_cards_are_scaled_filtered_and_listed_under_hamis_ids(nvml, tmp_path):
    nvml.cards[1].name, nvml.cards[1].memory = "Tesla T4", 15360
    hidden = {"uuid": ["GPU-a"], "index": [2, 3]}
    entry = {"devicesplitcount": 2, "devicememoryscaling": 1.5, "devicecorescaling": 1.15, "filterdevices": hidden}
    scan = make_driver(tmp_path, **entry).scan(EMPTY)
    (only,) = scan.offers
    assert only.cards == [CardRecord("GPU-b", 1, 2, 23040, 115, "NVIDIA-Tesla T4", mode="hami-core", healthy=True)]
    assert (only.resource, only.socket, only.units[0].ids) == (
        "nvidia.com/gpu",
        "nvidia-gpu.sock",
        ["GPU-b-0", "GPU-b-1"],
    )
    assert [(use.memory_used_bytes, use.busy_percent) for use in scan.usage] == [(5 * 2**20, 40)] * 4


def test_mps_mode_shares_cards_as_hami_core_does_and_says_so(nvml, tmp_path):
    (notice,) = (driver := make_driver(tmp_path, operatingmode="mps")).scan(EMPTY).notices
    assert "exactly as hami-core" in notice.message
    assert driver.allocate(tenant("p", "GPU-a"), EMPTY).reply.envs["CUDA_DEVICE_MEMORY_LIMIT_0"] == "1000m"


def test_the_numa_node_comes_from_sysfs(nvml, tmp_path):
    for address, node in ("ffff:3a:00.0", "1\n"), ("ffff:3b:00.0", "-1\n"):
        (tmp_path / address).mkdir()
        (tmp_path / address / "numa_node").write_text(node)
    gpus = Nvml(Health(XidPolicy([], [], 0)), tmp_path).survey(HOST).gpus
    assert [gpu.numa for gpu in gpus] == [1, None, None, None]


def test_a_card_with_unified_memory_needs_a_configured_size(nvml, tmp_path):
    nvml.cards = [Card("GPU-a", memory=0)]
    assert "preConfiguredDeviceMemory" in offer(make_driver(tmp_path)).faults["GPU-a"]
    (card,) = offer(make_driver(tmp_path, preconfigureddevicememory=120000)).cards
    assert (card.memory, card.healthy) == (120000, True)


def test_links_are_scored_directly_through_switches_and_not_at_all_when_one_sided(nvml, tmp_path):
    a, b, c, d = nvml.cards
    a.links, b.links, c.links, d.links = [1] * 12 + [2], [0] * 12, ["switch"] * 6, ["switch"] * 4
    scan = make_driver(tmp_path).scan(EMPTY)
    scores = {e["uuid"]: e["score"] for e in json.loads(scan.offers[0].annotations["hami.io/node-nvidia-score"])}
    assert scores["GPU-a"] == {"GPU-b": 1230, "GPU-c": 0, "GPU-d": 10}
    assert scores["GPU-d"]["GPU-c"] == scores["GPU-c"]["GPU-d"] == 430
    assert [notice.reason for notice in scan.notices] == ["AsymmetricGPUP2PLink"]


def test_an_absent_driver_is_waited_for_and_a_reloaded_one_is_let_go_of(nvml, tmp_path):
    driver = make_driver(tmp_path)
    for _ in range(2):
        nvml.absence = pynvml.NVML_ERROR_DRIVER_NOT_LOADED
        with pytest.raises(HamiError, match="Driver Not Loaded") as outage:
            driver.scan(EMPTY)
        assert not isinstance(outage.value, ConfigError)
        assert (nvml.sessions, nvml.subscribed) == (0, set())
        nvml.absence = 0
        assert health(driver) == [True] * 4
        assert (nvml.sessions, len(nvml.subscribed)) == (1, 4)


def test_a_driver_upgrade_ends_the_plugin_so_that_it_loads_the_new_library(nvml, tmp_path):
    health(driver := make_driver(tmp_path))
    nvml.absence = pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH
    with pytest.raises(ConfigError, match="upgraded"):
        driver.scan(EMPTY)


def test_one_lost_card_leaves_the_others_allocating_and_watched(nvml, tmp_path):
    health(driver := make_driver(tmp_path))
    nvml.cards[2].lost = True
    assert health(driver) == [True, True, False, True]
    assert offer(driver).faults == {"GPU-c": "GPU is lost"}
    assert driver.allocate(tenant("p", "GPU-d"), EMPTY).reply.envs["NVIDIA_VISIBLE_DEVICES"] == "GPU-d"
    nvml.xids.append((nvml.cards[0], 79))
    assert health(driver) == [False, True, False, True]


def test_a_card_that_is_lost_from_the_start_is_reported(nvml, tmp_path):
    nvml.cards[0].lost = True
    scan = make_driver(tmp_path).scan(EMPTY)
    assert [card.index for card in scan.offers[0].cards] == [1, 2, 3]
    assert "card 0 is left out" in scan.notices[0].message


@pytest.mark.parametrize(
    ("xid", "ignored", "fatal", "stays_healthy"),
    [
        (79, "", "", False),
        (43, "", "", True),
        (79, "48,79", "", True),
        (43, "", "43", False),
        (79, "all", "79", False),
        (48, "all", "79", True),
        (13, "", "all", False),
    ],
)
def test_which_xids_make_a_card_unhealthy(nvml, tmp_path, monkeypatch, xid, ignored, fatal, stays_healthy):
    monkeypatch.setenv("DP_DISABLE_HEALTHCHECKS", ignored)
    monkeypatch.setenv("DP_ENABLE_HEALTHCHECKS", fatal)
    health(driver := make_driver(tmp_path))
    nvml.xids.append((nvml.cards[1], xid))
    assert health(driver) == [True, stays_healthy, True, True]


def test_a_card_recovers_once_it_is_quiet_and_needs_no_reset(nvml):
    now, card = [0], nvml.cards[0]
    session = Nvml(Health(XidPolicy([], [], 120), lambda: now[0]))

    def fault_at(seconds):
        now[0] = seconds
        return session.survey(HOST).gpus[0].fault

    assert fault_at(0) == ""
    nvml.xids.append((card, 48))
    card.recovery_action = pynvml.NVML_GPU_RECOVERY_ACTION_GPU_RESET
    assert [fault_at(10), fault_at(129), fault_at(131)] == [
        "XID 48",
        "XID 48",
        "XID 48, and the driver asks for a reset",
    ]
    card.recovery_action = pynvml.NVML_GPU_RECOVERY_ACTION_NONE
    assert fault_at(132) == ""


def test_each_sensor_that_a_card_has_is_read(nvml, tmp_path):
    nvml.cards[1].name = "GeForce RTX 4090"
    with_ecc, without, *_ = make_driver(tmp_path).scan(EMPTY).usage
    assert (with_ecc.model, without.model) == ("NVIDIA A100-SXM4-40GB", "NVIDIA-GeForce RTX 4090")
    assert (with_ecc.corrected_ecc_errors, with_ecc.HasField("uncorrected_ecc_errors")) == (7, True)
    assert (without.temperature_celsius, without.power_milliwatts) == (61, 250_500)
    assert not without.HasField("corrected_ecc_errors")
