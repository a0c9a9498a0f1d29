"""`hami drain`."""

import asyncio
import sys
import time

from hami_cli.insight.commands import Target
from hami_cli.insight.connection import connect
from hami_cli.insight.output import printable
from hami_cli.moves.cordons import Selection, set_cordons
from hami_cli.moves.progress import deadline_after, follow, place, pod_of, through_failover
from hami_sdk.explain.words import counted
from hami_sdk.proto.moves_pb2 import MovePlan, MovesRequest
from hami_sdk.service.insight_client import InsightClient

_SECONDS_BETWEEN_PLANS = 1


def run(target: Target, selection: Selection, timeout: str, *, dry_run: bool) -> int:
    """Returns the exit status."""
    deadline = deadline_after(timeout)

    async def drain() -> int:
        card_ids = await set_cordons(target, selection, cordoned=True, dry_run=dry_run)
        request = MovesRequest(node=selection.node_name, card_ids=card_ids)
        async with connect(target) as client:
            if dry_run:
                plan = await client.moves.PlanMoves(request)
                for move in plan.moves:
                    print(printable(f"pod {pod_of(move)} would move to {place(move.to_node, list(move.to_cards))}"))
                left, stopped = [pod for pod in plan.staying if not pod.is_leaving], ""
            else:
                left, stopped = await _move_all(client, request, deadline)
        return _conclude(request, left, stopped, dry_run=dry_run)

    return asyncio.run(drain())


async def _move_all(
    client: InsightClient, request: MovesRequest, deadline: float
) -> tuple[list[MovePlan.Staying], str]:
    """Returns the pods that are left, and why the drain has stopped early, if it has.

    It plans again after each round, since a pod that was being bound, or a new leader, may have come in between.
    """
    plan, awaited = await client.moves.StartMoves(request), set[str]()
    while True:
        if plan.id:
            outcome = await follow(client, plan, deadline)
            has_failed = any(move.phase == "failed" for move in outcome.moves)
            if outcome.stopped and (has_failed or not outcome.inherited):
                return list(plan.staying), outcome.stopped
        elif not (leaving := [pod for pod in plan.staying if pod.is_leaving]):
            return list(plan.staying), ""
        else:
            for pod in (pod for pod in leaving if pod_of(pod) not in awaited):
                awaited.add(pod_of(pod))
                print(printable(f"waiting for pod {pod_of(pod)}: {pod.reason}"), flush=True)
            await asyncio.sleep(_SECONDS_BETWEEN_PLANS)
        is_late = time.monotonic() > deadline
        call = client.moves.PlanMoves if is_late else client.moves.StartMoves
        plan = await through_failover(lambda: call(request))  # noqa: B023
        if is_late:
            return list(plan.staying), "the time is up" if plan.moves or plan.staying else ""


def _conclude(request: MovesRequest, left: list[MovePlan.Staying], stopped: str, *, dry_run: bool) -> int:
    cards = f"{counted(len(request.card_ids), 'card')} of node/{request.node}"
    if not (left or stopped):
        print(f"{cards} drained{' (dry run)' * dry_run}")
        return 0
    lines = [f"pod {pod_of(pod)} cannot move: {pod.reason}" for pod in left if not pod.is_leaving]
    why = stopped or f"{counted(len(left), 'pod')} cannot move"
    lines.append(f"hami: {cards} {'would not be drained' if dry_run else 'cordoned, but not drained'}: {why}")
    sys.stdout.flush()
    print(*printable(lines), sep="\n", file=sys.stderr)
    return 1
