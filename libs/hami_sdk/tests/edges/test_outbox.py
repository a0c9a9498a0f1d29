"""Events and other background writes: their order, their rate, and what may never delay them."""

import asyncio
from functools import partial

from hami_sdk.kube.api import ApiError
from hami_sdk.kube.events import Events
from hami_sdk.kube.outbox import Lane, Outbox
from hami_sdk.kube.watch import Ref
from tests.support.api_server import ApiServer, Link
from tests.support.virtual_time import simulated, wall_clock


class Recorded:
    """Events that are sent through a running outbox."""

    def __init__(self):
        self.server, self.outbox = ApiServer(), Outbox()
        self.events = Events(Link(self.server), self.outbox, "hami-scheduler", wall_clock)
        self._sending = asyncio.create_task(self.outbox.run())

    def reasons_for(self, name):
        stored = self.server.objects["events"].values()
        return {event["reason"] for event in stored if event["involvedObject"]["name"] == name}


def pod(name, namespace="default"):
    return Ref(namespace, name, f"uid-{name}")


@simulated
async def test_repeated_events_raise_the_count_of_one_and_warnings_go_first():
    server, outbox = ApiServer(), Outbox()
    events = Events(link := Link(server), outbox, "hami-scheduler", wall_clock)
    events.placed(pod("a"), "Placed", "x" * 2000)
    for _ in range(61):
        events.warning(pod("a"), "Waiting", "no room")
        await outbox.flush()
        await asyncio.sleep(1)
    stored = [(e["reason"], e["count"], len(e["message"])) for _, _, e in server.history["events"]]
    assert stored == [("Waiting", 1, 7), ("Placed", 1, 1024), ("Waiting", 31, 7), ("Waiting", 61, 7)]
    assert (len(server.objects["events"]), len(link.calls)) == (2, 4)


@simulated
async def test_writes_wait_for_a_burst_to_end_but_not_for_long_and_outlast_an_outage():
    outbox, clock, waits, outage = Outbox(), asyncio.get_running_loop().time, [], (40, 45)

    async def write(posted_at):
        await asyncio.sleep(0.002)
        if outage[0] < clock() < outage[1]:
            raise ApiError(0, "connection refused")
        waits.append(clock() - posted_at)

    sending = asyncio.create_task(outbox.run())
    for number in range(6000):
        outbox.post(number, partial(write, clock()), Lane.AFTER_BURST)
        await asyncio.sleep(0.01)
        assert clock() > 30 or not waits
    await asyncio.sleep(31)
    sending.cancel()
    assert len(waits) == 6000
    assert sorted(waits)[-10] < 37


@simulated
async def test_a_flood_of_refusals_delays_neither_an_eviction_nor_another_teams_refusal():
    recorded = Recorded()
    for number in range(12_000):  # This is more than a lane holds.
        recorded.events.warning(pod(f"sweep-{number}"), "FilteringFailed", "no room")
    recorded.events.warning(pod("victim"), "Preempted", "evicted")
    recorded.events.normal(pod("preemptor"), "Preempting", "evicting")
    recorded.events.warning(pod("notebook", "other"), "FilteringFailed", "no room")
    recorded.events.warning(pod("last"), "FilteringFailed", "no room")

    await asyncio.sleep(0.5)

    reasons = [recorded.reasons_for(name) for name in ("victim", "preemptor", "notebook")]
    assert reasons == [{"Preempted"}, {"Preempting"}, {"FilteringFailed"}]
    assert 9_950 < len(recorded.outbox) <= 10_000


@simulated
async def test_refusals_keep_their_rate_behind_overdue_writes_that_hang():
    recorded = Recorded()
    for number in range(1000):
        recorded.outbox.post(number, partial(asyncio.sleep, 10), Lane.AFTER_BURST)
    await asyncio.sleep(35)
    for number in range(20):
        recorded.events.warning(pod(f"p{number}"), "FilteringFailed", "no room")

    await asyncio.sleep(1.5)

    assert len(recorded.server.objects["events"]) == 20


@simulated
async def test_a_first_refusal_goes_before_the_repeats_of_others():
    recorded = Recorded()
    for pause in (60, 0):
        for number in range(500):
            recorded.events.warning(pod(f"p{number}"), "FilteringFailed", "no room")
        await asyncio.sleep(pause)
    recorded.events.warning(pod("new"), "FilteringFailed", "no room")

    await asyncio.sleep(0.2)

    assert recorded.reasons_for("new") == {"FilteringFailed"}
