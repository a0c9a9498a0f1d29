"""What the plugin reports of a card's processes: from the driver, and on simulated cards from annotations."""

import os
import shutil
import subprocess

import pytest

from hami_sdk.plugin.driver import CardUsage
from services.device_plugin_nvidia.tests.nvidia_bench import EMPTY, make_driver, tenant, view

MIB, OWN, PARENT, HIDDEN = 2**20, os.getpid(), os.getppid(), 2**22 + 1


def processes(driver, node=EMPTY):
    """Returns the first card's sharing, and whether each process is named, with its MiB and its work."""

    def figure(process, name, unit):
        return getattr(process, name) / unit if process.HasField(name) else None

    card = driver.scan(node).usage[0]
    listed = card.processes.items
    return card.sharing, [
        (bool(each.command), figure(each, "memory_used_bytes", MIB), figure(each, "busy_percent", 1)) for each in listed
    ]


def test_each_process_counts_once_and_each_sample_only_in_one_scan(nvml, tmp_path):
    card, driver = nvml.cards[0], make_driver(tmp_path)
    card.processes, card.graphics = {OWN: 700, PARENT: None, HIDDEN: 50}, {OWN: 700}
    card.samples, card.hidden_memory = [(OWN, 1, 20, 0), (OWN, 2, 40, 0), (PARENT, 2, 0, 9)], 300

    rest = [(False, 50, 0), (False, 300, None)]
    assert processes(driver) == (CardUsage.SHARING_PLAIN, [(True, 700, 30), (True, None, 9), *rest])
    assert processes(driver) == (CardUsage.SHARING_PLAIN, [(True, 700, 0), (True, None, 0), *rest])
    card.samples = None
    assert processes(driver)[1][0] == (True, 700, None)


def test_an_empty_card_has_an_empty_list_and_a_lost_one_has_none(nvml, tmp_path):
    driver = make_driver(tmp_path)
    driver.scan(EMPTY)
    nvml.cards[1].lost, nvml.cards[2].mig = True, 1

    usage = driver.scan(EMPTY).usage
    assert [each.HasField("processes") for each in usage] == [True, False, True, True]
    assert (usage[0].memory_total_bytes, usage[2].sharing) == (40960 * MIB, CardUsage.SHARING_PARTITIONED)


def test_an_mps_server_is_no_foreign_process(nvml, tmp_path):
    program = shutil.copy("/bin/cat", tmp_path / "nvidia-cuda-mps-server")
    with subprocess.Popen([program], stdin=subprocess.PIPE) as server:
        card = nvml.cards[0]
        card.processes, card.mps_clients, card.samples = {server.pid: 4000}, {OWN: 700}, [(server.pid, 1, 90, 0)]

        assert processes(make_driver(tmp_path)) == (CardUsage.SHARING_SERVER, [(True, 700, None), (False, 4000, None)])


@pytest.mark.parametrize(
    ("stated", "memory", "busy"),
    [("memory=9000,busy=50", 9000, 50), (" busy = 5 ", 0, 5), ("memory=9Gi", None, None), ("busy=101", None, None)],
)
def test_on_a_simulated_card_a_running_pod_uses_what_its_annotation_says(tmp_path, stated, memory, busy):
    (file := tmp_path / "cards.yaml").write_text("cards: [{foreignMemory: 600}]")
    driver = make_driver(tmp_path, f"--simulated-cards={file}")
    user = tenant("a", driver.scan(EMPTY).usage[0].id, annotations={"hami.io/simulate-usage": stated})
    foreign = (True, 600, 0)
    assert processes(driver, view(user))[1] == [foreign]

    user.pod.status.phase = "Running"
    assert processes(driver, view(user))[1] == [(True, memory, busy), foreign]
    scan = driver.scan(view(user))
    assert scan.usage[0].memory_used_bytes == (600 + (memory or 0)) * MIB
    assert [notice.reason for notice in scan.notices] == ["InvalidSimulatedUsage"] * (memory is None)
