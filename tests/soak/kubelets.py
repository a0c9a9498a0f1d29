"""The nodes' part. Where a node is only an object, it is played; where our plugin runs, its replies are judged."""

import asyncio
from contextlib import suppress

from hami_sdk.kube.api import ApiError, path_of
from tests.soak.fleet import LOCK, has_claim, holds_lock, key_of
from tests.soak.record import is_binding, node_of
from tests.soak.tenants import delete, write_phase

_SECONDS_TO_TERMINATE = 0.3


class Kubelets:
    def __init__(self, api, record, judge, real_nodes, tasks):
        self._api, self._record, self._judge, self._real_nodes, self._tasks = api, record, judge, real_nodes, tasks
        record.observers.append(self._see)

    def _see(self, kind, old, new):
        if kind != "pods" or not node_of(new):
            return
        if real := self._real_nodes.get(node_of(new)):
            if new["status"]["phase"] == "Running" != old["status"]["phase"]:
                self._judge_replies(real.host, new)
        elif is_binding(old, new):
            self._tasks.create_task(self._start(new))
        elif new["metadata"].get("deletionGracePeriodSeconds") and "deletionTimestamp" not in old["metadata"]:
            self._tasks.create_task(self._terminate(new))

    async def _start(self, pod):
        while self._exists(pod) and holds_lock(pod, node := self._record.node(node_of(pod))):
            with suppress(ApiError):
                version = node["metadata"]["resourceVersion"]
                await self._api.annotate(path_of("nodes", name=node_of(pod)), {LOCK: None}, resourceVersion=version)
                break
            await asyncio.sleep(0.1)
        await write_phase(self._api, pod, "Running")

    def _exists(self, pod):
        return (current := self._record.pods.get(key_of(pod))) and current["metadata"]["uid"] == pod["metadata"]["uid"]

    async def _terminate(self, pod):
        await asyncio.sleep(_SECONDS_TO_TERMINATE)
        await delete(self._api, pod, gracePeriodSeconds=0)

    def _judge_replies(self, kubelet, pod):
        containers = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
        for container, shares in zip(containers, self._judge.granted_to(pod), strict=True):
            by_claim = has_claim(pod) and kubelet.claims.environment(pod["metadata"]["uid"], container)
            if not (by_claim or kubelet.replies(pod, container["name"])):
                continue  # the pod has ended since
            cards, memories, cores = zip(*shares, strict=True)
            granted = {"NVIDIA_VISIBLE_DEVICES": ",".join(cards), "CUDA_DEVICE_SM_LIMIT": str(cores[0])}
            granted |= {f"CUDA_DEVICE_MEMORY_LIMIT_{i}": f"{memory}m" for i, memory in enumerate(memories)}
            self._judge.counts["prepared claims judged" if by_claim else "Allocate replies judged"] += 1
            if not granted.items() <= (served := kubelet.environment(pod, container["name"])).items():
                self._judge.violations.append(f"{key_of(pod)} was granted {granted}, and served {served}")
