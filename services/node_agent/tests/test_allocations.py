"""The kubelet may stop at any moment of an Allocate, and then asks again."""

import asyncio
from unittest.mock import AsyncMock, Mock

import msgspec
import pytest

from hami_node_agent.allocation.allocations import Allocations
from hami_node_agent.allocation.pod_resolver import KubeletSnapshot
from hami_node_agent.allocation.recorder import AllocationRecorder
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.proto.pod_resources_pb2 import PodResources
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire import keys

VENDORS = Vendors(DEFAULT_CONFIG)
NVIDIA = VENDORS.by_word["NVIDIA"]


def node_with_pod(phase):
    """On a node where the write of a success lands, and is never answered."""
    slots = dict.fromkeys([NVIDIA.allocated_key, NVIDIA.pending_key], "GPU-a,NVIDIA,1000,0:;")
    annotations = {keys.ASSIGNED_NODE: "n1", keys.BIND_PHASE: phase, **slots}
    meta = {"name": "p", "namespace": "ns", "uid": "u", "annotations": annotations}
    spec = {"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]}
    pod = msgspec.convert({"metadata": meta, "spec": spec, "status": {"phase": "Pending"}}, Pod)
    landed = asyncio.Event()

    async def annotate_pod(_, written, labels):
        pod.metadata.annotations.update(written)
        landed.set()
        if written[keys.BIND_PHASE] == "success":
            await asyncio.Event().wait()

    cache = AsyncMock(node_name="n1", pods=lambda: {"u": pod}, deleted_pods=dict, annotate_pod=annotate_pod)
    snapshot = KubeletSnapshot([PodResources(name="p", namespace="ns")], (), "nvidia.com/gpu", 1)
    registry = Mock(inventories={"NVIDIA": Mock(vendor=NVIDIA)})
    recorder = AllocationRecorder(cache, locks=Mock(), vendors=VENDORS, events=Mock())
    return Allocations(cache, registry, AsyncMock(return_value=snapshot), recorder, VENDORS), landed


async def test_a_pod_is_served_again_if_the_kubelet_left_while_its_success_was_being_written():
    allocations, landed = node_with_pod("allocating")
    recording = asyncio.create_task(allocations.record("u", "NVIDIA", 0, {}, ""))
    await landed.wait()
    recording.cancel()

    tenant = await allocations.grant("NVIDIA", 1, peek=False)

    assert (tenant.pod.metadata.annotations[keys.BIND_PHASE], tenant.shares[0].memory) == ("success", 1000)


async def test_a_pod_that_only_claims_to_have_been_served_is_not():
    allocations, _ = node_with_pod("success")
    with pytest.raises(HamiError, match="not 'allocating'"):
        await allocations.grant("NVIDIA", 1, peek=False)
