"""A history of one node. Pods come much faster than in a storm, under few names, from a scheduler that can err."""

import asyncio

from tests.faults.node import GRANT, Node
from tests.faults.storm import Storm
from tests.faults.world import LOCK, key_of
from tests.support import checker
from tests.support.builders import gpu, nvidia_json, sidecar

_STEPS = 40


class Rush(Storm):
    def __init__(self, seed):
        super().__init__(seed)
        self.faulty = seed % 3 != 0
        self.server.observers.clear()  # the cluster's judge would rightly object to this scheduler
        self.server.create("nodes", nvidia_json("n1", 2, 10000))
        self.cards = dict.fromkeys(["n1-0", "n1-1"], checker.Limit(10, 10000, 100))
        self.node = Node(self, "n1")
        self.node.kubelet.admits_early = True

    async def play(self):
        """The violations."""
        rng = self.rng
        for _ in range(_STEPS):
            await asyncio.sleep(rng.choice([0.002, 0.002, 0.005, 0.01, 0.05, 0.5, 3]))
            rng.choice([self._bind] * 4 + [self._end] * 2)(f"p{rng.randrange(8)}")
            if self.faulty and rng.random() < 0.05 * self.intensity:
                self.node.upset()
        self.faulty = False
        await asyncio.sleep(400)
        holder = self.server.pod(self._lock().rpartition(",")[2])
        return (
            self.violations
            + self.node.waiting()
            + ([f"the lock is still {self._lock()}"] if holder and checker.peaks(holder) else [])
        )

    def replace(self, actor):
        actor.kill()

    def _lock(self):
        return self.server.node("n1")["metadata"]["annotations"].get(LOCK, "")

    def _bind(self, name):
        rng = self.rng
        shares = [gpu(rng.choice([1, 1, 1, 2]), rng.randrange(500, 4000), 5) for _ in range(2)]
        init, main = rng.choice(
            [([], shares[:1])] * 4
            + [
                ([], shares),
                (shares[:1], shares[1:]),
                ([sidecar(shares[0])], shares[1:]),
                (shares[:1], [{}]),
                ([], [{}]),
            ]
        )
        self.replace_pod(name, main, init)

    def replace_pod(self, name, main, init=()):
        """Binds a pod with those containers, in place of any that has the name."""
        self.server.delete("pods", ("default", name))
        pod = self.add_pod(*main, init=init, name=name)
        slots = "".join(self._slot(limits) for limits in [*init, *main])
        grant = {GRANT: slots, "hami.io/vgpu-devices-to-allocate": slots}
        grant |= {"hami.io/vgpu-node": "n1", "hami.io/bind-phase": "allocating"}
        if "," not in slots or self.fault("bound with no grant", 0.02):
            grant = {}
        binding = {"metadata": {"annotations": grant}, "spec": {"nodeName": "n1"}}
        bound = {**pod, "metadata": pod["metadata"] | binding["metadata"], "spec": pod["spec"] | binding["spec"]}
        if checker.card_violations(self.cards, [*self.server.pods, bound]) and not self.fault("overbooked", 0.3):
            self.server.delete("pods", key_of(pod))
            return
        if grant and self.rng.random() < 0.2:  # as HAMi's scheduler does
            lock = f"2027-01-15T08:00:00Z,default,{name}"
            self.server.patch("nodes", ("", "n1"), {"metadata": {"annotations": {LOCK: lock}}})
        self.server.patch("pods", key_of(pod), binding)

    def _slot(self, limits):
        cards = self.rng.sample(sorted(self.cards), limits.get("nvidia.com/gpu", 0))
        return "".join(f"{card},NVIDIA,{limits['nvidia.com/gpumem']},5:" for card in cards) + ";"

    def _end(self, name):
        pod = self.server.pod(name)
        if pod and pod["status"]["phase"] == "Running" and self.rng.random() < 0.5:
            self.server.patch("pods", key_of(pod), {"status": {"phase": "Succeeded"}})
        else:
            self.server.delete("pods", ("default", name))
