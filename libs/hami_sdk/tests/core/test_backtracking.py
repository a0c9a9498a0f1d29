"""What fits is placed, whatever the order of the containers, and HAMi's choice stands wherever it has one."""

import itertools
import random
from contextlib import suppress

import pytest

from hami_sdk.engine.fit.capacity import may_be_overbooked
from hami_sdk.engine.ledger.holdings import PARTS_OF_A_CARD, Account
from hami_sdk.model.constraints import NO_CONSTRAINTS
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from tests.support.backends import BACKENDS
from tests.support.builders import gpu, nvidia_node, pod, quota
from tests.support.fake_cluster import FakeCluster


def fits_by_brute_force(cards, containers, allowance):
    """`cards` are (memory, free memory, free cores), and `containers` (count, percent of memory, cores)."""
    for choice in itertools.product(*(itertools.combinations(range(len(cards)), count) for count, _, _ in containers)):
        memory, cores = [0] * len(cards), [0] * len(cards)
        for (_, percent, asked), chosen in zip(containers, choice, strict=True):
            for index in chosen:
                memory[index] += cards[index][0] * percent // 100
                cores[index] += asked
        has_room = all(memory[i] <= free and cores[i] <= spare for i, (_, free, spare) in enumerate(cards))
        if has_room and sum(memory) <= allowance:
            return True
    return False


def random_case(rng):
    sizes = [rng.choice([10000, 10000, 20000, 40000]) for _ in range(rng.randint(2, 4))]
    allowance = rng.choice([10**6, rng.randrange(10000, 60000, 1000)])
    limited = [quota({"nvidia.com/gpumem": allowance})] if allowance < 10**6 else []
    cluster, cards = FakeCluster(nvidia_node(cards=[{"devmem": size} for size in sizes]), quotas=limited), []
    for index, size in enumerate(sizes):
        memory, cores = rng.choice([(0, 0), (size // 10 * rng.randint(1, 5), rng.choice([10, 40]))])
        if memory:
            cluster.hold(f"n1-{index}", memory, cores, namespace="other")
        cards.append((size, size - memory, 100 - cores))
    shares = [(rng.choice([1, 1, 2]), rng.randrange(20, 90, 10), rng.choice([10, 30, 60])) for _ in range(4)]
    return cluster, cards, shares[: rng.randint(1, 4)], allowance


def test_a_pod_is_placed_exactly_if_brute_force_finds_room_and_in_any_order():
    beyond_hami = 0
    for seed in range(400):
        rng = random.Random(seed)
        cluster, cards, containers, allowance = random_case(rng)
        expected = fits_by_brute_force(cards, containers, allowance)
        for order in (containers, containers[::-1]):
            policy = {"hami.io/gpu-scheduler-policy": rng.choice(["binpack", "spread", "topology-aware"])}
            new = pod(*(gpu(count, None, cores, percent) for count, percent, cores in order), annotations=policy)
            placement, by_hami = cluster.place(new), cluster.start_cycle(new).best()
            assert (placement is not None) == expected, (seed, cards, order, allowance)
            assert by_hami is None or placement.allocations == by_hami.allocations
            beyond_hami += expected and by_hami is None
        if cluster.schedule(new).spec.node_name:
            assert not any(map(may_be_overbooked, cluster.ledger.nodes["n1"].cards["NVIDIA"]))
            assert all(limit.used <= limit.hard for limit in quota_lines(cluster))
    assert beyond_hami >= 20


def quota_lines(cluster):
    return list(cluster.ledger.quotas.limits("default", cluster.vendors.by_word["NVIDIA"]))


@pytest.mark.parametrize("kind", BACKENDS)
def test_the_order_of_containers_does_not_decide_for_any_vendor(kind):
    backend, compared = BACKENDS[kind], 0
    for seed in range(12):
        rng = random.Random(f"{kind} {seed}")
        cluster = FakeCluster(backend.node("n1", 4))
        cluster.schedule(pod(backend.limits()))
        containers = [backend.limits(), *(each for each in (backend.random_limits(rng) for _ in range(2)) if each)]
        with suppress(ErrInvalidDeviceRequest):
            outcomes = {cluster.place(pod(*order)) is None for order in itertools.permutations(containers)}
            assert len(outcomes) == 1, (seed, containers)
            compared += 1
    assert compared


def test_a_whole_card_is_found_after_two_slices_that_spread_would_put_apart():
    cluster = FakeCluster(nvidia_node(cards=2, memory=10000))
    first, second, whole = cluster.cards(gpu(1, 1000), gpu(1, 1000), gpu())
    assert first == second != whole


def test_a_quota_is_met_by_cheaper_cards():
    cards = [{"devmem": 16000}, {"devmem": 16000}, {"devmem": 80000}]
    cluster = FakeCluster(nvidia_node(cards=cards), quotas=[quota({"nvidia.com/gpumem": 45000})])
    assert sorted(cluster.cards(gpu(2, percent=50))) == [0, 1]


def test_a_container_without_cores_shares_a_card_whose_cores_the_others_take():
    assert FakeCluster(nvidia_node()).cards(gpu(1, 1000, 50), gpu(1, 1000, 50), gpu(1, 1000, 0)) == [0, 0, 0]


def test_hamis_node_wins_over_a_fuller_one_that_needs_backtracking():
    cluster = FakeCluster(nvidia_node("full", 3, 10000), nvidia_node("roomy", 3, 10000))
    cluster.hold("full-2", 10000, 100)
    assert cluster.run(gpu(1, 1000), gpu(1, 1000), gpu()).spec.node_name == "roomy"
    assert cluster.run(gpu(1, 1000), gpu(1, 1000), gpu()).spec.node_name == "full"


def test_no_node_is_searched_whose_cards_are_too_small_for_the_limit_of_the_pods_queue():
    mixed = nvidia_node("mixed", cards=[{"devmem": 10000}, {"devmem": 40000}])
    cluster = FakeCluster(mixed, *(nvidia_node(f"small{number}", 2, 10000) for number in range(30)))
    cluster.ledger.holdings.set_accounts({}, [Account("team", [("", PARTS_OF_A_CARD // 2)])])
    containers = [gpu(1, 3000, 10)] * 2  # These come to 0.6 of a small card, and 0.2 of the large one.
    full = cluster.hold("mixed-1", 40000, namespace="")

    search = cluster.start_cycle(pod(*containers)).further_search(NO_CONSTRAINTS)
    assert len(list(search.run())) < 30
    assert cluster.why(*containers, nodes=["small0"]) == "2/2 QueueLimitReached"

    cluster.end(full)
    assert cluster.run(*containers).spec.node_name == "mixed"
