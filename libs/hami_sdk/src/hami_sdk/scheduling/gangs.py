"""Gangs get their cards all or none.

When one member is filtered and enough others exist, cards are reserved for all of them in one step, or for none. That
starts an *assembly*. Each member's own filter call then *confirms* it, since kube-scheduler has the last word on its
node. Binds wait until enough members are confirmed. An assembly that stalls is cancelled, and the
gang backs off.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import gang_of, stated_size
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.queue import NEVER, SchedulingQueue
from hami_sdk.scheduling.reservations import Reservations
from hami_sdk.scheduling.searches import Searches
from hami_sdk.vendors.pod_request import PodRequest

PROGRESS_TIMEOUT = 15  # These are seconds. It is more than kube-scheduler's longest back-off.
_MAX_BACKOFF = 300
_MAX_BACKOFF_DOUBLINGS = 8
_REST_PER_SECOND_OF_PLANNING = 4


def members_needed(min_size: int, *, placed: int, pending: int, has_started: bool) -> int:
    """Returns how many of a gang's pending members must be placed together. At 1, each may go alone."""
    missing = min_size - placed
    if has_started:  # Members that have finished are no longer counted, and will not come again.
        missing = min(missing, pending)
    return max(missing, 1)


@dataclass(eq=False)
class Assembly:
    """One attempt to get a gang's members through kube-scheduler while their cards are reserved."""

    needed: int
    planned: set[str]
    confirmed: set[str]
    deadline: float
    is_decided: bool = False  # It turns True when enough members are confirmed, or when the assembly is cancelled.


class Member(NamedTuple):
    """An unbound member of a gang that asks for devices."""

    pod: Pod
    pod_request: PodRequest


class FailedAttempt(NamedTuple):
    """Why a gang did not fit. The reason holds until the inputs change."""

    inputs: Hashable
    reason: str
    retry_after: float  # A plan that took long is not made again at once, whatever changes.


@dataclass
class Gang:
    """The members of one pod group, by UID, and how its admission is going."""

    key: str
    pending: dict[str, Member] = field(default_factory=dict)
    # These members are bound or ask for no devices. The value is True for one that holds cards.
    others: dict[str, bool] = field(default_factory=dict)
    assembly: Assembly | None = None
    pod_group_was_read: bool = False  # The API server has been asked for its PodGroup, which the watch may lag behind.
    stalls: int = 0
    backoff_until: float = -math.inf
    failed_attempt: FailedAttempt | None = None
    revision: int = 0  # It grows with each change to the members that voids a plan which is being made.
    changed_offers: int = 0  # This counts the times that kube-scheduler offered a member other nodes than before.
    stated_size: int = 0  # This is what the latest member's annotation says.
    was_whole: bool = False  # It is True once as many members as it needs have been bound at one time.

    @property
    def has_started(self) -> bool:
        return any(self.others.values())


