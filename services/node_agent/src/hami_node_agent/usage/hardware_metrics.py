"""The node metrics that HAMi v2.11 added, under its names and labels."""

from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from hami_node_agent.usage.meter import UsageMeter

_CARD = ("zone", "node", "device_index", "device_uuid", "device_type")


class HardwareCollector(Collector):
    """Turns the last scan of each card into metrics. A figure that the card does not give has no series."""

    def __init__(self, node_name: str, meter: UsageMeter) -> None:
        self._node_name, self._meter = node_name, meter

    def collect(self) -> Iterator[Metric]:
        temperature = GaugeMetricFamily("hami_host_gpu_temperature_celsius", "The card's temperature.", labels=_CARD)
        power = GaugeMetricFamily("hami_host_gpu_power_usage_watts", "The power that it draws.", labels=_CARD)
        about_errors = "Memory errors over the card's life."
        errors = CounterMetricFamily("hami_host_gpu_ecc_errors", about_errors, labels=(*_CARD, "error_type"))
        about_unknown = "Processes on the card that are in no container with a share of it."
        unknown = GaugeMetricFamily(
            "hami_host_gpu_unknown_process_count", about_unknown, labels=("zone", "node", "device_uuid")
        )
        success = GaugeMetricFamily("hami_vgpumonitor_collect_success", "1 if every card was read.", labels=("zone",))
        scans = [sample.use for sample in self._meter.samples()]
        for scan in scans:
            card = scan.card
            labels = ("vGPU", self._node_name, str(card.index), card.id, card.model)
            if card.HasField("temperature_celsius"):
                temperature.add_metric(labels, card.temperature_celsius)
            if card.HasField("power_milliwatts"):
                power.add_metric(labels, card.power_milliwatts / 1000)
            if card.HasField("corrected_ecc_errors"):
                errors.add_metric((*labels, "corrected"), card.corrected_ecc_errors)
            if card.HasField("uncorrected_ecc_errors"):
                errors.add_metric((*labels, "uncorrected"), card.uncorrected_ecc_errors)
            if card.HasField("processes"):
                known = sum(len(use.processes) for use in scan.containers if use.tenant)
                unknown.add_metric(("vGPU", self._node_name, card.id), len(card.processes.items) - known)
        success.add_metric(("vGPU",), bool(scans) and all(scan.card.HasField("memory_used_bytes") for scan in scans))
        yield from (temperature, power, errors, unknown, success)
