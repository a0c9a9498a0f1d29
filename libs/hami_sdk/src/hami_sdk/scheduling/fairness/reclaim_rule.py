"""Which pods of other queues may be evicted for a waiting pod.

Reclaim cannot go back and forth. A queue takes cards only while it lacks them by some measure, and only from queues
that will not then lack them as much by the same measure.
"""

import copy
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import Self

from hami_sdk.engine.ledger.holdings import CardModel, Parts, names_model, parts_named
from hami_sdk.scheduling.fairness.fair_shares import FairShares, Group
from hami_sdk.scheduling.fairness.tree import Branch
from hami_sdk.scheduling.victims.running_pods import RunningPod, RunningPods

_ROUNDING = 100  # Amounts that differ by fewer parts than this count as equal.


class Donors(Enum):
    """Which queues give cards up. They are tried in this order, and the last two only for a guarantee."""

    KEEPING_THEIR_FAIR_SHARE = auto()  # These also keep the pods that are younger than their `minRuntime`.
    KEEPING_THEIR_GUARANTEE = auto()
    BORROWING = auto()  # A pod or gang goes if any part of it is borrowed.


class Entitlement:
    """What a queue may claim for a waiting pod or gang, which would count `asked` on each model."""

    def __init__(self, shares: FairShares, namespace: str, asked: Mapping[CardModel, int]) -> None:
        self.shares, self.asked = shares, {model: parts for model, parts in asked.items() if model in shares.group_of}
        self.leaf = shares.tree.leaf_of(namespace)

    def is_guaranteed(self, branches: Iterable[Branch], model: CardModel) -> bool:
        """True if the request stays within a guarantee of one of those."""
        return any(
            names_model(words, model)
            and parts_named(words, self.shares.used[branch]) + self.asked[model] <= guarantee + _ROUNDING
            for branch in branches
            for words, guarantee in branch.guarantees.items()
        )

    def lacking(self, branches: Iterable[Branch], model: CardModel) -> float:
        """Returns how far all of those are below their fair shares."""
        shares, group = self.shares, self.shares.group_of[model]
        return min(shares.share_of(branch, group) - shares.used_in(branch, group) for branch in branches)

    @property
    def has_guarantee(self) -> bool:
        return any(self.is_guaranteed(self.leaf.path, model) for model in self.asked)

    @property
    def is_below_fair_share(self) -> bool:
        return any(self.lacking([self.leaf], model) > _ROUNDING for model in self.asked)

    def donors_to_try(self) -> list[Donors]:
        if self.leaf is self.shares.tree.unqueued:
            return []
        if self.has_guarantee:
            return list(Donors)
        return [Donors.KEEPING_THEIR_FAIR_SHARE] if self.is_below_fair_share else []