class Gangs:
    """Tracks each gang's members and its assembly."""

    def __init__(
        self,
        ledger: Ledger,
        queue: SchedulingQueue,
        reservations: Reservations,
        searches: Searches,
        read_pod_request: Callable[[Pod], PodRequest],
        random_between: Callable[[float, float], float],
    ) -> None:
        self._ledger, self._queue, self._reservations, self._searches = ledger, queue, reservations, searches
        self._read_pod_request, self._random_between = read_pod_request, random_between
        self.by_key: dict[str, Gang] = {}
        self.by_member: dict[str, Gang] = {}
        self.min_members: dict[str, int] = {}  # These come from PodGroups, and have the same keys as the gangs.
        self.on_decided: list[Callable[[Assembly], None]] = []
        self._members_to_wake: set[str] = set()
        self._changes_of_hosts = self._discarded_drafts = 0

    # Questions

    def needed(self, gang: Gang, pod: Pod) -> int:
        """Returns how many members must be placed together. Without a PodGroup, the pod states the gang's size."""
        min_size = self.min_members.get(gang.key) or stated_size(pod) or 0
        return members_needed(
            min_size, placed=len(gang.others), pending=len(gang.pending), has_started=gang.has_started
        )

    def min_size(self, gang: Gang) -> int:
        return self.min_members.get(gang.key) or gang.stated_size

    def is_short(self, gang: Gang) -> bool:
        """True if it holds cards, has fewer members than it needs, and no further member is on its way."""
        if len(gang.others) >= self.min_size(gang) or gang.assembly or not gang.has_started:
            return False
        return self._reservations.by_uid.keys().isdisjoint(gang.pending)

    def why_blocked(self, gang: Gang, needed: int, now: float) -> str | None:
        """Returns why the gang may not start an assembly now, whatever room there is."""
        if len(gang.pending) < needed:
            return f"gang {gang.key} needs {needed} more pods with devices, and only {len(gang.pending)} exist"
        if now < gang.backoff_until:
            return f"not all pods of gang {gang.key} got through kube-scheduler last time; it will be tried again"
        # Members are reserved for by one plan, and so wait for the same victims.
        planned = next((uid for uid in self._reservations.planned if uid in gang.pending), "")
        if self._reservations.awaits_victims(planned):
            return f"gang {gang.key} waits for preempted pods to end"
        return None

    def is_assembling(self, uid: str) -> bool:
        gang = self.by_member.get(uid)
        return gang is not None and gang.assembly is not None

    # Attempts that failed

    @property
    def generation_without_drafts(self) -> int:
        """A plan must not be made again because of its own draft, or of another plan's that failed in turn."""
        return self._queue.generation - self._discarded_drafts

    def inputs(self, gang: Gang) -> Hashable:
        """A gang that did not fit will not fit until this changes."""
        return self.generation_without_drafts, self._changes_of_hosts, gang.changed_offers

    def is_worth_planning(self, gang: Gang, now: float) -> bool:
        attempt = gang.failed_attempt
        return attempt is None or (now >= attempt.retry_after and attempt.inputs != self.inputs(gang))

    def note_failure(self, gang: Gang, reason: str, inputs: Hashable, began: float, now: float) -> None:
        # The jitter keeps two gangs that were in each other's way from being planned at the same time again.
        rest = (now - began) * _REST_PER_SECOND_OF_PLANNING * self._random_between(0.5, 1)
        gang.failed_attempt = FailedAttempt(inputs, reason, now + rest)

    def retry(self, gang: Gang) -> None:
        """Has the next round of retries plan the gang again."""
        queued_members = filter(None, map(self._queue.by_uid.get, gang.pending))
        if first := min(queued_members, key=lambda queued: queued.wake_backoff_until, default=None):
            first.tried_at = NEVER

    def note_change_of_hosts(self) -> None:
        """Call this when any pod is bound or gone. Even one without devices can decide where a gang may go."""
        self._changes_of_hosts += 1

    def note_discarded_draft(self) -> None:
        """The pods that it may have kept out are tried again."""
        self._queue.advance_generation()
        self._discarded_drafts += 1

    def queue_member(self, uid: str, pod: Pod, pod_request: PodRequest, nodes: Sequence[str]) -> None:
        """A member's first offer is no news, because until then it was planned on all nodes."""
        before = self._queue.by_uid[uid].nodes if uid in self._queue.by_uid else None
        self._queue.add(uid, pod, pod_request, nodes, gang_of(pod))
        if before is not None and before is not self._queue.by_uid[uid].nodes and uid in self.by_member:
            self.by_member[uid].changed_offers += 1

    # Assemblies

    def release_members(self, uids: Iterable[str]) -> Steps[None]:
        for uid in uids:
            if uid in self._reservations.by_uid:
                self._reservations.release_unless_prepared(uid)
                yield

    def start_assembly(self, gang: Gang, needed: int, reserved: set[str], confirmed: set[str], now: float) -> None:
        """The members in `reserved` have just got cards, and those in `confirmed` are being bound already."""
        gang.assembly = Assembly(needed, reserved | confirmed, confirmed, now + PROGRESS_TIMEOUT)
        self._members_to_wake.update(uid for uid in reserved if uid in self._queue.by_uid)

    def take_members_to_wake(self) -> set[str]:
        """Returns, once, the members that got cards while they waited. kube-scheduler must filter them again."""
        members, self._members_to_wake = self._members_to_wake, set()
        return members

    def note_filtered(self, uid: str, now: float, *, placed: bool) -> None:
        """A member that was placed is confirmed. One that was counted on and was refused cancels the assembly."""
        self._members_to_wake.discard(uid)
        gang = self.by_member.get(uid)
        if gang is None or gang.assembly is None:
            return
        assembly = gang.assembly
        if placed:
            if uid not in assembly.confirmed:
                assembly.confirmed.add(uid)
                assembly.deadline = now + PROGRESS_TIMEOUT
            if len(assembly.confirmed) >= assembly.needed:
                self._decide(assembly)
        elif not assembly.is_decided and (uid in assembly.planned or uid in assembly.confirmed):
            self._end_assembly(gang)

    def expire(self, now: float) -> None:
        """Ends the assemblies that have made no progress in time, and the back-offs that are over."""
        for gang in self.by_key.values():
            if gang.assembly and gang.assembly.deadline <= now:
                if not gang.assembly.is_decided:
                    self._back_off(gang, now)
                self._end_assembly(gang)
            elif gang.assembly:  # A large gang takes longer to pass through kube-scheduler than a reservation lasts.
                self._reservations.extend_unprepared(gang.assembly.planned, now)
            elif -math.inf < gang.backoff_until <= now:
                gang.backoff_until = -math.inf
                self._queue.advance_generation()
            elif gang.failed_attempt and self.is_worth_planning(gang, now):
                gang.failed_attempt = None
                self.retry(gang)

    def _back_off(self, gang: Gang, now: float) -> None:
        backoff = min(PROGRESS_TIMEOUT * 2 ** min(gang.stalls, _MAX_BACKOFF_DOUBLINGS), _MAX_BACKOFF)
        gang.stalls += 1
        # The jitter keeps competing gangs from stalling at the same time again.
        gang.backoff_until = now + backoff * self._random_between(0.5, 1)

    def _decide(self, assembly: Assembly) -> None:
        assembly.is_decided = True
        for listener in self.on_decided:
            listener(assembly)

    def _end_assembly(self, gang: Gang) -> None:
        assembly, gang.assembly = gang.assembly, None
        if assembly:
            members = assembly.planned | assembly.confirmed
            self._members_to_wake -= members
            # The release runs under the gang's key, so that the gang is not planned again until it is over.
            self._searches.start(gang.key, gang.key, self.release_members(sorted(members)), self._searches.now)
            self._decide(assembly)

    # Changes in the cluster

    def put_pod(self, pod: Pod, now: float) -> None:
        """Takes any pod. If it is bound, the ledger must have its charge already."""
        uid, key = pod.metadata.uid, gang_of(pod)
        previous = self.by_member.get(uid)
        if not key and previous is None:
            return
        try:
            pod_request = None if pod.spec.node_name else self._read_pod_request(pod)
        except HamiError:  # The pod can never be placed, so it does not count as a member.
            self.drop_pod(uid)
            return
        # kube-scheduler does not ask about a pod with gates, so cards reserved for it would only stand idle.
        if pod.metadata.deletion_timestamp or pod.spec.scheduling_gates or not key:
            self.drop_pod(uid)
            return
        if previous is not None and previous.key != key:
            self.drop_pod(uid)
        gang = self.by_member[uid] = self.by_key.setdefault(key, Gang(key))
        with suppress(HamiError):  # A bound pod has been accepted by some scheduler, whatever its annotation says.
            gang.stated_size = stated_size(pod) or gang.stated_size
        if gang is not previous:
            gang.stalls, gang.backoff_until = 0, -math.inf
            if len(gang.pending) + len(gang.others) + 1 >= self.min_size(gang) or gang.has_started:
                self._queue.advance_generation()  # The new member may be what the gang was missing.
        if uid in gang.pending and gang.pending[uid].pod_request != pod_request:
            gang.revision += 1
        if pod_request and pod_request.requests:
            gang.pending[uid] = Member(pod, pod_request)
            return
        gang.pending.pop(uid, None)
        gang.others[uid] = bool(pod.spec.node_name) and uid in self._ledger.charges
        gang.was_whole |= len(gang.others) >= self.min_size(gang)
        if gang.assembly and gang.assembly.is_decided:
            gang.assembly.deadline = now + PROGRESS_TIMEOUT
            all_are_bound = gang.assembly.confirmed.isdisjoint(gang.pending)
            if all_are_bound:
                self._end_assembly(gang)

    def drop_pod(self, uid: str) -> None:
        gang = self.by_member.pop(uid, None)
        if gang is None:
            return
        gang.pending.pop(uid, None)
        gang.others.pop(uid, None)
        gang.revision += 1
        if gang.assembly and not gang.assembly.is_decided:
            self._end_assembly(gang)
        if not (gang.pending or gang.others):
            del self.by_key[gang.key]

    def put_pod_group(self, key: str, min_members: int) -> None:
        self.min_members[key] = min_members
        self._queue.advance_generation()

    def drop_pod_group(self, key: str) -> None:
        self.min_members.pop(key, None)
        self._queue.advance_generation()
