"""The nodes of a history, and the pods that come and go on them."""

from tests.faults.hard_rules import HOST, apart_from
from tests.faults.world import key_of
from tests.soak.fleet import KINDS, Share, note_of
from tests.support import checker
from tests.support.backends import BACKENDS
from tests.support.builders import sidecar, with_fields

OTHER_VENDORS = [word for word in KINDS if word != "NVIDIA"]
_TAINT = {"key": "reserved", "effect": "NoSchedule"}
_CPUS_OF_A_NODE = 4


class Workload:
    """All cards are of one vendor. Each pod has a note of what it must get, for the checker."""

    def __init__(self, world, word):
        self._world, self._rng, self.word = world, world.rng, word
        self._manifests = {}  # The UID of each pod maps to what makes another like it.

    def add_node(self, name, cards):
        world, kind = self._world, KINDS[self.word]
        changes = {}
        if world.has_hard_rules:
            room = {"cpu": str(_CPUS_OF_A_NODE), "memory": "64Gi", "pods": "110"}
            changes = {
                "metadata": {"labels": {HOST: name}},
                "spec": {"taints": [_TAINT] if self._rng.random() < 0.25 else []},
                "status": {"capacity": room, "allocatable": room},
            }
        if self.word == "NVIDIA":
            world.add_node(name, cards, locked=self._rng.random() < 0.3)
        else:
            world.server.create("nodes", BACKENDS[self.word].node(name, cards))
            world.cards |= {kind.card_id.format(node=name, index=index): kind.card for index in range(cards)}
            world.locked_nodes.update([name] if kind.locked else [])
        world.server.patch("nodes", ("", name), changes)

    def submit(self, *, large=False, **fields):
        """A `large` pod cannot share a card with another such, and kube-scheduler has no cause to refuse it."""
        rng, world = self._rng, self._world
        shares, init = [self._share(large=large)], []
        if not large and KINDS[self.word].several_containers and rng.random() < 1 / 3:
            shares.insert(0, self._share())
            init = [rng.choice([dict, sidecar])(shares[0][0])]
        container = shares[-1][0]
        chosen = {"namespace": rng.choice(["default", "default", "team"]), "priority": rng.choice([0, 0, 5])}
        if world.has_hard_rules and large:
            chosen["tolerations"] = [_TAINT]
        elif world.has_hard_rules:
            resources = {"limits": {key: str(value) for key, value in container.items()}}
            container = with_fields(container, resources=resources | {"requests": {"cpu": rng.choice("1123")}})
            chosen["tolerations"] = rng.choice([[], [_TAINT]])
            if rng.random() < 0.25:
                chosen |= {"labels": {"app": "loner"}, "affinity": apart_from({"app": "loner"})}
        notes = KINDS[self.word].annotations | note_of(self.word, [share for _, share in shares])
        fields = chosen | fields | {"init": init, "annotations": notes | fields.get("annotations", {})}
        return self._create(container, fields)

    def submit_gang(self, **fields):
        gang = {checker.GANG: f"gang{self._world.next_number()}"}
        fields |= {"namespace": "default", "labels": gang, "annotations": {checker.GANG_SIZE: "2"}}
        if self._world.has_hard_rules:
            fields["affinity"] = self._rng.choice([{}, apart_from(gang)])
        for _ in range(2):
            self.submit(**fields)

    def replace(self, pod):
        """Creates another like it, as a ReplicaSet does for an evicted pod."""
        container, fields = self._manifests[pod["metadata"]["uid"]]
        if checker.GANG not in pod["metadata"]["labels"]:
            self._create(container, {key: value for key, value in fields.items() if key != "name"})

    def end_pod(self):
        server, rng = self._world.server, self._rng
        if not (pods := server.pods):
            return
        pods += checker.holding(pods) * 2
        pod, how = rng.choice(pods), rng.choice(["delete", "recreate", "finish", "terminate"])
        if how in ("delete", "recreate") or not pod["spec"].get("nodeName"):
            server.delete("pods", key_of(pod))
            if how == "recreate":
                self.submit(name=pod["metadata"]["name"], namespace=pod["metadata"]["namespace"])
        elif how == "finish":
            server.patch("pods", key_of(pod), {"status": {"phase": "Succeeded"}})
        else:
            server.terminate(key_of(pod), self._world.long_delay())

    def delete(self, pods):
        for pod in pods:
            self._world.progress.note_deletion(pod)
            self._world.server.delete("pods", key_of(pod))

    def _create(self, container, fields):
        pod = self._world.add_pod(container, **fields)
        self._manifests[pod["metadata"]["uid"]] = container, fields
        return pod

    def _share(self, *, large=False):
        """Returns a container's limits, and the share of each card that it must get."""
        rng, most_cards = self._rng, self._world.plan.most_cards
        if self.word == "NVIDIA":
            memory = 6000 if large else rng.choice([1000, 3000, 4000, 6000, 6000, 10000])
            share = Share(1 if large else rng.choice([1, 1, 1, most_cards]), memory, rng.choice([10, 30]))
            return BACKENDS[self.word].limits(*share), share
        menu = {asked: share for asked, share in KINDS[self.word].menu.items() if share.count <= most_cards}
        largest = max(menu, key=lambda asked: (menu[asked].memory, -menu[asked].count))
        asked = largest if large else rng.choice(list(menu))
        return BACKENDS[self.word].limits(*asked), menu[asked]
