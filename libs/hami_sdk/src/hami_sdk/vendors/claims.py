"""Turns a pod's claims into requests like those of its containers' limits, so that one engine places both."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from hami_sdk.model.claims import ResourceClaim
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.limits import MAX_REQUESTS, at_most
from hami_sdk.model.objects import Pod, PodClaim
from hami_sdk.model.request import Role
from hami_sdk.vendors.claim_spec import MAX_ALTERNATIVES, Alternative, ParsedClaim, check_selector_text, parse_claim
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.device_classes import DeviceClasses
from hami_sdk.vendors.pod_request import CardSelection, ClaimConstraint, ClaimPart, ContainerRequest, PodRequest
from hami_sdk.wire.claims import FIRST_CLAIM_POSITION, POSITIONS_OF_A_CLAIM, ClaimGrant

_MAX_CLAIMS = 64
_MAX_COMBINATIONS = 64  # Each combination of a pod's alternatives may take a scheduling cycle.
Requests = tuple[ContainerRequest, ...]


class OwnClaim(NamedTuple):
    """An entry of a pod's `resourceClaims` that asks for our cards."""

    number: int  # This is its index in that list.
    entry: PodClaim
    claim: ResourceClaim
    parsed: ParsedClaim

    def position_of_alternatives(self) -> dict[str, int]:
        first = FIRST_CLAIM_POSITION + self.number * POSITIONS_OF_A_CLAIM
        return {
            alternative.name: first + number * MAX_ALTERNATIVES + rank
            for number, alternatives in enumerate(self.parsed.requests.values())
            for rank, alternative in enumerate(alternatives)
        }

    def requests_by_container(self, pod: Pod) -> dict[int, tuple[str, ...]]:
        """Returns the requests that each container gets, by its position."""
        found = {}
        for position, container in enumerate(pod.containers):
            named = {use.request for use in container.resources.claims if use.name == self.entry.name}
            if unknown := named - {"", *self.parsed.requests}:
                raise ErrInvalidDeviceRequest(
                    f"container {container.name!r} names the request {min(unknown)[:127]!r}, "
                    f"which claim {self.entry.name!r} does not have"
                )
            if named:
                found[position] = tuple(name for name in self.parsed.requests if "" in named or name in named)
        return found

    def groups(self, pod: Pod) -> tuple[tuple[str, ...], ...]:
        """Splits the requests into those that containers get together. Raises ErrInvalidDeviceRequest."""
        groups = list(dict.fromkeys(self.requests_by_container(pod).values()))
        used = [name for group in groups for name in group]
        if len(set(used)) < len(used):
            raise ErrInvalidDeviceRequest(
                f"its containers use overlapping parts of claim {self.entry.name!r}, which is not supported: "
                "two containers must name the same requests, or none in common"
            )
        unused = tuple(name for name in self.parsed.requests if name not in used)
        return (*groups, unused) if unused else tuple(groups)


class ClaimRequests(NamedTuple):
    """What a pod's claims add to its `PodRequest`, under the same names."""

    requests: Requests = ()
    preferred: tuple[Requests, ...] = ()
    joined: Requests = ()

    def added_to(self, pod_request: PodRequest) -> PodRequest:
        """The pod's request has `requests` already."""
        by_limits = tuple(request for request in pod_request.requests if request.claim is None)
        preferred = tuple(requests + by_limits for requests in self.preferred)
        return replace(pod_request, preferred=preferred, joined=self.joined)


NO_CLAIMS = ClaimRequests()


