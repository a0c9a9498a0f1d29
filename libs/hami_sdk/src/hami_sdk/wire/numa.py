"""How a node asks the filter for cards on the NUMA nodes where the kubelet has put a container's CPUs."""

from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Struct

from hami_sdk.model.errors import ErrInvalidDeviceRequest

ALIGNMENT = "hami.io/numa-alignment"  # A pod's owner writes this.
STRICT, BEST_EFFORT = "strict", "best-effort"
REFIT = "hami.io/numa-refit"  # The node agent writes a `Refit` here. Whoever answers or withdraws it removes it.


class Refit(Struct, frozen=True):
    """Asks that one container's shares be moved to some of these cards."""

    position: Annotated[int, Meta(ge=0)]
    cards: frozenset[str]


def alignment_of(annotations: Mapping[str, str]) -> str:
    """Returns STRICT, BEST_EFFORT or an empty string. Raises ErrInvalidDeviceRequest."""
    mode = annotations.get(ALIGNMENT, "").strip().lower()
    if mode not in ("", STRICT, BEST_EFFORT):
        raise ErrInvalidDeviceRequest(f"annotation {ALIGNMENT} is {mode[:40]!r}, not {STRICT} or {BEST_EFFORT}")
    return mode
