"""Somebody else's device plugin for nvidia.com/gpu."""

import asyncio
from contextlib import asynccontextmanager

import grpc

from hami_sdk.proto import device_plugin_pb2 as wire
from hami_sdk.proto import device_plugin_pb2_grpc as rpc
from hami_sdk.service.rpc import connect


class _Rival(rpc.DevicePluginServicer):
    async def GetDevicePluginOptions(self, request, context):
        return wire.DevicePluginOptions()

    async def ListAndWatch(self, request, context):
        yield wire.ListAndWatchResponse(devices=[wire.Device(id="GPU-theirs", health="Healthy")])
        await asyncio.Event().wait()


@asynccontextmanager
async def rival_plugin(folder):
    server = grpc.aio.server()
    rpc.add_DevicePluginServicer_to_server(_Rival(), server)
    server.add_insecure_port(f"unix:{folder}/rival.sock")
    (folder / "rival.sock").chmod(0o666)  # the real kubelet runs as another user
    await server.start()
    try:
        async with connect(f"unix:{folder}/kubelet.sock") as channel:
            request = wire.RegisterRequest(version="v1beta1", endpoint="rival.sock", resource_name="nvidia.com/gpu")
            await rpc.RegistrationStub(channel).Register(request, wait_for_ready=True)
        yield
    finally:
        await server.stop(None)
