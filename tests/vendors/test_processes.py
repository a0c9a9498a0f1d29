"""Each process's memory on Ascend, AMD and Hygon cards. This test's own process plays the one that has some."""

import os

import pytest

from hami_device_plugin_amd.driver import AmdDriver
from hami_device_plugin_amd.settings import AmdSettings
from hami_device_plugin_ascend.driver import AscendDriver
from hami_device_plugin_ascend.settings import AscendSettings
from hami_device_plugin_hygon.driver import HygonDriver
from hami_device_plugin_hygon.settings import HygonSettings
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.config.sections import AmdSection, HygonSection
from hami_sdk.plugin.driver import CardUsage
from hami_sdk.service.settings import parse_settings
from tests.vendors.bench import Bench
from tests.vendors.hardware import Amd, Ascend, Hygon, put


def listed(bench):
    """For each card, this is whether each process is named, with its memory. It is None where there is no list."""
    return [
        [(bool(each.command), each.memory_used_bytes) for each in card.processes.items]
        if card.HasField("processes")
        else None
        for card in bench.scan().usage
    ]


def amd(root):
    host = Amd(root)
    host.add(0), host.add(1)
    return Bench(lambda: AmdDriver(parse_settings(AmdSettings, "amd", host.flags), AmdSection()), "AMD"), (2, 10)


def hygon(root):
    host = Hygon(root).install()
    host.add(0, kfd_units=120), host.add(1, kfd_units=120)
    return Bench(lambda: HygonDriver(parse_settings(HygonSettings, "hygon", host.flags), HygonSection()), "DCU"), (
        59,
        58,
    )


@pytest.mark.parametrize("vendor", [amd, hygon])
def test_kfd_gives_each_processs_memory_on_each_card_if_the_kernel_counts_it(tmp_path, vendor):
    (bench, nodes), kfd = vendor(tmp_path), tmp_path / "sys/class/kfd/kfd"
    for number, node in enumerate(nodes):
        put(kfd / f"topology/nodes/{node}", gpu_id=f"{4000 + number}\n")
    assert listed(bench) == [None, None]
    put(kfd / f"proc/{os.getpid()}", pasid=1)
    assert listed(bench) == [None, None]

    put(kfd / f"proc/{os.getpid()}", vram_4000="0\n", vram_4001=f"{2**33}\n")
    assert listed(bench) == [[], [(True, 2**33)]]


def test_dcmi_gives_each_processs_memory_unless_the_npu_is_cut_into_vnpus(tmp_path):
    host = Ascend(tmp_path).install()
    cards = [host.add("910B3", number, process_memory=2**33) for number in range(2)]
    host.add("910B3", 2)
    settings = parse_settings(AscendSettings, "ascend", host.flags)
    bench = Bench(lambda: AscendDriver(settings, DEFAULT_CONFIG.vnpus), "Ascend910B3")
    bench.bind("whole", [(cards[0], 65536, 0)]), bench.bind("template", [(cards[1], 16384, 0)])

    assert listed(bench) == [[(False, 2**20), (True, 2**33)], None, None]
    assert bench.scan().usage[1].sharing == CardUsage.SHARING_PARTITIONED
