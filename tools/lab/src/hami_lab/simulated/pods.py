"""What a kubelet does with the pods bound to its node, short of running them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from hami_lab.manifests import Json
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Ref, Watch
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Container, Pod
from hami_sdk.wire.lock import rfc3339

DURATION = "hami.io/simulate-duration"  # A pod with this annotation succeeds after that many seconds.


class AdmissionError(HamiError):
    """The pod cannot have its devices. As on a real node, that is final."""


def is_sidecar(container: Container) -> bool:
    return container.restart_policy == "Always"


async def keep_trying(api: Api, method: str, path: str, body: Any) -> None:
    """Rides out an API server that is away. A write to an object that is gone or replaced is dropped."""
    while True:
        try:
            await api.call(method, path, body)
            return
        except ApiError as error:
            if error.status in (404, 409) or "metadata.uid" in str(error):
                return
            if 400 <= error.status < 500 and error.status not in (403, 429):  # 403 while RBAC is still loading
                raise
        await asyncio.sleep(0.2)


class PodRunner:
    """Admits pods one at a time, in the order of their binds, then reports them Running or Failed.

    One runner can serve many nodes, since each watch takes one of the client's connections.
    """

    def __init__(
        self,
        api: Api,
        nodes: Collection[str],
        admit: Callable[[Pod], Awaitable[None]],
        prepare_claims: Callable[[Pod], Awaitable[None]] | None = None,
    ) -> None:
        self._api, self._nodes, self._admit, self._prepare_claims = api, nodes, admit, prepare_claims
        self.active: dict[str, Pod] = {}  # by UID: the admitted pods, and the one being admitted
        self._waiting: dict[str, Pod] = {}
        self._rejected: set[str] = set()
        self._arrived = asyncio.Event()
        self._writes: asyncio.Queue[tuple[str, str, Json]] = asyncio.Queue()

    async def run(self) -> None:
        """Runs until cancelled. A later run is a restart: admitted pods stay, and new ones go by creation time."""
        on_node = f"spec.nodeName={next(iter(self._nodes))}" if len(self._nodes) == 1 else "spec.nodeName!="
        watch = Watch(self._api, path_of("pods"), Pod, self._see, self._forget, fieldSelector=on_node)
        before, self.active, self._waiting, self._rejected = self.active, {}, {}, set()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(watch.run())
            tasks.create_task(self._send_writes())
            await watch.synced.wait()
            by_age = sorted(self._waiting.items(), key=lambda item: item[1].metadata.creation_timestamp or "")
            self._waiting = dict(by_age)
            self.active = {uid: pod for uid, pod in before.items() if uid in self._waiting}
            while True:
                while self._waiting:
                    await self._start(self._waiting.pop(next(iter(self._waiting))), tasks)
                self._arrived.clear()
                await self._arrived.wait()

    def _see(self, pod: Pod) -> None:
        meta = pod.metadata
        if pod.spec.node_name not in self._nodes:
            return
        if meta.deletion_timestamp:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta.uid}}
            self._writes.put_nowait(("DELETE", path_of("pods", meta.namespace, meta.name), options))
        if meta.deletion_timestamp or pod.finished:
            self._forget(Ref(meta.namespace, meta.name, meta.uid))
        elif meta.uid not in self.active and meta.uid not in self._rejected:
            self._waiting[meta.uid] = pod
            self._arrived.set()

    def _forget(self, pod: Ref) -> None:
        self._waiting.pop(pod.uid, None)
        self.active.pop(pod.uid, None)

    async def _start(self, pod: Pod, tasks: asyncio.TaskGroup) -> None:
        meta = pod.metadata
        self.active[meta.uid] = pod
        if pod.status.phase == "Running":  # since before a restart
            return
        try:
            await self._admit(pod)
        except AdmissionError as error:
            self.active.pop(meta.uid, None)
            self._rejected.add(meta.uid)
            message = f"Pod was rejected: Allocate failed due to {error}, which is unexpected"
            status = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
            self._report(pod, {**status, "startTime": rfc3339(time.time())})
            return
        if pod.spec.resource_claims and self._prepare_claims:
            tasks.create_task(self._run_once_prepared(pod, self._prepare_claims))
        else:
            self._run(pod)

    async def _run_once_prepared(self, pod: Pod, prepare_claims: Callable[[Pod], Awaitable[None]]) -> None:
        """A pod whose claims cannot be prepared stays Pending, and holds up no other."""
        while pod.metadata.uid in self.active:
            try:
                await prepare_claims(pod)
            except HamiError as error:
                self._report(pod, {"message": f"FailedPrepareDynamicResources: {error}"})
                await asyncio.sleep(1)
            else:
                self._run(pod)
                return

    def _run(self, pod: Pod) -> None:
        if (seconds := pod.metadata.annotations.get(DURATION, "")).replace(".", "", 1).isdecimal():
            asyncio.get_running_loop().call_later(float(seconds), self._report, pod, _succeeded(pod))
        # Queued, as a real kubelet's is: the next pod is admitted while this one is still Pending.
        self._report(pod, {**_running(pod), "startTime": rfc3339(time.time())})

    def _report(self, pod: Pod, status: Json) -> None:
        meta = pod.metadata
        body = {"metadata": {"uid": meta.uid}, "status": status}
        self._writes.put_nowait(("PATCH", f"{path_of('pods', meta.namespace, meta.name)}/status", body))

    async def _send_writes(self) -> None:
        while True:
            await keep_trying(self._api, *await self._writes.get())


def _container_status(container: Container, *, runs: bool) -> Json:
    exited = {"exitCode": 0, "reason": "Completed"}
    state: Json = {"running": {}} if runs else {"terminated": exited}
    return {"name": container.name, "state": state, "ready": True, "started": runs}


def _running(pod: Pod) -> Json:
    return {
        "phase": "Running",
        "conditions": [{"type": kind, "status": "True"} for kind in ("PodScheduled", "Initialized", "Ready")],
        "initContainerStatuses": [_container_status(each, runs=is_sidecar(each)) for each in pod.spec.init_containers],
        "containerStatuses": [_container_status(each, runs=True) for each in pod.spec.containers],
    }


def _succeeded(pod: Pod) -> Json:
    return {
        "phase": "Succeeded",
        "conditions": [{"type": "PodScheduled", "status": "True"}, {"type": "Ready", "status": "False"}],
        "containerStatuses": [_container_status(each, runs=False) | {"ready": False} for each in pod.spec.containers],
    }
