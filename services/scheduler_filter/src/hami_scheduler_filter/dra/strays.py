"""Frees the claims that a failed bind has left allocated, and fences a predecessor's late writes."""

import asyncio
import logging
from collections.abc import Callable

from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.dra.writer import deallocate, fence_claim
from hami_scheduler_filter.ha.fences import fence
from hami_sdk.dra.claims import Claims
from hami_sdk.dra.state import ClaimState
from hami_sdk.kube.api import Api, ApiError
from hami_sdk.kube.watch import Ref, Watch
from hami_sdk.model.claims import FINALIZER, ResourceClaim
from hami_sdk.service.scheduler_client import BINDING_LIFETIME

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SWEEPS = 0.25
_MAX_BACKOFF = 8
_MAX_CONCURRENT_WRITES = 16
_GRACE_SECONDS = 3  # This allows for a write's way to the API server, and from there to etcd.


class Strays:
    """A claim is a *stray* if it has or may get cards, while none of its pods is bound or being bound."""

    def __init__(self, api: Api, claims: Claims, watch: Watch[ResourceClaim], is_placing: Callable[[], bool]) -> None:
        self._api, self._claims, self._watch, self._is_placing = api, claims, watch, is_placing
        self._being_swept: set[ClaimState] = set()

    async def run(self) -> None:
        """Each claim has a task of its own, so one that takes no write holds up no other."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)
                for state in list(self._claims.strays.values()) if self._is_placing() else ():
                    if state not in self._being_swept:
                        self._being_swept.add(state)
                        tasks.create_task(self._sweep(state))

    def _is_stray(self, state: ClaimState) -> bool:
        return self._is_placing() and self._claims.strays.get(state.claim.key) is state

    async def _sweep(self, state: ClaimState) -> None:
        backoff = _SECONDS_BETWEEN_SWEEPS
        while self._is_stray(state):
            state.is_being_freed = True
            try:
                await self._free(state)
            except ApiError as error:
                log.warning("freeing ResourceClaim %s: %s", state.claim.key, error)
            finally:
                state.is_being_freed = False
            await asyncio.sleep(backoff)
            backoff = min(2 * backoff, _MAX_BACKOFF)
        self._being_swept.remove(state)

    async def _free(self, state: ClaimState) -> None:
        """The claim's version is read before its pods are fenced, so a bind that is prepared later changes it."""
        claim, write = state.claim, state.write
        if write:
            fenced = await fence_claim(self._api, claim)
            if fenced is None or fenced.status.allocation is None:
                self._claims.forget_write(state, write)
            return
        for pod in self._claims.users_of(state):
            after = await fence(self._api, Ref.of(pod))
            if after and after.spec.node_name:
                return
        await deallocate(self._api, claim)
        log.info("freed ResourceClaim %s, whose pods were not bound", claim.key)

    def step_down(self) -> None:
        """The next leader fences our writes. After a restore, nothing would show us that one of them is lost."""
        for state in self._claims.by_key.values():
            if state.write:
                self._claims.forget_write(state, state.write)

    async def fence_at_takeover(self) -> None:
        """Returns once the ledger has every allocation that an earlier leader can still get stored.

        Such a write names a version that has the finalizer. If a claim takes no fence, its write is left to expire.
        """
        expired_at = loop_time() + BINDING_LIFETIME + _GRACE_SECONDS
        await self._watch.relist()
        in_doubt = [
            state.claim
            for state in self._claims.by_key.values()
            if FINALIZER in state.claim.metadata.finalizers and state.claim.status.allocation is None
        ]
        if not in_doubt:
            return
        log.info("fencing %d claims that a predecessor may be allocating", len(in_doubt))
        limit = asyncio.Semaphore(_MAX_CONCURRENT_WRITES)

        async def fence_with_retries(claim: ResourceClaim) -> None:
            while True:
                began = loop_time()
                try:
                    async with limit:
                        await fence_claim(self._api, claim)
                    return
                except ApiError as error:
                    log.warning("fencing ResourceClaim %s: %s", claim.key, error)
                    if began > expired_at:
                        return
                await asyncio.sleep(1)

        await asyncio.gather(*map(fence_with_retries, in_doubt))
        await self._watch.relist()
