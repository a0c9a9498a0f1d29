"""Lists objects once, in pages that are small enough to decode between two placements."""

from typing import TypeVar
from urllib.parse import urlencode

import msgspec

from hami_sdk.kube.api import Api
from hami_sdk.model.objects import Model

T = TypeVar("T")
_PAGE_SIZE = 200


class _ListMetadata(Model):
    next_page: str = msgspec.field(name="continue", default="")


class _Page(Model):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


async def list_all(api: Api, path: str, shape: type[T], **query: str) -> list[T]:
    """Raises ApiError."""
    items: list[T] = []
    query["limit"] = str(_PAGE_SIZE)
    while True:
        page = msgspec.json.decode(await api.call("GET", f"{path}?{urlencode(query)}"), type=_Page)
        items += (msgspec.json.decode(item, type=shape) for item in page.items or ())
        if not page.metadata.next_page:
            return items
        query["continue"] = page.metadata.next_page
