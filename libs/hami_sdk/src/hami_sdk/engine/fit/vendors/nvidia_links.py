"""Choosing NVIDIA cards by how well they are linked with each other."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from hami_sdk.vendors.cards import Card

# If trying every subset would take more work than this, the best one is grown card by card.
_MAX_WORK = math.comb(16, 8) * 16**2


@lru_cache(maxsize=64)
def _subsets(cards: int, size: int) -> NDArray[np.float64]:
    """One row of 0s and 1s for each subset, the earliest first."""
    members = np.array(list(combinations(range(cards), size)))
    rows = np.zeros((len(members), cards))
    np.put_along_axis(rows, members, 1, axis=1)
    return rows


def best_linked(cards: Sequence[Card], count: int, links: Mapping[str, Mapping[str, int]]) -> tuple[float, list[Card]]:
    """Returns a score and `count` of the cards.

    A single card is the worst linked one, which leaves the good links for other pods.
    """
    scores = np.array([[links.get(a.id, {}).get(b.id, 0) if a is not b else 0 for b in cards] for a in cards], float)
    if count == 1:
        sums = scores.sum(axis=1)
        return -sums.min(), [cards[int(sums.argmin())]]
    scores = np.triu(scores)
    few = math.comb(len(cards), count) * scores.size <= _MAX_WORK
    subsets = _subsets(len(cards), count) if few else _grown(scores, count)
    # Not `@`, which would wake BLAS threads for so small a product.
    sums = np.einsum("sb,sb->s", np.einsum("sa,ab->sb", subsets, scores), subsets)
    return sums.max(), [cards[i] for i in np.flatnonzero(subsets[sums.argmax()]).tolist()]


def _grown(scores: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """From each card, the subset made by always adding the card that is best linked with it."""
    both_ways, subsets = scores + scores.T, np.eye(len(scores))
    for _ in range(count - 1):
        gains = np.where(subsets > 0, -1, np.einsum("sa,ab->sb", subsets, both_ways))
        subsets[np.arange(len(subsets)), gains.argmax(axis=1)] = 1
    return subsets
