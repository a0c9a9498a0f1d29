"""A critical XID makes a card or MIG instance unhealthy, until it has been quiet for a while and needs no reset."""

import time
from collections.abc import Callable, Sequence

import pynvml

from hami_device_plugin_nvidia.nvml.calls import Handle, optional
from hami_sdk.model.errors import ConfigError

_APPLICATION_FAULTS = frozenset([13, 31, 43, 45, 68, 109])
_MAX_EVENTS = 1000  # One scan reads no more, since a card can raise them faster than they are read.
_WHOLE_CARD = 0xFFFFFFFF  # An event has this GPU instance id if it concerns no single MIG instance.


class XidPolicy:
    """Which XIDs count, and for how long."""

    def __init__(self, ignored: Sequence[str], fatal: Sequence[str], recovery_seconds: float) -> None:
        self._ignored, self._fatal = _xids(ignored), _xids(fatal)
        self.recovery_seconds = recovery_seconds

    @property
    def watches(self) -> bool:
        return self._ignored is not None or self._fatal is None or bool(self._fatal)

    def is_fatal(self, xid: int) -> bool:
        if self._fatal is None or xid in self._fatal:
            return True
        return self._ignored is not None and xid not in self._ignored and xid not in _APPLICATION_FAULTS


def _xids(words: Sequence[str]) -> frozenset[int] | None:
    """None stands for all."""
    if any(word.lower() in ("all", "xids") for word in words):
        return None
    if wrong := [word for word in words if not (word.isascii() and word.isdigit())]:
        raise ConfigError(f"{wrong[0]!r} is not an XID: list numbers, or `all`")
    return frozenset(map(int, words))


class Health:
    """Subscribes to the cards' XIDs, and remembers those that count."""

    def __init__(self, policy: XidPolicy, now: Callable[[], float] = time.monotonic) -> None:
        self._policy, self._now = policy, now
        self._events: Handle = None
        self._watched: dict[str, Handle] = {}
        self._xids: dict[tuple[str, int], tuple[str, float]] = {}  # the cause and time, by UUID and GPU instance

    def close(self) -> None:
        events, self._events, self._watched = self._events, None, {}
        if events is not None:
            pynvml.nvmlEventSetFree(events)

    def collect(self) -> None:
        """Reads the events since the last scan."""
        for _ in range(_MAX_EVENTS if self._watched else 0):
            try:
                event = pynvml.nvmlEventSetWait(self._events, 0)
            except pynvml.NVMLError as error:
                if error.value != pynvml.NVML_ERROR_TIMEOUT:
                    self._start_again()
                return
            if event.eventType == pynvml.nvmlEventTypeXidCriticalError and self._policy.is_fatal(event.eventData):
                # Handles are compared, since a card that has fallen off the bus cannot be asked who it is.
                own = [card for card, handle in self._watched.items() if bytes(handle) == bytes(event.device)]
                instance = event.gpuInstanceId if own else _WHOLE_CARD
                for card in own or self._watched:
                    self._xids[card, instance] = f"XID {event.eventData}", self._now()

    def _start_again(self) -> None:
        """One lost card fails the whole wait. Each card that still answers is subscribed anew, and stays healthy."""
        try:
            self.close()
        except pynvml.NVMLError:
            return

    def faults(self, uuid: str, handle: Handle, *, mig: bool) -> tuple[str, dict[int, str]]:
        """Why the card is unhealthy, and why single MIG instances are. Raises NVMLError if it cannot be watched."""
        if self._policy.watches and uuid not in self._watched:
            if self._events is None:
                self._events = pynvml.nvmlEventSetCreate()
            try:
                pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
            except pynvml.NVMLError as error:
                if error.value != pynvml.NVML_ERROR_NOT_SUPPORTED:
                    raise
            self._watched[uuid] = handle
        card_fault, instance_faults = "", {}
        for (card, instance), (cause, when) in list(self._xids.items()):
            if card != uuid:
                continue
            is_recent = not 0 < self._policy.recovery_seconds <= self._now() - when
            if is_recent and (instance == _WHOLE_CARD or not mig):
                card_fault = cause
            elif _needs_reset(handle):
                card_fault = f"{cause}, and the driver asks for a reset"
            elif is_recent:
                instance_faults[instance] = cause
            else:
                del self._xids[card, instance]
        return card_fault, instance_faults


def _needs_reset(handle: Handle) -> bool:
    fields = optional(pynvml.nvmlDeviceGetFieldValues, handle, [pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    if fields and fields[0].nvmlReturn == pynvml.NVML_SUCCESS:
        return bool(fields[0].value.uiVal != pynvml.NVML_GPU_RECOVERY_ACTION_NONE)
    # Older drivers only say whether faulty memory waits to be taken out of use.
    _, _, pending, failed = optional(pynvml.nvmlDeviceGetRemappedRows, handle) or (0, 0, 0, 0)
    return bool(pending or failed or optional(pynvml.nvmlDeviceGetRetiredPagesPendingStatus, handle))
