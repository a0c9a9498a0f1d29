"""A quick batch of the seeded histories, and proof that they would notice a bug."""

import math
import re
from collections.abc import Callable
from typing import NamedTuple

import pytest

from hami_binder.binder import Binder
from hami_binder.locks import NodeLocks
from hami_scheduler_filter.api.leader_proxy import LeaderProxy
from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.executor import Executor
from hami_scheduler_filter.control.preemption import Preemption
from hami_scheduler_filter.control.requeuer import Requeuer
from hami_scheduler_filter.control.waker import Waker
from hami_scheduler_filter.ha import takeover_fences
from hami_scheduler_filter.ha.leadership import Leadership
from hami_scheduler_filter.ha.takeover import Takeover
from hami_scheduler_filter.ha.takeover_fences import TakeoverFences
from hami_sdk.engine import grants
from hami_sdk.kube.watch import Watch
from hami_sdk.scheduling.queue import QueuedPod
from hami_sdk.scheduling.victims import planner, running_pods
from tests.faults.histories import play
from tests.faults.lasting import BrokenWebhook, DeadKubelet, Partition, RefusingPlugin
from tests.faults.storm import Scene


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


async def _resume_instead_of_listing(self, not_older_than, list_all=Watch._list):
    if not_older_than:
        self.version, self.failing_since = not_older_than, math.inf
    else:
        await list_all(self, not_older_than)


async def _answer_without_the_leader(self, call):
    return await self._answer_proposal(call.proposal)


def _read_only_nvidias_grants(pod, vendor, read=grants.read_allocations):
    return read(pod, vendor) if vendor.word == "NVIDIA" else iter(())


async def _agree(self, pod, pod_request, proposed):
    return proposed


def _do_nothing(*_):
    return None


class Bug(NamedTuple):
    owner: object
    name: str
    faulty: object
    symptom: str  # a regular expression
    needs: Callable = lambda _: True  # of the scene
    also: tuple = ()  # These are the owner and name of a second defence, which is taken out.


OVERBOOKED, NEVER = r"has \d+ \w+ of \d+", property(lambda _: False)


def _lasting(kind):
    return lambda scene: scene.lasting is kind


def _evicts_under_rules(scene):
    return scene.has_hard_rules and scene.preemption == "evict"


PLANTED = {
    "a reservation is released when its bind times out": Bug(Executor, "revoke", _release_without_a_fence, OVERBOOKED),
    "a Binding has no version": Bug(Binder, "_send_binding", _bind_without_the_version, OVERBOOKED),
    "a new leader fences nothing": Bug(Takeover, "_fence_unbound_pods", _nothing, OVERBOOKED),
    "a terminating pod's cards count as free": Bug(ClusterCache, "_put_pod", _release_when_deletion_begins, OVERBOOKED),
    "a node lock is taken from its holder": Bug(NodeLocks, "_is_live", _nothing, "lock's holder"),
    "a pod filtered after its deletion is kept": Bug(ClusterCache, "track", _do_nothing, "remembers"),
    "waiting pods are never woken": Bug(Requeuer, "_wake_queued", _do_nothing, "fits but waits"),
    "a watch is resumed after a restore": Bug(
        Watch,
        "_list",
        _resume_instead_of_listing,
        f"{OVERBOOKED}|other charges",
        lambda scene: scene.has_restore,
        also=(Leadership, "_distrust_watches"),
    ),
    "a replica that is cut off stays ready": Bug(Leadership, "is_cut_off", NEVER, "is cut off", _lasting(Partition)),
    "a replica that is cut off keeps its callers": Bug(
        LeaderProxy, "callers_should_leave", NEVER, "with lasting partition: .* fits but waits", _lasting(Partition)
    ),
    "a new leader waits for every fence": Bug(
        TakeoverFences, "_note_failure", _do_nothing, "with broken webhook: .* fits but waits", _lasting(BrokenWebhook)
    ),
    "a new leader does not wait for Bindings to expire": Bug(
        takeover_fences, "BINDING_LIFETIME", -math.inf, OVERBOOKED, _lasting(BrokenWebhook)
    ),
    "a wake that fails is repeated at once": Bug(
        Waker, "_back_off", _do_nothing, "was written", _lasting(BrokenWebhook)
    ),
    "a woken pod has no back-off": Bug(QueuedPod, "note_wake", _do_nothing, "was written", _lasting(RefusingPlugin)),
    "a standby judges victims itself": Bug(
        LeaderProxy, "preempt", _answer_without_the_leader, "judged victims", lambda scene: scene.has_hard_rules
    ),
    "a preemptor waits for good on a victim that never ends": Bug(
        running_pods, "_SECONDS_UNTIL_STUCK", math.inf, "could preempt but waits", _lasting(DeadKubelet)
    ),
    "a plan for victims ignores taints and anti-affinity": Bug(planner, "_RULES", (), "evictions", _evicts_under_rules),
    "kube-scheduler evicts for a gang one member at a time": Bug(
        Preemption, "amend_proposal", _agree, "evictions", _evicts_under_rules
    ),
    "other vendors' grants are not charged": Bug(
        grants, "read_allocations", _read_only_nvidias_grants, OVERBOOKED, lambda scene: scene.vendor != "NVIDIA"
    ),
}


@pytest.mark.parametrize("bug", PLANTED.values(), ids=PLANTED)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    monkeypatch.setattr(bug.owner, bug.name, bug.faulty)
    if bug.also:
        monkeypatch.setattr(*bug.also, _do_nothing)
    seeds = (seed for seed in range(1, 3000) if bug.needs(Scene.of(seed)))
    assert any(re.search(bug.symptom, violation) for seed in seeds for violation in play(seed).violations)
