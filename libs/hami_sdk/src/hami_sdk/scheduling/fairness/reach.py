"""Which cards the waiting pods could ever get. Fair shares count no demand, and no idle card, beyond those.

Otherwise a queue whose pods can run nowhere, or the idle cards of a tainted node, would distort every share.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable
from typing import NamedTuple

import numpy as np

from hami_sdk.engine.constraints.rules import NODE_RULES, feasible
from hami_sdk.engine.ledger.census import Census
from hami_sdk.engine.ledger.columns import Mask
from hami_sdk.engine.ledger.holdings import PARTS_OF_A_CARD, CardModel, Parts, parts_of
from hami_sdk.model.constraints import Constraints
from hami_sdk.model.node_affinity import NodeRules
from hami_sdk.model.objects import Pod, Toleration
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.fairness.fair_shares import Reach
from hami_sdk.scheduling.fairness.policy import Fairness
from hami_sdk.scheduling.fairness.tree import Branch
from hami_sdk.scheduling.gangs import Gangs
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.queue import QueuedPod, SchedulingQueue
from hami_sdk.scheduling.room import Room
from hami_sdk.vendors.pod_request import PodRequest

_ITEMS_PER_STEP = 50
_MAX_SETS_OF_NODES_COUNTED = 8  # Each count reads every pod on those nodes.


class _Needs(NamedTuple):
    """What is remembered of a waiting pod, for as long as the cluster has the same cards."""

    node_rules: NodeRules
    has_volumes: bool
    fits_an_empty_node: bool


class ReachFinder:
    """Judges each group of waiting pods by its first pod."""

    def __init__(
        self, fairness: Fairness, queue: SchedulingQueue, gangs: Gangs, read_constraints: Callable[[Pod], Constraints]
    ) -> None:
        self._fairness, self._ledger, self._queue, self._gangs = fairness, fairness.ledger, queue, gangs
        self._read_constraints = read_constraints
        self._census: Census | None = None
        self._needs: dict[str, _Needs] = {}  # The key is the UID.

    def find(self, gone: Collection[str]) -> Steps[Reach | None]:
        """The owners in `gone` count as gone. Returns None if nodes are added meanwhile."""
        ledger, census, rows = self._ledger, self._ledger.census, len(self._ledger.by_row)
        if census is not self._census or len(self._needs) > 2 * len(self._queue.by_uid):
            self._census, self._needs = census, {}
        allowed: dict[NodeRules, Mask] = {}
        nodes_of = defaultdict[Branch, Mask](lambda: np.zeros(rows, bool))
        asked, never_starting = Counter[Branch](), Counter[PodRequest]()
        for count, group in enumerate(list(self._queue.groups), start=1):
            if not (members := self._queue.groups.get(group)):
                continue
            first, needs = members[0], self._needs.get(members[0].uid)
            took_time = needs is None or needs.node_rules not in allowed
            needs = self._needs[first.uid] = needs or self._read_needs(first)
            if needs.node_rules not in allowed:
                allowed[needs.node_rules] = feasible(ledger, Constraints(node_rules=needs.node_rules), NODE_RULES)
            if allowed[needs.node_rules].any() and self._could_start(first, needs):
                leaf = self._fairness.tree.leaf_of(first.pod.metadata.namespace)
                nodes_of[leaf] |= allowed[needs.node_rules]
                asked[leaf] += len(members) * self._most_parts(first)
            else:
                never_starting.update(queued.pod_request for queued in members)
            if took_time or count % _ITEMS_PER_STEP == 0:
                yield
                if len(ledger.by_row) != rows:
                    return None
        idle = ledger.census.idle(np.logical_or.reduce([np.zeros(rows, bool), *nodes_of.values()]))
        return Reach(never_starting, idle, (yield from self._ceilings(nodes_of, asked, gone)))

    def _most_parts(self, queued: QueuedPod) -> int:
        return max(self._fairness.request_of(queued.pod_request).parts.values(), default=0)

    def _read_needs(self, queued: QueuedPod) -> _Needs:
        ledger, constraints = self._ledger, self._read_constraints(queued.pod)
        fits = bool(ledger.hosts.large_enough(constraints.host).any())
        if fits and self._most_parts(queued) > PARTS_OF_A_CARD:
            # Labels and taints are left out, because they can change while the cards stay the same.
            anywhere = Constraints(node_rules=NodeRules(tolerations=(Toleration(operator="Exists"),)))
            pod = PendingPod(queued.uid, "", queued.pod_request, list(ledger.nodes), anywhere)
            fits = Room(ledger, [pod], as_if_empty=True).in_all() > 0
        return _Needs(constraints.node_rules, bool(constraints.claims), fits)

    def _could_start(self, queued: QueuedPod, needs: _Needs) -> bool:
        gang = self._gangs.by_member.get(queued.uid)
        lacks_members = (
            gang and len(gang.pending) + len(gang.others) < self._gangs.min_size(gang) and not gang.has_started
        )
        lacks_a_volume = needs.has_volumes and queued.lacks_more_than_room
        return needs.fits_an_empty_node and not (lacks_members or lacks_a_volume)

    def _ceilings(
        self, nodes_of: dict[Branch, Mask], asked: Counter[Branch], gone: Collection[str]
    ) -> Steps[dict[Branch, Parts]]:
        """A leaf whose waiting pods keep to some nodes can gain only the cards there that it does not hold yet."""
        ceilings, held_on, usable_on = {}, dict[Hashable, dict[Branch, Parts]](), dict[Hashable, Counter[CardModel]]()
        for leaf, nodes in nodes_of.items():
            if len(nodes) != len(self._ledger.by_row):  # Nodes have been added.
                return {}
            if (key := nodes.tobytes()) not in usable_on:
                usable_on[key] = self._ledger.census.usable_on(nodes)
                yield
            if usable_on[key] == self._ledger.census.usable:
                continue
            ceilings[leaf] = Parts({model: cards * PARTS_OF_A_CARD for model, cards in usable_on[key].items()})
            may_matter = asked[leaf] + leaf.account.parts.total() > ceilings[leaf].total()
            if may_matter and key not in held_on and len(held_on) < _MAX_SETS_OF_NODES_COUNTED:
                held_on[key] = yield from self._held_on(nodes, gone)
            ceilings[leaf] -= held_on.get(key, {}).get(leaf, Parts())
        return ceilings

    def _held_on(self, nodes: Mask, gone: Collection[str]) -> Steps[dict[Branch, Parts]]:
        ledger, leaf_of, held = self._ledger, self._fairness.tree.leaf_of, defaultdict[Branch, Parts](Parts)
        for count, row in enumerate(np.flatnonzero(nodes).tolist(), start=1):
            for pool, cards in ledger.by_row[row].cards.items():
                for card in cards:
                    for owner, usage in card.usage_by_owner.items():
                        if owner not in gone and owner not in ledger.drafted:
                            leaf = leaf_of(ledger.charges[owner].scope.namespace)
                            held[leaf][CardModel(pool, card.model)] += parts_of(card.part_held(usage))
            if count % _ITEMS_PER_STEP == 0:
                yield
        return held
