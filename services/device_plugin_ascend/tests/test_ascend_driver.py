import os
import shutil
import struct
from pathlib import Path

import pytest

from hami_device_plugin_ascend.driver import AscendDriver
from hami_device_plugin_ascend.metrics import SliceMetrics
from hami_device_plugin_ascend.settings import AscendSettings
from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.service.settings import load_device_config, parse_settings
from tests.vendors.bench import Bench, mounts
from tests.vendors.hardware import Ascend, put

SOFT_NODE = "nodes: [{name: node, hami-vnpu-core: true}]"
SOFT = {"huawei.com/vnpu-mode": "hami-core"}
ENPU_NODE = "nodes: [{name: node, hamiVnpuMode: enpu}]"
ENPU = {"huawei.com/vnpu-mode": "enpu", "huawei.com/enpu-policy": "best-effort"}
CHIP = "{chipName: 910B3, commonWord: B3, resourceName: huawei.com/B3, memoryAllocatable: 65536, aiCore: 20}"


@pytest.fixture
def host(tmp_path):
    return Ascend(tmp_path).install()


def bench_on(host, nodes="", config=""):
    put(host.root, nodes=nodes, config=config)
    flags = [*host.flags, f"--node_config_file={host.root}/nodes", "--check_idle_vnpu_interval=0.000001"]
    settings = parse_settings(AscendSettings, "ascend", flags + [f"--config_file={host.root}/config"] * bool(config))
    return Bench(lambda: AscendDriver(settings, load_device_config(settings.device_config_file).vnpus), "Ascend910B3")


@pytest.mark.parametrize(
    ("name", "word", "slots", "memory", "cores", "networks"),
    [
        ("910A", "Ascend910A", 15, 32768, 30, [0, 1]),
        ("910B2", "Ascend910B2", 8, 65536, 24, [0, 1]),
        ("910B4-1", "Ascend910B4-1", 4, 65536, 20, [0, 1]),
        ("310P3", "Ascend310P", 7, 21527, 8, [None, None]),
        ("Ascend910", "Ascend910C", 4, 65536, 20, [0, 0]),
    ],
)
def test_each_chip_is_offered_as_its_config_says(host, name, word, slots, memory, cores, networks):
    ids = [host.add(name, 3), host.add(name, 4)]
    offer = bench_on(host).offer()
    assert (offer.word, offer.resource, offer.socket) == (word, f"huawei.com/{word}", f"{word}.sock")
    assert [(c.id, c.slots, c.memory, c.cores, c.model) for c in offer.cards] == [
        (each, slots, memory, cores, word) for each in ids
    ]
    assert [card.info("NetworkID") for card in offer.cards] == networks
    assert offer.units[0].ids[-1] == f"{ids[0]}-{slots - 1}"
    assert offer.annotations == {"hami-vnpu-core": "false", "hami.io/enpu": "false"}


def test_hiding_npus_leaves_the_others_their_modules(host):
    ids = [host.add("Ascend910", card, chip, 2 * card + chip) for card in range(3) for chip in range(2)]
    nodes = f"nodes: [{{name: node, vDeviceCount: 2, filterDevices: {{index: [1], uuid: [{ids[0]}]}}}}]"
    assert [(card.index, card.slots) for card in bench_on(host, nodes).offer().cards] == [(1, 2), (4, 2), (5, 2)]


def test_each_container_gets_the_template_of_its_own_share(host):
    first, second = host.add("910B3", 0, physical=6), host.add("910B3", 1, physical=2)
    bench = bench_on(host)
    replies = bench.run("p", [(first, 16384, 0)], [(first, 32768, 0)], [(second, 65536, 0), (first, 65536, 0)])
    assert [dict(reply.envs) for reply in replies] == [
        {"ASCEND_VISIBLE_DEVICES": "6", "ASCEND_VNPU_SPECS": "vir05_1c_16g"},
        {"ASCEND_VISIBLE_DEVICES": "6", "ASCEND_VNPU_SPECS": "vir10_3c_32g"},
        {"ASCEND_VISIBLE_DEVICES": "2,6"},
    ]
    with pytest.raises(HamiError, match="no template of 9000 MiB"):
        bench.run("odd", [(first, 9000, 0)])


