"""From a card's processes to each container's use, and from those to idle times and counters."""

from types import SimpleNamespace

import pytest

from hami_node_agent.usage.attribution import attribute
from hami_node_agent.usage.driver_metrics import DriverCollector
from hami_node_agent.usage.meter import UsageMeter
from hami_node_agent.usage.started_pods import StartedPods
from hami_sdk.model.objects import Container, ContainerStatus, Metadata, Pod, PodSpec, PodStatus
from hami_sdk.model.request import MIB
from hami_sdk.plugin.driver import CardUsage, NodeView, Tenant
from hami_sdk.proto.node_agent_pb2 import ProcessList, ProcessUsage, Report
from hami_sdk.wire.slots import Share


def tenant(uid, phase="Running"):
    status = PodStatus(phase, container_statuses=(ContainerStatus("main", container_id=f"containerd://id-{uid}"),))
    pod = Pod(Metadata(uid, namespace="ns", uid=uid), PodSpec((Container("main"),)), status)
    return Tenant(pod, "NVIDIA", 0, [Share("GPU-a", "NVIDIA", 1000, 30)])


def process(uid="", busy=None, memory=500, command="python"):
    return ProcessUsage(
        pod_uid=uid, container_id=f"id-{uid}", command=command, memory_used_bytes=memory * MIB, busy_percent=busy
    )


def card(processes, busy=None, **fields):
    listed = None if processes is None else ProcessList(items=processes)
    return CardUsage(id="GPU-a", processes=listed, busy_percent=busy, **fields)


HIDDEN, MIG, MPS = process(command=""), CardUsage.SHARING_PARTITIONED, CardUsage.SHARING_SERVER
WORK = {
    "the driver samples each process": (card([process("a", 30), process("a", 5), process("b", 0)], 40), [35, 0]),
    "it missed the work": (card([process("a", 0), process("b", 0)], 40), [None, None]),
    "it gives only a total, of nothing": (card([process("a"), process("b")], 0), [0, 0]),
    "only a total, and one has a process": (card([process("a")], 70), [70, 0]),
    "only a total, and both have": (card([process("a"), process("b")], 70), [None, None]),
    "only a total, and a foreign process": (card([process("a"), process()], 70), [None, 0]),
    "a hidden process": (card([process("a", 20), HIDDEN], 70), [20, None]),
    "a process that has just ended": (card([], 70), [None, None]),
    "no list": (card(None, 70), [None, None]),
    "no list, and no work": (card(None, 0), [0, 0]),
    "no figures": (card(None), [None, None]),
    "MIG": (card([process("a")], 0, sharing=MIG), [None, 0]),
    "MPS, whose clients may be left out": (card([process("a")], 70, sharing=MPS), [None, None]),
}


@pytest.mark.parametrize("case", WORK)
def test_a_container_counts_as_idle_only_if_that_is_certain(case):
    scan, expected = WORK[case]
    tenants = [tenant("a"), tenant("b")]
    use = attribute(scan, tenants, {each.pod.metadata.uid: each.pod for each in tenants})
    assert [each.busy_percent for each in use.containers] == expected


class Node:
    """A meter on a clock that each scan moves on."""

    def __init__(self, *tenants):
        self.now, self.pods = 0, {each.pod.metadata.uid: each.pod for each in tenants}
        cache = SimpleNamespace(pods=lambda: self.pods, view=lambda: NodeView("n1", tenants=self.tenants))
        self.tenants, self.meter = tenants, UsageMeter(cache, lambda: self.now, lambda: 1000 + self.now)

    def scan(self, *processes, after=10):
        self.now += after
        self.meter.take(Report(usage=[card(processes)], valid_seconds=15))

    def metrics(self, name):
        samples = (
            s for family in DriverCollector("n1", self.meter).collect() for s in family.samples if s.name == name
        )
        return {sample.labels.get("pod"): sample.value for sample in samples}


def test_idle_time_starts_again_after_work_and_after_a_gap_and_not_before_the_pod_runs():
    node = Node(tenant("a"), tenant("b"), tenant("pulling", phase="Pending"))
    for busy in (0, 0, 1, 0, 0):
        node.scan(process("a", busy), process("b", 0))
    assert node.metrics("hami_pod_idle_seconds") == {"a": 10, "b": 40}

    node.now += 60
    assert node.metrics("hami_pod_idle_seconds") == {}
    node.scan()
    assert node.metrics("hami_pod_idle_seconds") == {"a": 0, "b": 0}


def test_the_metrics_have_each_containers_figures_and_a_pods_counter_outlasts_it_for_a_while():
    node = Node(tenant("a"))
    for _ in range(4):
        node.scan(process("a", 50, memory=700), process("", 0, memory=300))
    assert node.metrics("hami_container_driver_memory_bytes") == {"a": 700 * MIB}
    assert node.metrics("hami_container_driver_busy_ratio") == {"a": 0.5}
    assert node.metrics("hami_container_share_cores_ratio") == {"a": 0.3}
    assert node.metrics("hami_host_gpu_foreign_memory_bytes") == {None: 300 * MIB}

    node.tenants, node.pods = (), {}
    node.scan(after=300)
    assert node.metrics("hami_pod_used_card_seconds_total") == {"a": 15}
    node.scan(after=300)
    assert node.metrics("hami_pod_used_card_seconds_total") == {}


def test_a_new_agent_knows_which_pods_ours_have_started(tmp_path):
    started = StartedPods(tmp_path / "started")
    started.add("a"), started.add("b")
    started.keep_only({"b", "c"})
    assert StartedPods(tmp_path / "started").uids == {"b"}
