"""The driver's figures as metrics. `hami report` and `hami advise` read these back from Prometheus."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from hami_node_agent.usage.attribution import ContainerUse
from hami_node_agent.usage.meter import UsageMeter
from hami_sdk.model.request import MIB
from hami_sdk.wire import usage_metrics as names

_POD = ("namespace", "pod", "pod_uid")
_CONTAINER = (*_POD, "container", "device_uuid")


class DriverCollector(Collector):
    """Turns the meter's samples into metrics at each scrape. A figure that is not known has no series."""

    def __init__(self, node_name: str, meter: UsageMeter) -> None:
        self._node_name, self._meter = node_name, meter

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, help_text: str, labels: tuple[str, ...] = _CONTAINER) -> GaugeMetricFamily:
            return GaugeMetricFamily(name, help_text, labels=labels)

        memory = gauge(names.MEMORY, "Memory that the driver counts for the container.")
        busy = gauge(names.BUSY, "The part of the time in which the card works for the container, from 0 to 1.")
        share_memory = gauge(names.SHARE_MEMORY, "The memory of the container's share of an NVIDIA card.")
        share_cores = gauge(names.SHARE_CORES, "The cores of that share, from 0 to 1.")
        sharers = gauge(names.SHARE_CONTAINERS, "The containers that share its claim, if there are several.")
        idle = gauge(names.IDLE, "For how long the pod has done no work on the card.", (*_POD, "device_uuid"))
        foreign = gauge(names.FOREIGN, "Memory of processes outside Kubernetes.", ("node", "device_uuid"))
        for sample in self._meter.samples():
            card = sample.use.card
            if card.HasField("processes"):
                foreign.add_metric((self._node_name, card.id), sum(p.memory_used_bytes for p in sample.use.foreign))
            idle_pods, uses = {}, list(filter(_may_run, sample.use.containers))
            users_by_claim = Counter(use.tenant.claim_folder for use in uses if use.tenant and use.tenant.claim_folder)
            for use in uses:
                meta = use.pod.metadata
                labels = (meta.namespace, meta.name, meta.uid, use.container, card.id)
                if use.memory_bytes is not None:
                    memory.add_metric(labels, use.memory_bytes)
                if use.busy_percent is not None:
                    busy.add_metric(labels, use.busy_percent / 100)
                if use.tenant and use.tenant.word == "NVIDIA":
                    share_memory.add_metric(labels, use.share(card.id).memory * MIB)
                    share_cores.add_metric(labels, use.share(card.id).cores / 100)
                if use.tenant and (users := users_by_claim[use.tenant.claim_folder]) > 1:
                    sharers.add_metric(labels, users)
                if meta.uid in sample.idle_since:
                    idle_pods[meta.namespace, meta.name, meta.uid, card.id] = sample.idle_since[meta.uid]
            for pod_labels, since in idle_pods.items():
                idle.add_metric(pod_labels, sample.taken_at - since)
        about_used = "Seconds in which a card has worked for the pod, since the Unix time in `since`."
        used = CounterMetricFamily(names.USED, about_used, labels=(*_POD, "since"))
        for uid, each in self._meter.used.items():
            used.add_metric((each.namespace, each.name, uid, str(each.since)), each.card_seconds)
        yield from (memory, busy, share_memory, share_cores, sharers, idle, foreign, used)


def _may_run(use: ContainerUse) -> bool:
    """A container that has not started, or an init container that has ended, would only add zeros to the record."""
    if use.processes or use.tenant is None:
        return True
    is_init = (
        use.tenant.position < len(use.pod.spec.init_containers) and use.tenant.container.restart_policy != "Always"
    )
    return use.pod.status.phase == "Running" and not is_init
