"""Why each pod got its node, which only the filter call that placed it can know."""

import numpy as np
from msgspec import Struct

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_sdk.engine.placement import SchedulingCycle
from hami_sdk.engine.score.table import SCORERS
from hami_sdk.explain.words import counted
from hami_sdk.model.objects import Pod
from hami_sdk.model.policy import BINPACK, NODE_POLICIES

_MAX_DECISIONS = 200_000  # This is more than a cluster has pods.


class _Decision(Struct, gc=False):
    node: str
    offered: int
    with_room: int
    score: float
    runner_up: str  # This is the best ranked of the other nodes.
    runner_up_score: float
    outranked: bool


class DecisionLog:
    """Remembers, for each placed pod, how its node compared with the runner-up."""

    def __init__(self, cache: ClusterCache) -> None:
        self._ledger = cache.ledger
        self._decisions: dict[str, _Decision] = {}  # The key is the pod's UID.
        cache.on_gone.append(lambda pod: self._forget(pod.uid))

    def note(self, pod: Pod, cycle: SchedulingCycle, node: str) -> None:
        """Runs after every placement, so it only copies a few figures."""
        if (node_info := self._ledger.nodes.get(node)) is None:
            return
        is_chosen, ranks = cycle.candidates == node_info.row, cycle.ranks
        if not is_chosen.any():  # A plan chose the node, and other plans now fill the pod's quota or limit.
            return
        own, runner_up = is_chosen.argmax(), np.where(is_chosen, -np.inf, ranks).argmax()
        other = self._ledger.by_row[cycle.candidates[runner_up]].name, float(cycle.scores[runner_up])
        if len(self._decisions) >= _MAX_DECISIONS:
            self._decisions.clear()
        self._decisions[pod.metadata.uid] = _Decision(
            node, len(cycle.rows), len(is_chosen), float(cycle.scores[own]), *other, bool(ranks[runner_up] > ranks[own])
        )

    def _forget(self, uid: str) -> None:
        self._decisions.pop(uid, None)

    def why_node(self, pod: Pod, policy: str) -> str:
        if (decision := self._decisions.get(pod.metadata.uid)) is None or decision.node != pod.spec.node_name:
            if any(entry.resource_claim_name for entry in pod.spec.resource_claims):
                return "The choice was not recorded. A pod that names an allocated claim goes to that claim's node."
            return "The choice was not recorded: the pod was placed before this filter took the lead, or by a plan."
        if decision.offered == 1:
            return "It was the only node that kube-scheduler left."
        if decision.with_room == 1:
            return f"It was the only one with room, of {counted(decision.offered, 'node')} that kube-scheduler left."
        policy = policy if policy in NODE_POLICIES else BINPACK
        scorer = SCORERS[policy]
        own, runner_up = scorer.describe(decision.score), scorer.describe(decision.runner_up_score)
        with_room = f"{decision.with_room:,} of {counted(decision.offered, 'node')} had room"
        text = f"{with_room}, and {policy} prefers {scorer.prefers}."
        if decision.outranked:
            return (
                f"{text} That is {decision.runner_up} ({runner_up}), but the pod's node preferences, or how its cards "
                f"fit together, favoured {decision.node} ({own})."
            )
        tie = ", which lost the tie" if decision.score == decision.runner_up_score else ""
        return f"{text} That was {decision.node} ({own}), ahead of {decision.runner_up} ({runner_up}){tie}."
