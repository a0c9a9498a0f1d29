"""kube-scheduler's queue, as far as an extender can tell: serial filters, concurrent binds, back-off after an error,
and no retry of an unschedulable pod until something that it watches changes."""

import asyncio

from hami_sdk.model.errors import HamiError
from tests.faults.world import key_of
from tests.support.virtual_time import Process, outside


class KubeScheduler(Process):
    def __init__(self, world):
        super().__init__("kube-scheduler")
        self._world, self._queue, self._parked, self._failures = world, asyncio.Queue(), {}, {}
        self._wakes, self._own_wakes = 0, {}
        self.refused = set()  # A plugin that we know nothing of refuses the pods with these UIDs on every node.
        world.server.observers.append(self._observe)
        for pod in world.server.pods:
            self._queue.put_nowait(pod)
        self.spawn(self._run()).add_done_callback(world.note_crash)

    def _observe(self, kind, old, new):
        if not self.alive:
            return
        if kind == "pods" and old is None:
            self._queue.put_nowait(new)
        elif kind == "nodes" or (kind == "pods" and old["spec"].get("nodeName") and self._has_ended(new)):
            self._wakes += 1
            for uid in list(self._parked):
                self._queue.put_nowait(self._parked.pop(uid))
        elif kind == "pods" and new and new["metadata"]["annotations"] != old["metadata"]["annotations"]:
            uid = new["metadata"]["uid"]
            self._own_wakes[uid] = self._own_wakes.get(uid, 0) + 1
            if uid in self._parked:
                self._queue.put_nowait(self._parked.pop(uid))

    @staticmethod
    def _has_ended(pod):
        return pod is None or pod["status"]["phase"] in ("Succeeded", "Failed")

    async def _run(self):
        while True:
            queued = await self._queue.get()
            pod, uid = self._world.server.objects["pods"].get(key_of(queued)), queued["metadata"]["uid"]
            if pod is None or pod["metadata"]["uid"] != uid or pod["spec"].get("nodeName"):
                continue
            if uid in self.refused:
                self._parked[uid] = pod
                continue
            wakes = self._wakes, self._own_wakes.get(uid)
            await asyncio.sleep(0.003)
            try:
                result = await self._world.filter(pod, pod["metadata"]["annotations"].get("only-on", "").split())
            except HamiError:
                result = None
            if result and result.node_names:
                self.spawn(self._bind(pod, result.node_names[0]))
            elif result is None or result.error or wakes != (self._wakes, self._own_wakes.get(uid)):
                self._back_off(pod, error=result is None or bool(result.error))
            else:
                self._parked[uid] = pod

    async def _bind(self, pod, node):
        if await self._world.bind(pod, node):
            self._back_off(pod, error=True)

    def _back_off(self, pod, *, error):
        failures = self._failures[pod["metadata"]["uid"]] = self._failures.get(pod["metadata"]["uid"], 0) + error
        outside(min(2 ** (failures - 1), 10) if error else 0, self._queue.put_nowait, pod)
