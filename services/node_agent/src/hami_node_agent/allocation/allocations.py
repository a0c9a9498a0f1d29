"""Finds the container that an Allocate call is for, checks its grant, and has the outcome recorded."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from hami_node_agent.allocation.pod_resolver import (
    AmbiguousPod,
    Candidate,
    KubeletSnapshot,
    not_started,
    only_candidate,
)
from hami_node_agent.allocation.recorder import AllocationRecorder, PodReplaced
from hami_node_agent.inventory.grant_validator import CardUnavailable
from hami_node_agent.inventory.registry import PluginRegistry
from hami_node_agent.node_cache import NodeCache, PodsByUid
from hami_node_agent.vendors import scheme_of
from hami_sdk.engine.grants import read_slots
from hami_sdk.model.errors import HamiError, WireError
from hami_sdk.model.objects import Pod
from hami_sdk.plugin.driver import Tenant
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.claims import ClaimUse, read_claim_uses
from hami_sdk.wire.slots import Share

# It takes the resource of the Allocate call, and how many devices the call is for.
ReadSnapshot = Callable[[str, int], Awaitable[KubeletSnapshot]]
_WATCH_TIMEOUT = 0.02  # The API server tells the kubelet and us about a pod at about the same time.
_RETRY_TIMEOUT = 3  # A pod that was just rejected or has just ended shows so in the API within about a second.
_RETRY_INTERVAL = 0.2


class Allocations:
    """Answers the two calls that a device plugin makes during each Allocate: first `grant`, and then `record`."""

    def __init__(
        self,
        cache: NodeCache,
        registry: PluginRegistry,
        read_snapshot: ReadSnapshot,
        recorder: AllocationRecorder,
        vendors: Vendors,
    ) -> None:
        self._cache, self._registry, self._read_snapshot = cache, registry, read_snapshot
        self._recorder, self._vendors = recorder, vendors
        self._served_uids: set[str] = set()
        self._cache_is_stale = False
        # This pod may already say `success`, although the kubelet has not had its answer yet.
        self._in_flight_uid = ""
        # This is the kubelet snapshot of the last grant, if its pod was chosen from the cache. `record` checks the
        # choice again.
        self._unconfirmed_snapshot: KubeletSnapshot | None = None

    async def grant(self, vendor_name: str, count: int, *, peek: bool) -> Tenant:
        """Returns the container and its shares, or raises HamiError. With `peek`, a refusal is not recorded.

        A refusal is final for the pod, so the pods are listed again before any refusal.
        """
        await self._cache.until(lambda: vendor_name in self._registry.inventories and not self._cache.why_not_ready())
        vendor = self._registry.inventories[vendor_name].vendor
        snapshot = await self._read_snapshot(vendor.count.name, count)
        self._unconfirmed_snapshot = snapshot
        with suppress(HamiError):
            if tenant := await self._grant_from_cache(vendor, snapshot):
                return tenant
        self._unconfirmed_snapshot = None
        return await self._grant_from_list(vendor, snapshot, peek=peek)

    async def _grant_from_cache(self, vendor: Vendor, snapshot: KubeletSnapshot) -> Tenant | None:
        """Returns None if the cache leaves any doubt about the pod."""
        knows_all_pods = await self._cache.until(
            lambda: snapshot.are_listed_pods_in(self._cache.pods()), _WATCH_TIMEOUT
        )
        if not knows_all_pods or self._cache_is_stale or self._deleted_candidates(vendor, snapshot):
            return None
        pods = self._cache.pods()
        candidates = snapshot.candidates(pods)
        if len(candidates) != 1 or not not_started(candidates):
            return None
        return self._validate(vendor, candidates[0], pods, snapshot)

    async def _grant_from_list(self, vendor: Vendor, snapshot: KubeletSnapshot, *, peek: bool) -> Tenant:
        clock = asyncio.get_running_loop().time
        deadline: float | None = None
        while True:
            await self._cache.relist_pods()
            self._cache_is_stale = False
            if deadline is None:
                deadline = clock() + _RETRY_TIMEOUT
            if deleted := self._deleted_candidates(vendor, snapshot):
                if not peek:
                    self._cache.forget_deleted_pod(deleted[0].pod.metadata.uid)
                raise HamiError(f"the kubelet may be asking for {deleted[0].pod.key}, which has been deleted")
            pods = self._cache.pods()
            candidate: Candidate | None = None
            try:
                candidate = only_candidate(snapshot.candidates(pods), snapshot)
                return self._validate(vendor, candidate, pods, snapshot)
            except HamiError as error:
                if peek:
                    raise
                is_transient = isinstance(error, AmbiguousPod | CardUnavailable)
                if not is_transient or clock() >= deadline:
                    if candidate is None:
                        raise
                    pod, position = candidate
                    message = f"container {pod.containers[position].name!r} of {pod.key} gets no device: {error}"
                    await self._recorder.record_failure(pod, vendor, message)
                    raise HamiError(message) from error
            await asyncio.sleep(_RETRY_INTERVAL)

    def _deleted_candidates(self, vendor: Vendor, snapshot: KubeletSnapshot) -> list[Candidate]:
        """The kubelet may ask for a pod before it hears of its deletion. That pod must not get another pod's share."""
        deleted = self._cache.deleted_pods()
        if not deleted:
            return []
        # Once a new pod of the same name has started, the kubelet is done with the deleted one.
        started_names = {pod.key for pod in self._cache.pods().values() if pod.status.start_time}
        waiting = {}
        for uid, pod in deleted.items():
            was_answered = scheme_of(vendor).phase(pod) in ("success", "failed") and uid != self._in_flight_uid
            if not was_answered and pod.key not in started_names:
                waiting[uid] = pod
        return snapshot.candidates(waiting)

    def _validate(self, vendor: Vendor, candidate: Candidate, pods: PodsByUid, snapshot: KubeletSnapshot) -> Tenant:
        """Returns the candidate with its shares. Raises HamiError if it must not have them."""
        pod, position = candidate
        scheme, annotations = scheme_of(vendor), pod.metadata.annotations
        if vendor.allocated_key not in annotations or annotations.get(scheme.node_key) != self._cache.node_name:
            raise HamiError("no scheduler granted it a share of this node; was it given a nodeName or schedulerName?")
        # The kubelet asks again if it died before it wrote its checkpoint. The phase alone does not prove that, since
        # a copy of a served pod's manifest says `success` too.
        phase = scheme.phase(pod)
        is_repeated_call = phase == "success" and (pod.metadata.uid in self._served_uids or pod.status.start_time)
        if phase != "allocating" and not is_repeated_call:
            raise HamiError(f"its {scheme.phase_key} is {phase[:40]!r}, not 'allocating'")
        uids_with_devices = {entry.pod for entry in snapshot.allocated}
        pods_with_devices = [pods[uid] for uid in uids_with_devices if uid in pods]
        self._registry.inventories[vendor.word].validator.check(
            pod, position, pods_with_devices, _claimed(pods, vendor)
        )
        return Tenant(pod, vendor.word, position, read_slots(pod, vendor)[position])

    def note_served(self, uid: str) -> None:
        """Lets that pod be served again although it says `success`, because the kubelet may not have had its answer."""
        self._served_uids = self._served_uids.intersection(self._cache.pods()) | {uid}

    async def record(
        self, uid: str, vendor_name: str, position: int, annotations: Mapping[str, str], failure: str
    ) -> None:
        """Records on the pod how its Allocate went. Raises PodReplaced, or ApiError if the write was refused."""
        pod, vendor = self._cache.pods().get(uid), self._vendors.by_word[vendor_name]
        self._registry.note_allocate_outcome(vendor_name, failure)
        if pod is None:
            raise PodReplaced("its pod is gone")
        if failure:
            await self._recorder.record_failure(pod, vendor, failure)
            return
        # This is noted before the write, because a kubelet that stops cancels this call, and the write may still land.
        self.note_served(uid)
        self._in_flight_uid = uid
        try:
            written = await self._recorder.record_success(pod, vendor, position, annotations)
            if self._unconfirmed_snapshot:
                await self._confirm_choice(written, self._unconfirmed_snapshot)
        except PodReplaced:
            self._cache_is_stale = True
            raise
        self._in_flight_uid = ""

    async def _confirm_choice(self, written: Pod, snapshot: KubeletSnapshot) -> None:
        """A stale watch can show a rejected pod as still waiting, and an earlier pod in place of the right one."""
        await self._cache.catch_up(written)
        if any(candidate.pod.key != written.key for candidate in snapshot.candidates(self._cache.pods())):
            raise PodReplaced(f"the kubelet may be admitting another pod than {written.key}")


def _claimed(pods: PodsByUid, vendor: Vendor) -> list[Share]:
    """Returns the shares of the running pods' claims. A claim that several of them share counts once."""
    by_group: dict[tuple[str, int], ClaimUse] = {}
    for pod in pods.values():
        if pod.spec.resource_claims and pod.status.start_time and not pod.finished:
            with suppress(WireError):
                by_group |= {(use.claim, use.group): use for use in read_claim_uses(pod) if use.word == vendor.word}
    return [share for use in by_group.values() for share in use.shares]
