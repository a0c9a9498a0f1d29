"""Questions put to the gang planner. Nobody else ever sees what it books."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from hami_sdk.engine.constraints.rules import feasible
from hami_sdk.engine.ledger.charge import Booking
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.placement import Placement
from hami_sdk.explain.room import quota_lines
from hami_sdk.explain.what_if import ExplainContext, QuotaSpecs, WhatIf
from hami_sdk.model.steps import Steps, run_until, time_limit
from hami_sdk.scheduling.actions.allocate import plan_gang
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.room import Room
from hami_sdk.vendors.pod_request import PodRequest

# Each step books the plan so far and takes it back, which takes time for each pod and each card.
MAX_PODS_IN_A_TRIAL, MAX_SHARES_IN_A_TRIAL = 64, 256
_SECONDS_FOR_A_STEP = 0.005


class Outcome(NamedTuple):
    """What a trial of a gang found. It has placements only if enough members fit."""

    placements: Sequence[Placement]
    fitting: int  # No more members than this fit together, as far as the planner can tell.


class _HiddenDraft(Draft):
    """A draft that is in the ledger only within `shown`, so that a question never keeps a real pod out."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self._bookings: dict[str, Booking] = {}

    def book(self, uid: str, booking: Booking) -> None:
        super().book(uid, booking)
        self._bookings[uid] = booking

    def release(self, uid: str) -> None:
        super().release(uid)
        self._bookings.pop(uid, None)

    def discard(self) -> Steps[None]:
        for uid in list(self._bookings):
            self.release(uid)
            yield

    @contextmanager
    def shown(self) -> Iterator[None]:
        for uid, booking in self._bookings.items():
            super().book(uid, booking)
        try:
            yield
        finally:
            for uid in self._bookings:
                super().release(uid)


class GangWhatIf(WhatIf):
    """Here a request fits if the whole gang does, when the first member and those like it make that request."""

    def __init__(self, context: ExplainContext, members: Sequence[PendingPod], needed: int) -> None:
        super().__init__(context, members[0].nodes)
        self.members, self.needed, self.pod_request = members, needed, members[0].pod_request
        shares = max(sum(each.quantities.count for each in member.pod_request.requests) for member in members)
        self.is_estimate = needed > MAX_PODS_IN_A_TRIAL or needed * shares > MAX_SHARES_IN_A_TRIAL
        self._is_like_first = [member.pod_request.requests == self.pod_request.requests for member in members]
        self._plans: dict[int, Sequence[Placement]] = {}  # The key is the id of the plan's first placement.

    @property
    def alike(self) -> int:
        """The number of members that a change applies to."""
        return sum(self._is_like_first)

    def place(
        self, pod_request: PodRequest, quotas: QuotaSpecs | None = None, seconds: float = math.inf
    ) -> Steps[Placement | None]:
        """`seconds` is ignored, because a plan that succeeds takes the longest."""
        changed = [
            member._replace(pod_request=pod_request) if is_like_first else member
            for member, is_like_first in zip(self.members, self._is_like_first, strict=True)
        ]
        placements, _ = yield from self.trial(changed, self.needed, quotas=quotas)
        if not placements:
            return None
        self._plans[id(placements[0])] = placements
        return placements[0]

    def placed_with(self, placement: Placement) -> Sequence[Placement]:
        return self._plans[id(placement)]

    def fits_where(self, pod_request: PodRequest, placement: Placement) -> Steps[bool]:
        return (yield from self.place(pod_request)) is not None

    def trial(
        self, members: Sequence[PendingPod], needed: int, quotas: QuotaSpecs | None = None, gone: Collection[str] = ()
    ) -> Steps[Outcome]:
        """Tries the gang under those quotas, once the pods with those UIDs have ended."""
        ledger, draft = self.ledger, _HiddenDraft(self.ledger)
        if self.context.held_cards:
            members = [member._replace(pod_request=self.off_held_cards(member.pod_request)) for member in members]
        steps = self._estimate(members, needed) if self.is_estimate else self._plan(draft, members, needed)
        while True:
            yield
            generations = ledger.node_generations.copy()
            with Transaction(ledger) as transaction, draft.shown():
                for uid in gone:
                    transaction.release(uid)
                if quotas is not None:
                    transaction.replace_quotas(self.pod_request.scope.namespace, quotas)
                finished = run_until(time_limit(self.context.cpu_time, _SECONDS_FOR_A_STEP), steps)
            # Every node is as it was, so the searches for real pods need not start again.
            ledger.node_generations[:] = generations
            if finished:
                return finished.result

    def _plan(self, draft: Draft, members: Sequence[PendingPod], needed: int) -> Steps[Outcome]:
        plan = yield from plan_gang(self._placer, draft, members, needed)
        return Outcome(list(plan.placements.values()), plan.fitting)

    def _estimate(self, members: Sequence[PendingPod], needed: int) -> Steps[Outcome]:
        """Counts the room on each node, and takes one member's placement to stand for all."""
        ledger, first = self.ledger, members[0]
        fitting = Room(ledger, members).in_all()
        yield
        allowed = feasible(ledger, first.constraints)
        placement = (yield from self._placer.place(first.pod_request, first.nodes, allowed=allowed)).placement
        if placement is None:
            return Outcome([], 0)
        for line in quota_lines(first.pod_request, ledger, [placement]):
            if line.asked:
                fitting = min(fitting, (line.hard - line.used) // line.asked)
        return Outcome([placement] * needed if fitting >= needed else [], min(fitting, needed))
