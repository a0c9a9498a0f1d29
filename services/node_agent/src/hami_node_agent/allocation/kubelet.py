"""Reads what the kubelet shows about its pods during an Allocate call."""

import asyncio
from pathlib import Path

import grpc

from hami_node_agent.allocation.pod_resolver import KubeletSnapshot
from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.checkpoint import read_checkpoint
from hami_sdk.proto.pod_resources_pb2 import ListPodResourcesRequest
from hami_sdk.proto.pod_resources_pb2_grpc import PodResourcesListerStub

_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # Under Volcano the list has an entry for each unit of memory.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 100),
]
_LIST_TIMEOUT = 5
_RETRY_INTERVAL = 0.01  # The kubelet's rate limit is 100 calls a second.


class KubeletClient:
    """Reads the kubelet's PodResources API and its checkpoint."""

    def __init__(self, root: Path, plugin_folder: Path) -> None:
        self._socket, self._plugin_folder = root / "pod-resources" / "kubelet.sock", plugin_folder
        self._channel = grpc.aio.insecure_channel(f"unix:{self._socket}", _OPTIONS)
        self._lister = PodResourcesListerStub(self._channel)

    async def close(self) -> None:
        await self._channel.close()

    async def read_snapshot(self, resource: str, count: int) -> KubeletSnapshot:
        """Raises HamiError."""
        while True:
            try:
                listed = await self._lister.List(ListPodResourcesRequest(), wait_for_ready=True, timeout=_LIST_TIMEOUT)
                checkpoint = read_checkpoint(self._plugin_folder)
                return KubeletSnapshot(listed.pod_resources, checkpoint.entries, resource, count)
            except grpc.aio.AioRpcError as error:
                if error.code() not in (grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.UNAVAILABLE):
                    raise HamiError(f"the kubelet does not answer on {self._socket}: {error.details()}") from error
            await asyncio.sleep(_RETRY_INTERVAL)
