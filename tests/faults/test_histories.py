"""A quick batch of the seeded histories, and proof that they would notice a bug."""

import pytest

from hami_binder.binder import Binder
from hami_binder.locks import NodeLocks
from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.executor import Executor
from hami_scheduler_filter.control.requeuer import Requeuer
from hami_scheduler_filter.ha.takeover import Takeover
from tests.faults.histories import play


@pytest.mark.parametrize("first", range(0, 300, 100))
def test_no_promise_is_broken(first):
    outcomes = {seed: play(seed) for seed in range(first, first + 100)}
    assert {seed: outcome.violations for seed, outcome in outcomes.items() if outcome.violations} == {}
    assert sum(outcome.binds for outcome in outcomes.values()) > 100


def test_a_seed_replays_exactly():
    assert play(1) == play(1)


async def _nothing(*_, **__):
    return None


async def _release_without_a_fence(self, reservation, **_):
    self._reservations.release(reservation.uid)
    return ""


async def _bind_without_the_version(self, bind, claim, send=Binder._send_binding):
    claim.resource_version = ""
    return await send(self, bind, claim)


def _release_when_deletion_begins(self, pod, put=ClusterCache._put_pod):
    put(self, pod)
    if pod.metadata.deletion_timestamp:
        self.ledger.release(pod.metadata.uid)


PLANTED = {
    "a reservation is released when its bind times out": (Executor, "revoke", _release_without_a_fence, " of "),
    "a Binding has no version": (Binder, "_send_binding", _bind_without_the_version, " of "),
    "a new leader fences nothing": (Takeover, "_fence_unbound_pods", _nothing, " of "),
    "a terminating pod's cards count as free": (ClusterCache, "_put_pod", _release_when_deletion_begins, " of "),
    "a node lock is taken from its holder": (NodeLocks, "_is_live", _nothing, "lock's holder"),
    "a pod filtered after its deletion is kept": (ClusterCache, "track", lambda *_: None, "remembers"),
    "waiting pods are never woken": (Requeuer, "_wake_queued", lambda *_: None, "fits but waits"),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    owner, name, faulty, symptom = PLANTED[bug]
    monkeypatch.setattr(owner, name, faulty)
    assert any(symptom in violation for seed in range(1, 1000) for violation in play(seed).violations)
