"""The runtime makes a vNPU each time a container with a template starts. Those it leaves behind fill the NPU."""

import logging
import time
from collections.abc import Iterable

from hami_device_plugin_ascend.dcmi import Dcmi, Npu
from hami_sdk.model.errors import HamiError

log = logging.getLogger(__name__)


class Sweeper:
    def __init__(self, dcmi: Dcmi, interval: float) -> None:
        self._dcmi, self._interval = dcmi, interval
        self._next = 0.0
        self._idle: dict[str, list[int]] = {}  # at the last sweep, by NPU

    def sweep(self, npus: Iterable[Npu]) -> None:
        """A vNPU also looks idle while its container is starting, so it must be found idle twice."""
        if time.monotonic() < self._next:
            return
        before, self._idle, self._next = self._idle, {}, time.monotonic() + self._interval
        for npu in npus:
            try:
                idle = self._dcmi.idle_vnpus(npu)
            except HamiError as error:  # not every chip and mode has them
                log.debug("listing the vNPUs of %s: %s", npu.id, error)
                continue
            self._idle[npu.id] = [number for number in idle if number not in before.get(npu.id, ())]
            for number in set(idle).difference(self._idle[npu.id]):
                try:
                    self._dcmi.destroy_vnpu(npu, number)
                    log.info("destroyed idle vNPU %d of %s", number, npu.id)
                except HamiError as error:
                    log.warning("destroying idle vNPU %d of %s: %s", number, npu.id, error)
