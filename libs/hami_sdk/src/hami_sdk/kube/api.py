"""The whole boundary to the API server. Service logic is handed an `Api`, so a test can hand it a simulated one."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from hami_sdk.model.errors import HamiError

T = TypeVar("T")


class ApiError(HamiError):
    """A call failed. Status 0 means that no answer came, so a write may have happened or may still happen."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def path_of(plural: str, namespace: str = "", name: str = "", *, group: str = "/api/v1") -> str:
    """Returns the URL path of a collection or an object. Names may come from callers, so each stays one segment."""
    if _is_only_dots(name) or _is_only_dots(namespace):
        raise ApiError(400, f"{namespace}/{name} is not a valid name")
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    collection = f"{group}{scope}/{plural}"
    return f"{collection}/{quote(name, safe='')}" if name else collection


def _is_only_dots(segment: str) -> bool:
    return segment != "" and segment.strip(".") == ""


class Api(ABC):
    """The two operations that all use of the API server comes down to, and helpers built on them."""

    @abstractmethod
    async def call(self, method: str, path: str, body: Any = None) -> bytes:
        """Sends one request and returns the reply's body, or raises ApiError. A PATCH is a merge patch."""

    @abstractmethod
    def stream(self, path: str, timeout: float) -> AsyncIterator[bytes]:
        """Yields the lines of a watch. Raises ApiError if the connection breaks or outlasts the timeout."""

    async def get(self, path: str, shape: type[T]) -> T | None:
        """Returns the object, or None if it does not exist."""
        try:
            return msgspec.json.decode(await self.call("GET", path), type=shape)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def annotate(self, path: str, annotations: Mapping[str, str | None], **metadata: Any) -> bytes:
        """Sets annotations, or removes those that are None. `uid` and `resourceVersion` are preconditions."""
        return await self.call("PATCH", path, {"metadata": {"annotations": dict(annotations), **metadata}})
