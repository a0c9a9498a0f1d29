"""Regions are written by tenants. The offsets here are libvgpu.so's own."""

import os
import struct
from functools import partial
from types import SimpleNamespace

import msgspec
import pytest

from hami_node_agent.api.usage_service import UsageService
from hami_node_agent.inventory.registry import PluginReport
from hami_node_agent.usage.feedback import Contender, decide
from hami_node_agent.usage.metrics import UsageCollector
from hami_node_agent.usage.monitor import RegionMonitor
from hami_node_agent.usage.regions import ContainerRegions
from hami_node_agent.usage.sampler import UsageSampler
from hami_sdk.model.objects import Container, Metadata, Pod, PodSpec
from hami_sdk.plugin.driver import CardUsage, Tenant
from hami_sdk.plugin.region import LIMITS_FILE, CardUse, Limits, Signals, open_region, write_new_region
from hami_sdk.proto.node_agent_pb2 import Report
from hami_sdk.proto.node_usage_pb2 import ReadUsageRequest, UsageSample
from hami_sdk.wire.mig import MIG_ALLOCATIONS
from hami_sdk.wire.slots import Share

# File size; UUIDs; limits; records and their size; the second card's memory and SM use and the status in one; the tail.
V1 = (2008953, 64, 1600, 1856, 1960, 8 + 64, 1160 + 48 + 16, 1928, 2008896)
V0 = (1197897, 56, 1592, 1848, 1168, 8 + 40, 776 + 24 + 16, 1160, 1197880)


def write_region(path, layout=V1, processes=3, uuid=b"GPU-b"):
    """Two running processes and a free record, all on the second card."""
    size, uuids, limits, records, record, memory, busy, status, tail = layout
    data = bytearray(size)
    struct.pack_into("<iI", data, 0, 19920718, 1)
    struct.pack_into("96s", data, uuids + 96, uuid)
    struct.pack_into("<Q", data, limits + 8, 5000)
    for number, state in enumerate([1, 0, 2]):
        struct.pack_into("<5Q", data, records + number * record + memory, 100, 20, 3, 7, 130)
        struct.pack_into("<Q", data, records + number * record + busy, 15)
        struct.pack_into("<i", data, records + number * record + status, state)
    struct.pack_into("<4i", data, tail, processes, 1, 2, 1)
    path.write_bytes(data)


@pytest.mark.parametrize("layout", [V1, V0], ids=["1.x", "v0"])
@pytest.mark.parametrize("processes", [3, 2**31 - 1])
def test_a_cards_use_is_the_sum_over_live_processes(tmp_path, layout, processes):
    write_region(file := tmp_path / "a.cache", layout, processes)
    with open_region(tmp_path) as region:
        assert region.cards(2)[1] == CardUse("GPU-b", 5000, 200, 40, 6, 260, 30)
        region.set_switch(0)
        region.set_recent_kernel(-1)
    assert struct.unpack_from("<4i", file.read_bytes(), layout[-1]) == (processes, 0, -1, 1)


@pytest.mark.parametrize("kind", ["link", "pipe", "folder", "no magic", "missing"])
def test_anything_but_a_sound_regular_file_is_left_alone(tmp_path, kind):
    write_region(elsewhere := tmp_path / "elsewhere")
    file = tmp_path / "a.cache"
    {
        "link": lambda: file.symlink_to(elsewhere),
        "pipe": lambda: os.mkfifo(file),
        "folder": file.mkdir,
        "no magic": lambda: file.write_bytes(bytes(V1[0])),
        "missing": lambda: None,
    }[kind]()
    with open_region(tmp_path) as region:
        assert region is None


def test_a_region_that_is_truncated_while_open_reads_as_empty(tmp_path):
    write_region(file := tmp_path / "a.cache")
    with open_region(tmp_path) as region:
        os.truncate(file, 10)
        assert region.cards(1) == [CardUse("", 0, 0, 0, 0, 0, 0)]


