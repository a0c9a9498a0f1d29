"""Per-node settings, and the memory factor under Volcano."""

import json
from dataclasses import replace

import pytest

from hami_device_plugin_nvidia.node_config import read_entries, resolve
from hami_device_plugin_nvidia.volcano import read_section
from hami_sdk.config.sections import NvidiaSection
from hami_sdk.model.errors import ConfigError
from hami_sdk.plugin.listing import LIST_LIMIT, device_list
from services.device_plugin_nvidia.tests.nvidia_bench import EMPTY, make_driver, offer, tenant
from services.device_plugin_nvidia.tests.stand_in_nvml import Card


def entries_of(tmp_path, text):
    (tmp_path / "config.json").write_text(text)
    return read_entries(str(tmp_path / "config.json"))


def test_entries_match_by_label_and_an_exact_name_wins(tmp_path):
    outside_a = {"matchExpressions": [{"key": "Zone", "operator": "NotIn", "values": ["a"]}]}
    listed = [
        {"name": "special", "deviceSplitCount": 3},
        {"nodelabelselector": {"matchLabels": {"Pool": "mig"}}, "operatingmode": "mig", "devicesplitcount": 4},
        {"nodeLabelSelector": outside_a, "devicesplitcount": 5},
    ]
    entries = entries_of(tmp_path, json.dumps({"nodeConfig": listed}, indent="\t"))

    def outcome(name, **labels):
        config = resolve(NvidiaSection(), entries, name, labels)
        return config.mode, config.nvidia.device_split_count

    assert outcome("ip-10-7", Pool="mig", Zone="a") == ("mig", 4)
    assert outcome("ip-10-7", Pool="mig") == ("mig", 5)
    assert outcome("ip-10-7", Zone="a") == ("hami-core", 10)
    assert outcome("special", Pool="mig") == ("hami-core", 3)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ('{"name": "n", "operatingmode": "mgi"}', "operatingmode"),
        ('{"name": "n", "devicesplitcont": 3}', "devicesplitcont"),
        ('{"name": "n", "devicecorescaling": 0}', "devicecorescaling"),
        ('{"name": "n", "devicememoryscaling": .nan}', "devicememoryscaling"),
        ('{"name": "n", "memoryfactor": -1}', "memoryfactor"),
        ('{"devicesplitcount": 3}', "neither"),
        ('{"name": "n"', "line 1"),
    ],
)
def test_a_wrong_entry_is_refused_naming_the_cause(tmp_path, entry, cause):
    with pytest.raises(ConfigError, match=cause):
        entries_of(tmp_path, f'{{"nodeconfig": [{entry}]}}')


def test_a_factor_too_small_for_the_list_names_the_smallest_that_works(nvml, tmp_path):
    nvml.cards = [Card(f"GPU-{index:036}", "NVIDIA H200", 143771) for index in range(8)]
    for factor in 1, 5:
        with pytest.raises(ConfigError, match="the smallest that works is 6"):
            make_driver(tmp_path, "--volcano", memoryfactor=factor).scan(EMPTY)
    _, memory, *_ = make_driver(tmp_path, "--volcano", memoryfactor=6).scan(EMPTY).offers
    assert len({device for units in memory.units for device in units.ids}) == 8 * (143771 // 6)
    assert device_list([units._replace(healthy=False) for units in memory.units]).ByteSize() <= LIST_LIMIT


@pytest.mark.parametrize(
    ("flags", "entry", "factor"),
    [([], {}, 10), (["--gpu-memory-factor=20"], {}, 20), (["--gpu-memory-factor=20"], {"memoryfactor": 40}, 40)],
)
def test_under_volcano_the_nodes_factor_replaces_the_global_one(nvml, tmp_path, flags, entry, factor):
    text = "nvidia: {gpuMemoryFactor: 10, knownMigGeometries: [{models: [A30]}]}"
    (tmp_path / "volcano.yaml").write_text(text)
    driver = make_driver(tmp_path, "--volcano", *flags, nvidia=read_section(str(tmp_path / "volcano.yaml")), **entry)
    assert offer(driver).cards[0].memory == 40960 // factor
    assert driver.scan(EMPTY).offers[1].units[0].ids[-1] == f"GPU-a-memory-{40960 // factor - 1}"
    envs = driver.allocate(tenant("p", "GPU-a", memory=7), EMPTY).reply.envs
    assert envs["CUDA_DEVICE_MEMORY_LIMIT_0"] == f"{7 * factor}m"
    assert envs["CUDA_DEVICE_MEMORY_SHARED_CACHE"].startswith("/tmp/vgpu/")


def test_an_entry_named_star_is_for_the_nodes_that_no_other_is_for(tmp_path):
    listed = [
        {"name": "*", "devicesplitcount": 2, "reportnodecapacity": None, "limitdelivery": "file"},
        {"name": "special", "devicecorescaling": 2},
        {"nodelabelselector": {"matchLabels": {"pool": "a"}}, "devicesplitcount": 4},
    ]
    entries = entries_of(tmp_path, json.dumps({"nodeconfig": listed}))
    nodes = [("other", {}), ("special", {}), ("other", {"pool": "a"})]
    assert [resolve(NvidiaSection(), entries, *node).nvidia.device_split_count for node in nodes] == [2, 10, 4]


def test_a_node_in_remote_mode_offers_no_cards_until_it_is_labelled_as_a_server(nvml, tmp_path):
    driver = make_driver(tmp_path, operatingmode="remote")
    (unlabelled,), notices, _ = driver.scan(EMPTY)
    assert unlabelled.withheld
    assert any("label the node hami.io/lupine-server" in notice.message for notice in notices)
    assert not driver.scan(replace(EMPTY, labels={"hami.io/lupine-server": ""})).offers[0].withheld
