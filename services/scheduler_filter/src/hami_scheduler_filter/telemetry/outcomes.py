"""HAMi v2.11's counters of placements and binds, under its names and labels."""

from prometheus_client import CollectorRegistry, Counter

from hami_scheduler_filter.api.extender import Extender
from hami_scheduler_filter.api.leader_proxy import LeaderProxy
from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_sdk.model.objects import Pod


class OutcomeCounters:
    """A pod counts once for each vendor whose resources it names."""

    def __init__(self, cache: ClusterCache, registry: CollectorRegistry) -> None:
        def counter(name: str, help_text: str) -> Counter:
            labels = ("zone", "phase", "device_type", "failure_reason")
            return Counter(f"hami_scheduler_{name}", help_text, labels, registry=registry)

        self._cache = cache
        self._placed = counter("allocations", "Filter calls that found cards for their pod.")
        self._failed = counter("allocation_failures", "Filter calls that found no room, and binds that failed.")
        self._rolled_back = counter("bind_rollbacks", "Binds that failed, and were called off.")

    def follow(self, extender: Extender, leader_proxy: LeaderProxy) -> None:
        extender.on_cycle.append(self._note_cycle)
        extender.on_no_room.append(self._note_no_room)
        leader_proxy.on_failed_bind.append(self._note_failed_bind)

    def _note_cycle(self, pod: Pod, _: object, node: str) -> None:
        if node:
            self._count(self._placed, pod, "filter", "none")

    def _note_no_room(self, pod: Pod) -> None:
        self._count(self._failed, pod, "filter", "no_fit")

    def _note_failed_bind(self, uid: str) -> None:
        if pod := self._cache.unbound.get(uid):
            self._count(self._failed, pod, "bind", "bind")
            self._count(self._rolled_back, pod, "bind", "bind")

    def _count(self, counter: Counter, pod: Pod, phase: str, reason: str) -> None:
        for vendor in {vendor for container in pod.containers for vendor in self._cache.vendors.named_by(container)}:
            counter.labels("vGPU", phase, vendor.word, reason).inc()
