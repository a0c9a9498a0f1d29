"""Counts the card-seconds that each pod has booked.

A counter is the pod's cards times the time since its Binding. That follows from the pod alone, so every replica has the
same value, and a new leader carries on where the last one stopped, however long there was none. The two factors are
labels too, so a reader can work out what falls into any period, and can tell overlapping series apart.
"""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from itertools import chain, islice, repeat
from typing import NamedTuple

from hami_scheduler_filter.telemetry.metrics import escape_label
from hami_scheduler_filter.usage.device_pods import DevicePod, DevicePods
from hami_sdk.engine.ledger.charge import Charge, usage_by_card
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.wire import usage_metrics as names

_SECONDS_KEPT_AFTER_THE_END = 600  # Prometheus must get to see the last value, also across a failover.
_MAX_ENDED_PODS = 100_000
_PODS_PER_CHUNK = 200
_HEADER = (
    f"# HELP {names.BOOKED} The pod's `cards` times the seconds since the Unix time in `since`.\n"
    f"# TYPE {names.BOOKED} counter\n"
)


class _Booking(NamedTuple):
    pod: DevicePod
    charge: Charge
    cards: dict[str, float]  # The key is the model. It is empty while the pod's cards are not known.


class Accounting:
    """Every replica keeps the books, and the leader exports them."""

    def __init__(
        self,
        ledger: Ledger,
        pods: DevicePods,
        *,
        team_of: Callable[[str], str],
        is_leading: Callable[[], bool],
        unix_now: Callable[[], float],
    ) -> None:
        """`team_of` takes a namespace."""
        self._ledger, self._team_of, self._is_leading, self._unix_now = ledger, team_of, is_leading, unix_now
        self._pods = pods
        self._running: dict[str, _Booking] = {}
        self._ended: deque[tuple[_Booking, float]] = deque(maxlen=_MAX_ENDED_PODS)
        pods.on_put.append(self._put)
        pods.on_gone.append(self._end)

    def _put(self, pod: DevicePod) -> None:
        uid, charge = pod.running.uid, self._ledger.charges[pod.running.uid]
        known = self._running.get(uid)
        self._running[uid] = _Booking(pod, charge, known.cards if known and known.charge == charge else {})

    def _end(self, pod: DevicePod) -> None:
        now = self._unix_now()
        self._ended.append((self._running.pop(pod.running.uid), now))
        self._forget_ended_before(now - _SECONDS_KEPT_AFTER_THE_END)

    def _forget_ended_before(self, unix_time: float) -> None:
        while self._ended and self._ended[0][1] < unix_time:
            self._ended.popleft()

    async def render(self) -> AsyncIterator[bytes]:
        now = self._unix_now()
        self._forget_ended_before(now - _SECONDS_KEPT_AFTER_THE_END)
        if not self._is_leading():
            return
        about = f"# HELP {names.ACCOUNTED_PODS} Bound pods that hold cards.\n# TYPE {names.ACCOUNTED_PODS} gauge\n"
        yield f"{about}{names.ACCOUNTED_PODS} {len(self._running)}\n{_HEADER}".encode()
        shared_claims = (_Booking(pod, charge, {}) for pod, charge in self._pods.shared_claims())
        running = zip(chain(list(self._running.values()), shared_claims), repeat(now))
        bookings = chain(running, reversed(list(self._ended)))
        rendered: set[str] = set()  # A restore can bring back a pod that had ended, and no series may appear twice.
        while batch := list(islice(bookings, _PODS_PER_CHUNK)):
            lines = []
            for booking, end in batch:
                if booking.pod.running.uid not in rendered:
                    rendered.add(booking.pod.running.uid)
                    lines.append(self._lines(booking, end))
            if chunk := "".join(lines):
                yield chunk.encode()
            await asyncio.sleep(0)

    def _lines(self, booking: _Booking, end: float) -> str:
        pod, running = booking.pod, booking.pod.running
        if not booking.cards:  # The result is kept, so that a pod is still counted while its node lists no cards.
            booking.cards.update(self._cards_by_model(booking.charge))
        labels = (
            f'namespace="{running.namespace}",pod="{running.name}",pod_uid="{running.uid}",since="{pod.bound_at}",'
            f'workload="{escape_label(pod.workload)}",team="{escape_label(self._team_of(running.namespace))}"'
        )
        if pod.claims:  # A claim passes between its pods and itself, and must be billed only once.
            labels += f',claims="{escape_label(pod.claims)}"'
        seconds = max(end - pod.bound_at, 0)
        return "".join(
            f'{names.BOOKED}{{{labels},model="{escape_label(model)}",cards="{cards:g}"}} {cards * seconds:.6f}\n'
            for model, cards in booking.cards.items()
        )

    def _cards_by_model(self, charge: Charge) -> dict[str, float]:
        parts: Counter[str] = Counter()
        for (vendor, node_name, card_id), usage in usage_by_card(charge.allocations).items():
            node = self._ledger.nodes.get(node_name)
            cards = node.cards.get(vendor.device_pool, ()) if node else ()
            if (card := next((card for card in cards if card.id == card_id), None)) is None:
                return {}
            parts[card.model or vendor.word] += round(card.part_held(usage) * 10**6)
        return {model: float(f"{millionths / 10**6:g}") for model, millionths in parts.items() if millionths}
