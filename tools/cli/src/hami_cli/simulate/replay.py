"""Plays arrivals and departures against a cluster."""

import heapq
import math
from collections import Counter, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial

from hami_cli.simulate.cluster import Cluster, Place
from hami_cli.simulate.model import Job, Template
from hami_cli.simulate.outcome import Outcome, Recorder
from hami_cli.simulate.waiting import WaitingPods
from hami_sdk.engine.ledger.holdings import PARTS_OF_A_CARD
from hami_sdk.model.steps import finish
from hami_sdk.scheduling.actions.reclaim import may_reclaim
from hami_sdk.scheduling.fairness.fair_shares import FairShares
from hami_sdk.scheduling.gangs import members_needed
from hami_sdk.scheduling.holds import Claimant, hold_key
from hami_sdk.scheduling.queue import QueuedPod

_SAMPLES = 50
# Planning holds is slow, so they are reviewed only after this much time, and after this many pods have ended.
_SECONDS_BETWEEN_REVIEWS, _DEPARTURES_BETWEEN_REVIEWS = 30, 20
_SECONDS_BETWEEN_DEFRAGS = 60  # A group for which no moves were found waits this long for its next search.
_SECONDS_BETWEEN_RECLAIMS = 10  # A group whose search has failed waits this long for its next.


