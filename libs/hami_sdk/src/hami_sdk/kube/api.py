"""The whole boundary to the API server. Service logic is handed an `Api`, so a test can hand it a simulated one."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from hami_sdk.model.errors import HamiError

T = TypeVar("T")


class ApiError(HamiError):
    """A call failed. With status 0 there was no answer, so a write may or may not have happened, or may yet."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def path_of(plural: str, namespace: str = "", name: str = "", *, group: str = "/api/v1") -> str:
    """Names may come from callers, so each stays one path segment."""
    if "." * len(name) == name != "" or "." * len(namespace) == namespace != "":
        raise ApiError(400, f"{namespace}/{name} is not a valid name")
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{group}{scope}/{plural}/{quote(name, safe='')}" if name else f"{group}{scope}/{plural}"


class Api(ABC):
    @abstractmethod
    async def call(self, method: str, path: str, body: Any = None) -> bytes:
        """One request; PATCH is a merge patch. Raises ApiError unless it succeeded."""

    @abstractmethod
    def stream(self, path: str, seconds: float) -> AsyncIterator[bytes]:
        """The lines of a watch, for at most that long. Raises ApiError when it breaks."""

    async def get(self, path: str, shape: type[T]) -> T | None:
        """The object, or None if there is none."""
        try:
            return msgspec.json.decode(await self.call("GET", path), type=shape)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def annotate(self, path: str, annotations: Mapping[str, str | None], **metadata: Any) -> bytes:
        """Sets annotations, or removes those that are None. `uid` and `resourceVersion` are preconditions."""
        return await self.call("PATCH", path, {"metadata": {"annotations": dict(annotations), **metadata}})
