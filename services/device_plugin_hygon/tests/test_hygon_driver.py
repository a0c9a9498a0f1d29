import random
import shutil
from pathlib import Path

import pytest

from hami_device_plugin_hygon.driver import HygonDriver
from hami_device_plugin_hygon.settings import HygonSettings
from hami_sdk.config.sections import HygonSection
from hami_sdk.model.errors import HamiError
from hami_sdk.service.settings import parse_settings
from hami_sdk.wire.inventory import encode_text_inventory
from tests.vendors.bench import Bench, devices, mounts
from tests.vendors.hardware import Hygon, put

Z100 = 0x54B7


@pytest.fixture
def host(tmp_path):
    return Hygon(tmp_path).install()


def bench_on(host):
    return Bench(lambda: HygonDriver(parse_settings(HygonSettings, "hygon", host.flags), HygonSection()), "DCU")


@pytest.fixture
def bench(host):
    return bench_on(host)


def conf(reply, number=0):
    return Path(mounts(reply)[f"/etc/vdev/docker/vdev{number}.conf"]).read_text()


def mask(reply):
    low, high = (int(line.split()[1], 16) for line in conf(reply).splitlines() if line.startswith("cu_mask"))
    return high << 64 | low


def bits(start, stop):
    return 2**stop - 2**start


def test_cards_are_offered_as_hamis_plugin_offers_them(host, bench):
    card = host.add(0)
    (offer,), _, (usage,) = bench.scan()
    assert encode_text_inventory(offer.cards) == f"{card},4,65520,100,DCU-K100_AI,0,true,0,hami:"
    assert offer.units[0].ids == [f"{card}-fake-{slot}" for slot in range(4)]
    assert (usage.memory_used_bytes, usage.busy_percent) == (2**33, 35)


def test_a_whole_card_needs_no_virtual_device_and_gets_the_nodes_at_its_pci_address(host, bench):
    host.add(0)
    (reply,) = bench.run("p", [(host.add(1), 65520, 100)])
    assert devices(reply) == ["/dev/kfd", "/dev/mkfd", "/dev/dri/card58", "/dev/dri/renderD186"]
    assert mounts(reply) == {"/opt/hyhal": f"{host.root}/hyhal"}


def test_a_slice_gets_a_file_that_it_cannot_change_and_the_exporter_a_copy(host, bench):
    host.add(0)
    (reply,) = bench.run("p", [(host.add(1), 2000, 30)])
    assert conf(reply) == (
        "PciBusId: 0001:0B:00.0\ncu_mask: 0x0000000fffffffff\ncu_mask: 0x0000000000000000\ncu_count: 36\n"
        "mem: 2000 MiB\ndevice_id: 0\nvdev_id: 0\npipe_id: 0\nenable: 1\n"
    )
    assert not mounts(reply, read_only=False)
    assert (host.root / "vdev/vdev0.conf").read_text() == conf(reply).replace("device_id: 0", "device_id: 1")
    assert (host.root / "vgpu/dcu/uid-p_app0_1_0_0_0000000fffffffff_0000000000000000").is_dir()


def test_cores_are_enforced_with_all_the_memory_and_slices_on_several_cards(host, bench):
    first, second, third = map(host.add, range(3))
    assert mask(bench.run("cores", [(third, 65520, 75)])[0]) == bits(0, 90)
    (reply,) = bench.run("wide", [(second, 2000, 10), (first, 2000, 10)])
    assert all(part in conf(reply, 0) for part in ("0A:00.0", "device_id: 0", "vdev_id: 1", "mem: 2000"))
    assert all(part in conf(reply, 1) for part in ("0B:00.0", "device_id: 1", "vdev_id: 2", "mem: 2000"))


def test_no_cores_shares_all_units_and_too_few_for_one_takes_none_from_others(host, bench):
    card = host.add(0, Z100)
    sizes = [mask(bench.run(f"p{cores}", [(card, 1000, cores)])[0]) for cores in (0, 1, 99)]
    assert sizes == [0, bits(59, 60), bits(0, 59)]


def test_slices_from_before_a_restart_and_from_hy_smi_are_respected(host, bench):
    card = host.add(0)
    bench.bind("old", [(card, 1000, 5)])
    put(host.root / "vgpu/dcu/uid-old_app0_0_0_1_000000000000003f_0000000000000000")
    put(host.root / "vdev", **{"vdev0.conf": "made by hand"})
    (reply,) = bench.run("new", [(card, 1000, 5)])
    assert (mask(reply), "vdev_id: 2\npipe_id: 1" in conf(reply)) == (bits(6, 12), True)
    bench.restart()
    bench.scan()
    assert bench.serve(bench.tenants[-1]) == reply
    bench.delete("old")
    bench.delete("new")
    bench.scan()
    assert [path.name for path in (*host.root.glob("vgpu/dcu/*"), *host.root.glob("vdev/*"))] == ["vdev0.conf"]


