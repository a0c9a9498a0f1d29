"""The cheapest moves on a small random cluster, by brute force. That search shares no code with the planner."""

import itertools
import random
from typing import NamedTuple

from tests.support.moves import Movers
from tests.support.scheduling import CARD_MEMORY, NodeCase


class Tenant(NamedTuple):
    name: str
    card: str
    memory: int
    cpu: int
    is_movable: bool


def _fits(wishes, memory, cpu):
    """Whether each wish, which is a number of cards, their memory and a CPU request, finds a node."""
    if not wishes:
        return True
    (count, size, cores), *rest = wishes
    for node in (node for node, free in cpu.items() if free[0] >= cores):
        roomy = [card for card in memory if card.startswith(node) and memory[card][0] >= size]
        for cards in itertools.combinations(roomy, count):
            # The first of a card's amounts is what the next wish may take, and the second is what later ones may.
            after = {card: [free - size * (card in cards) for free in memory[card]] for card in memory}
            left = {name: [free - cores * (name == node) for free in cpu[name]] for name in cpu}
            if _fits(rest, *({key: free[1:] for key, free in each.items()} for each in (after, left))):
                return True
    return False


def cheapest_by_brute_force(nodes, tenants, waiting):
    """Returns the least memory and then the fewest pods. The waiting pods see them gone, and their replacements not."""
    movable, costs = [tenant for tenant in tenants if tenant.is_movable], []
    for chosen in itertools.chain.from_iterable(itertools.combinations(movable, n) for n in range(len(movable) + 1)):
        cost = sum(tenant.memory for tenant in chosen), len(chosen)
        if costs and cost >= min(costs):
            continue
        staying = [tenant for tenant in tenants if tenant not in chosen]
        views = [staying] * len(waiting) + [tenants] * len(chosen)
        memory = {
            f"{node}-{index}": [
                CARD_MEMORY - sum(t.memory for t in view if t.card == f"{node}-{index}") for view in views
            ]
            for node, case in nodes.items()
            for index in range(case.cards)
        }
        cpu = {
            node: [case.cpu - sum(t.cpu for t in staying if t.card.startswith(node))] * len(views)
            for node, case in nodes.items()
        }
        if _fits([*waiting, *((1, tenant.memory, tenant.cpu) for tenant in chosen)], memory, cpu):
            costs.append(cost)
    return min(costs, default=None)


def random_cluster(rng):
    nodes = {name: NodeCase(rng.randint(1, 3), cpu=rng.choice([5, 64])) for name in "abc"[: rng.randint(2, 3)]}
    cards = [f"{node}-{index}" for node, case in nodes.items() for index in range(case.cards)]
    cluster, tenants = Movers(nodes), []
    for number, card in enumerate([*cards, *rng.choices(cards, k=rng.randint(0, 4))]):
        tenant = Tenant(f"p{number}", card, rng.randrange(1000, 7000, 500), rng.choice([0, 1]), rng.random() < 0.85)
        if sum(other.memory for other in tenants if other.card == card) + tenant.memory <= CARD_MEMORY:
            tenants.append(tenant)
            cluster.run(
                tenant.name, card, tenant.memory, cpu=tenant.cpu, kind="ReplicaSet" if tenant.is_movable else None
            )
    return nodes, tenants, cluster


def compare_with_brute_force(seed, members):
    """Returns the cost of our plan and the least there is. A cost is None if there is no plan, or none is needed."""
    rng = random.Random(seed)
    nodes, tenants, cluster = random_cluster(rng)
    cards, memory, cpu = rng.choice([1, 1, 2]), rng.choice([7000, 9000, CARD_MEMORY, CARD_MEMORY]), rng.choice([0, 2])
    best = cheapest_by_brute_force(nodes, tenants, [(cards, memory, cpu)] * members)
    plan = cluster.plan_for(memory, cards=cards, cpu=cpu, members=members)
    sizes = {tenant.name: tenant.memory for tenant in tenants}
    cost = plan and (sum(sizes[move.pod.uid] for move in plan.moves), len(plan.moves))
    assert set(cluster.ledger.charges) == set(sizes)
    return cost, None if best == (0, 0) else best
