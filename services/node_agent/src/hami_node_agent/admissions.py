"""Finds the container being admitted, checks its grant, and records the outcome on its pod."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress

from hami_node_agent.checks import NoRoom
from hami_node_agent.desk import Desk
from hami_node_agent.dialects import HAMI, dialect_of, has_pending_slots
from hami_node_agent.kubelet import Kubelet
from hami_node_agent.locks import Locks
from hami_node_agent.node_state import NodeState, Pods
from hami_node_agent.turn import Candidate, Evidence, Undecided, newcomers, the_one
from hami_sdk.engine.grants import read_slots
from hami_sdk.kube.api import ApiError
from hami_sdk.kube.events import Events
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.plugin.driver import Tenant
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire import keys
from hami_sdk.wire.slots import decode_slots, encode_slots

log = logging.getLogger(__name__)
_SECONDS_FOR_THE_WATCH = 0.02  # it tells the kubelet and us at about the same time
_SECONDS_OF_DOUBT = 3  # a pod that was just rejected or ended shows in the API within about one
_MAX_LABEL_LENGTH = 63


class Replaced(HamiError):
    """The kubelet may be admitting another pod than the one we chose, under a name that we knew."""


class Admissions:
    """Answers the device plugins' calls while the kubelet admits a pod."""

    def __init__(
        self, state: NodeState, desk: Desk, kubelet: Kubelet, locks: Locks, vendors: Vendors, events: Events
    ) -> None:
        self._state, self._desk, self._kubelet = state, desk, kubelet
        self._locks, self._vendors, self._events = locks, vendors, events
        self._served: set[str] = set()
        self._must_reread = False
        self._unanswered = ""  # the UID of a pod that may say `success`, though its call is still open
        # This is the kubelet's evidence for the last grant, if that was chosen from the watch. `settle` checks it
        # again.
        self._unproven: Evidence | None = None

    def is_expected(self, words: Iterable[str]) -> bool:
        """Whether a pod is bound here and still waits for one of those vendors."""
        vendors = [vendor for word in words if (vendor := self._vendors.by_word.get(word))]
        return any(
            dialect_of(vendor).phase(pod) == "allocating" and has_pending_slots(pod.metadata.annotations, vendor)
            for pod in self._state.pods().values()
            if pod.status.phase == "Pending" and not (pod.metadata.deletion_timestamp or pod.status.start_time)
            for vendor in vendors
        )

    async def grant(self, word: str, count: int, *, peek: bool) -> Tenant:
        """Raises HamiError. A refusal is final for the pod, so none rests on the watch alone."""
        await self._state.until(lambda: word in self._desk.stocks and not self._state.why_not_ready())
        vendor = self._desk.stocks[word].vendor
        self._unproven = evidence = await self._kubelet.evidence(vendor.count.name, count)
        covered = await self._state.until(lambda: evidence.is_covered_by(self._state.pods()), _SECONDS_FOR_THE_WATCH)
        if covered and not self._must_reread and not self._departed(vendor, evidence):
            pods = self._state.pods()
            if len(found := evidence.candidates(pods)) == 1 and newcomers(found):
                with suppress(HamiError):
                    return self._checked(vendor, found[0], pods, evidence)
        self._unproven = None
        return await self._grant_afresh(vendor, evidence, peek=peek)

    async def _grant_afresh(self, vendor: Vendor, evidence: Evidence, *, peek: bool) -> Tenant:
        clock, deadline = asyncio.get_running_loop().time, None
        while True:
            await self._state.reread_pods()
            pods, candidate, self._must_reread = self._state.pods(), None, False
            deadline = deadline or clock() + _SECONDS_OF_DOUBT
            if departed := self._departed(vendor, evidence):
                if not peek:
                    self._state.forget(departed[0].pod.metadata.uid)
                raise HamiError(f"the kubelet may be asking for {departed[0].pod.key}, which has been deleted")
            try:
                candidate = the_one(evidence.candidates(pods), evidence)
                return self._checked(vendor, candidate, pods, evidence)
            except HamiError as error:
                if peek:
                    raise
                if clock() >= deadline or not isinstance(error, Undecided | NoRoom):
                    if candidate is None:
                        raise
                    pod, position = candidate
                    message = f"container {pod.containers[position].name!r} of {pod.key} gets no device: {error}"
                    await self._refuse(pod, vendor, message)
                    raise HamiError(message) from error
            await asyncio.sleep(0.2)

    def _departed(self, vendor: Vendor, evidence: Evidence) -> list[Candidate]:
        """The kubelet admits a pod before it hears of its deletion. A successor's grant is not for that one."""
        if not (departed := self._state.departed()):
            return []
        passed = {pod.key for pod in self._state.pods().values() if pod.status.start_time}
        waiting = {
            uid: pod
            for uid, pod in departed.items()
            if pod.key not in passed
            and (dialect_of(vendor).phase(pod) not in ("success", "failed") or uid == self._unanswered)
        }
        return evidence.candidates(waiting)

    def _checked(self, vendor: Vendor, candidate: Candidate, pods: Pods, evidence: Evidence) -> Tenant:
        (pod, position), dialect = candidate, dialect_of(vendor)
        annotations, phase = pod.metadata.annotations, dialect.phase(pod)
        if vendor.allocated_key not in annotations or annotations.get(dialect.node_key) != self._state.name:
            raise HamiError("no scheduler granted it a share of this node; was it given a nodeName or schedulerName?")
        # The kubelet asks again if it died before its checkpoint. A copy of a served pod's manifest has no history.
        asked_again = phase == "success" and (pod.metadata.uid in self._served or pod.status.start_time)
        if phase != "allocating" and not asked_again:
            raise HamiError(f"its {dialect.phase_key} is {phase[:40]!r}, not 'allocating'")
        admitted = filter(None, map(pods.get, {entry.pod for entry in evidence.allocated}))
        self._desk.stocks[vendor.word].validator.check(pod, position, admitted)
        return Tenant(pod, vendor.word, position, read_slots(pod, vendor)[position])

    async def settle(self, uid: str, word: str, position: int, extra: Mapping[str, str], failure: str) -> None:
        """Raises Replaced, or ApiError if the write was refused."""
        pod, vendor = self._state.pods().get(uid), self._vendors.by_word[word]
        self._desk.note_outcome(word, failure)
        if pod is None:
            raise Replaced("its pod is gone")
        if failure:
            await self._refuse(pod, vendor, failure)
            return
        # Before the write: a kubelet that stops cancels this call, and the write may land all the same.
        self._served = self._served.intersection(self._state.pods()) | {uid}
        self._unanswered = uid
        written = await self._write(pod, vendor, {**extra, **_without_slot(pod, vendor, position)})
        # Another vendor's plugin may have emptied its last slot since the watch showed us the pod.
        if self._is_complete(written.metadata.annotations, vendor) and dialect_of(vendor).phase(written) != "success":
            await self._write(written, vendor, {})
        if self._unproven:
            await self._prove(written, self._unproven)
        self._unanswered = ""

    async def _prove(self, written: Pod, evidence: Evidence) -> None:
        """A stale watch can hide the right pod behind its predecessor, and show a rejected one as still waiting."""
        await self._state.catch_up(written)
        if any(each.pod.key != written.key for each in evidence.candidates(self._state.pods())):
            self._must_reread = True
            raise Replaced(f"the kubelet may be admitting another pod than {written.key}")

    def _is_complete(self, annotations: Mapping[str, str], vendor: Vendor) -> bool:
        waiting = (each for each in self._vendors if has_pending_slots(annotations, each))
        return not any(dialect_of(each) is dialect_of(vendor) for each in waiting)

    async def _write(self, pod: Pod, vendor: Vendor, annotations: dict[str, str]) -> Pod:
        """The UID is a precondition, which also proves that the pod we chose by name is the one that exists."""
        dialect, name = dialect_of(vendor), self._state.name
        if complete := self._is_complete(pod.metadata.annotations | annotations, vendor):
            annotations = {**annotations, dialect.phase_key: "success", **dialect.when_served}
        labels = {keys.ASSIGNED_NODE: name} if dialect is HAMI and len(name) <= _MAX_LABEL_LENGTH else {}
        while True:
            try:
                written = await self._state.annotate_pod(pod, annotations, labels)
                break
            except ApiError as error:
                if error.status in (404, 409) or "metadata.uid" in str(error):
                    self._must_reread = True
                    raise Replaced(f"{pod.key} is gone") from error
                if 400 <= error.status < 500 and error.status != 429:
                    raise
                log.warning("recording the allocation of %s: %s", pod.key, error)
            await asyncio.sleep(0.2)
        if complete:
            self._locks.pod_is_done(vendor.lock)
        return written

    async def _refuse(self, pod: Pod, vendor: Vendor, message: str) -> None:
        self._events.warning(pod.metadata, "AllocationFailed", message)
        if dialect_of(vendor).phase(pod):
            with suppress(ApiError, TimeoutError):  # the kubelet records the failure too
                await asyncio.wait_for(self._state.annotate_pod(pod, {dialect_of(vendor).phase_key: "failed"}, {}), 2)
            self._locks.pod_is_done(vendor.lock)


def _without_slot(pod: Pod, vendor: Vendor, position: int) -> dict[str, str]:
    """The pending list with this container's slot and all earlier ones emptied, however the list is laid out."""
    slots = decode_slots(pod.metadata.annotations[vendor.allocated_key])
    filled = [index for index, slot in enumerate(slots) if slot]
    done = filled[list(read_slots(pod, vendor)).index(position)]
    return {vendor.pending_key: encode_slots(slot if index > done else () for index, slot in enumerate(slots))}