def test_slices_follow_their_card_when_its_index_changes(host, bench):
    host.add(0)
    bench.run("old", [(card := host.add(1), 1000, 50)])
    shutil.rmtree(host.state / "0")
    (host.state / "1").rename(host.state / "0")
    bench.driver.close()
    bench.restart()
    assert mask(bench.run("new", [(card, 1000, 50)])[0]) == bits(60, 120)


def test_an_init_container_lends_its_units_to_the_app_and_frees_the_rest_when_done(host, bench):
    card = host.add(0)
    init, app = bench.run("p", [(card, 1000, 25)], inits=[[(card, 1000, 100)]])
    assert (mask(init), mask(app)) == (bits(0, 120), bits(0, 30))
    with pytest.raises(HamiError, match="only 0 are free"):
        bench.run("early", [(card, 1000, 75)])
    bench.finish_inits("p")
    assert mask(bench.run("late", [(card, 1000, 75)])[0]) == bits(30, 120)


def test_whatever_the_scheduler_can_grant_gets_units_that_no_running_container_has(host, bench):
    card, dice, running = host.add(0), random.Random(5), {}
    for step in range(100):
        init, apps = dice.randint(1, 60), [dice.randint(1, 30) for _ in range(dice.randint(1, 2))]
        while len(running) > 3 or sum(peak for peak, _ in running.values()) + max(init, sum(apps)) > 100:
            bench.delete(gone := dice.choice(sorted(running)))
            del running[gone]
        own = list(map(mask, bench.run(f"p{step}", *([(card, 1, size)] for size in apps), inits=[[(card, 1, init)]])))
        assert [each.bit_count() for each in own] == [size * 120 // 100 for size in (init, *apps)]
        assert len(apps) == 1 or not own[1] & own[2]
        assert not any(theirs & each for _, theirs in running.values() for each in own)
        running[f"p{step}"] = max(init, sum(apps)), own[0] | own[1] | own[-1]


def test_an_unknown_model_takes_its_units_from_kfd_or_no_pods(host, bench):
    known, unknown = host.add(0, 0x6320, kfd_units=80), host.add(1, 0x6320)
    assert mask(bench.run("p", [(known, 1000, 50)])[0]) == bits(0, 40)
    assert bench.offer().faults.keys() == {unknown}


def test_a_card_that_stops_answering_is_unhealthy_until_it_answers_again(host, bench):
    host.add(0)
    host.add(1)
    bench.scan()
    (host.state / "0/memory").unlink()
    (offer,), (notice,), _ = bench.scan()
    assert [card.healthy for card in offer.cards] == [False, True]
    assert "DCU 0 is left out: rsmi_dev_memory_total_get failed" in notice.message
    put(host.state / "0", memory=2**30)
    assert all(card.healthy for card in bench.offer().cards)


def test_the_driver_and_then_its_cards_may_come_after_the_plugin(tmp_path):
    bench = bench_on(host := Hygon(tmp_path))
    steps = {
        "there is no librocm_smi64": host.install,
        "rsmi_init failed": host.state.mkdir,
        "no DCU": lambda: host.add(0),
    }
    for why, step in steps.items():
        with pytest.raises(HamiError, match=why):
            bench.scan()
        step()
    assert len(bench.offer().cards) == 1


def test_nothing_is_offered_where_slices_could_not_be_written(host, bench):
    host.add(0)
    put(host.root, vdev="a file")
    (offer,), (notice,), _ = bench.scan()
    assert (offer.withheld, "--vdev-folder" in notice.message) == (True, True)


def test_cards_with_the_same_serial_number_take_no_pods(host, bench):
    _, twin, _ = map(host.add, range(3))
    put(host.state / "2", serial=twin.removeprefix("DCU-"))
    offer = bench.offer()
    assert ([card.healthy for card in offer.cards], offer.faults) == ([True, False], {twin: "2 cards have this id"})


@pytest.mark.parametrize(
    "config", [HygonSection(resource_prefix="hcu"), HygonSection(resource_count_name="hygon.com/hcunum")]
)
def test_cards_are_offered_as_hcus_if_the_config_calls_them_that(host, config):
    card = host.add(0)
    offer = Bench(lambda: HygonDriver(parse_settings(HygonSettings, "hygon", host.flags), config), "HCU").offer()
    assert (offer.resource, offer.word, offer.socket) == ("hygon.com/hcunum", "HCU", "hygon.com_hcunum")
    assert [(each.id, each.model) for each in offer.cards] == [(card, "HCU-K100_AI")]
