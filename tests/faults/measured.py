"""A cluster whose node `n1` has one card, with the real agent's meter and reporter behind a stand-in driver."""

import asyncio

from hami_node_agent.node_cache import NodeCache
from hami_node_agent.usage.meter import UsageMeter
from hami_node_agent.usage.reporter import UsageReporter
from hami_sdk.model.errors import HamiError
from hami_sdk.model.request import MIB
from hami_sdk.proto.node_agent_pb2 import CardUsage, ProcessList, ProcessUsage, Report
from hami_sdk.proto.usage_report_pb2 import UsageReportReply
from tests.faults.actors import Actor
from tests.faults.kube_scheduler import KubeScheduler
from tests.faults.world import World
from tests.support.builders import gpu

CARD_MEMORY = 10_000


class MeasuredWorld(World):
    """A test sets `memory` and `busy`, by pod name. A pod that is in neither has no process."""

    def __init__(self, node=None, **flags):
        super().__init__(**flags)
        self.memory, self.busy, self.other_processes, self.card_fields = {}, {}, [], {}
        self.started_by_us, self.is_silent, self.evicted = set(), False, []
        self.add_node("n1", **node or {})
        self.server.on_eviction.append(lambda pod: self.evicted.append(pod["metadata"]["name"]))
        self.start_filter(), self.start_binder()
        KubeScheduler(self)
        self._agent = Actor(self, "agent")
        self._agent.keep_running(self._run_agent())

    async def run_pod(self, name, memory, cores=0, *, by_us=True, **fields):
        pod = self.add_pod(gpu(1, memory, cores), name=name, **fields)
        self.started_by_us.update([pod["metadata"]["uid"]] if by_us else [])
        await asyncio.sleep(3)
        assert self.node_of(pod) == "n1"
        return pod

    def add_foreign_process(self, memory):
        self.other_processes.append(
            ProcessUsage(pid=7, command="miner", memory_used_bytes=memory * MIB, busy_percent=0)
        )

    def events(self, name, reason):
        events = self.server.objects["events"].values()
        return [e["message"] for e in events if (e["involvedObject"]["name"], e["reason"]) == (name, reason)]

    async def metrics(self):
        usage = self.leader.replica.usage
        return b"".join([piece for part in (usage.metrics, usage.accounting) async for piece in part.render()]).decode()

    async def _run_agent(self):
        cache = NodeCache(self._agent.link, "n1", self.vendors)
        meter = UsageMeter(cache, asyncio.get_running_loop().time, self.now)
        self._agent.keep_running(cache.pod_watch.run())
        self._agent.keep_running(UsageReporter("n1", meter, self.started_by_us, self._send).run())
        while True:
            await asyncio.sleep(2)
            meter.take(Report(usage=[self._scan(cache.pods())], valid_seconds=15))

    def _scan(self, pods):
        processes = list(self.other_processes)
        for uid, pod in pods.items():
            if (name := pod.metadata.name) in self.memory | self.busy:
                memory = self.memory.get(name, 0)
                used = {"memory_used_bytes": memory and memory * MIB, "busy_percent": self.busy.get(name, 0)}
                processes.append(ProcessUsage(pod_uid=uid, container_name="app0", command="python", **used))
        fields = {"memory_total_bytes": CARD_MEMORY * MIB, "processes": ProcessList(items=processes)}
        return CardUsage(id="n1-0", **fields | self.card_fields)

    async def _send(self, report):
        leaders = [each for each in self.filters if each.alive and each.replica.leadership.is_placing()]
        if self.is_silent or not leaders:
            raise HamiError("connection refused")

        async def take():
            return leaders[0].replica.usage.tracker.take(report)

        return UsageReportReply(next_report_seconds=await leaders[0].spawn(take()))
