"""The answer to ListQueues."""

import time

import msgspec

from hami_sdk.model.queues import CardFigures
from hami_sdk.model.steps import Steps
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.scheduling.fairness.status import queue_statuses
from hami_sdk.scheduling.state import SchedulingState

_FIGURES = [field.name for field in msgspec.structs.fields(CardFigures)]
_MAX_NAMESPACES_LISTED = 20


def list_queues(state: SchedulingState, namespace: str) -> Steps[pb.QueueList]:
    """With a namespace, it lists that namespace's queue and those above it."""
    reply = pb.QueueList()
    if not state.fairness.has_queues:
        return reply
    shares = yield from state.fair_shares()
    tree, statuses = shares.tree, (yield from queue_statuses(state.fairness, shares, time.time()))
    namespaces: dict[str, list[str]] = {}
    for name, leaf in sorted(tree.leaves.items()):
        if namespace in ("", name):
            namespaces.setdefault(leaf.name, []).append(name)
    wanted = tree.leaf_of(namespace).path if namespace else tree.branches
    branches = (branch for branch in wanted if tree.by_name.get(branch.name) is branch)
    for branch in sorted(branches, key=lambda branch: [each.name for each in branch.path]):
        status, own = statuses[branch.name], namespaces.get(branch.name, [])
        entry = reply.queues.add(
            name=branch.name,
            parent=branch.path[-2].name if len(branch.path) > 1 else "",
            namespaces=own[:_MAX_NAMESPACES_LISTED],
            namespace_count=len(own),
            weight=branch.weight,
            effective_weight=status.effective_weight,
            pending_pods=status.pending_pods,
            total=_figures(status),
            fault=status.conditions[0].message,
        )
        for each in status.cards:
            entry.cards.add(**_figures(each), model=each.model, limit=each.limit)
        yield
    return reply


def _figures(figures: CardFigures) -> dict[str, float]:
    return {name: getattr(figures, name) for name in _FIGURES}
