"""The filter tells a kube-scheduler that is gone from one that is busy, or that refuses pods by itself."""

import asyncio

from hami_scheduler_filter.cache.cluster_cache import ClusterCache
from hami_scheduler_filter.telemetry.kube_scheduler_monitor import KubeSchedulerMonitor
from hami_sdk.kube.events import Events
from hami_sdk.kube.outbox import Outbox
from hami_sdk.wire import keys
from tests.support.api_server import ApiServer, Link
from tests.support.backends import VENDORS
from tests.support.builders import gpu, pod_json
from tests.support.virtual_time import simulated, wall_clock

LEASE = ("hami-system", "hami-scheduler")


def refused(reason="Unschedulable"):
    return {"conditions": [{"type": "PodScheduled", "status": "False", "reason": reason}]}


class Monitored:
    def __init__(self, lease=""):
        self.server, outbox, self.is_placing = ApiServer(), Outbox(), True
        cache, events = ClusterCache(link := Link(self.server), VENDORS), Events(link, outbox, "hami", wall_clock)
        self.monitor = KubeSchedulerMonitor(
            link, cache, events, scheduler_name="hami-scheduler", lease=lease, is_placing=lambda: self.is_placing
        )
        self._tasks = [asyncio.create_task(part.run()) for part in (cache, outbox, self.monitor)]

    def add(self, name, **fields):
        pod = pod_json(gpu(1, 1000), name=name, **{"schedulerName": "hami-scheduler", **fields})
        return self.server.create("pods", pod)["metadata"]["uid"]

    def patch(self, name, patch):
        self.server.patch("pods", ("default", name), patch)

    async def hold_lease(self, seconds):
        if LEASE not in self.server.objects["leases"]:
            self.server.create("leases", {"metadata": {"namespace": LEASE[0], "name": LEASE[1]}})
        for _ in range(seconds):
            spec = {"holderIdentity": "ks_1", "leaseDurationSeconds": 12, "renewTime": str(wall_clock())}
            self.server.patch("leases", LEASE, {"spec": spec})
            await asyncio.sleep(1)

    def warned(self):
        return sorted(event["involvedObject"]["name"] for event in self.server.objects["events"].values())


@simulated
async def test_only_our_untried_pods_count_and_each_gets_one_event():
    world = Monitored()
    untried = world.add("untried")
    world.add("ungated", status=refused("SchedulingGated"))
    world.add("gated", status=refused("SchedulingGated"), schedulingGates=[{"name": "kueue"}])
    world.add("lacks-cpu", status=refused())
    world.add("lacks-its-claim", resourceClaims=[{"name": "gpu", "resourceClaimName": "missing"}])
    world.add("volcanos", schedulerName="volcano")
    await asyncio.sleep(5)
    assert world.monitor.why_unattended(untried) == ""

    await asyncio.sleep(120)
    assert "has tried it" in world.monitor.why_unattended(untried)
    assert (world.monitor.unattended_pods, world.warned()) == (2, ["ungated", "untried"])

    world.patch("untried", {"spec": {"nodeName": "n1"}})
    world.server.delete("pods", ("default", "ungated"))
    await asyncio.sleep(60)
    assert world.monitor.unattended_pods == 0


@simulated
async def test_a_pod_behind_a_backlog_does_not_count_until_kube_scheduler_stops():
    world = Monitored()
    uids = [world.add(f"p{number}") for number in range(31)]
    for number in range(0, 30, 3):
        await asyncio.sleep(8)
        world.monitor.note_attempt(uids[number])
        await asyncio.sleep(8)
        world.patch(f"p{number + 1}", {"status": refused()})
        await asyncio.sleep(8)
        world.patch(f"p{number + 2}", {"spec": {"nodeName": "n1"}})
    assert world.warned() == []

    await asyncio.sleep(15)
    assert world.warned() == ["p30"]


@simulated
async def test_every_waiting_pod_counts_once_the_lease_runs_out():
    world = Monitored("/".join(LEASE))
    uid = world.add("no-room", status=refused())
    await world.hold_lease(60)
    assert (world.monitor.has_lost_lease(), world.monitor.unattended_pods) == (False, 0)

    await asyncio.sleep(30)
    assert world.monitor.why_unattended(uid) == "no kube-scheduler holds the Lease hami-system/hami-scheduler"
    assert (world.monitor.has_lost_lease(), world.monitor.unattended_pods, world.warned()) == (True, 1, ["no-room"])

    await world.hold_lease(3)
    assert (world.monitor.has_lost_lease(), world.monitor.unattended_pods) == (False, 0)


@simulated
async def test_a_handover_of_the_lease_raises_no_event():
    world = Monitored("/".join(LEASE))
    world.add("no-room", status=refused())
    await world.hold_lease(60)
    world.server.patch("leases", LEASE, {"spec": {"holderIdentity": ""}})
    await asyncio.sleep(5)
    assert world.monitor.has_lost_lease()

    await world.hold_lease(60)
    assert world.warned() == []


@simulated
async def test_a_lease_that_was_never_taken_is_not_held_and_a_standby_stays_silent():
    world = Monitored("/".join(LEASE))
    world.is_placing = False
    world.add("untried")
    await asyncio.sleep(60)
    assert (world.monitor.has_lost_lease(), world.monitor.unattended_pods, world.warned()) == (True, 0, [])


@simulated
async def test_a_woken_pod_that_is_not_asked_about_shows_only_in_its_explanation():
    world = Monitored()
    uid = world.add("woken", status=refused())
    await asyncio.sleep(60)
    assert world.monitor.why_not_retried(uid) == ""

    world.patch("woken", {"metadata": {"annotations": {keys.FENCE: "1"}}})
    await asyncio.sleep(15)
    assert "has not asked about it" in world.monitor.why_not_retried(uid)
    assert world.warned() == []

    world.monitor.note_attempt(uid)
    await asyncio.sleep(60)
    assert world.monitor.why_not_retried(uid) == ""
