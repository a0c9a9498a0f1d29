"""Why each pod got its node, which only the filter call that placed it can know."""

import numpy as np
from msgspec import Struct

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_sdk.engine.placement import SchedulingCycle
from hami_sdk.engine.score.table import SCORERS
from hami_sdk.explain.words import counted
from hami_sdk.model.objects import Pod
from hami_sdk.model.policy import BINPACK, NODE_POLICIES

_MAX_WINS = 200_000  # more than a cluster has pods


class _Win(Struct, gc=False):
    node: str
    offered: int
    with_room: int
    score: float
    rival: str  # the best ranked of the others
    rival_score: float
    outranked: bool


class DecisionLog:
    """Remembers, for each placed pod, how its node compared with the runner-up."""

    def __init__(self, cache: ClusterCache) -> None:
        self._ledger = cache.ledger
        self._wins: dict[str, _Win] = {}  # by UID
        cache.on_gone.append(lambda pod: self._forget(pod.uid))

    def note(self, pod: Pod, cycle: SchedulingCycle, node: str) -> None:
        """Runs after every placement, so it only copies a few figures."""
        if (node_info := self._ledger.nodes.get(node)) is None:
            return
        won, ranks = cycle.candidates == node_info.row, cycle.ranks
        own, rival = won.argmax(), np.where(won, -np.inf, ranks).argmax()
        other = self._ledger.by_row[cycle.candidates[rival]].name, float(cycle.scores[rival])
        if len(self._wins) >= _MAX_WINS:
            self._wins.clear()
        self._wins[pod.metadata.uid] = _Win(
            node, len(cycle.rows), len(won), float(cycle.scores[own]), *other, bool(ranks[rival] > ranks[own])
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
        policy = policy if policy in NODE_POLICIES else BINPACK
        scorer = SCORERS[policy]
        own, rival = scorer.describe(win.score), scorer.describe(win.rival_score)
        text = f"{win.with_room:,} of {counted(win.offered, 'node')} had room, and {policy} prefers {scorer.prefers}."
        if win.outranked:
            return (
                f"{text} That is {win.rival} ({rival}), but the pod's node preferences, or how its cards fit "
                f"together, favoured {win.node} ({own})."
            )
        tie = ", which lost the tie" if win.score == win.rival_score else ""
        return f"{text} That was {win.node} ({own}), ahead of {win.rival} ({rival}){tie}."
