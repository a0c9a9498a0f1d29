"""Frees the claims whose pods have all ended, if kube-controller-manager has not.

It learns of a pod's end from its watch. If a pod is replaced by one of the same name while that watch is broken, it
sees only an update, and the old pod's claim would keep its cards.
"""

import asyncio
import logging
from collections.abc import Callable

from hami_scheduler_filter.dra.writer import deallocate
from hami_sdk.dra.claims import Claims
from hami_sdk.dra.state import ClaimState
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.model.claims import Consumer, ResourceClaim
from hami_sdk.model.objects import Pod

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SWEEPS = 30
_CLAIMS_PER_STEP = 1000


class AbandonedClaims:
    """A claim is freed once two sweeps in a row have found it unchanged, with none of its consumers left."""

    def __init__(self, api: Api, claims: Claims, is_placing: Callable[[], bool]) -> None:
        self._api, self._claims, self._is_placing = api, claims, is_placing

    async def run(self) -> None:
        found: dict[str, ResourceClaim] = {}
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_SWEEPS)
            earlier, found = found, await self._find()
            for key, claim in found.items():
                if earlier.get(key) is claim and self._is_placing():
                    try:
                        await self._free(claim)
                    except ApiError as error:
                        log.warning("freeing ResourceClaim %s: %s", key, error)

    async def _find(self) -> dict[str, ResourceClaim]:
        found = {}
        for number, state in enumerate(list(self._claims.by_key.values()), start=1):
            if self._seems_abandoned(state):
                found[state.claim.key] = state.claim
            if number % _CLAIMS_PER_STEP == 0:
                await asyncio.sleep(0)
        return found

    def _seems_abandoned(self, state: ClaimState) -> bool:
        consumers = state.claim.status.reserved_for
        if not (state.stored and consumers):
            return False
        return all(_is_pod(each) and each.uid not in self._claims.pods for each in consumers)

    async def _free(self, claim: ResourceClaim) -> None:
        """Our own watch may be behind, so each pod is read. A new consumer changes the claim, and the write fails."""
        for consumer in claim.status.reserved_for:
            pod = await self._api.get(path_of("pods", claim.metadata.namespace, consumer.name), Pod)
            if pod and pod.metadata.uid == consumer.uid and not pod.has_ended:
                return
        await deallocate(self._api, claim)
        log.info("freed ResourceClaim %s, whose pods have ended", claim.key)


def _is_pod(consumer: Consumer) -> bool:
    return (consumer.api_group, consumer.resource) == ("", "pods")
