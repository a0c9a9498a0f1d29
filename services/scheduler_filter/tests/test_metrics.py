import asyncio
import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.telemetry.metrics import LedgerMetrics
from hami_sdk.wire.mig import MIG_ALLOCATIONS
from tests.support.backends import VENDORS
from tests.support.builders import A100_MIG, as_node, gpu, inventory, node_json, nvidia_node, quota
from tests.support.fake_cluster import FakeCluster

MIB = 2**20
CARD = {"node": "n1", "device_uuid": "n1-0", "device_index": "0", "device_type": "NVIDIA A100-SXM4-40GB"}


class Scraped(FakeCluster):
    def __init__(self, *nodes, legacy=False, **more):
        super().__init__(*nodes, **more)
        self.cache, self.leading = ClusterCache(None, VENDORS), True
        self.cache.ledger = self.ledger
        self.metrics = LedgerMetrics(self.cache, lambda: self.leading, legacy=legacy)

    async def scrape(self):
        """By metric: each series' labels and value."""
        text = b"".join([piece async for piece in self.metrics.render()]).decode()
        series = [line.rpartition(" ")[0] for line in text.splitlines() if not line.startswith("#")]
        assert len(series) == len(set(series))
        families = list(text_string_to_metric_families(text))
        assert all(sample.labels.pop("zone") == "vGPU" for family in families for sample in family.samples)
        return {family.name: [(s.labels, s.value) for s in family.samples] for family in families if family.samples}


async def test_cards_shares_and_quotas_have_hamis_names_and_labels():
    cluster = Scraped(nvidia_node(), quotas=[quota({"nvidia.com/gpumem": n}, name=str(n)) for n in (30000, 50000)])
    cluster.run({}, gpu(1, 8192, 20), gpu(1, 2048, 10), name="train")
    share = {"namespace": "default", "node": "n1", "pod": "train", "device_uuid": "n1-0"}
    first, second = share | {"container_index": "1"}, share | {"container_index": "2"}
    memory, cores = ({"namespace": "default", "quota_name": f"nvidia.com/{name}"} for name in ("gpumem", "gpucores"))

    assert await cluster.scrape() == {
        "hami_gpu_memory_limit_bytes": [(CARD, 40960 * MIB)],
        "hami_gpu_core_limit_ratio": [(CARD, 100)],
        "hami_gpu_memory_allocated_bytes": [(CARD | {"device_cores": "100"}, 10240 * MIB)],
        "hami_gpu_core_allocated_ratio": [(CARD, 30)],
        "hami_gpu_shared_count": [(CARD, 2)],
        "hami_node_gpu_overview": [(CARD | {"device_cores": "100", "device_memory_limit": "40960"}, 10240 * MIB)],
        "hami_node_gpu_memory_allocated_ratio": [(CARD, 0.25)],
        "hami_vgpu_memory_allocated_bytes": [(first, 8192 * MIB), (second, 2048 * MIB)],
        "hami_vgpu_core_allocated_ratio": [(first, 20), (second, 10)],
        "hami_resource_quota_used": [(cores | {"limit": "0"}, 30), (memory | {"limit": "30000"}, 10240)],
        "hami_resource_quota_limit": [(memory, 30000)],
    }


async def test_a_scrape_follows_pods_nodes_and_leadership():
    cluster = Scraped(nvidia_node("n1"), nvidia_node("n2"))
    await cluster.scrape()
    pod = cluster.run(gpu(1, 1000), nodes=["n1"])
    assert [value for _, value in (await cluster.scrape())["hami_gpu_shared_count"]] == [1, 0]
    cluster.end(pod)
    cluster.ledger.drop_node("n2")
    assert (await cluster.scrape())["hami_gpu_shared_count"] == [(CARD, 0)]
    cluster.leading = False
    assert await cluster.scrape() == {}


async def test_amd_cores_are_percent_but_stay_compute_units_under_the_older_names():
    cards = json.dumps(inventory("n1", 1, count=10, devmem=1000, devcore=304, type="MI300X"))
    cluster = Scraped(as_node(node_json("n1", {"amd.com/gpu": 10}, {"hami.io/node-amd-register": cards})), legacy=True)
    cluster.run({"amd.com/gpu": 1, "amd.com/gpumem": 100, "amd.com/gpucores": 30})
    scraped = await cluster.scrape()

    values = {name: series[0][1] for name, series in scraped.items()}
    assert (values["hami_gpu_core_limit_ratio"], values["hami_gpu_core_allocated_ratio"]) == (100, 30)
    assert (values["GPUDeviceCoreLimit"], values["GPUDeviceCoreAllocated"]) == (304, 91)
    assert (values["hami_vgpu_core_allocated_ratio"], values["vGPUCoreAllocated"]) == (30, 91)
    assert scraped["nodeGPUMemoryPercentage"] == [({"nodeid": "n1", "deviceuuid": "n1-0", "deviceidx": "0"}, 0.1)]


async def test_a_mig_instance_shows_once_the_plugin_has_made_it():
    cluster = Scraped(nvidia_node(**A100_MIG), legacy=True)
    pod = cluster.run(gpu(1, 4000))
    assert "hami_node_gpu_mig_instance_info" not in await cluster.scrape()

    made = {"migUUID": "MIG-a", "gpuInstanceID": 7, "computeInstanceID": 0}
    pod.metadata.annotations[MIG_ALLOCATIONS] = json.dumps(
        [json.loads(pod.metadata.annotations[MIG_ALLOCATIONS])[0] | made]
    )
    for listener in cluster.cache.on_bound:
        listener(pod)

    scraped = await cluster.scrape()
    assert (
        scraped["hami_node_gpu_mig_instance_info"][0][0].items() >= {"mig_uuid": "MIG-a", "placement_size": "1"}.items()
    )
    assert scraped["nodeGPUMigInstance"][0][0]["migname"] == "1g.5gb-7"


@pytest.mark.parametrize("model", ['say "hi"', "back\\slash", "two\nlines 1", "{0}"])
async def test_text_from_a_node_stays_text(model):
    assert (await Scraped(nvidia_node(type=model)).scrape())["hami_gpu_shared_count"][0][0]["device_type"] == model


async def test_a_node_with_an_unreadable_inventory_shows_as_closed():
    cluster = Scraped(nvidia_node(annotations={"hami.io/node-nvidia-register": "["}))
    assert await cluster.scrape() == {"hami_node_closed": [({"node": "n1", "vendor": "NVIDIA"}, 1)]}


async def test_a_card_shows_as_unhealthy_only_while_it_is():
    cluster = Scraped(nvidia_node(health=False))
    assert (await cluster.scrape())["hami_gpu_unhealthy"] == [(CARD, 1)]
    cluster.ledger.put_node(nvidia_node())
    assert "hami_gpu_unhealthy" not in await cluster.scrape()


async def test_the_ledger_may_change_while_a_scrape_gives_way():
    cluster = Scraped(*(nvidia_node(f"n{number}") for number in range(10)))
    scrape = asyncio.create_task(cluster.scrape())
    await asyncio.sleep(0)
    cluster.ledger.drop_node("n9")
    cluster.ledger.put_node(nvidia_node("new"))
    assert len((await scrape)["hami_gpu_shared_count"]) == 9
