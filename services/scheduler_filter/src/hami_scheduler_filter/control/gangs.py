"""Gangs get their cards all or none.

When one member is filtered and enough others exist, cards are reserved for all of them in one step, or for none. Each
member's own filter call then *confirms* it, since only kube-scheduler knows whether it has the CPU and the volumes.
Binds wait until enough are confirmed. An assembly that stalls is called off, and the gang sits out for a while.
"""

import asyncio
import logging
import math
import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.reservations import Reservations
from hami_scheduler_filter.control.unschedulable import UnschedulablePods
from hami_sdk.engine.placement import Placer
from hami_sdk.kube.api import Api, path_of
from hami_sdk.kube.watch import Ref, Watch
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_group import PodGroup, gang_of, stated_size
from hami_sdk.scheduling.gangs import Applicant, place_together
from hami_sdk.service.scheduler_client import Refused
from hami_sdk.vendors.pod_request import PodRequest

log = logging.getLogger(__name__)

_POD_GROUPS = "/apis/scheduling.x-k8s.io/v1alpha1"
_SECONDS_WITHOUT_PROGRESS = 15  # more than kube-scheduler's longest back-off
_MAX_BACKOFF_SECONDS = 300
_SECONDS_PER_WAIT = 2


@dataclass
class _Assembly:
    needed: int
    planned: set[str]
    deadline: float
    confirmed: set[str] = field(default_factory=set)
    decided: asyncio.Event = field(default_factory=asyncio.Event)  # complete, or called off


@dataclass
class _Gang:
    key: str
    unbound: dict[str, tuple[Pod, PodRequest]] = field(default_factory=dict)  # those that ask for devices
    others: dict[str, bool] = field(default_factory=dict)  # bound, or without devices: True for those that hold cards
    assembly: _Assembly | None = None
    looked_up: bool = False  # its PodGroup has been asked for, not just watched for
    stalls: int = 0
    sits_out_until: float = -math.inf
    last_refusal: tuple[object, str] = (None, "")  # what it depended on, and its text