def test_soft_containers_on_one_npu_each_get_their_own_limits(host):
    npu, root = host.add("910B3", 1, physical=5), host.root
    bench = bench_on(host, SOFT_NODE)
    one, other = bench.run("p", [(npu, 28672, 40)], [(npu, 1000, 0)], annotations=SOFT)
    assert dict(one.envs) == {
        "ASCEND_VISIBLE_DEVICES": "5",
        "NPU_MEM_QUOTA": "28672",
        "NPU_PRIORITY": "40",
        "NPU_GLOBAL_SHM_PATH": "/hami-shared-region/5_global_registry",
        "NPU_LOCAL_SHM_PATH": "/hami-vnpu-shmem/vnpu_local_shmem",
    }
    assert (other.envs["NPU_MEM_QUOTA"], "NPU_PRIORITY" in other.envs) == ("1000", False)
    assert Path(mounts(one)["/etc/ld.so.preload"]).read_text() == "/hami-vnpu-core/libvnpu.so\n"
    assert Path(mounts(one)["/hami-vnpu-core"], "libvnpu.so").is_file()
    own = root / "vnpu-core/containers/uid-p_app0"
    assert mounts(one, read_only=False) == {"/hami-shared-region": f"{root}/region", "/hami-vnpu-shmem": str(own)}
    assert (host.state / "1/0/shared").read_text() == "1\n"

    shutil.rmtree(own)
    bench.driver.restore(bench.tenants[0], bench.view)
    assert [path.stat().st_mode & 0o777 for path in (own, root / "region")] == [0o777, 0o777]
    bench.delete("p")
    bench.scan()
    assert not own.exists()


@pytest.mark.parametrize(
    ("scaling", "cores"), [("1", 100), ("1.5", 150), ("1.234", 123), ("1.125", 113), ("1.15", 115)]
)
def test_a_soft_node_advertises_its_scaled_cores_and_unscaled_memory(host, scaling, cores):
    host.add("910B3", 0)
    config = "vnpus: {{hamiVnpuCore: true, deviceCoreScaling: {}, configs: [{}]}}".format
    nodes = f"nodes: [{{name: node, hami-vnpu-core: true, deviceCoreScaling: {scaling}}}]"
    for bench in bench_on(host, config=config(scaling, CHIP)), bench_on(host, nodes, config(3, CHIP)):
        assert [(card.cores, card.memory, card.slots) for card in bench.offer().cards] == [(cores, 65536, 1)]


def test_a_nodes_entry_replaces_the_global_switch(host):
    npu = host.add("910B3", 0)
    bench = bench_on(
        host, "nodes: [{name: node}]", f"vnpus: {{hamiVnpuCore: true, deviceCoreScaling: 2, configs: [{CHIP}]}}"
    )
    assert bench.offer().cards[0].cores == 20
    with pytest.raises(HamiError, match="hami-vnpu-core is off"):
        bench.run("p", [(npu, 1000, 10)], annotations=SOFT)


@pytest.mark.parametrize(
    "scaling", [".nan", ".inf", "-.inf", "NaN", "Infinity", "0", "0.99", "-2", "21474837", "1e300"]
)
def test_a_scaling_that_is_not_finite_or_out_of_range_is_refused(tmp_path, scaling):
    with pytest.raises(ConfigError, match="deviceCoreScaling"):
        bench_on(Ascend(tmp_path), f"nodes: [{{name: other, deviceCoreScaling: {scaling}}}]")
    with pytest.raises(ConfigError, match="deviceCoreScaling"):
        bench_on(Ascend(tmp_path), config=f"vnpus: {{deviceCoreScaling: {scaling}, configs: [{CHIP}]}}")


@pytest.mark.parametrize(
    ("nodes", "why"),
    [
        ("[{name: a}, {name: a}]", "a is listed twice"),
        ("[{name: a, hamiVnpuCore: true}]", "unknown field `hamiVnpuCore`"),
    ],
)
def test_a_mistake_in_the_node_config_is_named(tmp_path, nodes, why):
    with pytest.raises(ConfigError, match=why):
        bench_on(Ascend(tmp_path), f"nodes: {nodes}")


def test_without_device_sharing_templates_are_served_and_soft_slices_are_not(host):
    npu = host.add("910B3", 2)
    host.set_npu_smi("echo Operation not permitted; exit 1")
    bench = bench_on(host, SOFT_NODE)
    (offer,), (notice,), _ = bench.scan()
    assert (offer.withheld, offer.annotations["hami-vnpu-core"]) == (False, "false")
    assert "not permitted): run `npu-smi set -t device-share -i 2 -c 0 -d 1`" in notice.message
    assert "ASCEND_VNPU_SPECS" in bench.run("template", [(npu, 16384, 0)])[0].envs
    with pytest.raises(HamiError, match="device sharing is off"):
        bench.run("soft", [(npu, 1000, 10)], annotations=SOFT)
    host.set(2, shared=1)
    assert bench.offer().annotations["hami-vnpu-core"] == "true"


