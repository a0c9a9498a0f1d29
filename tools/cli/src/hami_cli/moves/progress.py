"""Follows moves that the filter carries out, and prints each step."""

import asyncio
import math
import sys
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TextIO

from hami_cli.insight.output import printable
from hami_sdk.kube.api import ApiError
from hami_sdk.model.durations import seconds_of
from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.proto.moves_pb2 import MovePlan, MovesQuery
from hami_sdk.service.insight_client import InsightClient, Unreachable

_SECONDS_BETWEEN_POLLS = 0.3
_SECONDS_FOR_A_FAILOVER = 45
_SECONDS_TO_STOP = 5
_ENDED = ("done", "failed", "cancelled")


def deadline_after(timeout: str) -> float:
    if (seconds := 0 if timeout == "0" else seconds_of(timeout)) is None:
        raise ConfigError(f"--timeout {timeout[:40]!r}: write a duration with its unit, as in 90s or 5m")
    return time.monotonic() + (seconds or math.inf)


def pod_of(entry: MovePlan.Move | MovePlan.Staying) -> str:
    return f"{entry.namespace}/{entry.name}" if entry.name else "of another namespace"


def place(node: str, indexes: list[int]) -> str:
    return f"{node} card{'s' * (len(indexes) > 1)} {','.join(map(str, indexes))}" if indexes else node


async def through_failover(call: Callable[[], Awaitable[MovePlan]]) -> MovePlan:
    """Repeats a call while no leader answers."""
    give_up_at = time.monotonic() + _SECONDS_FOR_A_FAILOVER
    while True:
        try:
            return await call()
        except Unreachable:
            if time.monotonic() > give_up_at:
                raise
        await asyncio.sleep(1)


async def follow(client: InsightClient, started: MovePlan, deadline: float, stream: TextIO = sys.stdout) -> MovePlan:
    """Returns the plan's moves as they have ended. After Ctrl-C or the deadline, no further pod is evicted."""
    query, outcome, shown = MovesQuery(id=started.id), MovePlan(id=started.id), dict[str, str]()
    moves = {move.uid: move for move in started.moves}
    try:
        while True:
            if not await _poll(client, query, outcome, moves):
                break
            for move in moves.values():
                if (line := _step(move)) and shown.get(move.uid) != line:
                    shown[move.uid] = line
                    ended = sum(each.phase in _ENDED and each.uid in shown for each in moves.values())
                    print(printable(f"[{ended}/{len(moves)}] {line}"), file=stream, flush=True)
            if all(move.phase in _ENDED for move in moves.values()):
                break
            if time.monotonic() > deadline:
                await _stop(client, query)
                outcome.stopped, outcome.inherited = "the time is up", False
                break
            await asyncio.sleep(_SECONDS_BETWEEN_POLLS)
    except asyncio.CancelledError:
        await _stop(client, query)
        raise
    outcome.moves.extend(moves.values())
    return outcome


async def _poll(client: InsightClient, query: MovesQuery, outcome: MovePlan, moves: dict[str, MovePlan.Move]) -> bool:
    """Updates the outcome and the moves. Returns False if the leader knows nothing of them."""
    try:
        current = await through_failover(lambda: client.moves.ListMoves(query))
    except ApiError as error:
        if error.status != 404:
            raise
        outcome.stopped, outcome.inherited = "the filter's leader has changed", True
        return False
    outcome.stopped, outcome.inherited = current.stopped, current.inherited
    listed = {move.uid: move for move in current.moves}
    for uid, move in moves.items():
        if uid in listed:
            listed[uid].from_cards[:] = move.from_cards
            moves[uid] = listed[uid]
        elif move.phase not in _ENDED:
            move.phase, move.detail = "cancelled", current.stopped
    return True


async def _stop(client: InsightClient, query: MovesQuery) -> None:
    with suppress(HamiError, TimeoutError):
        await asyncio.wait_for(client.moves.StopMoves(query), _SECONDS_TO_STOP)
        print("No further pod is evicted. The moves that are under way go on.", file=sys.stderr)
        return
    print("The filter did not take the call to stop, so the moves may go on.", file=sys.stderr)


def _step(move: MovePlan.Move) -> str:
    pod, destination = f"pod {pod_of(move)}", place(move.to_node, list(move.to_cards))
    replacement = move.replacement or "its replacement"
    return {
        "held": f"{pod} waits: {move.detail}" if move.detail else "",
        "evicted": f"{pod} evicted; {destination} is held for its replacement",
        "starting": f"{pod} evicted; {replacement} is starting on {destination}",
        "done": f"{pod} moved; {replacement} is Ready on {destination}",
        "failed": f"{pod} evicted, but {move.detail}",
        "cancelled": f"{pod} not moved: {move.detail}",
    }.get(move.phase, "")
