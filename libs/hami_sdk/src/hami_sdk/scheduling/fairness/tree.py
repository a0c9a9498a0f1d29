"""The Queues as a tree, and the queue of each namespace. A Queue with a fault is used as far as it can be."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from hami_sdk.engine.ledger.holdings import Account, parts_of
from hami_sdk.model.durations import seconds_of
from hami_sdk.model.queues import Queue
from hami_sdk.model.steps import Steps

MAX_DEPTH = 8
ANY_MODEL = ""
_MIN_WEIGHT = 1e-6  # A weight of 0 counts as this, so that it can be divided by.
_QUEUES_PER_STEP = 50

NamespaceLabels = Mapping[str, Mapping[str, str]]


def model_key(model: str) -> str:
    """Two Queues may write one model differently."""
    return model.strip().upper()


class Fault(NamedTuple):
    """What is wrong with a Queue, as its condition says it."""

    reason: str
    message: str


@dataclass(eq=False, slots=True)
class Branch:
    """One queue in the tree. Pods belong to leaves, so a queue with both children and pods has a leaf for its own."""

    name: str  # It is empty for the leaf of the pods that belong to no queue.
    account: Account
    weight: float = 1
    guarantees: dict[str, int] = field(default_factory=dict)  # The key is a model, and ANY_MODEL includes the others.
    min_runtime: float = 0
    half_life: float = 0
    children: list["Branch"] = field(default_factory=list)
    path: tuple["Branch", ...] = ()  # It leads from the top down to this branch.
    weight_factor: float = 1  # Recent use lowers it.

    @property
    def effective_weight(self) -> float:
        return max(self.weight * self.weight_factor, _MIN_WEIGHT)

    @property
    def total_guarantee(self) -> int:
        named = sum(parts for model, parts in self.guarantees.items() if model != ANY_MODEL)
        return max(named, self.guarantees.get(ANY_MODEL, 0))


class QueueTree:
    """It is built anew after any change to a Queue's spec or to a namespace's labels."""

    def __init__(self) -> None:
        self.queues: dict[str, Queue] = {}
        self.by_name: dict[str, Branch] = {}
        self.faults: dict[str, list[Fault]] = {}
        self.unqueued = Branch("", Account(""))
        self.unqueued.path = (self.unqueued,)
        self.top = [self.unqueued]
        self.branches = [self.unqueued]  # Each comes before its children.
        self.leaves: dict[str, Branch] = {}  # The key is the namespace.
        self.default_leaf = self.unqueued
        self.models_named: set[str] = set()

    def leaf_of(self, namespace: str) -> Branch:
        return self.leaves.get(namespace, self.default_leaf)


def build_tree(queues: Iterable[Queue], namespace_labels: NamespaceLabels) -> Steps[QueueTree]:
    """The inputs are read in the first step."""
    tree = QueueTree()
    # Where two claim a namespace, the older keeps it.
    for queue in sorted(queues, key=lambda queue: (queue.metadata.creation_timestamp or "", queue.metadata.name)):
        tree.queues[queue.metadata.name] = queue
    claims = _Claims(tree, dict(namespace_labels))
    for stage in (_add_branch, _attach, claims.take_named, claims.take_selected):
        for count, queue in enumerate(tree.queues.values(), start=1):
            stage(tree, queue)
            if count % _QUEUES_PER_STEP == 0 or queue.spec.namespace_selector:
                yield
    with_pods = {*claims.owners.values(), claims.owner_of_the_rest}
    own_leaves: dict[str, Branch] = {}
    for branch in tree.top[1:]:
        for count, _ in enumerate(_descend(tree, branch, None, with_pods, own_leaves)):
            if count % _QUEUES_PER_STEP == 0:
                yield
    tree.leaves = {namespace: own_leaves[name] for namespace, name in claims.owners.items()}
    tree.default_leaf = own_leaves.get(claims.owner_of_the_rest, tree.unqueued)
    return tree


def _note_fault(tree: QueueTree, name: str, reason: str, message: str) -> None:
    tree.faults.setdefault(name, []).append(Fault(reason, message))


def _add_branch(tree: QueueTree, queue: Queue) -> None:
    name, spec = queue.metadata.name, queue.spec
    rules = [(model_key(rule.model), rule) for rule in spec.cards]
    limits = [(rule.model.strip(), parts_of(rule.limit)) for rule in spec.cards if rule.limit is not None]
    branch = tree.by_name[name] = Branch(name, Account(name, limits), spec.weight)
    for model, rule in rules:
        tree.models_named.add(model)
        guarantee = rule.guarantee
        if rule.limit is not None and rule.limit < guarantee:
            message = f"its guarantee of {guarantee:g} is above its limit of {rule.limit:g}, which holds"
            _note_fault(tree, name, "GuaranteeAboveLimit", message)
            guarantee = rule.limit
        if guarantee:
            branch.guarantees[model] = max(parts_of(guarantee), branch.guarantees.get(model, 0))
    for key, duration in (("minRuntime", spec.min_runtime), ("halfLife", spec.half_life)):
        if duration and seconds_of(duration) is None:
            _note_fault(tree, name, "InvalidDuration", f"{key} is {duration!r}; write it as in 90s, 10m or 1h30m")


def _attach(tree: QueueTree, queue: Queue) -> None:
    name, parent = queue.metadata.name, queue.spec.parent
    if fault := _fault_of_parent(tree, name):
        _note_fault(tree, name, fault.reason, f"{fault.message}, so it counts as a queue without a parent")
    siblings = tree.by_name[parent].children if parent and not fault else tree.top
    siblings.append(tree.by_name[name])


def _fault_of_parent(tree: QueueTree, name: str) -> Fault | None:
    chain, parent = [name], tree.queues[name].spec.parent
    if parent and parent not in tree.queues:
        return Fault("ParentNotFound", f"its parent {parent} does not exist")
    while parent in tree.queues and parent not in chain and len(chain) <= MAX_DEPTH:
        chain.append(parent)
        parent = tree.queues[parent].spec.parent
    if parent == name:
        return Fault("Cycle", f"its parents form a cycle: {' -> '.join([*chain, name])}")
    if len(chain) > MAX_DEPTH:
        return Fault("TooDeep", f"it lies more than {MAX_DEPTH} levels deep")
    return None


def _descend(
    tree: QueueTree, branch: Branch, parent: Branch | None, with_pods: set[str], own_leaves: dict[str, Branch]
) -> Iterator[None]:
    """Passes durations down and guarantees up. It yields once for each queue."""
    spec = tree.queues[branch.name].spec
    min_runtime, half_life = seconds_of(spec.min_runtime), seconds_of(spec.half_life)
    branch.path = (*parent.path, branch) if parent else (branch,)
    branch.min_runtime = parent.min_runtime if parent and min_runtime is None else min_runtime or 0
    branch.half_life = parent.half_life if parent and half_life is None else half_life or 0
    tree.branches.append(branch)
    own_leaves[branch.name] = branch
    yield
    promised: Counter[str] = Counter()
    for child in branch.children:
        yield from _descend(tree, child, branch, with_pods, own_leaves)
        promised.update(child.guarantees)
    if ANY_MODEL in promised or ANY_MODEL in branch.guarantees:
        promised[ANY_MODEL] = sum(child.total_guarantee for child in branch.children)
    stated = Counter(branch.guarantees)
    branch.guarantees = dict(stated | promised)
    if branch.children and branch.name in with_pods:
        leaf = Branch(branch.name, Account(branch.name), 1, dict(stated - promised), branch.min_runtime)
        leaf.path = (*branch.path, leaf)
        branch.children.append(leaf)
        tree.branches.append(leaf)
        own_leaves[branch.name] = leaf


class _Claims:
    """Gives each namespace to one queue. A name counts before a selector, and an empty selector takes what is left."""

    def __init__(self, tree: QueueTree, namespace_labels: NamespaceLabels) -> None:
        self._labels = namespace_labels
        self._with_label: dict[tuple[str, str], list[str]] = {}
        if any(queue.spec.namespace_selector for queue in tree.queues.values()):
            for namespace, labels in namespace_labels.items():
                for label in labels.items():
                    self._with_label.setdefault(label, []).append(namespace)
        self.owners: dict[str, str] = {}
        self.owner_of_the_rest = ""

    def take_named(self, tree: QueueTree, queue: Queue) -> None:
        self._take(tree, queue.metadata.name, queue.spec.namespaces)

    def take_selected(self, tree: QueueTree, queue: Queue) -> None:
        name, selector = queue.metadata.name, queue.spec.namespace_selector
        if selector is None:
            return
        if selector.requirements:
            label = next(iter(selector.match_labels.items()), None)
            candidates = self._with_label.get(label, []) if label else list(self._labels)
            self._take(tree, name, [each for each in candidates if selector.matches(self._labels[each])])
        elif self.owner_of_the_rest:
            message = f"queue {self.owner_of_the_rest} has an empty selector too, and takes the remaining namespaces"
            _note_fault(tree, name, "NamespaceClaimedTwice", message)
        else:
            self.owner_of_the_rest = name

    def _take(self, tree: QueueTree, name: str, namespaces: Iterable[str]) -> None:
        lost = sorted(each for each in namespaces if self.owners.setdefault(each, name) != name)
        if lost:
            others = f", as are {len(lost) - 1} more of its namespaces by others" if len(lost) > 1 else ""
            message = f"namespace {lost[0]} is already claimed by queue {self.owners[lost[0]]}{others}"
            _note_fault(tree, name, "NamespaceClaimedTwice", message)
