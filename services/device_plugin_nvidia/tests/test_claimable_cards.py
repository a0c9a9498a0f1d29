"""What claims can select a card by, and where no card is offered to them."""

import pytest

from hami_sdk.plugin.dra.endpoint import DraEndpoint
from hami_sdk.proto.dra_plugin_pb2 import Claim, NodePrepareResourcesRequest
from hami_sdk.proto.plugin_registration_pb2 import RegistrationStatus
from services.device_plugin_nvidia.tests.nvidia_bench import make_driver, offer


def test_a_card_is_described_as_nvml_knows_it(nvml, tmp_path):
    assert offer(make_driver(tmp_path)).claimable is None
    devices = offer(make_driver(tmp_path, "--dra")).claimable.devices
    assert len({device.name for device in devices}) == 4
    texts = {name: each.string or each.version for name, each in devices[0].attributes.items()}
    expected = {"uuid": "GPU-a", "productName": "NVIDIA A100-SXM4-40GB", "brand": "Nvidia", "architecture": "Ampere"}
    expected |= {"cudaComputeCapability": "8.0.0", "cudaDriverVersion": "12.8.0", "driverVersion": "570.86.5"}
    assert texts.items() >= expected.items()


@pytest.mark.parametrize(
    ("runtime", "cause"),
    [("containerd://1.6.20", "ignores CDI"), ("containerd://1.7.27", "enable_cdi"), ("docker://27.0", "CDI needs")],
)
async def test_on_a_runtime_without_cdi_nothing_is_offered_or_prepared(nvml, tmp_path, runtime, cause):
    claimable = offer(make_driver(tmp_path, "--dra", f"--host-root={tmp_path}")).claimable
    endpoint = DraEndpoint(tmp_path / "dra.sock", claimable, None, lambda: None)
    await endpoint.NotifyRegistrationStatus(RegistrationStatus(plugin_registered=True), None)
    endpoint.update(claimable, "containerd://2.1.4")
    assert endpoint.is_open

    endpoint.update(claimable, runtime)
    reply = await endpoint.NodePrepareResources(NodePrepareResourcesRequest(claims=[Claim(uid="u")]), None)
    assert not endpoint.is_open and cause in reply.claims["u"].error and cause in endpoint.notices[0].message
