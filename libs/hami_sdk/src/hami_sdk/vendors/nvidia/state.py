"""What sets an NVIDIA card apart from a plain one: it is exported to other nodes, or it is in MIG mode."""

from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from hami_sdk.vendors.cards import Card
from hami_sdk.vendors.nvidia.mig import MigCard, Profiles

NUMA_BIND = "nvidia.com/numa-bind"
MODE = "nvidia.com/vgpu-mode"


class Server(NamedTuple):
    """A node that exports its cards to others."""

    name: str
    address: str
    labels: frozenset[tuple[str, str]]


class NvidiaTraits(Struct, frozen=True, gc=False):
    """What a card's node says about its links, its MIG profiles and its export."""

    links: str  # These are the node's link scores, which are not parsed until a pod asks for topology.
    profiles: Profiles | None
    server: Server | None


class ModeMismatch(Enum):
    """The state of a card that takes no pods until those of its earlier mode have ended."""

    MODE_CHANGED = "its pods were placed while it was in another mode"


def state_of(card: Card) -> Server | MigCard | ModeMismatch | None:
    profiles, server = card.traits.profiles, card.traits.server
    if server is not None:
        assert isinstance(server, Server)
        return server
    if profiles is None:
        return ModeMismatch.MODE_CHANGED if card.mask else None
    if any(usage.slots and not usage.mask for usage in card.usage_by_owner.values()):
        return ModeMismatch.MODE_CHANGED
    return MigCard.of(card, profiles)
