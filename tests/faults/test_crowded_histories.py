"""A quick batch of the histories in which plans overlap, and proof that they would notice a bug."""

import pytest

from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.scheduling.moves.tracker import MoveTracker
from tests.faults.crowded_histories import Crowd
from tests.faults.histories import play

_REPLACEMENT_IS_RECLAIMED = 1206  # In this history the next replica finds no room either.


def test_nobody_is_evicted_in_vain():
    outcomes = {seed: play(seed, Crowd) for seed in (*range(40), _REPLACEMENT_IS_RECLAIMED)}
    assert {seed: outcome.violations for seed, outcome in outcomes.items() if outcome.violations} == {}
    assert sum(outcome.faults["evictions"] for outcome in outcomes.values()) > 100


PLANTED = {
    "other plans count against a reservation": (Transaction, "leave_out"),
    "a move waits for a replica that has no room": (MoveTracker, "give_way_to_replicas"),
}


@pytest.mark.parametrize("method", PLANTED.values(), ids=PLANTED)
def test_a_planted_bug_is_caught(method, monkeypatch):
    monkeypatch.setattr(*method, lambda *_: None)
    assert any("in vain" in each for seed in range(500) for each in play(seed, Crowd).violations)
