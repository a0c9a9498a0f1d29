"""What each queue is due: its guarantee, and then its weight's part of the rest, capped by its demand and its limits.

Cards are divided group by group. A *group* has those of one vendor's models that no Queue tells apart.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hami_sdk.engine.ledger.holdings import PARTS_OF_A_CARD, CardModel, Parts, names_model, parts_named
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.fairness.policy import Fairness
from hami_sdk.scheduling.fairness.tree import Branch
from hami_sdk.vendors.pod_request import PodRequest

Group = tuple[CardModel, ...]
_ITEMS_PER_STEP = 100


class Demand(NamedTuple):
    """What one queue brings to a division, in parts."""

    guarantee: float
    weight: float
    wanted: float


class Reach(NamedTuple):
    """What the waiting pods could get, on the nodes that they may use."""

    never_starting: Counter[PodRequest]  # This counts the pods that would not start even on an empty cluster.
    idle: Counter[CardModel]  # This counts the idle cards on all those nodes.
    ceilings: Mapping[Branch, Parts]  # This is the most that a leaf could gain. Without an entry, it may use any node.


def divide(total: float, demands: Sequence[Demand]) -> list[float]:
    """Guarantees that add up to more than the total shrink in proportion."""
    shares = [min(each.guarantee, each.wanted) for each in demands]
    rest = total - sum(shares)
    if rest < 0:
        return [share * total / (total - rest) for share in shares]
    weights = sum(each.weight for each in demands)
    # Those that want the least for their weight come first, and what they leave goes to the others.
    for i in sorted(range(len(demands)), key=lambda i: (demands[i].wanted - shares[i]) / demands[i].weight):
        _, weight, wanted = demands[i]
        extra = min(wanted - shares[i], rest * weight / max(weights, weight))
        shares[i], rest, weights = shares[i] + extra, rest - extra, weights - weight
    return shares


class FairShares:
    """The figures of one moment. Amounts are in parts, and each queue's include its children's."""

    def __init__(self, fairness: Fairness) -> None:
        self.tree, self.fairness = fairness.tree, fairness
        self.group_of: dict[CardModel, Group] = {}
        self.groups: list[Group] = []
        self.used: dict[Branch, Parts] = {}
        self.pending_pods: Counter[Branch] = Counter()  # This and the next are only for leaves.
        # The pods that can use the same models are added up, as they would count on each of those.
        self._pending: defaultdict[Branch, dict[frozenset[CardModel], Parts]] = defaultdict(dict)
        self.shares: dict[Branch, dict[Group, float]] = {}

    def used_in(self, branch: Branch, group: Group) -> int:
        used = self.used[branch]
        return sum(used[model] for model in group)

    def share_of(self, branch: Branch, group: Group) -> float:
        return self.shares[branch].get(group, 0)

    def pending_on(self, branch: Branch, models: Iterable[CardModel]) -> int:
        """Returns what a leaf's waiting pods would count on those models, each where it counts least."""
        wanted = set(models)
        return sum(
            min((parts[model] for model in usable & wanted), default=0)
            for usable, parts in self._pending.get(branch, {}).items()
        )

    def work_out(
        self, waiting: Mapping[PodRequest, int], leaving: Iterable[str], reach: Reach | None = None
    ) -> Steps[None]:
        """`waiting` counts the pods that lack room. The owners in `leaving` count as gone."""
        ledger, tree = self.fairness.ledger, self.tree
        never_starting, idle, ceilings = reach or Reach(Counter(), ledger.census.idle(), {})
        waiting = dict(waiting)
        self.used = {branch: branch.account.parts.copy() for branch in tree.branches}
        self.shares = {branch: {} for branch in tree.branches}
        gone = list(filter(None, map(ledger.charges.get, {*leaving, *ledger.drafted})))
        self._group_models(ledger.census.samples)
        for count, charge in enumerate(gone):
            parts = ledger.parts_charged(charge)
            for branch in tree.leaf_of(charge.scope.namespace).path:
                self.used[branch].subtract(parts)
            if count % _ITEMS_PER_STEP == 0:
                yield
        for count, (pod_request, pods) in enumerate(waiting.items()):
            if pods > never_starting[pod_request] and not ledger.quotas.excess(pod_request):
                self._add_pending(pod_request, pods - never_starting[pod_request])
            if count % _ITEMS_PER_STEP == 0:
                yield
        for group in self.groups:
            # The rest of a card that is partly booked is left out, because the waiting pods evidently cannot use it.
            total = sum(self.used_in(branch, group) for branch in tree.top)
            total += PARTS_OF_A_CARD * sum(idle[model] for model in group)
            yield from self._divide_group(group, total, ceilings)

    def _add_pending(self, pod_request: PodRequest, pods: int) -> None:
        leaf, request = self.tree.leaf_of(pod_request.scope.namespace), self.fairness.request_of(pod_request)
        self.pending_pods[leaf] += pods
        total = self._pending[leaf].setdefault(request.models, Parts())
        for model, parts in request.parts.items():
            total[model] += pods * parts

    def _group_models(self, models: Iterable[CardModel]) -> None:
        alike: dict[object, list[CardModel]] = {}
        for model in models:
            naming = frozenset(words for words in self.tree.models_named if names_model(words, model))
            alike.setdefault((model.device_pool, naming), []).append(model)
        self.groups = list(map(tuple, alike.values()))
        self.group_of = {model: group for group in self.groups for model in group}

    def _divide_group(self, group: Group, total: float, ceilings: Mapping[Branch, Parts]) -> Steps[None]:
        tree = self.tree
        demands: dict[Branch, Demand] = {}
        for count, branch in enumerate(reversed(tree.branches)):
            used = self.used_in(branch, group)
            of_children = sum(demands[child].wanted for child in branch.children if child in demands)
            wanted = of_children if branch.children else used + self.pending_on(branch, group)
            if branch in ceilings:
                wanted = min(wanted, used + sum(ceilings[branch][model] for model in group))
            if wanted:
                wanted = min(wanted, used + self._left_under_limits(branch, group))
                demands[branch] = Demand(self._guarantee_in(branch, group), branch.effective_weight, max(wanted, 0))
            if count % _ITEMS_PER_STEP == 0:
                yield
        self._hand_out(group, total, tree.top, demands)
        # The pods of no queue never give anything back, so what they hold beyond their share is not there to divide.
        if (kept := self.used_in(tree.unqueued, group)) > self.share_of(tree.unqueued, group):
            self.shares[tree.unqueued][group] = kept
            self._hand_out(group, total - kept, tree.top[1:], demands)
        for branch in tree.branches:
            if branch.children and branch in demands:
                self._hand_out(group, self.share_of(branch, group), branch.children, demands)
                yield

    def _hand_out(self, group: Group, total: float, siblings: list[Branch], demands: Mapping[Branch, Demand]) -> None:
        active = [branch for branch in siblings if branch in demands]
        for branch, share in zip(active, divide(total, [demands[branch] for branch in active]), strict=True):
            self.shares[branch][group] = share

    def _left_under_limits(self, branch: Branch, group: Group) -> float:
        limits = (each for each in branch.account.limits if names_model(each[0], group[0]))
        return min((limit - parts_named(words, self.used[branch]) for words, limit in limits), default=float("inf"))

    def _guarantee_in(self, branch: Branch, group: Group) -> float:
        """A guarantee that covers several groups is spread over what the queue holds. Any rest counts in each."""
        amounts, here = [0.0], self.used_in(branch, group)
        for words, guarantee in branch.guarantees.items():
            if names_model(words, group[0]):
                used = parts_named(words, self.used[branch])
                amounts.append(guarantee * here / used if used > guarantee else here + guarantee - used)
        return max(amounts)
