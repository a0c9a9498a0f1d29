"""What each queue with a `halfLife` has borrowed lately, and how that lowers its weight."""

from typing import NamedTuple

from hami_sdk.engine.ledger.holdings import PARTS_OF_A_CARD
from hami_sdk.scheduling.fairness.tree import Branch, QueueTree


class Mean(NamedTuple):
    """The mean of the cards that one queue has borrowed."""

    cards: float
    at: float  # This is in Unix seconds.


class RecentUses:
    """A queue that has long borrowed just its weight's part of the cluster has half its weight."""

    def __init__(self) -> None:
        self.by_queue: dict[str, Mean] = {}

    def restore(self, queue: str, stored: Mean) -> None:
        """Takes over what a leader has stored, unless it is older than what is known here."""
        if queue not in self.by_queue or stored.at > self.by_queue[queue].at:
            self.by_queue[queue] = stored

    def advance(self, tree: QueueTree, unix_now: float, all_cards: int) -> None:
        """Counts what each queue holds now as held since the last call."""
        for name, branch in tree.by_name.items():
            if not branch.half_life:
                self.by_queue.pop(name, None)
                continue
            before = self.by_queue.get(name, Mean(0, unix_now))
            kept = 0.5 ** (max(unix_now - before.at, 0) / branch.half_life)
            borrowed = max(branch.account.parts.total() - branch.total_guarantee, 0) / PARTS_OF_A_CARD
            self.by_queue[name] = Mean(kept * before.cards + (1 - kept) * borrowed, unix_now)
        self.lower_weights(tree, all_cards)

    def lower_weights(self, tree: QueueTree, all_cards: int) -> None:
        if self.by_queue:
            self._lower([branch for branch in tree.top if branch is not tree.unqueued], all_cards)

    def _lower(self, siblings: list[Branch], cards: float) -> None:
        all_weights = sum(branch.weight for branch in siblings) or 1
        for branch in siblings:
            its_part = cards * branch.weight / all_weights
            if branch.half_life and its_part and branch.name in self.by_queue:
                branch.weight_factor = 0.5 ** (self.by_queue[branch.name].cards / its_part)
            self._lower(branch.children, its_part)
