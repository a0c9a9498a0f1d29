from types import SimpleNamespace

from hami_node_agent.usage.attribution import attribute
from hami_node_agent.usage.hardware_metrics import HardwareCollector
from services.node_agent.tests.test_attribution import card, process, tenant


def collect(*cards):
    holder, intruder = tenant("a"), tenant("b")
    pods = {"a": holder.pod, "b": intruder.pod}
    meter = SimpleNamespace(samples=lambda: [SimpleNamespace(use=attribute(each, [holder], pods)) for each in cards])
    samples = (sample for family in HardwareCollector("n1", meter).collect() for sample in family.samples)
    return {(each.name, each.labels.get("error_type")): each.value for each in samples}


def test_only_what_a_card_says_has_a_series():
    processes = [process("a"), process("b"), process()]
    figures = {
        "memory_used_bytes": 0,
        "power_milliwatts": 250_500,
        "corrected_ecc_errors": 7,
        "uncorrected_ecc_errors": 0,
    }
    assert collect(card(processes, temperature_celsius=61, **figures)) == {
        ("hami_host_gpu_temperature_celsius", None): 61,
        ("hami_host_gpu_power_usage_watts", None): 250.5,
        ("hami_host_gpu_ecc_errors_total", "corrected"): 7,
        ("hami_host_gpu_ecc_errors_total", "uncorrected"): 0,
        ("hami_host_gpu_unknown_process_count", None): 2,
        ("hami_vgpumonitor_collect_success", None): 1,
    }
    assert collect(card(None)) == collect() == {("hami_vgpumonitor_collect_success", None): 0}