class ReclaimRule:
    """A `VictimRule`. Two queues are compared by the branches that lie below their lowest common one."""

    spares_work = True  # Reclaim is routine, so what counts is how much work it undoes.

    def __init__(self, claim: Entitlement, donors: Donors, running_pods: RunningPods, unix_now: float) -> None:
        self._claim, self._shares, self._donors = claim, claim.shares, donors
        self._running_pods, self._unix_now = running_pods, unix_now
        self._taken: dict[Branch, Parts] = {}
        self._known: dict[Hashable, bool] = {}
        self.young_pods: set[str] = set()  # These UIDs were spared for their age. Copies of the rule share the set.

    def has_donors(self) -> bool:
        """False if no queue could give up anything at all."""
        leaves = (branch for branch in self._shares.tree.branches if not branch.children)
        return any(
            self._can_lose(leaf, model, {}, Parts({model: 2 * _ROUNDING}), Parts({model: _ROUNDING}))
            for leaf in leaves
            for model in self._claim.asked
            if self._shares.used[leaf][model]
        )

    def after(self, victims: Sequence[RunningPod]) -> Self:
        rule = copy.copy(self)
        rule._taken, rule._known = dict(self._taken), {}
        for victim in victims:
            for branch in self._shares.tree.leaf_of(victim.namespace).path:
                rule._taken[branch] = rule._taken.get(branch, Parts()) + Parts(dict(self._running_pods.parts(victim)))
        return rule

    def allows(self, victims: Sequence[RunningPod]) -> bool:
        tree, parts = self._shares.tree, self._running_pods.parts
        if self._donors is Donors.KEEPING_THEIR_FAIR_SHARE and not all(map(self._is_old_enough, victims)):
            return False
        if len(victims) > 1:
            return self._allows(victims)
        key = tuple((tree.leaf_of(victim.namespace), parts(victim)) for victim in victims)
        if key not in self._known:
            self._known[key] = self._allows(victims)
        return self._known[key]

    def _is_old_enough(self, pod: RunningPod) -> bool:
        min_runtime = self._shares.tree.leaf_of(pod.namespace).min_runtime
        if min_runtime and self._unix_now - pod.running_since < min_runtime:
            self.young_pods.add(pod.uid)
            return False
        return True

    def _allows(self, victims: Sequence[RunningPod]) -> bool:
        units: defaultdict[tuple[Branch, str], Parts] = defaultdict(Parts)  # A unit is a gang or a single pod.
        for victim in victims:
            leaf = self._shares.tree.leaf_of(victim.namespace)
            units[leaf, victim.gang or victim.uid].update(dict(self._running_pods.parts(victim)))
        lost: defaultdict[Branch, Parts] = defaultdict(Parts)
        largest: defaultdict[Branch, Parts] = defaultdict(Parts)
        for (leaf, _), parts in units.items():
            for branch in leaf.path:
                lost[branch].update(parts)
            largest[leaf] = max(largest[leaf], parts, key=Parts.total)
        return all(
            not self._claim.asked.keys().isdisjoint(lost[leaf])
            and all(self._can_lose(leaf, model, lost, lost[leaf], unit) for model in lost[leaf])
            for leaf, unit in largest.items()
        )

    def _can_lose(
        self, leaf: Branch, model: CardModel, lost: Mapping[Branch, Parts], own_loss: Parts, largest: Parts
    ) -> bool:
        """`lost` is what each branch would lose, and `largest` the largest unit of this leaf's."""
        claim, shares = self._claim, self._shares
        if leaf is shares.tree.unqueued or leaf is claim.leaf or model not in shares.group_of:
            return False
        common = sum(ours is theirs for ours, theirs in zip(claim.leaf.path, leaf.path, strict=False))
        takers, group = claim.leaf.path[common:], shares.group_of[model]
        # A gang may also hold cards of a model that the waiting pod has no use for.
        is_wanted = model in claim.asked
        lacking = claim.lacking(takers, model) if is_wanted else 0
        is_for_fairness = self._donors is Donors.KEEPING_THEIR_FAIR_SHARE
        if is_wanted and not (claim.is_guaranteed(takers, model) or (is_for_fairness and lacking > _ROUNDING)):
            return False
        # Fair shares are seldom whole pods. So a donor may fall a little below its own, if the taker stays within its.
        leeway = claim.asked[model] if is_wanted and claim.asked[model] <= lacking + _ROUNDING else 0
        for donor in leaf.path[common:]:
            loss = lost.get(donor, own_loss) + self._taken.get(donor, Parts())
            if not self._keeps_guarantees(donor, model, loss, largest):
                return False
            if is_for_fairness and not self._keeps_fair_share(donor, group, loss, leeway):
                return False
        return True

    def _keeps_guarantees(self, donor: Branch, model: CardModel, loss: Parts, largest: Parts) -> bool:
        for words, guarantee in donor.guarantees.items():
            if names_model(words, model):
                over = parts_named(words, self._shares.used[donor]) - parts_named(words, loss) - guarantee
                was_borrowing = over + parts_named(words, largest) > _ROUNDING
                if over < -_ROUNDING and not (self._donors is Donors.BORROWING and was_borrowing):
                    return False
        return True

    def _keeps_fair_share(self, donor: Branch, group: Group, loss: Parts, leeway: int) -> bool:
        before = self._shares.used_in(donor, group) - self._shares.share_of(donor, group)
        after = before - sum(loss[model] for model in group)
        return before > _ROUNDING and (after >= -_ROUNDING or -after < leeway - _ROUNDING)
