"""A quick batch of the histories with Queues and holds, and proof that they would notice a bug."""

import re

import pytest

from hami_scheduler_filter.control.queue_controller import QueueController
from hami_sdk.engine.ledger.holdings import Holdings
from hami_sdk.scheduling.fairness.reclaim_rule import Donors, Entitlement, ReclaimRule
from hami_sdk.scheduling.holds import Holds
from tests.faults.histories import play
from tests.faults.queue_histories import QueueStorm


def test_no_promise_is_broken(monkeypatch):
    held, update = set(), Holds._update
    monkeypatch.setattr(Holds, "_update", lambda *arguments: held.add(seed) or update(*arguments))
    for seed in range(1, 100):
        assert play(seed, QueueStorm).violations == [], f"seed {seed}"
    assert held


PLANTED = {
    "a limit is not enforced": ([(Holdings, "limits", lambda *_: [])], "over its limit"),
    "a replica knows no Queues": ([(QueueController, "_put", lambda *_: None)], "over its limit|could reclaim"),
    "nothing is reclaimed": ([(Entitlement, "donors_to_try", lambda _: [])], "could reclaim but waits"),
    "any queue takes from any other": (
        [
            (Entitlement, "donors_to_try", lambda _: list(Donors)),
            (ReclaimRule, "_can_lose", lambda self, leaf, *_: leaf is not self._claim.leaf),
        ],
        "never stop",
    ),
}


@pytest.mark.parametrize(("faults", "symptom"), PLANTED.values(), ids=PLANTED)
def test_a_planted_bug_is_caught(faults, symptom, monkeypatch):
    for fault in faults:
        monkeypatch.setattr(*fault)
    assert any(re.search(symptom, each) for seed in range(1, 500) for each in play(seed, QueueStorm).violations)