class Replay:
    """One run of a workload on a cluster. A pod's UID is its index in the workload."""

    def __init__(
        self, cluster: Cluster, jobs: Sequence[Job], advance: Callable[[], None] = lambda: None, *, holds: bool = True
    ) -> None:
        self._with_holds = holds
        self._cluster, self._jobs, self._advance = cluster, jobs, advance
        self._recorder = Recorder(cluster, len(jobs))
        self._outcome = self._recorder.outcome
        self._waiting = WaitingPods(cluster, jobs)
        self._queue = self._waiting.queue
        self._departures: list[tuple[float, int]] = []
        self._starts: dict[int, float] = {}  # This and the next have an entry for each running pod.
        self._ends: dict[int, float] = {}
        self._running = Counter[str]()  # The key is the gang.
        self._freed: deque[str] = deque()  # These nodes have gained room since the waiting pods were last tried.
        self._start = self._now = 0.0
        self._next_review, self._departures_since_review = -math.inf, 0
        self._next_reclaim = self._next_defrag = math.inf
        # Each group has the time and the inputs of its last try.
        self._defrag_tries: dict[Hashable, tuple[float, Hashable]] = {}

    def without_departures(self) -> Outcome:
        """Offers each pod once, in order."""
        every = math.ceil(len(self._jobs) / _SAMPLES)
        for index in range(len(self._jobs)):
            if not index % every:
                self._recorder.sample(index)
            self._recorder.record(index, len(self._queue.by_uid))
            self._arrive(index)
            if self._cluster.moves and (queued := self._queue.by_uid.get(str(index))):
                self._move_for(queued)
                self._cluster.moves.history.past.clear()  # No time passes here, so the limits have no meaning.
        self._recorder.note_last_arrival(len(self._jobs), timed=False)
        return self._recorder.finish(len(self._jobs), len(self._queue.by_uid))

    def with_departures(self) -> Outcome:
        """A pod waits until it fits. The figures are means over the time in which pods arrive."""
        jobs = self._jobs
        order = sorted(range(len(jobs)), key=lambda index: jobs[index].arrival)
        start, end = jobs[order[0]].arrival, jobs[order[-1]].arrival
        self._start = self._now = self._cluster.now = start
        moments = deque(start + (end - start) * (i + 0.5) / _SAMPLES for i in range(_SAMPLES if end > start else 0))
        for index in order:
            while moments and moments[0] < jobs[index].arrival:
                self._run_until(moments.popleft())
                self._recorder.sample(self._now - start)
            self._run_until(jobs[index].arrival)
            self._arrive(index)
            self._earn_searches()
            self._retry()
        self._recorder.note_last_arrival(end - start, timed=end > start)
        self._drain()
        return self._recorder.finish(self._now - start, len(self._queue.by_uid))

    def _drain(self) -> None:
        """Runs until every pod that can end has ended, so that each waiting pod has had its chance."""
        every, steps = math.ceil((len(self._departures) + len(self._queue.by_uid)) / _SAMPLES), 0
        while (moment := self._next_event()) < math.inf:
            self._run_until(moment)
            if not ((steps := steps + 1) % every and self._departures):
                self._recorder.sample(self._now - self._start)

    def _arrive(self, index: int) -> None:
        template = self._jobs[index].template
        if template.gang_size > 1:
            self._waiting.add(index)
            while template.gang in self._queue.groups and self._try_gang(template.gang):
                pass
        elif not (template.refusal or self._try([index], 1)):
            self._waiting.add(index)
        self._advance()

    def _try_queued(self, freed: str, queued: QueuedPod) -> bool:
        """Tries a waiting pod or its gang, now that the node `freed` has gained room."""
        index = int(queued.uid)
        template = self._jobs[index].template
        if template.gang_size > 1:
            return self._try_gang(template.gang)
        return self._try([index], 1, freed)

    def _try_gang(self, gang: str) -> bool:
        members, needed = self._waiting_members(gang)
        return len(members) >= needed and self._try([int(member.uid) for member in members], needed)

    def _waiting_members(self, gang: str) -> tuple[Sequence[QueuedPod], int]:
        """Returns them, and how many must start together."""
        members, running = self._queue.groups[gang], self._running[gang]
        size = self._jobs[int(members[0].uid)].template.gang_size
        needed = members_needed(size, placed=running, pending=len(members), has_started=running > 0)
        if len(members) < needed or not any(member.pod.spec.resource_claims for member in members):
            return members, needed
        planned = self._without_followers(members)
        return planned, max(needed - (len(members) - len(planned)), 1)

    def _without_followers(self, members: Sequence[QueuedPod]) -> Sequence[QueuedPod]:
        """Of the members that share a claim, one brings it. The others follow to its node once it is allocated."""
        claims, brought, planned = self._cluster.claims, set[str](), []
        for member in members:
            needs = claims.named_by(member.pod) - claims.joined_by(member.pod).keys()
            if brought.isdisjoint(needs):
                brought |= needs
                planned.append(member)
        return planned

    def _try(self, indexes: list[int], needed: int, freed: str = "") -> bool:
        """Starts `needed` of those pods and returns True, or starts none."""
        return self._start_pods(*self._cluster.place({str(i): self._jobs[i].template for i in indexes}, needed, freed))

    def _start_pods(self, places: Mapping[str, Place], victims: Sequence[str]) -> bool:
        for index in map(int, victims):  # A victim's controller makes it again, and it starts over.
            self._evict(index)
            self._outcome.places[index] = self._outcome.waits[index] = None
            self._waiting.add(index)
        for uid, place in places.items():
            self._waiting.remove(uid)
            index = int(uid)
            job = self._jobs[index]
            self._outcome.places[index], self._outcome.waits[index] = place, max(self._now - job.arrival, 0)
            self._ends[index], self._outcome.last_start = self._now + job.duration, self._now - self._start
            self._starts[index] = self._now
            self._outcome.cards_held[index] = self._cluster.ledger.parts_held(uid).total() / PARTS_OF_A_CARD
            self._running[job.template.gang] += 1
            self._cluster.holds.release(hold_key(uid, job.template.pod))
            if math.isfinite(job.duration):
                self._cluster.holds.put_ending_pod(uid, place[0])
                heapq.heappush(self._departures, (self._ends[index], index))
            self._recorder.recount(place[0])
            if self._cluster.claims.named_by(job.template.pod):  # Pods that wait for its claim can join it now.
                self._freed.append(place[0])
        return bool(places)

    def _evict(self, index: int) -> None:
        lost = self._outcome.cards_held.pop(index) * (self._now - self._starts[index])
        self._outcome.losses.setdefault(index, []).append(lost)
        self._outcome.evictions += 1
        self._stop(index)

    def _stop(self, index: int) -> None:
        del self._starts[index], self._ends[index]
        self._running[self._jobs[index].template.gang] -= 1
        if place := self._outcome.places[index]:
            self._recorder.recount(place[0])
            self._freed.append(place[0])

    def _next_event(self) -> float:
        return min(self._departures[0][0] if self._departures else math.inf, self._next_reclaim, self._next_defrag)

    def _run_until(self, time: float) -> None:
        while (moment := self._next_event()) <= time:
            if moment in (self._next_reclaim, self._next_defrag):
                self._pass_time(moment)
                self._retry()
                continue
            _, index = heapq.heappop(self._departures)
            if self._ends.get(index) == moment:  # Otherwise it was evicted before its end.
                self._pass_time(moment)
                self._cluster.release(str(index))
                self._stop(index)
                self._review_holds()
                self._earn_searches()
                self._retry()
        self._pass_time(time)

    def _earn_searches(self) -> None:
        waiting, ending = len(self._queue.by_uid), len(self._departures)
        self._cluster.reclaim_budget.earn(waiting=waiting, ending=ending)
        if self._cluster.moves:
            self._cluster.moves.budget.earn(waiting=waiting, ending=ending)

    def _review_holds(self) -> None:
        self._departures_since_review += 1
        is_due = self._now >= self._next_review and self._departures_since_review >= _DEPARTURES_BETWEEN_REVIEWS
        holds, queue = self._cluster.holds, self._queue
        # Once no pod is left to end, a last review ends the holds, so that none keeps a pod waiting for good.
        if not (self._with_holds and queue.groups and (is_due or (holds.by_key and not holds.has_pods_to_wait_for))):
            return
        self._next_review, self._departures_since_review = self._now + _SECONDS_BETWEEN_REVIEWS, 0
        claimants = filter(None, map(self._claimant, holds.to_review(list(self._waiting.front()), queue)))
        finish(holds.review(list(claimants), self._now, unix_now=0))

    def _with_its_gang(self, queued: QueuedPod) -> tuple[dict[str, Template], int]:
        """Returns the pods that wait together with this one, and how many of them must start at once."""
        template = self._jobs[int(queued.uid)].template
        members, needed = self._waiting_members(template.gang) if template.gang_size > 1 else ([queued], 1)
        return {member.uid: self._jobs[int(member.uid)].template for member in members}, needed

    def _claimant(self, queued: QueuedPod) -> Claimant | None:
        templates, needed = self._with_its_gang(queued)
        if len(templates) < needed:
            return None
        since = self._jobs[int(queued.uid)].arrival
        return self._cluster.claimant(hold_key(queued.uid, queued.pod), templates, needed, since)

    def _retry(self) -> None:
        while True:
            self._freed += self._cluster.holds.take_opened_nodes()
            if self._freed:
                freed = self._freed.popleft()
                self._waiting.retry(freed, partial(self._try_queued, freed))
            elif not (self._defragment() or self._reclaim()):
                return

    def _defragment(self) -> bool:
        """Moves pods for the first that has waited long enough and would then fit. Returns whether there was one."""
        moves, now, tries = self._cluster.moves, self._now, self._defrag_tries
        self._next_defrag = math.inf
        if moves is None or not self._queue.groups or moves.budget.is_spent:
            return False
        limits_change_at = moves.history.next_change(now)
        inputs = self._queue.generation, limits_change_at
        for queued in self._waiting.front():
            if moves.budget.is_spent and self._departures:
                break
            moves.budget.note_looks(1)
            tried_at, its_inputs = tries.get(queued.group, (-math.inf, None))
            due = max(self._jobs[int(queued.uid)].arrival + moves.after, tried_at + _SECONDS_BETWEEN_DEFRAGS)
            if its_inputs == inputs:
                due = max(due, limits_change_at)
            elif due <= now:
                if self._move_for(queued):
                    return True
                tries[queued.group], due = (now, inputs), limits_change_at
            self._next_defrag = min(self._next_defrag, due)
        return False

    def _move_for(self, queued: QueuedPod) -> bool:
        templates, needed = self._with_its_gang(queued)
        if len(templates) < needed or not (plan := self._cluster.plan_moves(templates, needed)):
            return False
        sources = [move.pod.node for move in plan.moves]
        places, outcome = self._cluster.move(templates, plan), self._outcome
        outcome.moves = (outcome.moves or 0) + len(plan.moves)
        for source, move in zip(sources, plan.moves, strict=True):
            uid, place = move.pod.uid, (move.placement.node, [card.index for card in move.placement.cards])
            if uid.isdecimal():  # It starts over, but it has waited only until its first start.
                waited = outcome.waits[int(uid)]
                self._evict(int(uid))
                self._start_pods({uid: place}, ())
                outcome.waits[int(uid)] = waited
            else:  # The fleet has started with it, and how much work it has done is not known.
                outcome.evictions += 1
                self._recorder.recount(source)
                self._recorder.recount(place[0])
                self._freed.append(source)
        return self._start_pods(places, ())

    def _reclaim(self) -> bool:
        """Lets the first pod or gang that can take cards back do so. Returns whether there was one."""
        fairness, budget, generation = self._cluster.fairness, self._cluster.reclaim_budget, self._queue.generation
        self._next_reclaim = math.inf
        if not (fairness.has_queues and self._queue.groups) or budget.is_spent:
            return False
        shares = None
        for queued in self._waiting.front():
            budget.note_looks(1)
            templates, needed = self._with_its_gang(queued)
            if len(templates) < needed or not (queued.pod_request.requests and may_reclaim(fairness, queued.pod)):
                continue
            if self._now >= queued.reclaim_backoff_until:
                if shares is None:
                    finish((shares := FairShares(fairness)).work_out(self._queue.requests, ()))
                    budget.note_looks(len(self._queue.requests))
                plan, _, queued.reclaim_delay = self._cluster.reclaim(
                    templates, needed, shares, self._now - self._jobs[int(queued.uid)].arrival
                )
                if plan:
                    return self._start_pods(*self._cluster.carry_out(templates, plan))
                queued.reclaim_tried_at = generation
                queued.reclaim_backoff_until = self._now + _SECONDS_BETWEEN_RECLAIMS
            if queued.reclaim_delay or queued.reclaim_tried_at != generation:
                self._next_reclaim = min(self._next_reclaim, queued.reclaim_backoff_until)
        return False

    def _pass_time(self, time: float) -> None:
        if time > self._now:
            self._recorder.record(self._now - self._start, len(self._queue.by_uid))
        self._recorder.pass_time(time - self._now)
        self._now = self._cluster.now = time
        if self._cluster.fairness.has_queues:
            self._cluster.fairness.advance_recent_use(time)
