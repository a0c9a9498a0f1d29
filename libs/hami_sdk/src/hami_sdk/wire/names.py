"""Puts an object's name, which may have 253 characters, where there is less room."""

import zlib

from hami_sdk.wire import keys

MAX_LABEL_VALUE = 63
_CHECKSUM_LENGTH = 8


def as_label_value(name: str) -> str:
    """A name that is too long ends in its checksum, so that two with the same beginning stay apart."""
    if len(name) <= MAX_LABEL_VALUE:
        return name
    return f"{name[: MAX_LABEL_VALUE - _CHECKSUM_LENGTH]}{zlib.crc32(name.encode()):08x}"


def device_pod_labels(node: str) -> dict[str, str]:
    """Returns the labels of a pod that has been granted cards on the node."""
    key = keys.ASSIGNED_NODE if len(node) <= MAX_LABEL_VALUE else keys.ASSIGNED_NODE_SHORTENED
    return {key: as_label_value(node)}
