"""Serves Prepare and Unprepare: asks the agent for the claim's grant, and has the driver prepare it."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import grpc

from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.allocator import Allocator, DriverThread
from hami_sdk.plugin.dra.cdi import ClaimSpecs
from hami_sdk.plugin.dra.records import PreparedClaim, Records
from hami_sdk.plugin.driver import Claimable, Driver, NodeView
from hami_sdk.proto import dra_plugin_pb2 as kubelet
from hami_sdk.proto import node_agent_pb2 as wire
from hami_sdk.wire.claims import ClaimGrant
from hami_sdk.wire.inventory import decode_json, encode_json

if TYPE_CHECKING:
    from hami_sdk.proto.node_agent_pb2_grpc import NodeAgentAsyncStub

log = logging.getLogger(__name__)

# The kubelet gives Prepare 45 s, and tries again only after more than a minute. So what may pass is waited for here.
_PREPARE_TIMEOUT = 40
_RETRY_INTERVAL = 0.2
_RETRIED_CODES = (
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)
_AGENT_TIMEOUT = 5
# A kubelet that has lost its state never unprepares. A pod that was deleted by force is stopped well within this.
_SECONDS_UNTIL_ORPHANED = 300


class Preparer:
    """Prepares one vendor's claims. Each step may be repeated for a claim whose containers are running."""

    def __init__(
        self,
        word: str,
        claimable: Claimable,
        records: Records,
        *,
        driver: Driver,
        in_thread: DriverThread,
        allocator: Allocator,
        agent: "NodeAgentAsyncStub",
        view: Callable[[], NodeView],
    ) -> None:
        self._word, self.records, self._specs = word, records, ClaimSpecs(claimable.cdi_folder, claimable.driver)
        self._driver, self._in_thread, self._lock, self._agent = driver, in_thread, allocator.lock, agent
        self._view = view
        self._unused_since: dict[str, float] = {}

    async def prepare(self, claim: kubelet.Claim) -> list[kubelet.Device]:
        """Raises HamiError."""
        deadline = time.monotonic() + _PREPARE_TIMEOUT
        while True:
            try:
                async with self._lock:
                    return await self._attempt(claim)
            except grpc.aio.AioRpcError as error:
                if error.code() not in _RETRIED_CODES or time.monotonic() > deadline:
                    raise HamiError(error.details() or error.code().name) from error
            except OSError as error:
                raise HamiError(str(error)) from error
            await asyncio.sleep(_RETRY_INTERVAL)

    async def _attempt(self, claim: kubelet.Claim) -> list[kubelet.Device]:
        prepared = {uid: encode_json(each.grant) for uid, each in self.records.by_uid.items()}
        request = wire.ReadClaimRequest(
            word=self._word, namespace=claim.namespace, name=claim.name, uid=claim.uid, prepared=prepared
        )
        reply = await self._agent.ReadClaim(request, timeout=_AGENT_TIMEOUT)
        record = PreparedClaim(claim.namespace, claim.name, claim.uid, decode_json(reply.grant, ClaimGrant))
        self.records.put(record)  # This comes first, so that no file is ever there without a record to remove it by.
        self._unused_since.pop(claim.uid, None)
        cdi_ids = await self._in_thread(self._write_files, record)
        log.info("claim %s has %s", record.key, reply.grant)
        ids_of_request = {name: ids for group, ids in zip(record.grant.groups, cdi_ids, strict=True) for name in group}
        return [
            kubelet.Device(
                request_names=[share.main_request],
                pool_name=record.grant.node,
                device_name=device,
                cdi_device_ids=ids_of_request[share.main_request],
            )
            for share, device in zip(record.grant.shares, reply.devices, strict=True)
        ]

    def _write_files(self, record: PreparedClaim) -> list[list[str]]:
        """Returns the CDI devices of each group."""
        view, tenants = self._view(), record.tenants(self._word)
        replies = {tenant.container.name: self._driver.allocate(tenant, view).reply for tenant in tenants}
        return list(self._specs.write(record.uid, replies).values())

    async def unprepare(self, uid: str) -> None:
        """The driver's own files go at its next `tidy`. Raises OSError."""
        async with self._lock:
            self._forget(uid)

    def _forget(self, uid: str) -> None:
        self._specs.remove(uid)
        self.records.drop(uid)
        self._unused_since.pop(uid, None)

    def drop_orphans(self) -> None:
        """The caller holds the lock."""
        now, in_use = time.monotonic(), self._view().claims
        for uid, record in list(self.records.by_uid.items()):
            if record.key in in_use:
                self._unused_since.pop(uid, None)
            elif now - self._unused_since.setdefault(uid, now) > _SECONDS_UNTIL_ORPHANED:
                log.warning("dropping claim %s, which no pod has and the kubelet has not unprepared", record.key)
                self._forget(uid)

    async def restore(self) -> None:
        """Brings back the files that a reboot has removed. The caller holds the lock."""
        for record in list(self.records.by_uid.values()):
            try:
                await self._in_thread(self._write_files, record)
            except (HamiError, OSError) as error:
                log.warning("restoring claim %s: %s", record.key, error)