class ClaimSource:
    """Where a pod's claims are looked up. This base knows only those that are inline, and nothing of any card."""

    def __init__(self, classes: DeviceClasses) -> None:
        self.classes = classes

    def find(self, pod: Pod, entry: PodClaim) -> ResourceClaim | None:
        """Returns None for an entry that is none of our business. Raises ErrInvalidDeviceRequest."""
        if entry.inline is None:
            return None
        try:
            return msgspec.convert(entry.inline, ResourceClaim)
        except msgspec.ValidationError as error:
            raise ErrInvalidDeviceRequest(f"claim {entry.name!r} is malformed: {error}") from None

    def needs_cards(self, pod: Pod, own: OwnClaim) -> bool:
        """False if the claim has its cards already, or is getting them through another pod."""
        return True

    def check(self, pod: Pod, own: OwnClaim) -> None:
        """Raises ErrInvalidDeviceRequest for what only the cluster's state makes invalid."""

    def select(self, vendor: Vendor, expressions: tuple[str, ...]) -> CardSelection | None:
        """Returns the cards that match, or None if they are not known. Raises ErrInvalidDeviceRequest."""
        return None

    def nodes_of(self, pod: Pod) -> set[str]:
        """Returns the nodes of the allocated claims that the pod joins."""
        return set()

    def grants_held_by(self, pod_uid: str) -> Iterator[tuple[Vendor, ClaimGrant]]:
        """Yields the grants that are charged to a bound pod, because it is their claims' only consumer."""
        yield from ()

    def grants_shared_by(self, pod: Pod) -> Iterator[tuple[Vendor, ClaimGrant]]:
        """Yields the grants of a bound pod's other claims."""
        yield from ()

    def are_made_anew(self, pod: Pod) -> bool:
        """True if all of a bound pod's claims are for our cards, and a replacement would get new ones like them."""
        return False

    def why_waiting(self, pod: Pod) -> str | None:
        """Says what must happen to its claims before an unbound pod can be placed. Raises ErrInvalidDeviceRequest."""
        return None

    def own_claims(self, pod: Pod) -> list[OwnClaim]:
        """Raises ErrInvalidDeviceRequest."""
        at_most(_MAX_CLAIMS, len(pod.spec.resource_claims), "resourceClaims")
        found = []
        for number, entry in enumerate(pod.spec.resource_claims):
            claim = self.find(pod, entry)
            if claim and (parsed := parse_claim(claim, self.classes, f"claim {entry.name[:63]!r}")):
                found.append(OwnClaim(number, entry, claim, parsed))
                # These come after each claim, so that a pod far past a limit is refused before the rest is read.
                if sum(len(own.parsed.requests) for own in found) > MAX_REQUESTS:
                    raise ErrInvalidDeviceRequest(f"its claims have more than the limit of {MAX_REQUESTS} requests")
                check_selector_text(own.claim for own in found)
        return found

    def read(self, pod: Pod, by_limits: Requests) -> ClaimRequests:
        """`by_limits` are the pod's other requests. Raises ErrInvalidDeviceRequest."""
        own_claims = self.own_claims(pod)
        _check_one_source_each(pod, own_claims, by_limits)
        combinations = math.prod(len(each) for own in own_claims for each in own.parsed.requests.values())
        if combinations > _MAX_COMBINATIONS:
            raise ErrInvalidDeviceRequest(
                f"its claims have more than {_MAX_COMBINATIONS} combinations of firstAvailable"
            )
        choices: list[list[ContainerRequest]] = []
        joined: list[ContainerRequest] = []
        for own in own_claims:
            own.groups(pod)
            self.check(pod, own)
            if self.needs_cards(pod, own):
                choices += self._choices(pod, own)
            else:
                joined += (alternatives[-1] for alternatives in self._choices(pod, own))
        *preferred, last = itertools.product(*choices)
        return ClaimRequests(last, tuple(preferred), tuple(joined))

    def _choices(self, pod: Pod, own: OwnClaim) -> Iterator[list[ContainerRequest]]:
        """Yields the alternatives of each request."""
        parsed, by_container = own.parsed, own.requests_by_container(pod)
        position_of = own.position_of_alternatives()

        def request(alternative: Alternative, users: tuple[int, ...]) -> ContainerRequest:
            constraints = tuple(
                ClaimConstraint(
                    each.attribute, each.is_distinct, frozenset(map(position_of.__getitem__, each.alternatives))
                )
                for each in parsed.constraints
                if alternative.name in each.alternatives
            )
            cards = self.select(parsed.vendor, alternative.expressions)
            part = ClaimPart(own.entry.name, alternative.name, users, cards, constraints)
            container = pod.containers[users[0]].name if users else ""
            # A claim is allocated for as long as its pod lives, like a sidecar's share.
            position = position_of[alternative.name]
            return ContainerRequest(parsed.vendor, position, container, Role.SIDECAR, alternative.quantities, part)

        for name, alternatives in parsed.requests.items():
            users = tuple(position for position, names in by_container.items() if name in names)
            requests = [request(alternative, users) for alternative in alternatives]
            # The last alternative is the one that pods are evicted for, so it must be one that some card could give.
            while len(requests) > 1 and not _may_ever_fit(requests[-1]):
                requests.pop()
            yield requests


def _may_ever_fit(request: ContainerRequest) -> bool:
    cards = request.claim.cards if request.claim else None
    return cards is None or cards.has_card_with(request.quantities.memory)


def _check_one_source_each(pod: Pod, own_claims: list[OwnClaim], by_limits: Requests) -> None:
    """A container has one set of the limiter's variables, so a second source would replace those of the first."""
    sources = {(request.vendor, request.position): request.vendor.count.name for request in by_limits}
    names = [own.entry.resource_claim_name for own in own_claims if own.entry.resource_claim_name]
    if len(set(names)) < len(names):
        raise ErrInvalidDeviceRequest("the pod lists one ResourceClaim twice, which is not supported")
    for own in own_claims:
        for position in own.requests_by_container(pod):
            this = f"claim {own.entry.name!r}"
            if (first := sources.setdefault((own.parsed.vendor, position), this)) != this:
                raise ErrInvalidDeviceRequest(
                    f"container {pod.containers[position].name!r} gets cards through both {first} and {this}, which is "
                    "not supported: ask for all of them in one claim, with several requests"
                )
