"""A quick batch of one node's seeded histories, and proof that they would notice a bug."""

import asyncio
import re
from functools import partial

import pytest

from hami_node_agent.allocation.allocations import Allocations
from hami_node_agent.allocation.pod_resolver import KubeletSnapshot
from hami_node_agent.compat.node_locks import NodeLockReleaser
from hami_node_agent.inventory.grant_validator import GrantValidator
from hami_sdk.plugin import allocator, start_check
from hami_sdk.proto.pod_resources_pb2 import PodResources
from hami_sdk.wire import keys
from tests.faults import histories
from tests.faults.node_histories import Rush
from tests.support.builders import gpu
from tests.support.virtual_time import simulated

play = partial(histories.play, kind=Rush)


@pytest.mark.parametrize("first", range(0, 80, 20))
def test_each_container_gets_its_own_share_or_nothing(first):
    outcomes = {seed: play(seed) for seed in range(first, first + 20)}
    assert {seed: outcome.violations for seed, outcome in outcomes.items() if outcome.violations} == {}
    assert sum(outcome.binds for outcome in outcomes.values()) > 200


def test_a_seed_replays_exactly():
    assert play(1) == play(1)


def _oldest_pending_pod(self, pods, candidates=KubeletSnapshot.candidates):
    everyone = [pod.metadata for pod in pods.values()]
    return candidates(self._replace(listed=[PodResources(name=m.name, namespace=m.namespace) for m in everyone]), pods)[
        :1
    ]


def _only_pods_with_a_grant(self, pods, candidates=KubeletSnapshot.candidates):
    granted = {uid: p for uid, p in pods.items() if p.metadata.annotations.get(keys.BIND_PHASE, "failed") != "failed"}
    return candidates(self, granted)


def _check_as_if_alone(self, pod, position, *_, check=GrantValidator.check):
    check(self, pod, position, ())


async def _keep_the_lock(self):
    pass


PLANTED = {
    "the oldest pending pod is served": (
        KubeletSnapshot,
        "candidates",
        _oldest_pending_pod,
        r"n1, p\S+ was given another's",
    ),
    "a pod that will be refused is no candidate": (
        KubeletSnapshot,
        "candidates",
        _only_pods_with_a_grant,
        r"n1, p\S+ was given",
    ),
    "a deleted pod is forgotten at once": (
        Allocations,
        "_deleted_candidates",
        lambda *_: [],
        "the late .* was given another's",
    ),
    "no start is checked": (start_check, "check_start", lambda *_: None, "the late .* started with another's"),
    "a reply does not say whom it is for": (allocator, "mark_reply", lambda *_: None, "started with another's"),
    "ids in the kubelet's list are ignored": (
        KubeletSnapshot,
        "_is_earlier_namesake",
        lambda *_: False,
        "failed with no fault",
    ),
    "a grant is trusted to fit": (GrantValidator, "check", _check_as_if_alone, "memory of 10000"),
    "HAMi's lock is kept": (NodeLockReleaser, "release", _keep_the_lock, "the lock is still"),
}


@pytest.mark.parametrize("bug", PLANTED)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    owner, name, faulty, symptom = PLANTED[bug]
    monkeypatch.setattr(owner, name, faulty)
    assert any(re.search(symptom, violation) for seed in range(300) for violation in play(seed).violations)


@simulated
async def test_a_stale_watch_does_not_hand_a_rejected_pods_share_to_a_pod_that_it_hides():
    world = Rush(0)
    kubelet, link = world.node.kubelet, world.node.plugin.agent.link
    kubelet.lists_ended_pods = True
    world.replace_pod("web", [{}])
    await asyncio.sleep(5)
    world.fault = lambda name, _: name in ("rejected before Allocate", "late status")
    world.faults["planned"] += 1
    world.replace_pod("rejected", [gpu(1, 1000, 5)])
    await asyncio.sleep(1)
    world.fault, link.hiccup = lambda *_: False, lambda: asyncio.sleep(60)
    world.replace_pod("web", [gpu(1, 2000, 5)])
    await asyncio.sleep(20)
    assert world.violations == []
    assert world.server.pod("web")["status"]["phase"] == "Failed"  # the other still looked as likely


@pytest.mark.parametrize("is_checked", [True, False])
@simulated
async def test_an_early_pod_does_not_start_with_the_share_of_a_pod_that_was_just_rejected(is_checked, monkeypatch):
    if not is_checked:
        monkeypatch.setattr(start_check, "check_start", lambda *_: None)
    world = Rush(0)
    kubelet, world.faults["planned"] = world.node.kubelet, 1
    kubelet.lists_ended_pods, world.rng.shuffle = True, list.reverse  # The kubelet admits the newest pod first.
    world.fault = lambda name, _: name == "admitted before the resource was advertised"
    world.replace_pod("early", [gpu(1, 1000, 5)])
    await asyncio.sleep(2)
    kubelet.restart(1)
    rejections = iter([True])
    world.fault = lambda name, _: (
        name == "late status" or (name == "rejected before Allocate" and next(rejections, False))
    )
    world.replace_pod("rejected", [gpu(1, 2000, 5)])
    await asyncio.sleep(5)

    misled = world.server.pod("rejected")["metadata"]["annotations"]
    assert misled[keys.BIND_PHASE] == "success"
    assert ["started with another's share" in each for each in world.violations] == ([] if is_checked else [True])


@simulated
async def test_a_pod_is_served_when_the_agent_dies_between_recording_its_success_and_answering():
    world = Rush(0)
    agent, world.faults["planned"] = world.node.plugin.agent, 1
    world.rng.choice = lambda options: options[0]  # The next agent starts soon.
    agent.link.applied = lambda method, path: method == "PATCH" and "/pods/" in path and agent.kill()
    world.replace_pod("web", [gpu(1, 1000, 5)])
    await asyncio.sleep(10)
    assert (agent.alive, world.server.pod("web")["status"]["phase"], world.violations) == (False, "Running", [])
