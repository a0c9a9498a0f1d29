"""Seeded histories of placements, releases and node changes, for every backend."""

import random

import msgspec
import numpy as np
import pytest

from hami_sdk.admission.admit import Forbidden
from hami_sdk.engine.fit.allocator import allocate_pod
from hami_sdk.engine.fit.vendors.table import fit_contexts
from hami_sdk.engine.reasons import Refusal
from hami_sdk.engine.score.table import plain_card_key
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.steps import finish
from tests.support.backends import BACKENDS, Backend
from tests.support.builders import A100_MIG, as_node, node_json, nvidia_json, pod, quota, sidecar
from tests.support.checker import Limit, card_violations, memory_in_use
from tests.support.fake_cluster import FakeCluster

POLICIES = ["binpack", "spread", "mutex", "topology-aware", "numa,binpack"]


def _mig_or_not(name, cards, healthy=True):
    return nvidia_json(name, [A100_MIG if (i + cards) % 3 else {} for i in range(cards)], health=healthy)


SUBJECTS = {word: backend for word, backend in BACKENDS.items() if word not in ("MR-V50", "BI-V100", "BI-V150")}
SUBJECTS["MIG"] = Backend("NVIDIA", _mig_or_not, (3000, 9000, 19000), (0, 30))


def random_pod(backend, rng):
    def limits():
        return backend.random_limits(rng)

    shape = rng.choice(
        [([limits()], [])] * 4 + [([limits(), limits()], []), ([limits()], [limits(), sidecar(limits())])]
    )
    shape = rng.choice([shape] * 5 + [([{}, limits()], [limits()])])
    policies = {
        "hami.io/gpu-scheduler-policy": rng.choice(POLICIES),
        "hami.io/node-scheduler-policy": rng.choice(POLICIES[:2]),
    }
    return pod(
        *shape[0],
        init=shape[1],
        namespace=rng.choice(["default", "free"]),
        annotations=policies | rng.choice(backend.annotations),
    )


def try_every_node(cluster, new, names):
    """The engine's answer with no prefilter, no grouping of nodes and no cache."""
    pod_request, ledger = cluster.vendors.read_pod_request(new), cluster.ledger
    fits, card_key = fit_contexts(ledger, pod_request, pod_request.requests), plain_card_key(ledger, pod_request)
    refusals, totals = [], {}
    for name in names:
        node = ledger.nodes[name]
        allocations = finish(allocate_pod(fits, node, card_key))
        refusals.append(allocations.text if isinstance(allocations, Refusal) else None)
        if not isinstance(allocations, Refusal):
            fit = next((fit for fit in reversed(fits) if fit.max_bonus() is not None), None)
            totals[name] = (-1 if pod_request.policy.node_scorer == "spread" else 1) * ledger.fullness[node.row]
            totals[name] += fit.bonus(node, allocations) if fit else 0
    return max(sorted(totals), key=totals.get, default=None), refusals


def snapshot(ledger):
    names, tables = sorted(ledger.nodes), ledger.tables.values()
    rows = ledger.rows(names)
    columns = [
        (t.listed * getattr(t, name))[:, rows].sum(axis=0)
        for t in tables
        for name in ("used_slots", "used_memory", "used_cores", "exclusive")
    ]
    cards = [
        (c.id, c.usage_by_owner, c.state)
        for name in names
        for family in ledger.nodes[name].cards.values()
        for c in family
    ]
    return np.array(columns).tolist(), cards, ledger.fullness[rows].tolist(), ledger.quotas.used, ledger.charges_on


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("subject", SUBJECTS)
def test_the_fast_path_agrees_with_the_plain_one_nothing_is_overbooked_and_everything_comes_back(subject, seed):
    backend, rng = SUBJECTS[subject], random.Random(f"{subject}{seed}")
    vendor, names = backend.vendor, [f"n{i}" for i in range(6)]
    nodes = {name: backend.node(name, rng.choice([2, 4, 8, 8])) for name in names} | {"host": node_json("host", {})}
    hard = {
        vendor.memory.name: 300_000 // (vendor.memory.unit or 1),
        vendor.cores.name: 12 if subject == "AWSNeuron" else 500,
    }
    cluster, running, refused = FakeCluster(*nodes.values(), quotas=[quota(hard)]), [], 0
    # Soft Ascend slices are in percent, whatever the number of physical cores.
    least_cores = 100 if subject.startswith("Ascend") else 0
    every_card = (card for node in cluster.ledger.nodes.values() for card in node.cards.get(vendor.device_pool, ()))
    cards = {card.id: Limit(card.slots, card.memory, max(card.cores, least_cores)) for card in every_card}
    for _ in range(120):
        if running and rng.random() < 0.25:
            cluster.end(running.pop(rng.randrange(len(running))))
        if rng.random() < 0.05:
            name = rng.choice(names)
            cluster.ledger.drop_node(name)
            cluster.ledger.put_node(as_node(nodes[name]))
        new, offered = random_pod(backend, rng), rng.sample(sorted(nodes), 5)
        try:
            offer = cluster.start_cycle(new, offered)
        except (ErrInvalidDeviceRequest, Forbidden):
            continue
        if not cluster.vendors.read_pod_request(new).requests:
            continue
        best = offer.best()
        if not vendor.is_remote:
            texts = [refusal and refusal.text for refusal in offer.refusals()]
            assert (best and best.node, texts) == try_every_node(cluster, new, offered)
        if best:
            running.append(cluster.schedule(new, offered))
            pods = msgspec.to_builtins(running)
            assert card_violations(cards, pods) == []
            assert memory_in_use(pods, "default") <= 300_000 or not vendor.memory.name
        refused += best is None
    assert running, "the history placed nothing"
    assert refused, "the history never reached a limit"

    rebuilt = FakeCluster(*nodes.values())
    for bound in running:
        rebuilt.observe(bound)
    assert snapshot(cluster.ledger) == snapshot(rebuilt.ledger)
    for bound in running:
        cluster.end(bound)
    assert snapshot(cluster.ledger) == snapshot(FakeCluster(*nodes.values()).ledger)


@pytest.mark.parametrize("subject", ["NVIDIA", "MIG", "AMD", "DCU", "Metax-SGPU", "Enflame", "AWSNeuron", "GCU"])
def test_in_a_large_cluster_refusals_are_briefer_but_name_exactly_the_nodes_that_fail(subject):
    backend, rng, names = SUBJECTS[subject], random.Random(subject), [f"n{i}" for i in range(80)]
    cluster = FakeCluster(*(backend.node(name, rng.choice([2, 4])) for name in names))
    for name in names * 2:
        cluster.schedule(pod(backend.random_limits(rng) or backend.limits(), namespace="free"), [name])
    for _ in range(40):
        cluster.ledger.quotas.put(quota({"nvidia.com/gpumem": rng.choice([20_000, 50_000, 100_000])}))
        containers = [backend.random_limits(rng) or backend.limits() for _ in range(rng.choice([1, 2, 2, 3]))]
        new = pod(*containers, namespace=rng.choice(["default", "free"]))
        offer = cluster.start_cycle(new, names)
        best, (node, texts) = offer.best(), try_every_node(cluster, new, names)
        assert (best and best.node) == node
        assert [refusal is None for refusal in offer.refusals()] == [text is None for text in texts]
