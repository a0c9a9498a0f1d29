"""The agent accepts whatever our scheduler grants, and nothing that would book a card twice."""

import random

import pytest

from hami_node_agent.inventory.grant_validator import CardUnavailable, GrantValidator
from hami_sdk.engine.grants import read_slots
from hami_sdk.model.errors import HamiError
from hami_sdk.wire.mig import MIG_ALLOCATIONS
from tests.support.backends import BACKENDS, VENDORS
from tests.support.builders import A100_MIG, as_node, nvidia_json, pod
from tests.support.fake_cluster import FakeCluster

NODES = {
    **{word: (word, BACKENDS[word].node("n1", 4)) for word in ("NVIDIA", "AMD", "DCU", "Ascend910B3", "Ascend310P")},
    "chunked": ("NVIDIA", nvidia_json("n1", 4, custominfo={"memoryFactor": 7000})),
    "oversold": ("NVIDIA", nvidia_json("n1", 4, devcore=250)),
    "MIG": ("NVIDIA", nvidia_json("n1", 4, **A100_MIG)),
}


def both_sides(kind):
    word, manifest = NODES[kind]
    node, vendor = as_node(manifest), VENDORS.by_word[word]
    return BACKENDS[word], FakeCluster(node), GrantValidator(vendor, VENDORS, vendor.inventory(node), node)


@pytest.mark.parametrize("kind", NODES)
def test_every_grant_of_our_scheduler_passes(kind):
    (backend, scheduler, agent), rng, running, checked = both_sides(kind), random.Random(5), [], 0
    for _ in range(300):
        if running and rng.random() < 0.4:
            scheduler.end(running.pop(rng.randrange(len(running))))
        apps, inits = ([backend.random_limits(rng) for _ in range(rng.choice(n))] for n in ([1, 1, 2], [0, 0, 1]))
        try:
            new = scheduler.schedule(pod(*apps, init=inits, annotations=rng.choice(backend.annotations)))
        except HamiError:
            continue
        if new.spec.node_name:
            running.append(new)
            for position in read_slots(new, backend.vendor):
                agent.check(new, position, running)
                checked += 1
    assert checked > 30


def test_a_mig_instance_must_be_one_that_the_card_offers_and_be_free():
    (_, scheduler, agent), limits = both_sides("MIG"), {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 8000}
    first = scheduler.run(limits)
    twin = pod(limits, annotations=first.metadata.annotations, nodeName="n1")
    with pytest.raises(CardUnavailable, match="overlaps another pod's"):
        agent.check(twin, 0, [first])
    written = twin.metadata.annotations
    written[MIG_ALLOCATIONS] = written[MIG_ALLOCATIONS].replace("2g.10gb", "7g.40gb")
    with pytest.raises(HamiError, match="no MIG instance that the card offers"):
        agent.check(twin, 0, [])
