import json
import random

import pytest

from hami_device_plugin_amd.driver import AmdDriver
from hami_device_plugin_amd.settings import AmdSettings
from hami_sdk.config.sections import AmdSection
from hami_sdk.model.errors import HamiError
from hami_sdk.service.settings import parse_settings
from hami_sdk.vendors.amd import CU_ALLOCATED
from tests.vendors.bench import Bench, devices, mounts
from tests.vendors.hardware import Amd, put

FIRST, SECOND = "8eff74b5-0000-1000-801b-b56457addd1b", "8eff74b5-0000-1000-801b-b56457addd1c"


@pytest.fixture
def host(tmp_path):
    return Amd(tmp_path)


@pytest.fixture
def bench(host):
    return Bench(lambda: AmdDriver(parse_settings(AmdSettings, "amd", host.flags), AmdSection()), "AMD")


def masks(replies):
    return [reply.envs["HSA_CU_MASK"] for reply in replies]


def units(reply):
    runs = (run.split("-") for run in reply.envs["HSA_CU_MASK"].removeprefix("0:").split(","))
    return {unit for run in runs for unit in range(int(run[0]), int(run[-1]) + 1)}


def test_a_card_is_offered_under_amd_smis_id_and_name(host, bench):
    host.add(0, mem_info_vram_used=2**33, gpu_busy_percent=40)
    (offer,), notices, (usage,) = bench.scan()
    (card,), (listed,) = offer.cards, offer.units
    assert (card.id, card.model, card.memory, card.cores) == (FIRST, "AMD Instinct MI300X VF", 196608, 304)
    assert (card.healthy, card.numa, card.custom) == (True, 1, {"pciBDF": "0000:80:00.0"})
    assert (listed.ids, listed.numa) == ([f"0000:80:00.0#{slot}" for slot in range(10)], 1)
    assert (usage.memory_used_bytes, usage.busy_percent, usage.HasField("memory_busy_percent")) == (2**33, 40, False)
    assert not notices


def test_cards_with_no_serial_name_or_numa_node_are_still_told_apart(host, bench):
    host.add(0, serial=0, kind=0x744C, numa_node="-1\n")
    host.add(1, serial=0, kind=0x744C, product_name="Radeon PRO\n")
    offer = bench.offer()
    assert [card.model for card in offer.cards] == ["amd-gpu", "Radeon PRO"]
    assert [each.numa for each in offer.units] == [None, 1]
    assert "ROCR_VISIBLE_DEVICES" not in bench.run("p", [(offer.cards[1].id, 1000, 10)])[0].envs


def test_each_partition_is_a_card_with_its_own_device_nodes(host, bench):
    host.add(0, partitions=8, units=38, memory=24576)
    offer = bench.offer()
    assert [(card.memory, card.cores, card.info("pciBDF")) for card in offer.cards] == [(24576, 38, "0000:80:00.0")] * 8
    assert [each.ids[0] for each in offer.units[:2]] == ["0000:80:00.0#0", "amdgpu_xcp_1#0"]
    (reply,) = bench.run("p", [(offer.cards[3].id, 1000, 19)])
    assert devices(reply) == ["/dev/kfd", "/dev/dri/card3", "/dev/dri/renderD131"]
    assert "ROCR_VISIBLE_DEVICES" not in reply.envs  # all eight have the same name


def test_masks_and_limits_are_numbered_as_the_runtime_numbers_the_cards(host, bench):
    host.add(0)
    host.add(1)
    bench.run("earlier", [(SECOND, 1000, 76)])
    (reply,) = bench.run("p", [(SECOND, 2000, 76), (FIRST, 3000, 76)])
    assert dict(reply.envs) == {
        "ROCR_VISIBLE_DEVICES": "GPU-8e1bb56457addd1b,GPU-8e1bb56457addd1c",
        "HSA_CU_MASK": "0:0-75;1:76-151",
        "HIP_DEVICE_MEMORY_LIMIT": "3000m",
        "HIP_DEVICE_MEMORY_LIMIT_0": "3000m",
        "HIP_DEVICE_MEMORY_LIMIT_1": "2000m",
        "LD_AUDIT": "/usr/local/vgpu/libamvgpu.so",
    }
    assert mounts(reply) == {"/usr/local/vgpu/libamvgpu.so": f"{host.root}/vgpu/libamvgpu.so"}
    assert json.loads(bench.pod("p").metadata.annotations[CU_ALLOCATED]) == {FIRST: "0-75", SECOND: "76-151"}


def test_freed_units_are_used_again_and_a_repeated_call_gets_the_same(host, bench):
    host.add(0)
    for name in "ab":
        bench.run(name, [(FIRST, 1000, 10)])
    bench.delete("a")
    assert masks(bench.run("c", [(FIRST, 1000, 11)])) == ["0:0-9,20"]
    bench.delete("b")
    bench.restart()
    bench.scan()
    assert masks([bench.serve(bench.tenants[0])]) == ["0:0-9,20"]