def test_without_the_limiter_no_soft_slices_are_offered(host):
    host.add("910B3", 0)
    shutil.rmtree(host.root / "assets")
    (offer,), (notice,), _ = bench_on(host, SOFT_NODE).scan()
    assert (offer.annotations["hami-vnpu-core"], "there is no libvnpu.so" in notice.message) == ("false", True)


def test_the_last_npu_to_recover_is_published_and_shared_again(host):
    first, second = host.add("910B3", 0), host.add("910B3", 1)
    bench = bench_on(host, SOFT_NODE)
    bench.scan()
    host.set(0, health=2, shared=0)
    (host.state / "1/0/physical").unlink()
    faults = bench.offer().faults
    assert ("a major alarm" in faults[first], "no longer shows it" in faults[second]) == (True, True)
    host.set(0, health=0)
    host.set(1, physical=1)
    assert [card.healthy for card in bench.offer().cards] == [True, True]
    assert (host.state / "0/0/shared").read_text() == "1\n"


def test_only_vnpus_that_stay_idle_on_offered_npus_are_destroyed(host):
    host.add("910B3", 0, vnpu100=0, vnpu101=1, vnpu102=0)
    host.add("910B3", 1, vnpu103=0)
    bench = bench_on(host, "nodes: [{name: node, filterDevices: {index: [1]}}]")
    bench.scan()
    host.set(0, vnpu102=1, vnpu104=0)  # one's container has started, and another's is starting
    bench.scan()
    assert sorted(path.name[4:] for path in host.state.glob("*/0/vnpu*")) == ["101", "102", "103", "104"]


def test_usage_comes_from_hbm_or_else_ddr_and_each_chip_type_is_offered(host):
    host.add("910B3", 0, hbm_used=3000, busy=70)
    host.add("310P3", 1, ddr_available=21000)
    host.add("999Z", 2)
    offers, (notice,), usage = bench_on(host).scan()
    assert [(each.memory_used_bytes >> 20, each.busy_percent) for each in usage] == [(3000, 70), (527, 0)]
    assert [offer.word for offer in offers] == ["Ascend910B3", "Ascend310P"]
    assert "no chipName '999Z'" in notice.message


def test_an_old_driver_may_come_after_the_plugin(tmp_path):
    bench = bench_on(host := Ascend(tmp_path), SOFT_NODE)
    with pytest.raises(HamiError, match=r"there is no libdcmi\.so"):
        bench.scan()
    put(host.driver / "lib64/driver", **{"libdcmi.so": "half a file"})
    with pytest.raises(HamiError, match="cannot load"):
        bench.scan()
    host.install("-DOLD_DRIVER")
    with pytest.raises(HamiError, match="dcmi_init failed with -8005"):
        bench.scan()
    host.add("310P3", 0)
    assert bench.offer().annotations["hami-vnpu-core"] == "true"


def test_a_soft_slices_memory_is_measured_from_a_sound_file_only(host):
    npu, bench = host.add("910B3", 0), bench_on(host, SOFT_NODE)
    replies = bench.run("p", *[[(npu, 1000, 0)]] * 4, annotations=SOFT)
    sound, short, link, pipe = (
        Path(mounts(r, read_only=False)["/hami-vnpu-shmem"], "vnpu_local_shmem") for r in replies
    )
    processes = [struct.pack("<ii8QI4x", 7, 7, used, *[0] * 7, active) for used, active in ((5, 1), (70, 0), (600, 1))]
    sound.write_bytes((bytes(1080) + b"".join(processes)).ljust(6200, b"\0"))
    short.write_bytes(bytes(2000))
    link.symlink_to(sound)
    os.mkfifo(pipe)
    bench.scan()
    samples = [sample for family in SliceMetrics(bench.driver.soft).collect() for sample in family.samples]
    assert [(s.labels["container"], s.value) for s in samples] == [("app0", 605), ("app0", 1000 * 2**20)]


def enpu_config(reply):
    lines = Path(mounts(reply)["/etc/enpu/vcann-rt/npu_info.config"]).read_text().splitlines()
    return dict(line.split("=") for line in lines)


