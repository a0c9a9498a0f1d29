"""The runtime makes a vNPU each time a container with a template starts. Those it leaves behind fill the NPU."""

import logging
import time
from collections.abc import Iterable

from hami_device_plugin_ascend.dcmi import Dcmi, Npu
from hami_sdk.model.errors import HamiError

log = logging.getLogger(__name__)


class IdleVnpuRemover:
    """Destroys the vNPUs that no container uses."""

    def __init__(self, dcmi: Dcmi, interval: float) -> None:
        self._dcmi, self._interval = dcmi, interval
        self._next_check = 0.0
        self._idle: dict[str, list[int]] = {}  # The last check found these idle. The key is the NPU's id.

    def remove_if_due(self, npus: Iterable[Npu]) -> None:
        """A vNPU also looks idle while its container is starting, so it must be found idle twice."""
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + self._interval
        idle_before, self._idle = self._idle, {}
        for npu in npus:
            try:
                idle = self._dcmi.idle_vnpus(npu)
            except HamiError as error:  # Not every chip and mode has vNPUs.
                log.debug("listing the vNPUs of %s: %s", npu.id, error)
                continue
            idle_twice = set(idle).intersection(idle_before.get(npu.id, ()))
            self._idle[npu.id] = [number for number in idle if number not in idle_twice]
            for number in idle_twice:
                try:
                    self._dcmi.destroy_vnpu(npu, number)
                    log.info("destroyed idle vNPU %d of %s", number, npu.id)
                except HamiError as error:
                    log.warning("destroying idle vNPU %d of %s: %s", number, npu.id, error)
