"""The metrics of Queues. Only the leader has any, and they are those of the Queues' status."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping

from hami_scheduler_filter.control.queue_controller import QueueController
from hami_scheduler_filter.telemetry.metrics import escape_label

_OF_A_QUEUE = {
    "hami_queue_guaranteed_cards": ("guarantee", "The cards that a queue is guaranteed."),
    "hami_queue_fair_share_cards": ("fair_share", "The cards that a queue is due, given what all ask for."),
    "hami_queue_used_cards": ("used", "The cards that a queue and its children hold."),
    "hami_queue_borrowed_cards": ("borrowed", "The cards that a queue holds beyond its guarantee."),
    "hami_queue_pending_cards": ("pending", "The cards that a queue's waiting pods ask for."),
    "hami_queue_pending_pods": ("pending_pods", "A queue's waiting pods."),
    "hami_queue_weight": ("effective_weight", "A queue's weight, as recent use has lowered it."),
}
Samples = Iterable[tuple[Mapping[str, str], float]]


class QueueMetrics:
    """Renders one family at a time, and lets other work run in between."""

    def __init__(self, controller: QueueController, reclaimed: Mapping[str, int]) -> None:
        self._controller, self._reclaimed = controller, reclaimed

    async def render(self) -> AsyncIterator[bytes]:
        for family in self._families() if self._controller.statuses else ():
            yield family
            await asyncio.sleep(0)

    def _families(self) -> Iterator[bytes]:
        statuses = self._controller.statuses
        for name, (field, text) in _OF_A_QUEUE.items():
            yield _family(name, text, (({"queue": queue}, getattr(each, field)) for queue, each in statuses.items()))
        limits: dict[tuple[str, str], float] = {}
        for queue, status in statuses.items():
            for each in status.cards:
                if each.limit is not None:
                    limits[queue, each.model] = min(each.limit, limits.get((queue, each.model), each.limit))
        samples = (({"queue": queue, "model": model}, limit) for (queue, model), limit in limits.items())
        yield _family("hami_queue_limit_cards", "A queue's limit on a model, or without one on all cards.", samples)
        valid = (({"queue": queue}, int(each.conditions[0].status == "True")) for queue, each in statuses.items())
        yield _family("hami_queue_valid", "0 while a Queue's condition names a fault.", valid)
        lost = (({"queue": queue}, self._reclaimed.get(queue, 0)) for queue in statuses)
        yield _family("hami_queue_reclaimed_pods_total", "Pods of a queue that were evicted for another queue.", lost)


def _family(name: str, text: str, samples: Samples) -> bytes:
    lines = [f"# HELP {name} {text}", f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}"]
    for labels, value in samples:
        written = ",".join(f'{key}="{escape_label(label)}"' for key, label in labels.items())
        lines.append(f"{name}{{{written}}} {value}")
    return "\n".join([*lines, ""]).encode()
