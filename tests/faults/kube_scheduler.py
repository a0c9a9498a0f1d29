"""kube-scheduler, as far as an extender can tell: its own filters first, serial filter calls, concurrent binds,
back-off after an error, no retry of an unschedulable pod until something that it watches changes, and preemption."""

import asyncio

from hami_sdk.model.errors import HamiError
from tests.faults.hard_rules import allows, neighbours_of, priority_of
from tests.faults.world import key_of
from tests.support.virtual_time import Process, outside

_LACKS_CPU = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "1 Insufficient cpu."}]


def _uid(pod):
    return pod["metadata"]["uid"]


class KubeScheduler(Process):
    def __init__(self, world):
        super().__init__("kube-scheduler")
        self._world, self._queue, self._parked, self._failures = world, asyncio.Queue(), {}, {}
        self._wakes, self._own_wakes = 0, {}
        self._assumed = {}  # The UID of each pod that is being bound maps to its node.
        self.refused = set()  # A plugin that we know nothing of refuses the pods with these UIDs on every node.
        world.server.observers.append(self._observe)
        for pod in world.server.pods:
            self._queue.put_nowait(pod)
        self.spawn(self._run()).add_done_callback(world.note_crash)

    def requeue_all(self):
        self._wakes += 1
        for uid in list(self._parked):
            self._queue.put_nowait(self._parked.pop(uid))

    def _observe(self, kind, old, new):
        if not self.alive:
            return
        if kind == "pods" and old is None:
            self._queue.put_nowait(new)
        elif kind == "nodes" or (kind == "pods" and self._makes_room(old, new)):
            self.requeue_all()
        elif kind == "pods" and new and new["metadata"]["annotations"] != old["metadata"]["annotations"]:
            uid = _uid(new)
            self._own_wakes[uid] = self._own_wakes.get(uid, 0) + 1
            if uid in self._parked:
                self._queue.put_nowait(self._parked.pop(uid))

    @staticmethod
    def _makes_room(old, new):
        has_ended = new is None or new["status"]["phase"] in ("Succeeded", "Failed")
        if old["spec"].get("nodeName"):
            return has_ended
        nominated = old["status"].get("nominatedNodeName")
        if not nominated or has_ended:
            return bool(nominated)
        return nominated != new["spec"].get("nodeName", new["status"].get("nominatedNodeName"))

    async def _run(self):
        while True:
            queued = await self._queue.get()
            pod, uid = self._world.server.objects["pods"].get(key_of(queued)), _uid(queued)
            if pod is None or _uid(pod) != uid or pod["spec"].get("nodeName"):
                continue
            wakes = self._wakes, self._own_wakes.get(uid)
            await asyncio.sleep(0.003)
            try:
                node = await self._schedule(pod)
            except HamiError:
                self._back_off(pod)
                continue
            if node:
                self._assumed[uid] = node
                self.spawn(self._bind(pod, node))
            elif wakes != (self._wakes, self._own_wakes.get(uid)):
                outside(0, self._queue.put_nowait, pod)
            else:
                self._parked[uid] = pod

    async def _schedule(self, pod):
        """Returns a node, or None if the pod is unschedulable. Raises HamiError."""
        if _uid(pod) in self.refused:
            return None
        neighbours = self._neighbours_by_node(pod)
        feasible = [name for name in neighbours if allows(self._world.server.node(name), pod, neighbours[name])]
        nominated = [name for name in feasible if name == pod["status"].get("nominatedNodeName")]
        for offered in filter(None, [nominated, feasible]):
            result = await self._world.filter(pod, offered)
            if result.error:
                raise HamiError(result.error)
            if result.node_names:
                return result.node_names[0]
        if not feasible and self._world.reports_lack_of_cpu and pod["status"].get("conditions") != _LACKS_CPU:
            self._world.server.patch("pods", key_of(pod), {"status": {"conditions": _LACKS_CPU}})
        await self._preempt(pod, {name: pods for name, pods in neighbours.items() if name not in feasible})
        return None

    def _neighbours_by_node(self, pod):
        server, only_on = self._world.server, pod["metadata"]["annotations"].get("only-on", "").split()
        pods = [
            {**each, "spec": {"nodeName": self._assumed[_uid(each)], **each["spec"]}}
            if _uid(each) in self._assumed
            else each
            for each in server.pods
        ]
        return {
            name: neighbours_of(pod, name, pods) for name in only_on or sorted(n for _, n in server.objects["nodes"])
        }

    async def _preempt(self, pod, neighbours):
        """Evicts for its own rules, on a node where the extender agrees."""
        server, nominated = self._world.server, pod["status"].get("nominatedNodeName")
        for other in self._neighbours_by_node(pod).get(nominated, ()):
            if other["metadata"].get("deletionTimestamp") and priority_of(other) < priority_of(pod):
                return  # Its victims are still ending.
        proposal = {name: victims for name in neighbours if (victims := self._victims(pod, name, neighbours[name]))}
        agreed = await self._world.scheduler.post_preempt(pod, proposal) if proposal else {}
        node = min(agreed, key=lambda name: len(agreed[name]), default=None)
        for victim in server.pods:
            if _uid(victim) in agreed.get(node, ()):
                self._world.preempt(victim, pod)
        if (current := server.objects["pods"].get(key_of(pod))) and _uid(current) == _uid(pod):
            server.patch("pods", key_of(pod), {"status": {"nominatedNodeName": node}})

    def _victims(self, pod, name, neighbours):
        """Removes all that rank lower, and then takes back as many as it can."""
        node, victims = self._world.server.node(name), []
        staying = [other for other in neighbours if priority_of(other) >= priority_of(pod)]
        if not allows(node, pod, staying):
            return []
        for other in neighbours:
            if priority_of(other) < priority_of(pod):
                (staying if allows(node, pod, [*staying, other]) else victims).append(other)
        return [_uid(victim) for victim in victims]

    async def _bind(self, pod, node):
        error = await self._world.bind(pod, node)
        del self._assumed[_uid(pod)]
        if error:
            self._back_off(pod)
            if self._world.has_hard_rules:  # The CPU that it was assumed to take is free again.
                self.requeue_all()

    def _back_off(self, pod):
        failures = self._failures[_uid(pod)] = self._failures.get(_uid(pod), 0) + 1
        outside(min(2 ** (failures - 1), 10), self._queue.put_nowait, pod)
