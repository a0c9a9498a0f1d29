"""Applies admission's JSON Patch to a pod's original JSON.

Only the objects and lists on a patched path are decoded. All else keeps its bytes, fields that we do not know included.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

_decode_one_level = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw] | None).decode


def apply_patch(original: msgspec.Raw, patch: Iterable[Mapping[str, Any]]) -> bytes:
    """Supports add, replace and remove. A missing or null object on a path counts as an empty one."""
    document = _opened(original)
    for operation in patch:
        *parent_keys, key = [_unescaped(part) for part in operation["path"].split("/")[1:]]
        parent = document
        for parent_key in parent_keys:
            parent = _open_child(parent, parent_key)
        _apply(operation, parent, key)
    return msgspec.json.encode(document)


def _unescaped(part: str) -> str:
    return part.replace("~1", "/").replace("~0", "~")


def _opened(value: Any) -> Any:
    """Returns an object or list that can be changed in place."""
    if isinstance(value, msgspec.Raw):
        value = _decode_one_level(value)
    return {} if value is None else value


def _open_child(parent: Any, key: str) -> Any:
    if isinstance(parent, list):
        child = parent[int(key)] = _opened(parent[int(key)])
    else:
        child = parent[key] = _opened(parent.get(key))
    return child


def _apply(operation: Mapping[str, Any], parent: Any, key: str) -> None:
    position: int | str = key
    if isinstance(parent, list):
        position = len(parent) if key == "-" else int(key)
    if operation["op"] == "remove":
        del parent[position]
        return
    # The value is encoded so that a later operation on it cannot change the patch, which the API server gets too.
    value = msgspec.Raw(msgspec.json.encode(operation["value"]))
    if operation["op"] == "add" and isinstance(position, int):
        parent.insert(position, value)
    else:
        parent[position] = value


def annotation_patch(content: msgspec.Raw, parents: list[str], key: str, value: str) -> list[dict[str, Any]]:
    """Returns the patch that sets an annotation in the metadata below `parents`, which may be missing."""
    place, path = msgspec.json.decode(content), ""
    names = [*parents, "metadata", "annotations", key]
    while len(names) > 1 and isinstance(place.get(names[0]), dict):
        place, path = place[names[0]], f"{path}/{names.pop(0)}"
    added: Any = value
    for name in reversed(names[1:]):
        added = {name: added}
    return [{"op": "add", "path": f"{path}/{names[0].replace('/', '~1')}", "value": added}]
