"""Why each pod got its node, which only the filter call that placed it can know."""

import numpy as np
from msgspec import Struct

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_sdk.engine.placement import Offer
from hami_sdk.explain.words import counted
from hami_sdk.model.objects import Pod

_FULL_SCORE, _SCORE_OF_A_CARD = 30, 10
_MOST_WINS = 200_000  # more than a cluster has pods


class _Win(Struct, gc=False):
    node: str
    offered: int
    with_room: int
    score: float
    rival: str  # the best ranked of the others
    rival_score: float
    outranked: bool


class Journal:
    def __init__(self, cache: ClusterCache) -> None:
        self._ledger = cache.ledger
        self._wins: dict[str, _Win] = {}  # by UID
        cache.on_gone.append(lambda pod: self._forget(pod.uid))

    def note(self, pod: Pod, offer: Offer, node: str) -> None:
        """Runs after every placement, so it only copies a few figures."""
        if (books := self._ledger.nodes.get(node)) is None:
            return
        won, ranks = offer.hopeful == books.row, offer.ranks
        own, rival = won.argmax(), np.where(won, -np.inf, ranks).argmax()
        other = self._ledger.by_row[offer.hopeful[rival]].name, float(offer.scores[rival])
        if len(self._wins) >= _MOST_WINS:
            self._wins.clear()
        self._wins[pod.metadata.uid] = _Win(
            node, len(offer.rows), len(won), float(offer.scores[own]), *other, bool(ranks[rival] > ranks[own])
        )

    def _forget(self, uid: str) -> None:
        self._wins.pop(uid, None)

    def why_node(self, pod: Pod, policy: str) -> str:
        if (win := self._wins.get(pod.metadata.uid)) is None or win.node != pod.spec.node_name:
            return "The choice was not recorded: the pod was placed before this filter took the lead."
        if win.offered == 1:
            return "It was the only node that kube-scheduler left."
        if win.with_room == 1:
            return f"It was the only one with room, of {counted(win.offered, 'node')} that kube-scheduler left."
        if policy == "least-waste":
            rule = "least-waste prefers the one where the pod wastes least"
            own, rival = (f"{-score / _SCORE_OF_A_CARD:z.2f} cards wasted" for score in (win.score, win.rival_score))
        else:
            rule = "spread prefers the emptiest" if policy == "spread" else "binpack prefers the fullest"
            own, rival = (f"{score / _FULL_SCORE:.0%} booked" for score in (win.score, win.rival_score))
        text = f"{win.with_room:,} of {counted(win.offered, 'node')} had room, and {rule}."
        if win.outranked:
            return (
                f"{text} That is {win.rival} ({rival}), but the pod's node preferences, or how its cards fit "
                f"together, favoured {win.node} ({own})."
            )
        tie = ", which lost the tie" * (win.score == win.rival_score)
        return f"{text} That was {win.node} ({own}), ahead of {win.rival} ({rival}){tie}."
