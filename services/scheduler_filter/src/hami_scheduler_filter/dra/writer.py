"""The writes to claims. Each names the claim's version, so one that is late can be shut out by a fence.

A pod is bound only after a write of its own has changed each of its claims. So a write that frees a claim either comes
first, and the pod's write fails, or comes later and fails itself.
"""

import asyncio
import secrets
from collections.abc import Callable
from typing import Any

import msgspec

from hami_sdk.dra.claims import Claims
from hami_sdk.dra.results import allocation_of
from hami_sdk.dra.state import ClaimState, Write
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.notifier import Notifier
from hami_sdk.model.claims import DRA_API, FINALIZER, Consumer, ResourceClaim
from hami_sdk.model.objects import Pod
from hami_sdk.service.scheduler_client import BINDING_LIFETIME, Refused
from hami_sdk.vendors.claims import OwnClaim
from hami_sdk.wire import keys
from hami_sdk.wire.claims import ClaimGrant

_MAX_ATTEMPTS = 16  # Pods that share a claim take turns with its version.
_WATCH_TIMEOUT = 2
_API_SERVER_TIMEOUT = BINDING_LIFETIME - 5  # An allocation that is on its way lives no longer than a Binding.
_decode = msgspec.json.Decoder(ResourceClaim).decode


def path_of_claim(claim: ResourceClaim) -> str:
    return path_of("resourceclaims", claim.metadata.namespace, claim.metadata.name, group=DRA_API)


def _as_it_is(claim: ResourceClaim) -> dict[str, str]:
    """These preconditions make a write fail if the claim has changed."""
    return {"uid": claim.metadata.uid, "resourceVersion": claim.metadata.resource_version}


async def fence_claim(api: Api, claim: ResourceClaim) -> ResourceClaim | None:
    """Changes the claim's version. Returns it as written, or None if it is gone. Raises ApiError."""
    path, fence = path_of_claim(claim), {keys.FENCE: secrets.token_hex(8)}
    try:
        return _decode(await api.annotate(path, fence, uid=claim.metadata.uid))
    except ApiError:
        current = await api.get(path, ResourceClaim)
        if current and current.metadata.uid == claim.metadata.uid:
            raise
        return None


async def deallocate(api: Api, claim: ResourceClaim) -> None:
    """No Binding of a pod that names the claim may still land. Raises ApiError."""
    status = {"allocation": None, "reservedFor": None, "devices": None}
    await api.call("PATCH", f"{path_of_claim(claim)}/status", {"metadata": _as_it_is(claim), "status": status})


class ClaimWriter:
    """Allocates claims, and reserves them for the pods that are about to be bound."""

    def __init__(self, api: Api, claims: Claims, watch_progress: Notifier) -> None:
        self._api, self._claims, self._watch_progress = api, claims, watch_progress

    async def reserve(self, pod: Pod, own: OwnClaim, grant: ClaimGrant | None, check: Callable[[], None]) -> None:
        """Gives the claim that grant, unless it is None, and makes the pod a consumer. Raises Refused and ApiError.

        `check` raises if the pod must no longer be bound. It runs after each version is read and before it is used.
        """
        state = self._claims.state_of(pod, own.entry)
        for _ in range(_MAX_ATTEMPTS):
            if state is None or self._claims.state_of(pod, own.entry) is not state:
                raise Refused(f"its claim {own.entry.name!r} is gone")
            claim = state.claim
            try:
                if state.stored is None and grant is not None:
                    await self._allocate(pod, own, state, grant, check)
                elif state.stored is not None and grant in (None, state.stored):
                    check()
                    await self._add_consumer(pod, claim)
                else:
                    raise Refused(f"the allocation of claim {own.entry.name!r} changed during its bind; try again")
                return
            except ApiError as error:
                if error.status != 409 or not await self._watch_passes(state, claim):
                    raise
        raise Refused(f"its claim {own.entry.name!r} changed {_MAX_ATTEMPTS} times during its bind; try again")

    async def _watch_passes(self, state: ClaimState, claim: ResourceClaim) -> bool:
        """We write only on what the watch has shown, so that no allocation comes between its events and our own."""
        return await self._watch_progress.wait_for(lambda: state.claim is not claim, _WATCH_TIMEOUT)

    async def _allocate(
        self, pod: Pod, own: OwnClaim, state: ClaimState, grant: ClaimGrant, check: Callable[[], None]
    ) -> None:
        claim, vendor, path = state.claim, own.parsed.vendor, path_of_claim(state.claim)
        if FINALIZER not in claim.metadata.finalizers:  # A write to the status cannot set it.
            metadata = {**_as_it_is(claim), "finalizers": [*claim.metadata.finalizers, FINALIZER]}
            claim = _decode(await self._api.call("PATCH", path, {"metadata": metadata}))
        check()
        allocation = allocation_of(grant, self._claims.devices[vendor], claim.metadata.uid)
        if allocation is None:
            raise Refused(f"node {grant.node} no longer offers its cards to claims; try again")
        self._claims.assume(state, vendor, Write(pod.metadata.uid, grant, int(claim.metadata.resource_version)))
        status = {"allocation": msgspec.to_builtins(allocation), "reservedFor": _with_consumer(claim, pod)}
        try:
            async with asyncio.timeout(BINDING_LIFETIME):
                body = {"metadata": _as_it_is(claim), "status": status}
                await self._api.call("PATCH", f"{path}/status?timeout={_API_SERVER_TIMEOUT}s", body)
        except TimeoutError:
            raise ApiError(0, "no answer from the API server to the claim's allocation") from None

    async def _add_consumer(self, pod: Pod, claim: ResourceClaim) -> None:
        path = path_of_claim(claim)
        if claim.is_reserved_for(pod.metadata.uid):
            await self._api.annotate(path, {keys.FENCE: secrets.token_hex(8)}, **_as_it_is(claim))
        else:
            body = {"metadata": _as_it_is(claim), "status": {"reservedFor": _with_consumer(claim, pod)}}
            await self._api.call("PATCH", f"{path}/status", body)


def _with_consumer(claim: ResourceClaim, pod: Pod) -> Any:
    return msgspec.to_builtins([*claim.status.reserved_for, Consumer("pods", pod.metadata.name, pod.metadata.uid)])
