"""What the node agent writes, when the API server fails it or would refuse a label."""

import asyncio

from hami_sdk.proto.node_agent_pb2 import Inventory, Report
from hami_sdk.wire.inventory import CardRecord, decode_json_inventory, encode_json
from tests.faults.actors import VENDORS, Actor
from tests.faults.node_actors import build_agent
from tests.faults.world import World
from tests.support.builders import gpu, node_json
from tests.support.virtual_time import simulated

NVIDIA = VENDORS.by_word["NVIDIA"]


class Agent(Actor):
    def __init__(self, node):
        super().__init__(World(), "agent")
        self.world.server.create("nodes", node_json(node, {}))
        self.app = build_agent(self, node, read_snapshot=None)
        for work in self.app.allocation_tasks() + self.app.publishing_tasks():
            self.keep_running(work)

    def report(self, *indexes):
        cards = [CardRecord(f"GPU-{index}", index, 10, 10000, 100, healthy=True) for index in indexes]
        inventory = Inventory(word="NVIDIA", cards=encode_json(cards))
        self.app.registry.update("plugin", Report(inventories=[inventory], valid_seconds=3600))


@simulated
async def test_an_inventory_whose_write_failed_is_written_again_and_the_order_of_a_report_changes_nothing():
    agent = Agent("n1")
    agent.link.fate = lambda method, _: (None, None) if method == "PATCH" else (0.001, 0.002)
    await asyncio.sleep(1)
    agent.report(2, 0, 1)
    await asyncio.sleep(20)
    assert agent.world.server.node("n1")["metadata"]["annotations"] == {}
    del agent.link.fate
    await asyncio.sleep(20)
    published = agent.world.server.node("n1")
    cards = decode_json_inventory(published["metadata"]["annotations"][NVIDIA.inventory_key])
    assert [card.index for card in cards] == [0, 1, 2]
    agent.report(1, 2, 0)
    await asyncio.sleep(20)
    assert agent.world.server.node("n1") == published


@simulated
async def test_on_a_node_whose_name_is_too_long_for_a_label_pods_are_found_and_served():
    agent = Agent(node := "n" * 64)
    grant = dict.fromkeys([NVIDIA.allocated_key, NVIDIA.pending_key], "GPU-0,NVIDIA,1000,0:;")
    uid = agent.world.add_pod(gpu(1, 1000), name="p", annotations=grant, nodeName=node)["metadata"]["uid"]
    await asyncio.sleep(1)
    await agent.app.allocations.record(uid, "NVIDIA", 0, {}, "")
    served = agent.world.server.pod("p")["metadata"]
    assert (served["annotations"]["hami.io/bind-phase"], *served["labels"]) == (
        "success",
        "hami.io/vgpu-node-shortened",
    )
    assert not any("labelSelector" in path for _, path in agent.link.calls)