class Gangs:
    """Tracks each gang's members, and reserves cards for all of them together."""

    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        reservations: Reservations,
        waiting: UnschedulablePods,
        placer: Placer,
        request_of: Callable[[Pod], PodRequest],
    ) -> None:
        self._api, self._cache, self._reservations, self._waiting = api, cache, reservations, waiting
        self._placer, self._request_of = placer, request_of
        self._gangs: dict[str, _Gang] = {}
        self._gang_of_uid: dict[str, _Gang] = {}
        self._minimums: dict[str, int] = {}
        self.called: set[str] = set()  # members that have a reservation and must be filtered again
        path = path_of("podgroups", group=_POD_GROUPS)
        self.pod_groups = Watch(api, path, PodGroup, self._put_group, self._drop_group)
        cache.on_unbound.append(self._put_member)
        cache.on_bound.append(self._put_member)
        cache.on_gone.append(lambda pod: self._drop_member(pod.uid))

    def members_to_place(self, pod: Pod) -> tuple[list[Applicant], int] | None:
        """The unbound members, that pod first, and how many must get cards together. None if it may go alone."""
        if (gang := self._gang_of_uid.get(pod.metadata.uid)) is None or (needed := self._needed(gang, pod)) <= 1:
            return None
        members = sorted(gang.unbound.values(), key=lambda member: member[0].metadata.uid != pod.metadata.uid)
        return [self._waiting.applicant(*member) for member in members], needed

    def admit(self, pod: Pod) -> str | None:
        """None if the pod may be placed now: it needs no others, or they all have cards. Else why not."""
        if pod.metadata.uid not in self._cache.unbound:  # the filter call has overtaken the watch
            self._put_member(pod)
        gang = self._gang_of_uid.get(pod.metadata.uid)
        if gang is None or gang.assembly or (needed := self._needed(gang, pod)) <= 1:
            return None
        if len(gang.unbound) < needed:
            return f"gang {gang.key} needs {needed} more pods with devices, and only {len(gang.unbound)} exist"
        if asyncio.get_running_loop().time() < gang.sits_out_until:
            return f"not all pods of gang {gang.key} got through kube-scheduler last time; it will be tried again"
        if any(map(self._reservations.awaits_victims, gang.unbound)):
            return f"gang {gang.key} waits for preempted pods to end"
        offers = (waiter and id(waiter.nodes) for waiter in map(self._waiting.by_uid.get, gang.unbound))
        if gang.last_refusal[0] != (inputs := (self._cache.generation, needed, *offers)):
            if (fitting := self._assemble(gang, pod)) == needed:
                return None
            gang.last_refusal = inputs, f"only {fitting} of the {needed} pods that gang {gang.key} needs would fit"
        return gang.last_refusal[1]

    def filtered(self, uid: str, *, placed: bool) -> None:
        self.called.discard(uid)
        if (gang := self._gang_of_uid.get(uid)) is None or (assembly := gang.assembly) is None:
            return
        if placed:
            if uid not in assembly.confirmed:
                assembly.deadline = asyncio.get_running_loop().time() + _SECONDS_WITHOUT_PROGRESS
            assembly.confirmed.add(uid)
            if len(assembly.confirmed) >= assembly.needed:
                assembly.decided.set()
        elif uid in assembly.planned | assembly.confirmed and not assembly.decided.is_set():
            self._call_off(gang)

    async def may_bind(self, pod: Pod) -> bool:
        """False, after a short wait, while its gang assembles. Raises Refused or ApiError."""
        if not (key := gang_of(pod)):
            return True
        if pod.metadata.uid not in self._gang_of_uid:
            self._put_member(pod)
        if (gang := self._gang_of_uid.get(pod.metadata.uid)) is None:
            return True
        if key not in self._minimums and not gang.looked_up:  # the watch may not have brought it yet
            if group := await self._api.get(path_of("podgroups", *key.split("/", 1), group=_POD_GROUPS), PodGroup):
                self._put_group(group)
            gang.looked_up = True
        if (assembly := gang.assembly) is None:
            if self._needed(gang, pod) <= 1:
                return True
            self._reservations.release_unclaimed(pod.metadata.uid)
        elif assembly.decided.is_set():
            return True
        elif pod.metadata.uid in assembly.confirmed:
            with suppress(TimeoutError):
                await asyncio.wait_for(assembly.decided.wait(), _SECONDS_PER_WAIT)
            return False
        raise Refused(f"gang {key} has not assembled; try again")

    def is_assembling(self, uid: str) -> bool:
        return (gang := self._gang_of_uid.get(uid)) is not None and gang.assembly is not None

    def resume_started(self) -> None:
        """For a new leader: a gang that was being bound gets the rest of its cards before anyone else is placed."""
        for gang in self._gangs.values():
            gang.assembly = None
            if gang.unbound and any(gang.others.values()):
                with suppress(HamiError):
                    self.admit(next(iter(gang.unbound.values()))[0])

    def expire(self) -> None:
        now = asyncio.get_running_loop().time()
        for gang in self._gangs.values():
            if gang.assembly and gang.assembly.deadline <= now:
                if not gang.assembly.decided.is_set():
                    gang.stalls += 1
                    pause = min(_SECONDS_WITHOUT_PROGRESS * 2 ** min(gang.stalls - 1, 8), _MAX_BACKOFF_SECONDS)
                    gang.sits_out_until = now + pause * random.uniform(0.5, 1)  # so that rivals do not stall in step
                self._call_off(gang)
            elif -math.inf < gang.sits_out_until <= now:
                gang.sits_out_until = -math.inf
                self._cache.reconsider_waiting_pods()

    def _needed(self, gang: _Gang, pod: Pod) -> int:
        missing = (self._minimums.get(gang.key) or stated_size(pod) or 0) - len(gang.others)
        # Once it runs, members that have finished are no longer counted, and will not come again.
        return min(missing, len(gang.unbound)) if any(gang.others.values()) else missing

    def _assemble(self, gang: _Gang, pod: Pod) -> int:
        """How many of the members fit together. If enough do, they are reserved."""
        held = {uid for uid in gang.unbound if not self._reservations.release_unclaimed(uid)}
        members, needed = self.members_to_place(pod) or ([], 0)
        placed = place_together(self._placer, (m for m in members if m.uid not in held), needed - len(held))
        if len(placed) + len(held) >= needed:
            deadline = asyncio.get_running_loop().time() + _SECONDS_WITHOUT_PROGRESS
            gang.assembly = _Assembly(needed, {*placed, *held}, deadline, held)
            for uid, placement in placed.items():
                self._reservations.hold(Ref.of(gang.unbound[uid][0]), placement)
            self.called |= placed.keys() & self._waiting.by_uid.keys()
        return min(len(placed) + len(held), needed)

    def _call_off(self, gang: _Gang) -> None:
        assembly, gang.assembly = gang.assembly, None
        if assembly:
            for uid in assembly.planned | assembly.confirmed:
                self._reservations.release_unclaimed(uid)
                self.called.discard(uid)
            assembly.decided.set()

    def _put_member(self, pod: Pod) -> None:
        uid, key = pod.metadata.uid, gang_of(pod)
        before = self._gang_of_uid.get(uid)
        if not key and before is None:
            return
        try:
            pod_request = None if pod.spec.node_name else self._request_of(pod)
        except HamiError:
            key = ""  # it can never be placed
        if pod.metadata.deletion_timestamp or not key or (before and before.key != key):
            self._drop_member(uid)
        if pod.metadata.deletion_timestamp or not key:
            return
        gang = self._gang_of_uid[uid] = self._gangs.setdefault(key, _Gang(key))
        if before is not gang:
            gang.stalls, gang.sits_out_until = 0, -math.inf
            self._cache.reconsider_waiting_pods()
        if pod_request and pod_request.requests:
            gang.unbound[uid] = pod, pod_request
            return
        gang.unbound.pop(uid, None)
        gang.others[uid] = pod_request is None and uid in self._cache.ledger.charges
        if (assembly := gang.assembly) and assembly.decided.is_set():
            assembly.deadline = asyncio.get_running_loop().time() + _SECONDS_WITHOUT_PROGRESS
            if assembly.confirmed.isdisjoint(gang.unbound):
                self._call_off(gang)  # all are bound

    def _drop_member(self, uid: str) -> None:
        if (gang := self._gang_of_uid.pop(uid, None)) is None:
            return
        gang.unbound.pop(uid, None)
        gang.others.pop(uid, None)
        if gang.assembly and not gang.assembly.decided.is_set():
            self._call_off(gang)
        if not (gang.unbound or gang.others):
            del self._gangs[gang.key]

    def _put_group(self, group: PodGroup) -> None:
        self._minimums[group.key] = group.spec.min_member
        self._cache.reconsider_waiting_pods()

    def _drop_group(self, group: Ref) -> None:
        self._minimums.pop(f"{group.namespace}/{group.name}", None)
        self._cache.reconsider_waiting_pods()
