"""Counts the card-seconds that each pod has booked.

A counter is the pod's cards times the time since its Binding. That follows from the pod alone, so every replica has the
same value, and a new leader carries on where the last one stopped, however long there was none. The two factors are
labels too, so a reader can work out what falls into any period, and can tell overlapping series apart.

Each DRA claim of a pod has a counter of its own, with the claim's UID as a label. Pods that share a claim each count
all of it, and the reader divides it between them.
"""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterator

from msgspec import Struct

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.telemetry.metrics import escape_label
from hami_scheduler_filter.usage.bookings import Allocations, PodBooking, read_booking, shares_by_claim
from hami_sdk.engine.ledger.charge import usage_by_card
from hami_sdk.kube.watch import Ref
from hami_sdk.model.objects import Pod
from hami_sdk.wire import usage_metrics as names

_SECONDS_KEPT_AFTER_THE_END = 600  # Prometheus must get to see the last value, also across a failover.
_MAX_ENDED_PODS = 100_000
_SHARES_PER_CHUNK = 200
_ABOUT_THE_PODS = (
    f"# HELP {names.ACCOUNTED_PODS} Bound pods with cards or claims.\n# TYPE {names.ACCOUNTED_PODS} gauge\n"
)
_HEADER = (
    f"# HELP {names.BOOKED} The pod's `cards` times the seconds since the Unix time in `since`.\n"
    f"# TYPE {names.BOOKED} counter\n"
)


class _Account(Struct, gc=False):
    """Every bound pod has one, so the garbage collector must not have to scan them."""

    booking: PodBooking
    # The keys are a claim's UID, or "" for limits, and a model. It is empty while the pod's cards are not known.
    cards: dict[tuple[str, str], float]


class _EndedPod(Struct, gc=False):
    """Only its last lines are kept, because there may be many such pods."""

    ended_at: float
    uid: str
    lines: str


class Accounting:
    """Every replica keeps the books, and the leader exports them."""

    def __init__(
        self,
        cache: ClusterCache,
        *,
        team_of: Callable[[str], str],
        is_leading: Callable[[], bool],
        unix_now: Callable[[], float],
    ) -> None:
        """`team_of` takes a namespace."""
        self._cache, self._team_of, self._is_leading, self._unix_now = cache, team_of, is_leading, unix_now
        self._running: dict[str, _Account] = {}
        self._ended: deque[_EndedPod] = deque(maxlen=_MAX_ENDED_PODS)
        cache.on_bound.append(self._put)
        cache.on_gone.append(self._end)

    def _put(self, pod: Pod) -> None:
        booking, known = read_booking(self._cache, pod), self._running.get(pod.metadata.uid)
        if booking is None:
            self._end(Ref.of(pod))
        elif known is None or known.booking != booking:
            self._running[booking.uid] = _Account(booking, {})

    def _end(self, pod: Ref) -> None:
        if account := self._running.pop(pod.uid, None):
            now = self._unix_now()
            self._ended.append(_EndedPod(now, pod.uid, "".join(self._lines(account, now))))
            self._forget_ended_before(now - _SECONDS_KEPT_AFTER_THE_END)

    def _forget_ended_before(self, unix_time: float) -> None:
        while self._ended and self._ended[0].ended_at < unix_time:
            self._ended.popleft()

    async def render(self) -> AsyncIterator[bytes]:
        now = self._unix_now()
        self._forget_ended_before(now - _SECONDS_KEPT_AFTER_THE_END)
        if not self._is_leading():
            return
        yield f"{_ABOUT_THE_PODS}{names.ACCOUNTED_PODS} {len(self._running)}\n{_HEADER}".encode()
        chunk, size = list[str](), 0
        for lines, shares in self._lines_of_each_pod(now):
            chunk.append(lines)
            size += shares
            if size >= _SHARES_PER_CHUNK:
                if text := "".join(chunk):
                    yield text.encode()
                chunk, size = [], 0
                await asyncio.sleep(0)
        if text := "".join(chunk):
            yield text.encode()

    def _lines_of_each_pod(self, now: float) -> Iterator[tuple[str, int]]:
        """Each comes with the number of shares that were read for it, and at least 1."""
        running, ended = list(self._running.values()), list(self._ended)
        rendered: set[str] = set()  # A restore can bring back a pod that had ended, and no series may appear twice.
        for account in running:
            booking = account.booking
            rendered.add(booking.uid)
            shares = len(booking.by_limits) + sum(len(each) for _, each in booking.by_claim)
            yield "".join(self._lines(account, now)), max(shares, 1)
        for pod in reversed(ended):
            yield "" if pod.uid in rendered else pod.lines, 1
            rendered.add(pod.uid)

    def _lines(self, account: _Account, end: float) -> Iterator[str]:
        pod = account.booking
        if not account.cards:  # The result is kept, so that a pod is still counted while its node lists no cards.
            account.cards.update(self._cards_of(pod))
        labels = (
            f'namespace="{pod.namespace}",pod="{pod.name}",pod_uid="{pod.uid}",since="{pod.bound_at}",'
            f'workload="{escape_label(pod.workload)}",team="{escape_label(self._team_of(pod.namespace))}"'
        )
        seconds = max(end - pod.bound_at, 0)
        for (claim_uid, model), cards in account.cards.items():
            claim = f',claim_uid="{claim_uid}"' if claim_uid else ""
            own_labels = f'{labels}{claim},model="{escape_label(model)}",cards="{cards:g}"'
            yield f"{names.BOOKED}{{{own_labels}}} {cards * seconds:.6f}\n"

    def _cards_of(self, booking: PodBooking) -> dict[tuple[str, str], float]:
        claims, by_claim = self._cache.claims, booking.by_claim
        if not by_claim and claims and (pod := claims.pods.get(booking.uid)):
            by_claim = shares_by_claim(self._cache, pod)  # The watch may have shown the pod before its claims.
        parts: Counter[tuple[str, str]] = Counter()
        for claim_uid, allocations in ("", booking.by_limits), *by_claim:
            if (by_model := self._millionths_by_model(allocations)) is None:
                return {}
            parts.update({(claim_uid, model): millionths for model, millionths in by_model.items()})
        return {key: float(f"{millionths / 10**6:g}") for key, millionths in parts.items() if millionths}

    def _millionths_by_model(self, allocations: Allocations) -> Counter[str] | None:
        """Returns None if one of the cards is not known."""
        parts: Counter[str] = Counter()
        for (vendor, node_name, card_id), usage in usage_by_card(allocations).items():
            node = self._cache.ledger.nodes.get(node_name)
            cards = node.cards.get(vendor.device_pool, ()) if node else ()
            if (card := next((card for card in cards if card.id == card_id), None)) is None:
                return None
            parts[card.model or vendor.word] += round(card.part_held(usage) * 10**6)
        return parts
