"""What the kubelet shows of the admission that it is in."""

import asyncio
from pathlib import Path

import grpc

from hami_node_agent.turn import Evidence
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.checkpoint import read_checkpoint
from hami_sdk.proto.pod_resources_pb2 import ListPodResourcesRequest
from hami_sdk.proto.pod_resources_pb2_grpc import PodResourcesListerStub

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # under Volcano the list has an entry for each unit of memory
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]
_SECONDS_FOR_A_TOKEN = 0.01  # the kubelet answers 100 calls a second


class Kubelet:
    """Reads the kubelet's PodResources API and its checkpoint."""

    def __init__(self, root: Path, plugin_folder: Path) -> None:
        self.socket, self._plugin_folder = root / "pod-resources" / "kubelet.sock", plugin_folder
        self.channel = grpc.aio.insecure_channel(f"unix:{self.socket}", _OPTIONS)
        self._lister = PodResourcesListerStub(self.channel)

    async def evidence(self, resource: str, count: int) -> Evidence:
        while True:
            try:
                listed = await self._lister.List(ListPodResourcesRequest(), wait_for_ready=True, timeout=5)
                return Evidence(listed.pod_resources, read_checkpoint(self._plugin_folder).entries, resource, count)
            except grpc.aio.AioRpcError as error:
                if error.code() not in (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.UNAVAILABLE):
                    raise HamiError(f"the kubelet does not answer on {self.socket}: {error.details()}") from error
            await asyncio.sleep(_SECONDS_FOR_A_TOKEN)
