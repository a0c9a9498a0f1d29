"""What we write on claims and their pods, and the size that a claim's owner writes in its opaque config."""

import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct

from hami_sdk.model.claims import DeviceConfig, OpaqueConfig, ResourceClaim
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import FrozenModel, Pod
from hami_sdk.model.quantity import Quantity, parse_quantity
from hami_sdk.model.request import MIB
from hami_sdk.wire import keys
from hami_sdk.wire.inventory import Count, decode_json
from hami_sdk.wire.slots import Share, encode_slots

API_VERSION = "hami.io/v1alpha1"
CARD_ID = "uuid"  # This attribute of a device has the card's id in the node's inventory.
MEMORY, CORES = "memory", "cores"  # These are a device's capacities.
# A share's position is its container's index in the pod. A claim's shares belong to no one container, so theirs start
# past any pod's containers, and each entry of the pod's `resourceClaims` has a range of this size.
FIRST_CLAIM_POSITION, POSITIONS_OF_A_CLAIM = 10_000, 256


def claim_at(pod: Pod, position: int) -> str:
    """Returns the name of the entry of the pod's `resourceClaims` that a position belongs to, or ""."""
    number, entries = (position - FIRST_CLAIM_POSITION) // POSITIONS_OF_A_CLAIM, pod.spec.resource_claims
    return entries[number].name if 0 <= number < len(entries) else ""


class ShareSize(Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """The `parameters` with which a claim or a class says how much of each card it takes."""

    api_version: str = API_VERSION
    kind: str = "Share"
    memory: Quantity | None = None
    cores: Quantity | None = None


class ClaimShare(FrozenModel, frozen=True):
    """A claim's part of one card."""

    request: str
    position: Count
    card: str
    memory: Count  # MiB
    cores: Count

    @property
    def main_request(self) -> str:
        return self.request.partition("/")[0]


class ClaimGrant(FrozenModel, frozen=True, tag_field="kind", tag="Grant"):
    """The shares of an allocated claim. It is stored in the allocation, whatever gates the API server has."""

    node: str
    shares: tuple[ClaimShare, ...]
    # The requests that a container gets together. The limiter holds each group to its shares.
    groups: tuple[tuple[str, ...], ...]
    # With the claim's namespace, these are the `QuotaScope` of the pod that it was allocated for.
    quota_scope: tuple[str, bool, bool, bool] = ("", False, False, False)

    def as_config(self, driver: str) -> DeviceConfig:
        """Its source is the class, because an allocator copies whatever a claim's owner wrote as `FromClaim`."""
        return DeviceConfig("FromClass", opaque=OpaqueConfig(driver, msgspec.to_builtins(self)))

    def shares_of(self, group: Iterable[str], word: str) -> list[Share]:
        """Returns one share for each card. A container sees a card once, so two requests on one card add up."""
        by_card: dict[str, Share] = {}
        for each in self.shares:
            if each.main_request in group:
                before = by_card.get(each.card, Share(each.card, word, 0, 0))
                by_card[each.card] = Share(each.card, word, before.memory + each.memory, before.cores + each.cores)
        return list(by_card.values())


class KnownDevice(NamedTuple):
    """The card behind a device's name."""

    card: str
    memory: int


def read_claim_grant(
    claim: ResourceClaim, driver: str, find_device: Callable[[str, str], KnownDevice | None]
) -> ClaimGrant | None:
    """Returns None if the claim has no device of that driver. Raises WireError.

    What another allocator wrote, such as kube-scheduler for HAMi's own driver, names each card by pool and device.
    """
    devices = claim.status.allocation.devices if claim.status.allocation else None
    results = [each for each in devices.results if each.driver == driver] if devices else []
    if not (devices and results):
        return None
    for config in devices.config:
        parameters: Any = config.opaque.parameters
        is_grant = isinstance(parameters, dict) and parameters.get("kind") == "Grant"
        if is_grant and config.source == "FromClass" and config.opaque.driver == driver:
            try:
                return msgspec.convert(parameters, ClaimGrant)
            except msgspec.ValidationError as error:
                raise WireError(f"its grant is malformed: {error}") from None
    shares = []
    for position, result in enumerate(results, FIRST_CLAIM_POSITION):
        if (device := find_device(result.pool, result.device)) is None:
            raise WireError(f"node {result.pool} offers no device {result.device}")
        consumed = result.consumed_capacity
        memory = math.ceil(parse_quantity(consumed[MEMORY]) / MIB) if MEMORY in consumed else device.memory
        cores = math.ceil(parse_quantity(consumed.get(CORES, 100)))
        shares.append(ClaimShare(result.request, position, device.card, memory, cores))
    together = tuple(dict.fromkeys(share.main_request for share in shares))
    return ClaimGrant(results[0].pool, tuple(shares), (together,))


class ClaimUse(FrozenModel, frozen=True):
    """One group of a claim's requests, as a pod's annotation lists it. The node then need not read the claim."""

    claim: Annotated[str, Meta(pattern=r"^[\w-]+$")]  # This is the claim's UID, which becomes part of a path.
    word: str
    group: int
    containers: tuple[Count, ...]  # These are the positions of the pod's containers that use it.
    shares: tuple[Share, ...]

    def as_grant(self, node: str) -> ClaimGrant:
        """It names no requests, and so is good only for charging."""
        shares = (ClaimShare("", FIRST_CLAIM_POSITION, each.card, each.memory, each.cores) for each in self.shares)
        return ClaimGrant(node, tuple(shares), ())


def read_claim_uses(pod: Pod) -> list[ClaimUse]:
    """Raises WireError."""
    return decode_json(pod.metadata.annotations.get(keys.CLAIM_SHARES) or "[]", list[ClaimUse])


def claim_folder(claim_uid: str, group: int, shares: Sequence[Share]) -> str:
    """Names a group's files on the host. A claim that is allocated anew must not find the limits that it had before."""
    return f"{claim_uid}_group-{group}-{zlib.crc32(encode_slots([shares]).encode()):08x}"
