"""Gangs: pods that get their cards all or none."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.placement import Placement, Placer
from hami_sdk.engine.score.preferences import PreferenceScores
from hami_sdk.model.hosts import NO_HOST, HostResources
from hami_sdk.vendors.pod_request import PodRequest


class Applicant(NamedTuple):
    """A pod that wants a place."""

    uid: str
    name: str
    pod_request: PodRequest
    nodes: Sequence[str]
    preference_scores: PreferenceScores | None = None
    host: HostResources = NO_HOST  # Later members of its gang see this much of its node taken.


def place_together(placer: Placer, members: Iterable[Applicant], needed: int) -> dict[str, Placement]:
    """Returns placements, by UID, for the first `needed` members that fit together, or for as many as do.

    The members must hold nothing, and the ledger is left as it was. Since a caller books all of a gang in one step,
    two gangs never hold a part each.
    """
    placed: dict[str, Placement] = {}
    with Transaction(placer.ledger) as transaction:
        for member in members:
            if len(placed) >= needed:
                continue
            if placement := placer.start_cycle(member.pod_request, member.nodes).best(member.preference_scores):
                placed[member.uid] = placement
                transaction.book(member.uid, placement.booking(member.name, member.host))
    return placed