def test_an_init_container_lends_its_units_to_the_app_and_frees_the_rest_when_done(host, bench):
    host.add(0, units=100)
    sizes = {"sidecars": [[(FIRST, 1, 10)]], "inits": [[(FIRST, 1, 90)]]}
    replies = bench.run("p", [(FIRST, 1, 20)], [(FIRST, 1, 30)], **sizes)
    assert masks(replies) == ["0:0-9", "0:10-99", "0:10-29", "0:30-59"]
    with pytest.raises(HamiError, match=r"needs 40 compute units .* only 0 are free"):
        bench.run("early", [(FIRST, 1, 40)])
    bench.finish_inits("p")
    assert masks(bench.run("late", [(FIRST, 1, 40)])) == ["0:60-99"]


def test_all_units_of_a_pod_that_hamis_plugin_served_stay_taken(host, bench):
    host.add(0)
    bench.bind("old", [(FIRST, 1, 10)], inits=[[(FIRST, 1, 10)]], annotations={CU_ALLOCATED: f'{{"{FIRST}":"0-19"}}'})
    bench.finish_inits("old")
    assert masks(bench.run("new", [(FIRST, 1, 5)])) == ["0:20-24"]


def test_a_pod_that_brings_its_own_record_gets_nobody_elses_units(host, bench):
    host.add(0)
    bench.run("honest", [(FIRST, 1, 10)])
    assert masks(bench.run("p", [(FIRST, 1, 10)], annotations={CU_ALLOCATED: f'{{"{FIRST}":"5-14"}}'})) == ["0:10-19"]


def test_rdna_cards_get_whole_pairs_of_units(host, bench):
    host.add(0, gfx=110000, units=96)
    assert [masks(bench.run(f"p{n}", [(FIRST, 1, n)]))[0] for n in (9, 1, 4)] == ["0:0-7", "0:8-9", "0:10-13"]


def test_whatever_the_scheduler_can_grant_gets_units_that_no_running_container_has(host, bench):
    host.add(0, units=104)
    dice, running = random.Random(5), {}
    for step in range(200):
        init, apps = dice.randint(1, 50), [dice.randint(1, 25) for _ in range(dice.randint(1, 2))]
        while sum(peak for peak, _ in running.values()) + max(init, sum(apps)) > 104:
            bench.delete(gone := dice.choice(sorted(running)))
            del running[gone]
        replies = bench.run(f"p{step}", *([(FIRST, 1, size)] for size in apps), inits=[[(FIRST, 1, init)]])
        own = list(map(units, replies))
        assert list(map(len, own)) == [init, *apps]
        assert len(set().union(*own[1:])) == sum(apps)
        assert all(theirs.isdisjoint(set().union(*own)) for _, theirs in running.values())
        running[f"p{step}"] = max(init, sum(apps)), set().union(*own)


@pytest.mark.parametrize("text", ["[]", "{", f'{{"{FIRST}":"0-99999999999"}}', f'{{"{FIRST}":"a"}}'])
def test_an_unreadable_record_closes_its_card_and_names_the_pod(host, bench, text):
    host.add(0)
    host.add(1)
    bench.bind("odd", [(FIRST, 1, 10)], annotations={CU_ALLOCATED: text})
    offer = bench.offer()
    assert [card.healthy for card in offer.cards] == [False, True]
    assert "team/odd is unreadable" in offer.faults[FIRST]


def test_a_lost_card_stays_listed_as_unhealthy_while_the_others_serve(host, bench):
    host.add(0)
    host.add(1)
    bench.run("tenant", [(FIRST, 1, 10)])
    host.remove(0)
    offer = bench.offer()
    assert ([card.healthy for card in offer.cards], offer.withheld) == ([False, True], False)
    assert masks(bench.run("p", [(SECOND, 1, 2)])) == ["0:0-1"]
    with pytest.raises(HamiError, match=f"{FIRST} cannot be used"):
        bench.run("q", [(FIRST, 1, 2)])


def test_a_tenant_of_a_card_under_an_unknown_id_closes_the_node(host, bench):
    host.add(0)
    bench.bind("old", [("other-id", 1, 10)], annotations={CU_ALLOCATED: '{"other-id":"0-9"}'})
    (offer,), (notice,), _ = bench.scan()
    assert offer.withheld
    assert "team/old holds other-id" in notice.message


def test_nothing_is_offered_without_a_real_limiter(host, bench):
    host.add(0)
    put(host.root / "hami", **{"libamvgpu.so": "<html>Not Found"})
    (offer,), (notice,), _ = bench.scan()
    assert (offer.withheld, "is not a shared library" in notice.message) == (True, True)
    (host.root / "hami/libamvgpu.so").unlink()
    assert "there is no libamvgpu.so" in bench.scan().notices[0].message


def test_a_missing_driver_is_told_from_cards_that_are_hidden(host, bench):
    with pytest.raises(HamiError, match="load the amdgpu driver"):
        bench.scan()
    host.add(0)
    host.remove(0)
    with pytest.raises(HamiError, match="not privileged"):
        bench.scan()


def test_xgmi_links_are_published_by_address(host, bench):
    for number in range(3):
        host.add(number)
    host.link(0, 1)
    host.link(1, 0)
    host.link(0, 2, kind=2)
    assert [card.info("xgmiPeers") for card in bench.offer().cards] == [["0000:81:00.0"], ["0000:80:00.0"], None]
