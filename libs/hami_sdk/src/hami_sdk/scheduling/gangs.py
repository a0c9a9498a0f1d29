"""Gangs: pods that get their cards all or none."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hami_sdk.engine.placement import Placement, Placer
from hami_sdk.engine.preferences import Liking
from hami_sdk.model.demand import Demand


class Applicant(NamedTuple):
    """A pod that wants a place."""

    uid: str
    name: str
    demand: Demand
    nodes: Sequence[str]
    liking: Liking | None = None


def place_together(placer: Placer, members: Iterable[Applicant], needed: int) -> dict[str, Placement]:
    """Places for the first `needed` members that fit beside each other, by UID; fewer if there are not that many.

    The members must hold nothing, and the ledger is left as it was. Since a caller books all of a gang in one step,
    two gangs never hold a part each.
    """
    placed: dict[str, Placement] = {}
    try:
        for uid, name, demand, nodes, liking in members:
            if len(placed) < needed and (placement := placer.offer(demand, nodes).best(liking)):
                placed[uid] = placement
                placer.ledger.book(uid, placement.charge(name))
    finally:
        for uid in placed:
            placer.ledger.book(uid, None)
    return placed