def test_enpu_slices_of_a_die_get_their_share_and_distinct_numbers_across_restarts(host):
    npu = host.add("910B3", 1, physical=5)
    host.install_enpu()
    bench = bench_on(host, ENPU_NODE)
    assert (bench.offer().annotations["hami.io/enpu"], bench.offer().cards[0].cores) == ("true", 100)
    [first] = bench.run("first", [(npu, 20480, 20)], annotations=ENPU)
    assert enpu_config(first) == {
        "physical-npu-id": "5",
        "virtual-npu-id": "0",
        "aicore-quota": "20",
        "memory-request": "20480",
        "memory-limit": "20480",
        "memory-quota": "20480",
        "shm-id": f"hami-enpu-{npu}",
        "scheduling-policy": "3",
    }
    assert mounts(first)[Path(mounts(first)["/etc/ld.so.preload"]).read_text().strip()].endswith("libvruntime.so")

    bench.restart()
    [second] = bench.run("second", [(npu, 1000, 10)], annotations=ENPU)
    assert [enpu_config(each)["virtual-npu-id"] for each in (second, bench.serve(bench.tenants[0]))] == ["1", "0"]
    bench.delete("first")
    assert enpu_config(bench.run("third", [(npu, 1000, 10)], annotations=ENPU)[0])["virtual-npu-id"] == "0"


def test_a_node_without_enpus_runtime_says_so_and_serves_no_such_slice(host):
    npu, bench = host.add("910B3", 0), bench_on(host, ENPU_NODE)
    (offer,), (notice,), _ = bench.scan()
    assert (offer.annotations["hami.io/enpu"], "install vCANN-RT" in notice.message) == ("false", True)
    with pytest.raises(HamiError, match="asks for an ENPU slice"):
        bench.run("p", [(npu, 1000, 10)], annotations=ENPU)


def test_enpu_on_a_910c_needs_independent_dies(host):
    npu, bench = host.add("Ascend910", 0, shared=1), bench_on(host, ENPU_NODE)
    host.install_enpu()
    host.set_npu_smi("echo 'Multi_die policy : UNION_POLICY'")
    with pytest.raises(HamiError, match="multi-die-policy -d 1"):
        bench.run("joined", [(npu, 1000, 10)], annotations=ENPU)
    host.set_npu_smi("echo 'Multi_die policy : INDEP_POLICY'")
    assert enpu_config(bench.run("apart", [(npu, 1000, 10)], annotations=ENPU)[0])["aicore-quota"] == "10"


@pytest.mark.parametrize(("mode", "slots"), [("template", 1), ("hamiCore", 200), ("enpu", 100)])
def test_the_split_count_is_for_soft_and_enpu_slices(host, mode, slots):
    host.add("910B3", 0)
    host.install_enpu()
    config = f"vnpus: {{hamiVnpuMode: {mode}, deviceSplitCount: 200, configs: [{CHIP}]}}"
    for nodes in "", "nodes: [{name: node}]":
        assert bench_on(host, nodes, config).offer().cards[0].slots == slots


def test_the_950dt_is_found_through_the_second_interface_and_given_out_by_its_logical_number(tmp_path):
    host = Ascend(tmp_path).install("-DSERIES_950")
    bench = bench_on(host, SOFT_NODE)
    with pytest.raises(HamiError, match="dcmi_init failed with -8005, and dcmiv2_init failed"):
        bench.scan()
    sound = host.add("Ascend950DT", 0, physical=4, busy=30, hbm_used=2000, process_memory=1500 << 20)
    faulty = host.add("Ascend950DT", 1, physical=5, health=3)

    (offer,), (notice,), (usage, _) = bench.scan()

    assert (offer.resource, offer.annotations["hami-vnpu-core"]) == ("huawei.com/Ascend950DT", "false")
    assert [(card.id, card.index, card.slots, card.memory) for card in offer.cards] == [
        (sound, 4, 1, 98304),
        (faulty, 5, 1, 98304),
    ]
    assert offer.faults == {faulty: "it reports a critical alarm: see `npu-smi info -t health -i 1`"}
    assert "the Ascend950DT comes only whole" in notice.message
    assert (usage.busy_percent, usage.memory_used_bytes >> 20) == (30, 2000)
    assert usage.processes.items[-1].memory_used_bytes == 1500 << 20
    assert dict(bench.run("p", [(sound, 98304, 0)])[0].envs) == {"ASCEND_VISIBLE_DEVICES": "0"}
