"""The queues of one ledger, and what the scheduler asks about them for each pod."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from hami_sdk.engine.fit.checks import wrong_model
from hami_sdk.engine.fit.queue_limits import parts_asked
from hami_sdk.engine.fit.vendors.table import new_fit_context
from hami_sdk.engine.ledger.census import Census
from hami_sdk.engine.ledger.holdings import CardModel, QueueLimit, names_model, parts_named
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.scheduling.fairness.recent_use import RecentUses
from hami_sdk.scheduling.fairness.tree import Branch, QueueTree
from hami_sdk.scheduling.fairness.turnover import Turnover
from hami_sdk.scheduling.victims.rule import OnlyNamespaces
from hami_sdk.vendors.pod_request import PodRequest

_MAX_REQUESTS_REMEMBERED = 20_000


class Standing(NamedTuple):
    """Where a queue stands among its siblings. The lowest goes first."""

    has_its_guarantee: bool
    # Below its guarantee, this is the part of it that the queue holds. Above, it is what it borrows for its weight.
    fill: float
    name: str


class Request(NamedTuple):
    """What a pod would count against its queue on each of the models that it can use."""

    parts: Mapping[CardModel, int]
    models: frozenset[CardModel]


class Fairness:
    """Without any Queue, every pod is in the one leaf `tree.unqueued`, and nothing here costs time."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self.tree, self.recent_use = ledger, QueueTree(), RecentUses()
        self.turnover = Turnover()
        self._census: Census | None = None
        self._requests: dict[Hashable, Request] = {}
        self._standings: dict[Branch, tuple[Hashable, Standing]] = {}

    @property
    def has_queues(self) -> bool:
        return bool(self.tree.queues)

    def set_tree(self, tree: QueueTree) -> None:
        self.tree, self._standings = tree, {}
        by_leaf = {
            leaf: [branch.account for branch in leaf.path] for leaf in {*tree.leaves.values(), tree.default_leaf}
        }
        by_namespace = {namespace: by_leaf[leaf] for namespace, leaf in tree.leaves.items()}
        self.ledger.holdings.set_accounts(by_namespace, by_leaf[tree.default_leaf] if tree.queues else ())
        self.ledger.advance_generation()
        self.recent_use.lower_weights(tree, self.ledger.census.usable.total() if tree.queues else 0)

    def advance_recent_use(self, unix_now: float) -> None:
        self.recent_use.advance(self.tree, unix_now, self.ledger.census.usable.total())

    def queue_of(self, namespace: str) -> str:
        """Returns "" for a namespace of no queue."""
        return self.tree.leaf_of(namespace).name

    def same_queue(self, namespace: str) -> OnlyNamespaces | None:
        """Priority counts only within a queue, so a pod may preempt only in these namespaces. None means in all."""
        tree = self.tree
        leaf = tree.leaf_of(namespace)
        return OnlyNamespaces(lambda other: tree.leaf_of(other) is leaf) if tree.queues else None

    def request_of(self, pod_request: PodRequest) -> Request:
        census = self.ledger.census
        if census is not self._census or len(self._requests) > _MAX_REQUESTS_REMEMBERED:
            self._census, self._requests = census, {}
        key = pod_request.requests, pod_request.options
        if (request := self._requests.get(key)) is None:
            request = self._requests[key] = self._read_request(pod_request, census)
        return request

    def _read_request(self, pod_request: PodRequest, census: Census) -> Request:
        tables = self.ledger.tables
        known = [each for each in pod_request.requests if each.vendor.device_pool in tables]
        fits = [new_fit_context(each, pod_request, tables[each.vendor.device_pool]) for each in known]
        parts = {}
        for model, card in census.samples.items():
            own = [fit for fit in fits if fit.vendor.device_pool == model.device_pool]
            if own and not any(wrong_model.fails(card, fit) or fit.memory_on(card) > card.memory for fit in own):
                parts[model] = parts_asked(own, model.device_pool, card)
        return Request(parts, frozenset(parts))

    def standings(self, pod_request: PodRequest) -> tuple[Standing, ...]:
        """Returns the standing of the pod's queue and of those above it, from the top down, on the pod's models.

        Serving the lowest first fills guarantees, and then fair shares, with no need to work those out.
        """
        if not self.has_queues:
            return ()
        models = self.request_of(pod_request).models
        return tuple(self._standing(branch, models) for branch in self.tree.leaf_of(pod_request.scope.namespace).path)

    def _standing(self, branch: Branch, models: frozenset[CardModel]) -> Standing:
        inputs = branch.account.generation, branch.weight_factor, models
        known = self._standings.get(branch)
        if known is None or known[0] != inputs:
            known = self._standings[branch] = inputs, _standing(branch, models)
        return known[1]

    def is_below_guarantee(self, namespace: str) -> bool:
        path = self.tree.leaf_of(namespace).path
        return any(
            parts_named(model, branch.account.parts) < guarantee
            for branch in path
            for model, guarantee in branch.guarantees.items()
        )

    def stays_within_guarantee(self, pod_request: PodRequest, pods: int) -> bool:
        """True if a guarantee of the pod's queue, or of one above it, has room for that many such pods."""
        return any(
            names_model(words, model) and parts_named(words, branch.account.parts) + pods * parts <= guarantee
            for branch in self.tree.leaf_of(pod_request.scope.namespace).path
            for words, guarantee in branch.guarantees.items()
            for model, parts in self.request_of(pod_request).parts.items()
        )

    def limit_in_the_way(self, pod_request: PodRequest, pods: int = 1) -> QueueLimit | None:
        """Returns a limit that keeps out that many such pods, if every model that they can use has one."""
        if not (limits := self.ledger.holdings.limits(pod_request.scope.namespace)):
            return None
        exceeded = None
        for model, parts in self.request_of(pod_request).parts.items():
            exceeded = next((limit for limit in limits if limit.is_exceeded_by({model: parts * pods})), None)
            if exceeded is None:
                break
        return exceeded


def _standing(branch: Branch, models: frozenset[CardModel]) -> Standing:
    held = branch.account.parts
    relevant = {
        words: guarantee
        for words, guarantee in branch.guarantees.items()
        if any(names_model(words, model) for model in models)
    }
    fill = min((parts_named(words, held) / guarantee for words, guarantee in relevant.items()), default=1)
    if fill < 1:
        return Standing(False, fill, branch.name)
    borrowed = sum(held[model] for model in models) - min(sum(relevant.values()), branch.total_guarantee)
    return Standing(True, max(borrowed, 0) / branch.effective_weight, branch.name)
