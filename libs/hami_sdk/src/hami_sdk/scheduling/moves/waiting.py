"""Plans moves for a pod or gang of the scheduling queue."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.model.errors import HamiError
from hami_sdk.model.steps import Steps
from hami_sdk.scheduling.actions.move import MovePlan, MovePlanner
from hami_sdk.scheduling.actions.preempt import plan_with
from hami_sdk.scheduling.holds import Holds, hold_key
from hami_sdk.scheduling.offers import with_nodes_short_of_resources
from hami_sdk.scheduling.pending import PendingPod
from hami_sdk.scheduling.queue import QueuedPod
from hami_sdk.scheduling.state import SchedulingState


def held_cards(holds: Holds, *, except_for: str = "") -> frozenset[int]:
    """No pod is moved to the cards that are held for a waiting one."""
    return frozenset[int]().union(*(hold.cards for key, hold in holds.by_key.items() if key != except_for))


def plan_moves(
    state: SchedulingState,
    planner: MovePlanner,
    draft: Draft,
    queued: QueuedPod,
    left_alone: Mapping[str, str],
    unix_now: float,
) -> Steps[MovePlan | None]:
    """Plans for the pod and for as much of its gang as must start with it. A plan is left booked in the draft."""

    def search(draft: Draft, members: Sequence[PendingPod], needed: int) -> Steps[MovePlan | None]:
        pod_request = queued.pod_request
        if state.ledger.quotas.excess(pod_request) or state.fairness.limit_in_the_way(pod_request, needed):
            return None
        widened = yield from with_nodes_short_of_resources(state, members)
        held = held_cards(state.holds, except_for=hold_key(queued.uid, queued.pod))
        return (
            yield from planner.plan(draft, widened, needed, left_alone=left_alone, held_cards=held, unix_now=unix_now)
        )

    with suppress(HamiError):  # The size that the pod states for its gang may be unreadable.
        return (yield from plan_with(search, state, draft, queued, state.searches.now))
    return None
