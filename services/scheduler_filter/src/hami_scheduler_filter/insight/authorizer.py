"""Decides what a user may see. It asks the API server, so RBAC and any other authorizer apply."""

import asyncio
from collections.abc import Iterable
from time import monotonic

import msgspec

from hami_sdk.kube.api import Api, path_of
from hami_sdk.proto.insight_pb2 import Inquiry, Viewer

_REVIEWS = path_of("subjectaccessreviews", group="/apis/authorization.k8s.io/v1")
_CACHE_TTL = 10
_MAX_CACHED = 50_000
_MAX_CONCURRENT_REVIEWS = 4


class Authorizer:
    """Authorises users with SubjectAccessReviews, and caches the answers briefly."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._cache: dict[bytes, tuple[float, bool]] = {}
        self._review_limit = asyncio.Semaphore(_MAX_CONCURRENT_REVIEWS)

    async def allows(self, viewer: Viewer, **attributes: str) -> bool:
        """True if the user may do what `attributes`, a review's resourceAttributes, describe. Raises ApiError."""
        extra = {key: list(entry.values) for key, entry in sorted(viewer.extra.items())}
        spec = {"user": viewer.user, "groups": list(viewer.groups), "extra": extra, "resourceAttributes": attributes}
        key = msgspec.json.encode(spec)
        expires, allowed = self._cache.get(key, (0.0, False))
        if expires <= monotonic():
            async with self._review_limit:
                review = msgspec.json.decode(await self._api.call("POST", _REVIEWS, {"spec": spec}))
            if len(self._cache) >= _MAX_CACHED:
                self._cache.clear()
            allowed = review["status"].get("allowed") is True
            self._cache[key] = monotonic() + _CACHE_TTL, allowed
        return allowed

    async def visible(self, inquiry: Inquiry, namespaces: Iterable[str]) -> set[str]:
        """Returns those of the namespaces whose pods the answer may name."""
        wanted = set(namespaces)
        # Only a direct gRPC call can lack a viewer, and such a caller may see everything.
        if not wanted or not inquiry.HasField("viewer"):
            return wanted
        if await self._may_list_pods(inquiry.viewer, namespace=""):
            return wanted
        answers = await asyncio.gather(*(self._may_list_pods(inquiry.viewer, namespace) for namespace in wanted))
        return {namespace for namespace, allowed in zip(wanted, answers, strict=True) if allowed}

    async def _may_list_pods(self, viewer: Viewer, namespace: str) -> bool:
        return await self.allows(viewer, verb="list", resource="pods", namespace=namespace)
