"""`hami defrag`."""

import asyncio
import sys
from collections import Counter

from hami_cli.insight.commands import Format, Target
from hami_cli.insight.connection import connect
from hami_cli.insight.output import Json, emit, plain, printable, table
from hami_cli.moves.progress import deadline_after, follow, place
from hami_sdk.explain.words import counted, listed
from hami_sdk.proto.moves_pb2 import MovePlan, MovesRequest

_NAMES_SHOWN = 20


def run(target: Target, timeout: str, output: Format, *, apply: bool, nodes_only: bool) -> int:
    """Returns the exit status."""
    deadline, is_text = deadline_after(timeout), output in (Format.TEXT, Format.WIDE)

    def show(plan: Json) -> None:
        print(*_describe(plan, apply=apply, is_wide=output is Format.WIDE), sep="\n", flush=True)

    async def defrag() -> MovePlan:
        async with connect(target) as client:
            call = client.moves.StartMoves if apply else client.moves.PlanMoves
            plan = await call(MovesRequest(nodes_only=nodes_only))
            if is_text:
                emit(plain(plan), output, show)
            if plan.id:
                outcome = await follow(client, plan, deadline, sys.stdout if is_text else sys.stderr)
                plan.ClearField("moves")
                plan.MergeFrom(outcome)
            return plan

    plan = asyncio.run(defrag())
    if not is_text:
        emit(plain(plan), output, show)
    if (done := sum(move.phase == "done" for move in plan.moves)) < len(plan.moves) and plan.id:
        why = f": {plan.stopped}" if plan.stopped else ""
        print(printable(f"hami: {done} of {counted(len(plan.moves), 'pod')} moved{why}"), file=sys.stderr)
        return 1
    if plan.id and is_text:
        print(f"{counted(done, 'pod')} moved.")
    return 0


def _describe(plan: Json, *, apply: bool, is_wide: bool) -> list[str]:
    lines = []
    if moves := plan["moves"]:
        rows = [
            [_name(move), place(move["from_node"], move["from_cards"]), place(move["to_node"], move["to_cards"])]
            for move in moves
        ]
        freed = f"{counted(len(plan['cards']), 'card')} and {counted(len(plan['nodes']), 'whole node')}"
        summary = f"{counted(len(moves), 'move')} {'will' if apply else 'would'} free {freed}."
        lines += [*table(["POD", "FROM", "TO"], rows), "", summary]
        lines += _freed(plan, is_wide=is_wide)
    else:
        lines.append("No move would free a card." if not plan["partial"] else "No move was found that frees a card.")
    if plan["partial"]:
        lines.append("The search ended at the limit of moves per hour, or at its own. A later run may free more.")
    lines += _staying(plan, is_wide=is_wide)
    if moves and not apply:
        lines += ["", "Nothing was changed. To move these pods, add --apply."]
    return lines


def _freed(plan: Json, *, is_wide: bool) -> list[str]:
    by_node: dict[str, list[int]] = {}
    for card in plan["cards"]:
        if card["node"] not in plan["nodes"]:
            by_node.setdefault(card["node"], []).append(card["index"])
    lines = []
    for heading, names in ("Whole nodes", plan["nodes"]), ("Other cards", [place(*each) for each in by_node.items()]):
        if len(names) > _NAMES_SHOWN and not is_wide:
            names = [*names[:_NAMES_SHOWN], f"{len(names) - _NAMES_SHOWN:,} more, which -o wide lists"]
        lines += [f"  {heading}: {listed(names)}"] if names else []
    return lines


def _staying(plan: Json, *, is_wide: bool) -> list[str]:
    staying = [pod for pod in plan["staying"] if not pod["is_leaving"]]
    if not staying:
        return []
    if is_wide:
        lines = [f"  {_name(pod)} on {pod['node']}: {pod['reason']}" for pod in staying]
    else:
        examples = {pod["reason"]: _name(pod) for pod in reversed(staying)}
        counts = Counter(pod["reason"] for pod in staying).most_common()
        lines = [f"  {examples[why]}{f' and {count - 1:,} more' * (count > 1)}: {why}" for why, count in counts]
    if unlisted := plan["all_staying"] - len(plan["staying"]):
        lines.append(f"  {counted(unlisted, 'more pod')}, not listed")
    return ["", "Pods that cannot move:", *lines]


def _name(pod: Json) -> str:
    return f"{pod['namespace']}/{pod['name']}" if pod["name"] else "(a pod of another namespace)"
