"""We need no node lock, but other schedulers take one, and bind nothing more here until it is released."""

import asyncio
import logging
import time

from hami_node_agent.dialects import HAMI
from hami_node_agent.node_state import NodeState
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Pod
from hami_sdk.plugin.volcano import VolcanoGpu
from hami_sdk.wire import keys
from hami_sdk.wire.lock import NodeLock

log = logging.getLogger(__name__)
_SECONDS_FOR_A_LOCK_TO_SHOW = 5


class Locks:
    """Releases the node locks that other schedulers take."""

    def __init__(self, api: Api, state: NodeState) -> None:
        self._api, self._state = api, state
        self._owed_until: dict[str, float] = {}

    def pod_is_done(self, key: str) -> None:
        """A lock that is a bare time names nobody, so it is taken to be that pod's."""
        self._owed_until[key] = time.monotonic() + _SECONDS_FOR_A_LOCK_TO_SHOW
        self._state.announce()

    async def run(self) -> None:
        while True:
            change = self._state.next_change
            try:
                await self.release()
                await change.wait()
            except ApiError as error:
                log.log(logging.DEBUG if error.status == 409 else logging.WARNING, "releasing the lock: %s", error)
                await asyncio.sleep(0.02 if error.status == 409 else 0.5)

    async def release(self) -> None:
        for key in keys.NODE_LOCK, VolcanoGpu.lock:
            node = self._state.node.metadata
            if key in node.annotations and await self._is_spent(key, node.annotations[key]):
                await self._state.annotate_node({key: None}, resourceVersion=node.resource_version)
                self._owed_until.pop(key, None)

    async def _is_spent(self, key: str, text: str) -> bool:
        try:
            lock = NodeLock.decode(text)
        except WireError:
            return False
        if not lock.pod:
            return time.monotonic() < self._owed_until.get(key, 0)
        name = f"{lock.namespace}/{lock.pod}"
        if not any(pod.key == name and self._is_served(pod) for pod in self._state.pods().values()):
            return False
        # The lock may be that of a successor with the same name, which the watch cannot show before it is bound.
        pod = await self._api.get(path_of("pods", lock.namespace, lock.pod), Pod)
        return pod is None or self._is_served(pod)

    def _is_served(self, pod: Pod) -> bool:
        return pod.spec.node_name == self._state.name and (pod.finished or HAMI.phase(pod) in ("success", "failed"))
