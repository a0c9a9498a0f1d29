"""Finds out from a node agent's service account token which node it runs on."""

import asyncio
from hashlib import sha256

import msgspec

from hami_scheduler_filter.control.clock import loop_time
from hami_sdk.kube.api import Api, path_of
from hami_sdk.service.callers import FILTER

_REVIEWS = path_of("tokenreviews", group="/apis/authentication.k8s.io/v1")
_NODE_NAME = "authentication.kubernetes.io/node-name"
_SECONDS_ACCEPTED, _SECONDS_REFUSED = 600, 10
_MAX_CACHED = 50_000
_MAX_CONCURRENT_REVIEWS = 4


class NodeTokens:
    """Has the API server review each token, and keeps the answer for a while."""

    def __init__(self, api: Api, account: str) -> None:
        """`account` is the agents' service account, as NAMESPACE:NAME."""
        self._api, self.user = api, f"system:serviceaccount:{account}"
        self._cache: dict[bytes, tuple[float, str]] = {}
        self._review_limit = asyncio.Semaphore(_MAX_CONCURRENT_REVIEWS)

    async def node_of(self, token: str) -> str:
        """Returns "" unless the token is that of an agent's pod, and is meant for the filter. Raises ApiError."""
        key = sha256(token.encode()).digest()
        expires, node = self._cache.get(key, (0.0, ""))
        if token and expires <= loop_time():
            node = await self._review(token)
            if len(self._cache) >= _MAX_CACHED:
                self._cache.clear()
            self._cache[key] = loop_time() + (_SECONDS_ACCEPTED if node else _SECONDS_REFUSED), node
        return node

    async def _review(self, token: str) -> str:
        async with self._review_limit:
            reply = await self._api.call("POST", _REVIEWS, {"spec": {"token": token, "audiences": [FILTER]}})
        status = msgspec.json.decode(reply).get("status", {})
        user = status.get("user", {})
        is_agent = status.get("authenticated") and user.get("username") == self.user and FILTER in status["audiences"]
        return "".join(user.get("extra", {}).get(_NODE_NAME, ())) if is_agent else ""
