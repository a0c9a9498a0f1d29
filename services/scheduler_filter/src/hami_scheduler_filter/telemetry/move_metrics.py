"""The metrics of moves."""

from prometheus_client import CollectorRegistry, Counter, Gauge

from hami_sdk.scheduling.moves.batches import Phase
from hami_sdk.scheduling.moves.tracker import MoveTracker


def count_moves(tracker: MoveTracker, registry: CollectorRegistry) -> None:
    pending = Gauge("hami_moves_pending", "Moves that have begun and not ended.", registry=registry)
    pending.set_function(lambda: len(tracker.by_pod))
    ended = Counter("hami_moves", "Moves that have ended.", ["outcome"], registry=registry)
    for outcome in (Phase.DONE, Phase.FAILED, Phase.CANCELLED):
        ended.labels(outcome)
    tracker.on_move_ended.append(lambda move: ended.labels(move.phase).inc())
