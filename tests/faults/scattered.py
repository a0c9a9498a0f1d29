"""A cluster whose replicas are scattered over its cards, for the tests of moves."""

from tests.faults.hard_rules import HOST
from tests.faults.kube_scheduler import KubeScheduler
from tests.faults.replica_sets import ReplicaSets
from tests.faults.world import World
from tests.support.builders import gpu, with_fields

MOVABLE = {"hami.io/movable": "true"}


class Scattered(World):
    """Cards of 40,000 MiB, and a filter that moves pods at once."""

    def __init__(self, nodes, replicas=1, **flags):
        super().__init__(**{"defrag": "move", "defrag_after": 0, "leader_elect": replicas > 1} | flags)
        for name, cards in nodes.items():
            self.add_node(name, cards, 40_000)
            self.server.patch("nodes", ("", name), {"metadata": {"labels": {HOST: name}}})
        self.workloads = ReplicaSets(self)
        for _ in range(replicas):
            self.start_filter()
        self.start_binder()
        self.kube_scheduler = KubeScheduler(self)

    def deploy(self, name, cards, memory=10_000, cpu=0, **fields):
        """`cards` has the id of each replica's card."""
        container = gpu(1, memory)
        if cpu:
            limits = {key: str(amount) for key, amount in container.items()}
            container = with_fields({}, resources={"limits": limits, "requests": {"cpu": str(cpu)}})
        grants = [(card.rpartition("-")[0], f"{card},NVIDIA,{memory},0:;") for card in cards]
        self.workloads.add(name, container, grants, **fields)

    def add_large_pod(self, cards=2, **fields):
        return self.add_pod(gpu(cards, 40_000), **fields)

    def events(self, reason):
        return [each["message"] for each in self.server.objects["events"].values() if each["reason"] == reason]

    def cordon(self, node, card_ids):
        self.server.patch("nodes", ("", node), {"metadata": {"annotations": {"hami.io/device-cordon": card_ids}}})

    async def ask(self, call):
        """Runs a call of the leader's vacater."""
        return await self.leader.spawn(call(self.leader.replica.vacater))


def four_replicas(min_available=None, **flags):
    world = Scattered({"n1": 4}, **flags)
    world.deploy("web", ["n1-0", "n1-1", "n1-2", "n1-3"], min_available=min_available)
    return world