def test_a_later_librarys_larger_region_is_read_too(tmp_path):
    write_region(file := tmp_path / "a.cache")
    os.truncate(file, V1[0] + 32)
    with open_region(tmp_path) as region:
        assert region.cards(2)[1].total == 260


def regions_in(folder):
    return ContainerRegions(folder / "containers", folder / "regions")


def monitor_of(folder):
    """It watches one container, whose folders are called `u_c`."""
    monitor = RegionMonitor(None, regions_in(folder), 5)
    pod = Pod(Metadata("p", namespace="ns", uid="u"), PodSpec((Container("c"),)))
    monitor.tenants = [Tenant(pod, "NVIDIA", 0, [Share("GPU-a", "NVIDIA", 3000, 30)])]
    return monitor


def test_a_region_of_an_unknown_layout_is_named_once(tmp_path, caplog):
    (folder := tmp_path / "containers/u_c").mkdir(parents=True)
    (folder / "a.cache").write_bytes(struct.pack("<iII", 19920718, 2, 0))
    monitor = monitor_of(tmp_path)
    for _ in range(2):
        monitor.visit(partial(decide, active_since=0))
    (message,) = caplog.messages
    assert "container 'c' of ns/p" in message and "version 2.0, 12 bytes" in message


def test_limits_that_a_container_has_changed_are_put_back(tmp_path, caplog):
    limits = Limits((3000 * 2**20,), cores=30, priority=1)
    (folder := tmp_path / "regions/u_c").mkdir(parents=True)
    (folder / LIMITS_FILE).write_bytes(msgspec.json.encode(limits))
    raised = Limits((80000 * 2**20,), cores=100, priority=0)
    write_new_region(folder / "region.cache", raised)
    write_new_region(tmp_path / "expected", limits)

    monitor_of(tmp_path).visit(partial(decide, active_since=0))

    assert (folder / "region.cache").read_bytes() == (tmp_path / "expected").read_bytes()
    assert caplog.messages == ["container 'c' of ns/p changed its limits, and they were put back"]


def on(cards, priority=1, recent=2, last_kernel=0):
    return Contender(frozenset(cards), Signals(1, 1, recent, priority, last_kernel))


@pytest.mark.parametrize(
    ("contenders", "verdicts"),
    [
        pytest.param([on("a"), on("b")], [(0, 1), (0, 1)], id="alone on its card, it may exceed its cores"),
        pytest.param([on("a"), on("ab")], [(1, 1), (1, 1)], id="equals are held to their cores"),
        pytest.param([on("a", 0), on("a"), on("b")], [(0, 1), (1, -1), (0, 1)], id="low priority pauses"),
        pytest.param([on("a", 0, recent=1), on("a", recent=-1)], [(0, 0), (0, 0)], id="and resumes"),
        pytest.param([on("a", recent=0, last_kernel=100)] * 2, [(1, 0), (1, 0)], id="unthrottled work counts"),
        pytest.param([on("a", -5), on("a")], [(0, 1), (0, 1)], id="a negative priority pauses nobody"),
        pytest.param([on("a", 2**31 - 1, recent=2**31 - 1)], [(0, 1)], id="huge values are bounded"),
    ],
)
def test_feedback(contenders, verdicts):
    assert decide(contenders, active_since=95) == verdicts


def sampler_of(folder, tenants, cards):
    """One plugin reports those cards, and the report of another has expired."""
    reports = {
        "live": PluginReport(Report(usage=cards), float("inf")),
        "silent": PluginReport(Report(usage=[CardUsage(busy_percent=9)]), 0),
    }
    return UsageSampler(SimpleNamespace(reports=reports), SimpleNamespace(tenants=tenants), regions_in(folder))


def tenant_on_two_cards(folder):
    """Returns the tenant, and the file of its region."""
    (folder / "containers/u_c").mkdir(parents=True)
    write_region(file := folder / "containers/u_c/a.cache")
    pod = Pod(Metadata("p", namespace="ns", uid="u"), PodSpec((Container("c"),)))
    return Tenant(pod, "NVIDIA", 0, [Share(card, "NVIDIA", 1, 0) for card in ("GPU-a", "GPU-b")]), file


