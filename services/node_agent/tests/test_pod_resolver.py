"""Which container an Allocate call is for, in the states that real kubelets were seen in."""

import msgspec
import pytest

from hami_node_agent.allocation.pod_resolver import AmbiguousPod, KubeletSnapshot, only_candidate
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.plugin.checkpoint import PodDeviceEntry
from hami_sdk.proto.pod_resources_pb2 import ContainerDevices, ContainerResources, PodResources

GPU = "nvidia.com/gpu"


def pod(name, uid="", init=0, main=1, **status):
    def container(name, count):
        return [{"name": name, "resources": {"limits": {GPU: str(count)}}}]

    spec = {"initContainers": container("init", init), "containers": container("main", main)}
    meta = {"name": name, "namespace": "ns", "uid": uid or name}
    return msgspec.convert({"metadata": meta, "spec": spec, "status": {"phase": "Pending", **status}}, Pod)


def snapshot(listed, allocated=(), holding=(), wanted=1):
    def describe(name):
        devices = [ContainerDevices(resource_name=GPU, device_ids=["d"])] if name in holding else []
        return PodResources(name=name, namespace="ns", containers=[ContainerResources(name="main", devices=devices)])

    return KubeletSnapshot(
        list(map(describe, listed)), {PodDeviceEntry(*each.split("/"), GPU) for each in allocated}, GPU, wanted
    )


def whose(pods, shown):
    found, position = only_candidate(shown.candidates({p.metadata.uid: p for p in pods}), shown)
    return f"{found.metadata.uid}/{found.containers[position].name}"


def test_admitted_queued_and_finished_pods_are_passed_over():
    pods = [pod("admitted"), pod("queued"), pod("done", phase="Succeeded"), pod("cpu", main=0), pod("it")]
    assert whose(pods, snapshot(["admitted", "done", "cpu", "it"], ["admitted/main"], ["admitted"])) == "it/main"


def test_containers_come_in_order_and_a_served_init_only_pod_is_no_candidate():
    pods = [pod("init-only", init=1, main=0), pod("it", init=1)]
    assert whose(pods, snapshot(["init-only", "it"], ["init-only/init"])) == "it/init"
    assert whose(pods, snapshot(["init-only", "it"], ["init-only/init", "it/init"])) == "it/main"


def test_a_pod_admitted_before_the_resource_existed_yields_but_can_be_served():
    pods = [pod("early", startTime="2026-01-01T00:00:00Z"), pod("it")]
    assert whose(pods, snapshot(["early", "it"])) == "it/main"
    assert whose(pods, snapshot(["early"])) == "early/main"


def test_a_queued_successor_is_not_taken_for_the_listed_pod_of_its_name():
    assert whose([pod("web", "new"), pod("it")], snapshot(["web", "it"], ["old/main"], ["web"])) == "it/main"


def test_a_pod_that_was_just_rejected_is_never_guessed_at():
    pods, shown = [pod("rejected"), pod("it")], snapshot(["rejected", "it"])
    with pytest.raises(AmbiguousPod, match="ns/rejected, ns/it"):
        whose(pods, shown)
    assert whose([pod("rejected", phase="Failed"), pod("it")], shown) == "it/main"


def test_nobody_is_served_in_place_of_a_pod_that_is_unknown():
    pods, shown = [pod("queued"), pod("other", main=2)], snapshot(["other", "deleted"])
    assert not shown.are_listed_pods_in({p.metadata.uid: p for p in pods})
    with pytest.raises(HamiError, match="may have been deleted"):
        whose(pods, shown)
