"""What a bound pod is billed for, and since when. Every replica comes to the same result."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime

from msgspec import Struct

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.usage.device_pods import workload_of
from hami_sdk.engine.grants import claim_allocations
from hami_sdk.engine.ledger.charge import DeviceAllocation
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Pod
from hami_sdk.wire import keys
from hami_sdk.wire.claims import read_claim_uses

Allocations = tuple[DeviceAllocation, ...]


class PodBooking(Struct, gc=False):
    """A bound pod's shares. Those of a claim are listed for each of its pods, whichever the ledger charges."""

    namespace: str
    name: str
    uid: str
    workload: str
    bound_at: int  # This is a Unix time.
    by_limits: Allocations
    by_claim: tuple[tuple[str, Allocations], ...] = ()  # Each entry starts with a claim's UID.


def read_booking(cache: ClusterCache, pod: Pod) -> PodBooking | None:
    """Returns None for a pod that has neither shares nor claims."""
    meta, charge = pod.metadata, cache.ledger.charges.get(pod.metadata.uid)
    if charge is None and not pod.spec.resource_claims:
        return None
    allocations = charge.allocations if charge else ()
    booking = PodBooking(meta.namespace, meta.name, meta.uid, workload_of(meta), _bound_at(pod), allocations)
    if pod.spec.resource_claims:
        booking.by_limits = tuple(each for each in allocations if not each.is_of_claim)
        booking.by_claim = shares_by_claim(cache, pod)
    return booking


def shares_by_claim(cache: ClusterCache, pod: Pod) -> tuple[tuple[str, Allocations], ...]:
    found: defaultdict[str, Allocations] = defaultdict(tuple)
    for claim_uid, allocations in list(_noted_on_the_pod(cache, pod)) or _stored_in_claims(cache, pod):
        found[claim_uid] += tuple(allocations)
    return tuple(found.items())


def _noted_on_the_pod(cache: ClusterCache, pod: Pod) -> Iterator[tuple[str, Iterable[DeviceAllocation]]]:
    with suppress(WireError):
        for use in read_claim_uses(pod):
            if vendor := cache.vendors.by_word.get(use.word):
                yield use.claim, claim_allocations(vendor, use.as_grant(pod.spec.node_name))


def _stored_in_claims(cache: ClusterCache, pod: Pod) -> Iterator[tuple[str, Iterable[DeviceAllocation]]]:
    """A pod that another scheduler has bound has no note of its claims' shares."""
    for entry in pod.spec.resource_claims:
        state = cache.claims.state_of(pod, entry) if cache.claims else None
        if state and state.vendor and state.stored:
            yield state.claim.metadata.uid, claim_allocations(state.vendor, state.stored)


def _bound_at(pod: Pod) -> int:
    def unix_time(timestamp: str | None) -> int:
        return int(datetime.fromisoformat(timestamp).timestamp()) if timestamp else 0

    created, written = unix_time(pod.metadata.creation_timestamp), pod.metadata.annotations.get(keys.BIND_TIME, "")
    if re.fullmatch(r"[0-9]{1,10}", written):
        return max(int(written), created)  # A manifest may have been copied with an old pod's annotations.
    scheduled = next((each.last_transition_time for each in pod.status.conditions if each.type == "PodScheduled"), None)
    return unix_time(scheduled or pod.status.start_time) or created
