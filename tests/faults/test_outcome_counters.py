import asyncio

from prometheus_client import CollectorRegistry

from hami_scheduler_filter.telemetry.outcomes import OutcomeCounters
from tests.faults.test_late_binds import scene


@scene()
async def test_placements_refusals_and_failed_binds_are_counted_as_hami_counts_them(world):
    replica, registry = world.filters[0].replica, CollectorRegistry()
    OutcomeCounters(replica.cache, registry).follow(replica.extender, replica.leader_proxy)
    binding = await world.begin_bind(world.first, (None, None))
    assert not await world.place(world.second)
    await asyncio.wait([binding])

    counted = {
        (sample.name.removeprefix("hami_scheduler_"), *sample.labels.values()): sample.value
        for family in registry.collect()
        for sample in family.samples
        if sample.name.endswith("_total")
    }
    assert counted == {
        ("allocations_total", "vGPU", "filter", "NVIDIA", "none"): 1,
        ("allocation_failures_total", "vGPU", "filter", "NVIDIA", "no_fit"): 1,
        ("allocation_failures_total", "vGPU", "bind", "NVIDIA", "bind"): 1,
        ("bind_rollbacks_total", "vGPU", "bind", "NVIDIA", "bind"): 1,
    }
