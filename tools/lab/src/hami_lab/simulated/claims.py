"""What a kubelet and its runtime do with a pod's ResourceClaims: Prepare, the CDI variables, and Unprepare."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import grpc
import msgspec

from hami_lab.manifests import Json
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.model.claims import DRA_API, ResourceClaim, claim_name
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.plugin.endpoint import is_listening
from hami_sdk.proto import dra_plugin_pb2 as dra
from hami_sdk.proto import plugin_registration_pb2 as registration
from hami_sdk.proto.dra_plugin_pb2_grpc import DRAPluginStub
from hami_sdk.proto.plugin_registration_pb2_grpc import RegistrationStub
from hami_sdk.service.rpc import connect

_POLL_INTERVAL = 0.1
_CALL_TIMEOUT = 45


class _Prepared(NamedTuple):
    claim: dra.Claim
    devices: dict[str, list[dra.Device]]  # The key is the driver.
    pods: dict[str, str]  # Each pod's UID maps to its name for the claim.


class ClaimManager:
    """It calls the drivers that have a socket in its folder. Other drivers' devices need no preparing here."""

    def __init__(self, api: Api, registry_folder: Path, cdi_folder: Path, required_drivers: frozenset[str]) -> None:
        self._api, self._registry_folder, self._cdi_folder = api, registry_folder, cdi_folder
        self._required_drivers = required_drivers
        self._sockets: dict[str, Path] = {}  # The key is the driver.
        self._prepared: dict[str, _Prepared] = {}  # The key is the claim's UID.

    async def run(self, active_pods: Callable[[], Mapping[str, Pod]]) -> None:
        """Registers new drivers, and unprepares the claims of pods that are not in `active_pods()` any more."""
        registered: dict[Path, tuple[int, int]] = {}
        while True:
            for socket in self._registry_folder.glob("*.sock"):
                with suppress(OSError, grpc.aio.AioRpcError):
                    status = socket.stat()
                    if registered.get(socket) != (status.st_ino, status.st_ctime_ns) and is_listening(socket):
                        await self._register(socket)
                        registered[socket] = status.st_ino, status.st_ctime_ns
            for uid, prepared in list(self._prepared.items()):
                if active_pods().keys().isdisjoint(prepared.pods):
                    with suppress(grpc.aio.AioRpcError):
                        await self._unprepare(uid, prepared)
            await asyncio.sleep(_POLL_INTERVAL)

    async def _register(self, socket: Path) -> None:
        async with connect(f"unix:{socket}") as channel:
            stub = RegistrationStub(channel)
            info = await stub.GetInfo(registration.InfoRequest(), timeout=_CALL_TIMEOUT)
            self._sockets[info.name] = socket
            status = registration.RegistrationStatus(plugin_registered=True)
            await stub.NotifyRegistrationStatus(status, timeout=_CALL_TIMEOUT)

    async def prepare(self, pod: Pod) -> None:
        """Raises HamiError, after which a kubelet tries again."""
        meta = pod.metadata
        for entry in pod.spec.resource_claims:
            if not (name := claim_name(pod, entry)):
                continue
            claim = await self._api.get(path_of("resourceclaims", meta.namespace, name, group=DRA_API), ResourceClaim)
            if claim is None or claim.status.allocation is None or not claim.is_reserved_for(meta.uid):
                raise ApiError(409, f"ResourceClaim {name} is not allocated, or not reserved for the pod")
            uid = claim.metadata.uid
            if uid not in self._prepared:
                named = dra.Claim(namespace=meta.namespace, name=name, uid=uid)
                drivers = {result.driver for result in claim.status.allocation.devices.results} & self._required_drivers
                devices = {driver: await self._prepare(driver, named) for driver in drivers}
                self._prepared.setdefault(uid, _Prepared(named, devices, {}))
            self._prepared[uid].pods[meta.uid] = entry.name

    async def _prepare(self, driver: str, claim: dra.Claim) -> list[dra.Device]:
        if driver not in self._sockets:
            raise HamiError(f"the DRA driver {driver} is not registered")
        try:
            async with connect(f"unix:{self._sockets[driver]}") as channel:
                request = dra.NodePrepareResourcesRequest(claims=[claim])
                response = await DRAPluginStub(channel).NodePrepareResources(request, timeout=_CALL_TIMEOUT)
        except grpc.aio.AioRpcError as error:
            raise HamiError(error.details() or "") from error
        if response.claims[claim.uid].error:
            raise HamiError(response.claims[claim.uid].error)
        return list(response.claims[claim.uid].devices)

    async def _unprepare(self, uid: str, prepared: _Prepared) -> None:
        self._prepared.pop(uid)
        for driver in prepared.devices:
            async with connect(f"unix:{self._sockets[driver]}") as channel:
                request = dra.NodeUnprepareResourcesRequest(claims=[prepared.claim])
                await DRAPluginStub(channel).NodeUnprepareResources(request, timeout=_CALL_TIMEOUT, wait_for_ready=True)

    def environment(self, pod_uid: str, container: Json) -> dict[str, str]:
        """Returns the variables that the container's CDI devices set."""
        ids = [
            cdi_id
            for use in container.get("resources", {}).get("claims", ())
            for prepared in self._prepared.values()
            if prepared.pods.get(pod_uid) == use["name"]
            for devices in prepared.devices.values()
            for device in devices
            if not use.get("request") or use["request"] in device.request_names
            for cdi_id in device.cdi_device_ids
        ]
        edits: dict[str, Json] = {}
        for path in self._cdi_folder.glob("*.json") if ids else ():
            spec = msgspec.json.decode(path.read_bytes())
            edits |= {f"{spec['kind']}={each['name']}": each["containerEdits"] for each in spec["devices"]}
        return dict(variable.split("=", 1) for cdi_id in ids for variable in edits[cdi_id].get("env", ()))
