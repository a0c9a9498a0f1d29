"""The metrics about memory that is taken without a booking, and about the evictions that follow from usage."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Mapping

from hami_scheduler_filter.telemetry.metrics import escape_label
from hami_scheduler_filter.usage.device_pods import DevicePods
from hami_scheduler_filter.usage.overruns import OverrunGuard
from hami_scheduler_filter.usage.tracker import UsageTracker
from hami_sdk.model.request import MIB

_OVER_SHARE, _UNBOOKED = "hami_pod_memory_over_share_bytes", "hami_gpu_unbooked_memory_bytes"
_SHORTFALL, _NODES = "hami_gpu_memory_shortfall_bytes", "hami_measured_nodes"
_EVICTIONS = "hami_usage_evictions_total"
_HELP = {
    _OVER_SHARE: "What a pod uses beyond its share, once that is an overrun.",
    _UNBOOKED: "Memory that is in use without a booking, and is not handed out.",
    _SHORTFALL: "Memory of their shares that a card's pods can no longer get.",
    _NODES: "Nodes whose last usage report still counts.",
    _EVICTIONS: "Pods that this replica has evicted for what they used.",
}


class UsageMetrics:
    """A card or pod with nothing wrong has no series."""

    def __init__(
        self,
        tracker: UsageTracker,
        guard: OverrunGuard,
        pods: DevicePods,
        evictions: Mapping[str, Mapping[str, int]],
        is_leading: Callable[[], bool],
    ) -> None:
        """The keys of `evictions` are the reason and then the namespace."""
        self._tracker, self._guard, self._pods = tracker, guard, pods
        self._evictions, self._is_leading = evictions, is_leading

    async def render(self) -> AsyncIterator[bytes]:
        lines: dict[str, list[str]] = {name: [] for name in _HELP}
        for reason, counts in self._evictions.items():
            labelled = ((f'reason="{reason}",namespace="{namespace}"', count) for namespace, count in counts.items())
            lines[_EVICTIONS] += (f"{_EVICTIONS}{{{labels}}} {count}\n" for labels, count in labelled)
        if self._is_leading():
            lines[_NODES].append(f"{_NODES} {len(self._tracker.nodes)}\n")
            for node in list(self._guard.troubles):
                for name, labels, mib in self._of_node(node):
                    lines[name].append(f"{name}{{{labels}}} {mib * MIB}\n")
                await asyncio.sleep(0)
        for name, own in lines.items():
            kind = "counter" if name == _EVICTIONS else "gauge"
            yield f"# HELP {name} {_HELP[name]}\n# TYPE {name} {kind}\n{''.join(own)}".encode()

    def _of_node(self, node: str) -> Iterator[tuple[str, str, int]]:
        for card_id, trouble in self._guard.troubles.get(node, {}).items():
            card = f'node="{node}",device_uuid="{escape_label(card_id)}"'
            peaks = self._tracker.nodes[node].peaks.get(card_id, {})
            yield _UNBOOKED, card, sum(peak.unbooked.memory for peak in peaks.values())
            if trouble.shortfall:
                yield _SHORTFALL, card, trouble.shortfall
            for overrun in trouble.overruns:
                if pod := self._pods.find(overrun.uid):
                    yield _OVER_SHARE, f'{card},namespace="{pod.ref.namespace}",pod="{pod.ref.name}"', overrun.excess
