"""What each Queue's status says."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from hami_sdk.engine.ledger.census import Census
from hami_sdk.engine.ledger.holdings import PARTS_OF_A_CARD, names_model, parts_named
from hami_sdk.model.queues import VALID, CardFigures, ModelFigures, Queue, QueueCondition, QueueStatus, RecentUse
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.fairness.fair_shares import FairShares
from hami_sdk.scheduling.fairness.policy import Fairness
from hami_sdk.scheduling.fairness.tree import ANY_MODEL, Branch, Fault, QueueTree, model_key

_QUEUES_PER_STEP = 20
_MAX_MODELS_NAMED = 8


def queue_statuses(fairness: Fairness, shares: FairShares, unix_now: float) -> Steps[dict[str, QueueStatus]]:
    tree, census, statuses = shares.tree, fairness.ledger.census, {}
    overpromised = _overpromised(tree, census)
    for name, queue in tree.queues.items():
        branch, mean = tree.by_name[name], fairness.recent_use.by_queue.get(name)
        leaves = list(_leaves(branch))
        faults = [*tree.faults.get(name, ()), *_faults_of_cards(queue, census, overpromised)]
        total = _figures(shares, branch, leaves, ANY_MODEL, branch.total_guarantee)
        by_model = []
        for rule in queue.spec.cards:
            words = model_key(rule.model)
            guarantee = branch.guarantees.get(words, 0) if words else branch.total_guarantee
            figures = _figures(shares, branch, leaves, words, guarantee)
            by_model.append(ModelFigures(*_amounts(figures), model=rule.model, limit=rule.limit))
        statuses[name] = QueueStatus(
            *_amounts(total),
            pending_pods=sum(shares.pending_pods[leaf] for leaf in leaves),
            effective_weight=round(branch.weight * branch.weight_factor, 2),
            cards=tuple(by_model),
            recent_use=RecentUse(round(mean.cards, 3), _timestamp(mean.at)) if mean else None,
            conditions=(_condition(queue, faults, unix_now),),
        )
        if len(statuses) % _QUEUES_PER_STEP == 0:
            yield
    return statuses


def _amounts(figures: CardFigures) -> tuple[float, float, float, float, float]:
    return figures.guarantee, figures.fair_share, figures.used, figures.borrowed, figures.pending


def _leaves(branch: Branch) -> Iterator[Branch]:
    if not branch.children:
        yield branch
    for child in branch.children:
        yield from _leaves(child)


def _figures(shares: FairShares, branch: Branch, leaves: Sequence[Branch], words: str, guarantee: int) -> CardFigures:
    groups = [group for group in shares.groups if names_model(words, group[0])]
    used = parts_named(words, shares.used[branch])
    pending = sum(shares.pending_on(leaf, (model for group in groups for model in group)) for leaf in leaves)
    # A pod that can use several groups is part of the demand in each.
    fair_share = min(sum(shares.share_of(branch, group) for group in groups), used + pending)
    return CardFigures(*map(_cards, (guarantee, fair_share, used, max(used - guarantee, 0), pending)))


def _cards(parts: float) -> float:
    return round(parts / PARTS_OF_A_CARD, 2)


def _overpromised(tree: QueueTree, census: Census) -> dict[str, str]:
    """Returns a message for each model of which more is guaranteed than there is."""
    promised: Counter[str] = Counter()
    for branch in tree.top:
        promised.update(branch.guarantees | {ANY_MODEL: branch.total_guarantee})
    messages = {}
    for words, parts in promised.items():
        if parts > (cards := parts_named(words, census.usable)) * PARTS_OF_A_CARD:
            what = f"{words} cards" if words else "cards"
            messages[words] = (
                f"all queues together are guaranteed {_cards(parts):g} {what}, and the cluster has {cards} usable"
            )
    return messages


def _faults_of_cards(queue: Queue, census: Census, overpromised: dict[str, str]) -> Iterator[Fault]:
    for rule in queue.spec.cards:
        words = model_key(rule.model)
        if words and not any(names_model(words, model) for model in census.samples):
            known = sorted({model.name or model.device_pool for model in census.samples})[:_MAX_MODELS_NAMED]
            yield Fault(
                "UnknownModel", f"no card is of model {rule.model}; the cluster has {', '.join(known) or 'none'}"
            )
        elif rule.guarantee and (message := overpromised.get(words) or overpromised.get(ANY_MODEL)):
            yield Fault("GuaranteesExceedFleet", message)


def _condition(queue: Queue, faults: Sequence[Fault], unix_now: float) -> QueueCondition:
    status, reason = ("False", faults[0].reason) if faults else ("True", VALID)
    earlier = queue.status.conditions if queue.status else ()
    since = next((each.last_transition_time for each in earlier if (each.type, each.status) == (VALID, status)), "")
    message = "; ".join(dict.fromkeys(fault.message for fault in faults))
    return QueueCondition(VALID, status, reason, message, since or _timestamp(unix_now), queue.metadata.generation)


def _timestamp(unix_seconds: float) -> str:
    return datetime.fromtimestamp(unix_seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
