"""A kubelet on simulated time, as far as a device plugin can tell. It follows Kubernetes 1.34's `pkg/kubelet`.

One loop takes snapshots of the node's pods in order, removals before additions, and stands still while it admits.
"""

import asyncio
import itertools
from collections import deque

from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.checkpoint import PodDeviceEntry, StoredReply
from hami_sdk.proto.pod_resources_pb2 import PodResources
from tests.support.virtual_time import Process, outside

GPU = "nvidia.com/gpu"


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def key_of(pod):
    return pod["metadata"]["namespace"], pod["metadata"]["name"]


def containers_of(pod):
    return pod["spec"].get("initContainers", []) + pod["spec"]["containers"]


class Kubelet:
    def __init__(self, world, node):
        """`node` has the pods that are bound to it, makes the calls to the plugin, and judges what comes of them."""
        self._world, self._rng, self._node = world, world.rng, node
        self.lists_ended_pods = world.rng.random() < 0.5  # as 1.31 and 1.33 do
        self._process, self._loop, self._snapshots = Process("kubelet"), None, deque()
        self.pods, self._rejected = {}, set()  # by UID: all that it has begun to admit
        self._devices, self.checkpoint = {}, {}  # Each maps a PodDeviceEntry to its StoredReply.
        self._ids = map(str, itertools.count())
        # Before a plugin first registers, pods are admitted with no Allocate. These are their UIDs.
        self.admits_early, self.early_pods = False, set()
        self._life, self._is_up, self._has_all_pods = 0, True, True

    def hear(self):
        if self._is_up:
            lag = self._rng.choice([0.001, 0.005, 0.02, 0.2])
            lag += self._rng.choice([2, 8]) if self._world.fault("kubelet hears late", 0.03) else 0
            self._snapshots.append((asyncio.get_running_loop().time() + lag, dict(self._node.pods)))
            if self._loop is None:
                self._loop = self._process.spawn(self._sync())
                self._loop.add_done_callback(self._world.note_crash)

    def restart(self, seconds):
        """Its call is cancelled, and all is lost but the checkpoint: statuses that it has not yet written, too."""
        if self._is_up:
            self._loop and self._loop.cancel()
            self._life, self._is_up, self._has_all_pods, self._loop = self._life + 1, False, False, None
            self.pods, self._rejected, self._snapshots, self._devices = {}, set(), deque(), dict(self.checkpoint)
            outside(seconds, self._start)

    def pod_resources(self):
        """Names without UIDs. Plain init containers are left out."""
        self._forget_inactive_pods()
        listed = []
        for uid, pod in self.pods.items():
            if self.lists_ended_pods or self._is_active(uid):
                listed.append(
                    entry := PodResources(name=pod["metadata"]["name"], namespace=pod["metadata"]["namespace"])
                )
                for each in containers_of(pod):
                    shown = each.get("restartPolicy") or each in pod["spec"]["containers"]
                    if shown and PodDeviceEntry(uid, each["name"], GPU) in self._devices:
                        entry.containers.add(name=each["name"]).devices.add(resource_name=GPU)
        return listed

    def listed_without_devices(self):
        bare = {(entry.namespace, entry.name) for entry in self.pod_resources() if not entry.containers}
        return [pod for pod in self.pods.values() if key_of(pod) in bare]

    def _start(self):
        self._is_up = True
        self.hear()

    async def _sync(self):
        clock = asyncio.get_running_loop().time
        while self._snapshots:
            due, pods = self._snapshots.popleft()
            if due > clock():
                await asyncio.sleep(due - clock())
            # Pods that came together may be admitted in any order. A broken watch skips other changes too.
            while self._snapshots and (
                pods.keys() < self._snapshots[0][1].keys() or self._world.fault("kubelet lists again", 0.05)
            ):
                _, pods = self._snapshots.popleft()
            self.pods = {uid: pods[uid] for uid in self.pods if uid in pods}
            added = [uid for uid in pods if uid not in self.pods]
            self._rng.shuffle(added)
            for uid in added:
                self.pods[uid] = pods[uid]
                if not has_ended(pods[uid]):
                    await self._admit(uid, pods[uid])
            self._has_all_pods = True
        self._loop = None

    async def _admit(self, uid, pod):
        is_new = pod["status"]["phase"] == "Pending"
        if self._may_come_early(pod) and self._world.fault("admitted before the resource was advertised", 0.05):
            self.early_pods.add(uid)
            self._cannot_start(pod)
            if self._world.fault("kubelet restarted", 1):  # Only then does such a pod get its Allocate.
                outside(1.2, self.restart, 2)
            return
        has_early_pod = not self.early_pods.isdisjoint(self._node.pods) and uid not in self.early_pods
        try:
            if is_new and self._world.fault("rejected before Allocate", 1 if has_early_pod else 0.02):
                raise HamiError("the node is under pressure")
            for container in containers_of(pod):
                await self._allocate(uid, pod, container)
            if is_new and self._world.fault("rejected after Allocate", 0.02):
                raise HamiError("OutOfcpu")
        except HamiError as error:
            self._rejected.add(uid)
            self._node.rejected(pod, str(error))
            self._report(pod, 0, "Failed")
        else:
            if not all(self._start_container(uid, pod, each) for each in containers_of(pod)):
                self._cannot_start(pod)
                return
            self._node.admitted(pod)
            pulling = self._rng.choice([0, 0, 0, 3])
            if pulling:
                self._report(pod, 0, "Pending")
            self._report(pod, pulling, "Running")

    def _may_come_early(self, pod):
        is_new = "startTime" not in pod["status"] and all(each.pod != pod["metadata"]["uid"] for each in self._devices)
        return self.admits_early and is_new and any(GPU in each["resources"]["limits"] for each in containers_of(pod))

    def _start_container(self, uid, pod, container):
        stored = self._devices.get(PodDeviceEntry(uid, container["name"], GPU))
        return stored is None or self._node.start(pod, container, stored)

    def _cannot_start(self, pod):
        """The pod stays Pending, until its owner gives up on it."""
        self._report(pod, 0, "Pending")
        outside(10, self._delete, pod)

    def _delete(self, pod):
        if pod["metadata"]["uid"] in self._node.pods:
            self._world.server.delete("pods", key_of(pod))

    async def _allocate(self, uid, pod, container):
        count, entry = int(container["resources"]["limits"].get(GPU, 0)), PodDeviceEntry(uid, container["name"], GPU)
        self._forget_inactive_pods()
        if count and entry not in self._devices:
            reply = await self._node.allocate(count)
            if self._world.fault("kubelet dies before its checkpoint", 0.02):
                self.restart(self._rng.uniform(0, 3))
                await asyncio.sleep(0)  # where it is cancelled
            ids = {"-1": list(itertools.islice(self._ids, count))}
            self._devices[entry] = StoredReply(uid, container["name"], GPU, ids, reply.SerializeToString())
            self.checkpoint = dict(self._devices)

    def _is_active(self, uid):
        return uid in self.pods and uid not in self._rejected and not has_ended(self.pods[uid])

    def _forget_inactive_pods(self):
        """In memory only, so the checkpoint shows them until the next allocation."""
        if self._has_all_pods:
            self._devices = {entry: reply for entry, reply in self._devices.items() if self._is_active(entry.pod)}

    def _report(self, pod, delay, phase):
        delay += self._rng.choice([0.01, 0.1, 1]) + 10 * self._world.fault("late status", 0.03)
        outside(delay, self._write_status, self._life, pod["metadata"], phase)

    def _write_status(self, life, meta, phase):
        if life == self._life and (pod := self._node.pods.get(meta["uid"])) and pod["status"]["phase"] == "Pending":
            status = {"phase": phase, "startTime": "2027-01-15T08:00:00Z"}
            self._world.server.patch("pods", (meta["namespace"], meta["name"]), {"status": status})
