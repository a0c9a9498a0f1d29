"""Judges whether pods get on, and at what cost, once the faults that pass have passed. It reads JSON alone."""

import math
from collections import Counter, defaultdict

from hami_scheduler_filter.control.clock import loop_time
from tests.faults.hard_rules import allows, neighbours_of, priority_of
from tests.soak.fleet import asked_by, gang_of
from tests.support import checker

# A waiting pod may get this many writes at first, and one more in each such period, until its next filter call.
_FIRST_WRITES, _SECONDS_FOR_A_WRITE = 6, 15


class Progress:
    def __init__(self, world):
        self._world, self._is_counting = world, False
        self._writes = defaultdict(list)  # Each pod's name maps to the times of the writes since its last filter call.
        self._attempts = defaultdict(set)  # Each gang member's name maps to the times when kube-scheduler evicted.
        self._evictions, self._allowed_evictions, self._pods_on_node = 0, 0, Counter()

    def start_counting(self):
        """Until now, faults could undo any plan."""
        self._is_counting = True

    def note_filter_call(self, pod):
        self._writes.pop(pod["metadata"]["name"], None)

    def note_write(self, name):
        if self._is_counting:
            times = self._writes[name]
            times.append(loop_time())
            if len(times) > _FIRST_WRITES + (seconds := times[-1] - times[0]) / _SECONDS_FOR_A_WRITE:
                self._world.violations.append(f"{name} was written {len(times)} times in {seconds:.0f} s as it waited")

    def note_eviction(self, victim, preemptor):
        """The preemptor is known if kube-scheduler evicts. A plan may count on a dead node, as nothing shows that."""
        world, node = self._world, victim["spec"].get("nodeName")
        if not (self._is_counting and node) or node in world.server.dead_nodes:
            return
        if preemptor and gang_of(preemptor) and world.scene.preemption != "evict":
            self._note_attempt(preemptor["metadata"]["name"])
            return
        self._evictions += 1
        on_node = sum(pod["spec"]["nodeName"] == node for pod in checker.holding(world.server.pods))
        # The victim was one of them when it was chosen, though it may have finished since.
        self._pods_on_node[node] = max(self._pods_on_node[node], on_node, 1)

    def _note_attempt(self, member):
        """Unless we may evict, nothing holds the room of a whole gang. Its members can only be made to back off."""
        times = self._attempts[member]
        times.add(loop_time())
        if len(times) > 2 + math.log2(1 + (seconds := max(times) - min(times)) / 10):
            self._world.violations.append(f"{member} had evictions {len(times)} times in {seconds:.0f} s")

    def note_start(self, pod):
        """A pod that outranks others is worth the pods of its node, and the gangs of two that those belong to."""
        if self._is_counting and priority_of(pod):
            self._allowed_evictions += 2 * max(self._pods_on_node.values(), default=0)

    def note_deletion(self, pod):
        """Evictions are not in vain just because their preemptor was deleted before it could start."""
        if not pod["spec"].get("nodeName"):
            self.note_start(pod)

    def evictions_in_vain(self):
        if self._evictions <= self._allowed_evictions:
            return []
        return [f"{self._evictions} evictions, where the pods that started are worth {self._allowed_evictions}"]

    def waiting_though_they_fit(self, is_excused):
        groups = defaultdict(list)
        for pod in self._world.server.pods:
            if not pod["spec"].get("nodeName"):
                groups[pod["metadata"]["namespace"], gang_of(pod) or pod["metadata"]["name"]].append(pod)
        found = []
        for (_, name), members in groups.items():
            size = int(members[0]["metadata"]["annotations"].get(checker.GANG_SIZE, 1))
            if len(members) < size or any(map(is_excused, members)) or not self._is_within_quota(members):
                continue
            if self._fits(members):
                found.append(f"{name} fits but waits")
            elif size == 1 and self._could_preempt(members[0]):
                found.append(f"{name} could preempt but waits")
        return found

    def _is_within_quota(self, members):
        world, namespace = self._world, members[0]["metadata"]["namespace"]
        asked = sum(share.count * share.memory for pod in members for share in asked_by(pod)[1])
        limit = world.memory_quotas.get(namespace, float("inf"))
        return asked + checker.memory_in_use(world.server.pods, namespace) <= limit

    def _fits(self, members):
        """They fit in whatever order they are tried: all on one node, or each on as many nodes as there are members."""
        server = self._world.server
        nodes = [name for _, name in server.objects["nodes"]]
        if any(self._allows(node, members) and self._has_room(node, members, server.pods) for node in nodes):
            return True
        roomy = [n for n in nodes if all(self._allows(n, [p]) and self._has_room(n, [p], server.pods) for p in members)]
        return len(roomy) >= len(members)

    def _could_preempt(self, pod):
        """It lacks only cards, on a node where single pods of lower priority hold them, and would end."""
        world = self._world
        if world.scene.preemption != "evict" or pod["status"].get("nominatedNodeName"):
            return False
        staying = [other for other in world.server.pods if priority_of(other) >= priority_of(pod) or gang_of(other)]
        nodes = [name for _, name in world.server.objects["nodes"] if name not in world.server.dead_nodes]
        return any(self._allows(node, [pod]) and self._has_room(node, [pod], staying) for node in nodes)

    def _allows(self, node, members):
        server = self._world.server
        return all(
            allows(server.node(node), pod, neighbours_of(pod, node, server.pods) + members[:position])
            for position, pod in enumerate(members)
        )

    def _has_room(self, node, members, pods):
        shares = [share for pod in members for share in asked_by(pod)[1]]
        cards = {card: limit for card, limit in self._world.cards.items() if card.startswith(f"{node}-")}
        return checker.have_room(cards, pods, shares)
