"""A quick batch of the histories with moves, and proof that they would notice a bug."""

import re

import pytest

from hami_scheduler_filter.control.moves import mover
from hami_sdk.scheduling.moves.tracker import MoveTracker
from tests.faults.histories import play
from tests.faults.move_histories import Shuffle


def test_no_promise_is_broken():
    outcomes = {seed: play(seed, Shuffle) for seed in range(50)}
    assert {seed: outcome.violations for seed, outcome in outcomes.items() if outcome.violations} == {}
    assert sum(outcome.faults["pods moved"] for outcome in outcomes.values()) > 40


def _do_nothing(*_):
    return ""


PLANTED = {
    "a destination is not held": (MoveTracker, "hold", "has lost its place"),
    "replicas do not take turns": (MoveTracker, "_why_to_wait", "was down to"),
    "a new leader ignores the stored moves": (mover, "restore", "has lost its place|was down to"),
    "a leader that steps down keeps its destinations": (MoveTracker, "forget_all", "other charges|do not end"),
}


@pytest.mark.parametrize(("owner", "name", "symptom"), PLANTED.values(), ids=PLANTED)
def test_a_planted_bug_is_caught(owner, name, symptom, monkeypatch):
    monkeypatch.setattr(owner, name, _do_nothing)
    assert any(re.search(symptom, violation) for seed in range(500) for violation in play(seed, Shuffle).violations)
