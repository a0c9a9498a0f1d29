"""Keeps the pods that have claims moving, where kube-scheduler would not try them again by itself."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from hami_scheduler_filter.api.extender import Extender
from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.control.clock import loop_time
from hami_scheduler_filter.dra.scheduler import ClaimScheduler
from hami_scheduler_filter.ha import fences
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.dra.claims import Claims
from hami_sdk.engine.constraints.rules import feasible
from hami_sdk.kube.api import Api
from hami_sdk.kube.watch import Ref
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.scheduling.reservations import Reservation
from hami_sdk.scheduling.state import SchedulingState

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_ROUNDS = 0.25
_PODS_BETWEEN_YIELDS = 20
_FIRST_OFFER_AFTER, _MAX_SECONDS_BETWEEN_OFFERS = 1, 60
_MAX_OFFERS_PER_ROUND = 8


@dataclass
class _Offers:
    """How often a pod has been offered nodes in kube-scheduler's place, and which of them did not do."""

    due: float
    pause: float = _FIRST_OFFER_AFTER
    tried: set[str] = field(default_factory=set)


class ClaimPods:
    """Wakes pods whose claims have changed, and allocates the claims of those that need a second pass."""

    def __init__(
        self,
        api: Api,
        cache: ClusterCache,
        claims: Claims,
        state: SchedulingState,
        *,
        scheduler: ClaimScheduler,
        extender: Extender,
        admission: AdmissionConfig,
        requeue: Callable[[Iterable[Pod]], None],
        is_placing: Callable[[], bool],
    ) -> None:
        self._api, self._cache, self._claims, self._state = api, cache, claims, state
        self._scheduler, self._extender, self._admission = scheduler, extender, admission
        self._requeue, self._is_placing = requeue, is_placing
        self._changed: dict[str, Pod] = {}  # The key of this and the next two is the pod's UID.
        self._to_wake: dict[str, Pod] = {}  # These wait until this replica is placing pods.
        self._refused: dict[str, _Offers] = {}  # kube-scheduler found no node for these, with its own allocator on.
        claims.on_changed.append(self._note_changed)
        cache.on_unbound.append(self._note_if_refused)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._run_rounds())
            while True:
                tasks.create_task(self._allocate_early(*await self._scheduler.early_allocations.get()))

    async def _allocate_early(self, pod: Pod, reservation: Reservation) -> None:
        try:
            await self._scheduler.write_claims(pod, reservation.placement.node, reservation)
            await fences.wake(self._api, Ref.of(pod))
        except HamiError as error:
            log.warning("allocating the claims of %s: %s", pod.key, error)
            reservation.make_overdue()
            self._scheduler.blocked[pod.metadata.uid] = pod

    def _note_changed(self, pods: list[Pod]) -> None:
        self._changed.update((pod.metadata.uid, pod) for pod in pods)

    async def _run_rounds(self) -> None:
        while True:
            await asyncio.sleep(_SECONDS_BETWEEN_ROUNDS)
            await self._read_changed_pods_again()
            await self._wake_unblocked()
            await self._offer_hidden_nodes()

    async def _read_changed_pods_again(self) -> None:
        changed, self._changed = self._changed, {}
        for count, uid in enumerate(changed, start=1):
            if pod := self._cache.unbound.get(uid):
                self._state.put_unbound_pod(pod, loop_time())
                reservation = self._state.reservations.by_uid.get(uid)
                if reservation and reservation.prepared_binds:
                    self._call_off_if_freed(pod, reservation)
                elif pod.is_unschedulable or uid in self._state.queue.by_uid:
                    self._to_wake[uid] = pod
            if count % _PODS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        self._to_wake = {uid: pod for uid, pod in self._to_wake.items() if uid in self._cache.unbound}
        if self._to_wake and self._is_placing():
            self._requeue(self._to_wake.values())
            self._to_wake = {}

    def _call_off_if_freed(self, pod: Pod, reservation: Reservation) -> None:
        """kube-scheduler frees a claim of ours if the other drivers' devices cannot be had on its node."""
        states = filter(None, (self._claims.state_of(pod, entry) for entry in pod.spec.resource_claims))
        if any(state.reserved and state.grant is None for state in states):
            reservation.make_overdue()
            self._scheduler.blocked[pod.metadata.uid] = pod

    async def _wake_unblocked(self) -> None:
        blocked, woken = self._scheduler.blocked, []
        for count, uid in enumerate(list(blocked), start=1):
            pod = self._cache.unbound.get(uid)
            if pod is None and not self._cache.is_unconfirmed(uid):
                blocked.pop(uid, None)
            elif pod and not self._state.reservations.has_prepared_bind(uid) and not self._is_blocked(pod):
                blocked.pop(uid, None)
                self._state.put_unbound_pod(pod, loop_time())
                woken.append(pod)
            if count % _PODS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        if woken:
            self._requeue(woken)

    def _is_blocked(self, pod: Pod) -> bool:
        with suppress(HamiError):  # The filter call says why the pod is invalid.
            return self._scheduler.why_waiting(pod) is not None
        return False

    def _note_if_refused(self, pod: Pod) -> None:
        has_builtin_allocator = pod.spec.scheduler_name == self._admission.scheduler_name
        if pod.spec.resource_claims and has_builtin_allocator and pod.is_unschedulable:
            self._refused.setdefault(pod.metadata.uid, _Offers(loop_time() + _FIRST_OFFER_AFTER))

    async def _offer_hidden_nodes(self) -> None:
        """The built-in allocator judges our cards first, and we hear nothing of a pod for which it finds none.

        It takes a card with any claim on it for full unless DRAConsumableCapacity is on, and 1.34.3 gives up on a node
        whose first card is full. So such a pod is offered the nodes that have claims, as kube-scheduler would have.
        """
        now = loop_time()
        self._refused = {uid: offers for uid, offers in self._refused.items() if uid in self._cache.unbound}
        due = sorted((each for each in self._refused.items() if each[1].due <= now), key=lambda each: each[1].due)
        with_claims = self._claims.nodes_with_claims() if due else set()
        for uid, offers in due[:_MAX_OFFERS_PER_ROUND]:
            if self._is_placing() and (pod := self._cache.unbound.get(uid)):
                offers.due = now + offers.pause
                with suppress(HamiError):
                    self._offer(pod, offers, with_claims)
            await asyncio.sleep(0)

    def _offer(self, pod: Pod, offers: _Offers, with_claims: set[str]) -> None:
        uid, state, ledger = pod.metadata.uid, self._state, self._cache.ledger
        if state.reservations.has_prepared_bind(uid) or self._scheduler.why_waiting(pod):
            return
        pause, offers.pause = offers.pause, _MAX_SECONDS_BETWEEN_OFFERS  # This holds if no claim of ours is at stake.
        if not any(request.claim for request in state.read_pod_request(pod).requests):
            return
        if planned := state.reservations.by_uid.get(uid):
            nodes = [planned.placement.node]
        else:
            rows = np.flatnonzero(feasible(ledger, state.read_constraints(pod))).tolist()
            queued = state.queue.by_uid.get(uid)
            worth_trying = with_claims.union(queued.nodes if queued else ())
            nodes = [name for row in rows if (name := ledger.by_row[row].name) in worth_trying]
            offers.tried = offers.tried if set(nodes) - offers.tried else set()
            nodes = [name for name in nodes if name not in offers.tried]
            pause = min(pause * (1 if offers.tried else 2), _MAX_SECONDS_BETWEEN_OFFERS)
        offers.pause = pause
        if nodes:
            self._extender.filter(pod, nodes)
        if reservation := state.reservations.by_uid.get(uid):
            offers.tried.add(reservation.placement.node)
