"""Writes the outcome of an Allocate call to its pod."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import suppress

from hami_node_agent.annotation_scheme import has_pending_slots
from hami_node_agent.compat.node_locks import NodeLockReleaser
from hami_node_agent.node_cache import NodeCache
from hami_node_agent.vendors import scheme_of
from hami_sdk.engine.grants import read_slots
from hami_sdk.kube.api import ApiError
from hami_sdk.kube.events import Events
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.names import device_pod_labels
from hami_sdk.wire.slots import decode_slots, encode_slots

log = logging.getLogger(__name__)
_RETRY_INTERVAL = 0.2
_FAILURE_WRITE_TIMEOUT = 2


class PodReplaced(HamiError):
    """The kubelet may be asking for another pod than the chosen one. The plugin starts again from `Grant`."""


class AllocationRecorder:
    """Updates a pod's pending slots and bind phase, and reports a finished pod so that its node lock is released."""

    def __init__(self, cache: NodeCache, locks: NodeLockReleaser, vendors: Vendors, events: Events) -> None:
        self._cache, self._locks, self._vendors, self._events = cache, locks, vendors, events

    async def record_success(self, pod: Pod, vendor: Vendor, position: int, annotations: Mapping[str, str]) -> Pod:
        """Returns the pod as its first write left it. Raises PodReplaced, or ApiError if a write was refused."""
        pending = {vendor.pending_key: _slots_after(pod, vendor, position)}
        written = await self._write(pod, vendor, {**annotations, **pending})
        # Another vendor's plugin may have emptied its last slot since the watch showed us the pod.
        if (
            self._is_fully_served(written.metadata.annotations, vendor)
            and scheme_of(vendor).phase(written) != "success"
        ):
            await self._write(written, vendor, {})
        return written

    async def record_failure(self, pod: Pod, vendor: Vendor, message: str) -> None:
        scheme = scheme_of(vendor)
        self._events.warning(pod.metadata, "AllocationFailed", message)
        if scheme.phase(pod):
            with suppress(ApiError, TimeoutError):  # The kubelet records the failure too.
                write = self._cache.annotate_pod(pod, {scheme.phase_key: "failed"}, {})
                await asyncio.wait_for(write, _FAILURE_WRITE_TIMEOUT)
            self._locks.note_pod_done(vendor.lock)

    def _is_fully_served(self, annotations: Mapping[str, str], vendor: Vendor) -> bool:
        """True if no slot is pending for any vendor that shares this vendor's bind phase."""
        scheme = scheme_of(vendor)
        return not any(has_pending_slots(annotations, other) and scheme_of(other) is scheme for other in self._vendors)

    async def _write(self, pod: Pod, vendor: Vendor, annotations: dict[str, str]) -> Pod:
        scheme, node_name = scheme_of(vendor), self._cache.node_name
        is_fully_served = self._is_fully_served(pod.metadata.annotations | annotations, vendor)
        if is_fully_served:
            annotations = {**annotations, scheme.phase_key: "success", **scheme.success_annotations}
        labels = device_pod_labels(node_name) if scheme.labels_pods else {}
        written = await self._annotate_with_retries(pod, annotations, labels)
        if is_fully_served:
            self._locks.note_pod_done(vendor.lock)
        return written

    async def _annotate_with_retries(self, pod: Pod, annotations: Mapping[str, str], labels: Mapping[str, str]) -> Pod:
        """The UID is a precondition, which also proves that the pod we chose by name is the one that exists."""
        while True:
            try:
                return await self._cache.annotate_pod(pod, annotations, labels)
            except ApiError as error:
                if error.status in (404, 409) or "metadata.uid" in str(error):
                    raise PodReplaced(f"{pod.key} is gone") from error
                if 400 <= error.status < 500 and error.status != 429:
                    raise
                log.warning("recording the allocation of %s: %s", pod.key, error)
            await asyncio.sleep(_RETRY_INTERVAL)


def _slots_after(pod: Pod, vendor: Vendor, position: int) -> str:
    """Returns the grant with this container's slot and all earlier ones emptied."""
    slots = decode_slots(pod.metadata.annotations[vendor.allocated_key])
    # Schedulers lay the list out in different ways, so a slot's index need not be its container's position.
    filled_indexes = [index for index, slot in enumerate(slots) if slot]
    positions = list(read_slots(pod, vendor))
    own_index = filled_indexes[positions.index(position)]
    return encode_slots(slot if index > own_index else () for index, slot in enumerate(slots))
