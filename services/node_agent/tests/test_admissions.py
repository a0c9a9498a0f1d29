"""The kubelet may stop at any moment of an Allocate, and then asks again."""

import asyncio
from unittest.mock import AsyncMock, Mock

import msgspec
import pytest

from hami_node_agent.admissions import Admissions
from hami_node_agent.turn import Evidence
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.proto.pod_resources_pb2 import PodResources
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire import keys

VENDORS = Vendors(DEFAULT_CONFIG)
NVIDIA = VENDORS.by_word["NVIDIA"]


def admitting(phase):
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

    state = AsyncMock(pods=lambda: {"u": pod}, departed=dict, annotate_pod=annotate_pod)
    state.name = "n1"
    kubelet = AsyncMock()
    kubelet.evidence.return_value = Evidence([PodResources(name="p", namespace="ns")], (), "nvidia.com/gpu", 1)
    desk = Mock(stocks={"NVIDIA": Mock(vendor=NVIDIA)})
    return Admissions(state=state, desk=desk, kubelet=kubelet, locks=Mock(), vendors=VENDORS, events=Mock()), landed


async def test_a_pod_is_served_again_if_the_kubelet_left_while_its_success_was_being_written():
    admissions, landed = admitting("allocating")
    settling = asyncio.create_task(admissions.settle("u", "NVIDIA", 0, {}, ""))
    await landed.wait()
    settling.cancel()

    tenant = await admissions.grant("NVIDIA", 1, peek=False)

    assert (tenant.pod.metadata.annotations[keys.BIND_PHASE], tenant.shares[0].memory) == ("success", 1000)


async def test_a_pod_that_only_claims_to_have_been_served_is_not():
    admissions, _ = admitting("success")
    with pytest.raises(HamiError, match="not 'allocating'"):
        await admissions.grant("NVIDIA", 1, peek=False)