async def test_the_usage_service_reports_what_was_measured_and_nothing_else(tmp_path):
    tenant, _ = tenant_on_two_cards(tmp_path)
    cards = [CardUsage(id="GPU-a", busy_percent=0), CardUsage(id="GPU-b", memory_used_bytes=7), CardUsage(id="GPU-c")]

    reply = await UsageService(sampler_of(tmp_path, [tenant], cards)).ReadUsage(ReadUsageRequest(), None)

    container = {"namespace": "ns", "pod": "p", "container": "c"}
    assert list(reply.samples) == [
        UsageSample(card_id="GPU-a", busy_percent=0),
        UsageSample(card_id="GPU-b", memory_used_bytes=7),
        UsageSample(card_id="GPU-a", memory_used_bytes=0, busy_percent=0, **container),
        UsageSample(card_id="GPU-b", memory_used_bytes=260, busy_percent=30, **container),
    ]


async def test_a_region_whose_sums_overflow_does_not_fail_the_usage_service(tmp_path):
    tenant, file = tenant_on_two_cards(tmp_path)
    records, status = V1[3], V1[-2]
    content = file.read_bytes()
    file.write_bytes(content[:records] + b"\xff" * status + content[records + status :])

    reply = await UsageService(sampler_of(tmp_path, [tenant], [])).ReadUsage(ReadUsageRequest(), None)

    assert (reply.samples[1].memory_used_bytes, reply.samples[1].busy_percent) == (2**64 - 1, 100)


def test_metrics_have_hamis_names_and_name_only_granted_cards(tmp_path):
    instance = (
        '"profile":"1g.5gb","placement":{"start":0,"size":1},"migUUID":"MIG-x","gpuInstanceID":7,"computeInstanceID":0'
    )
    annotations = {MIG_ALLOCATIONS: f'[{{"containerIndex":0,"deviceIndex":0,"gpuUUID":"GPU-a",{instance}}}]'}
    pod = Pod(Metadata("p", namespace="ns", uid="u", annotations=annotations), PodSpec((Container("c"),)))
    (tmp_path / "containers/u_c").mkdir(parents=True)
    write_region(tmp_path / "containers/u_c" / "a.cache", uuid=b'GPU-"theirs\n')
    tenant = Tenant(pod, "NVIDIA", 0, [Share(card, "NVIDIA", 1, 0) for card in ("GPU-a", "GPU-b")])
    cards = [CardUsage(id="GPU-a", model="T4", busy_percent=0)]
    collector = UsageCollector("n1", sampler_of(tmp_path, [tenant], cards), legacy=True)
    last = {family.name: family.samples[-1] for family in collector.collect()}
    labels = {
        "namespace": "ns",
        "pod": "p",
        "container": "c",
        "vdevice_index": "1",
        "device_uuid": "GPU-b",
        "zone": "vGPU",
    }
    assert last["hami_vgpu_memory_used_bytes"][1:3] == (labels, 260)
    older = {
        "podnamespace": "ns",
        "podname": "p",
        "ctrname": "c",
        "vdeviceid": "1",
        "deviceuuid": "GPU-b",
        "zone": "vGPU",
    }
    assert last["Device_memory_desc_of_container"].labels == older | {
        "context": "200",
        "module": "40",
        "data": "6",
        "offset": "14",
    }
    assert (last["hami_mig_device_info"].labels["mig_uuid"], last["MigInfo"].labels["instanceid"]) == ("MIG-x", "7")
    assert last["HostCoreUtilization"][1:3] == (
        {"nodeid": "n1", "deviceidx": "0", "deviceuuid": "GPU-a", "devicetype": "T4", "zone": "vGPU"},
        0,
    )
    assert "hami_host_gpu_memory_used_bytes" not in last
