"""What filter calls and failed binds leave in the ledger, and what they tell people."""

import asyncio

from tests.faults.kube_scheduler import KubeScheduler
from tests.faults.world import World, key_of
from tests.support.builders import gpu
from tests.support.virtual_time import simulated


def one_card(**node):
    """It has room for one of the two pods."""
    world = World()
    world.add_node("n1", **node)
    world.start_filter(), world.start_binder()
    return world, world.add_pod(gpu(1, 6000, 10)), world.add_pod(gpu(1, 6000, 10))


async def warnings(world, reason):
    await asyncio.sleep(10)
    events = world.server.objects["events"].values()
    return sorted(each["message"] for each in events if (each["type"], each["reason"]) == ("Warning", reason))


@simulated
async def test_two_filter_calls_that_overlap_never_get_the_same_room():
    world, *pods = one_card()
    results = await asyncio.gather(*map(world.filter, pods))
    assert sorted(len(result.node_names or ()) for result in results) == [0, 1]


@simulated
async def test_a_repeated_filter_call_that_finds_no_node_gives_up_the_earlier_reservation():
    world, first, second = one_card()
    assert (await world.filter(first)).node_names == ["n1"]
    assert (await world.filter(first, ["gone"])).failed_nodes == {"gone": "node unregistered"}
    assert (await world.filter(second)).node_names == ["n1"]


@simulated
async def test_a_pod_is_not_bound_to_another_node_than_the_filter_chose():
    world, first, _ = one_card()
    world.add_node("n2")
    assert (await world.filter(first, ["n1"])).node_names == ["n1"]
    assert await world.bind(first, "n2") == "the pod is reserved on n1, not on n2"
    assert await world.bind(first, "n1") == ""


@simulated
async def test_a_pod_whose_patches_and_bindings_keep_failing_is_booked_once_all_along():
    world, first, _ = one_card(locked=True)
    world.set_quota("default", 6000)
    links, ledger = [world.filters[0].link, world.binders[0].link], world.filters[0].replica.cache.ledger

    def booked():
        (card,), (quota_use,) = ledger.nodes["n1"].cards["NVIDIA"], ledger.quotas.used["default"].values()
        return card.used_memory, quota_use[0]

    async def attempt():
        assert (await world.filter(first)).node_names == ["n1"]
        error = await world.bind(first, "n1")
        assert booked() == (6000, 6000)
        return error

    await world.filter(first)  # it waits for the takeover, which writes to pods too
    for link in links:
        link.fate = lambda method, path: (None, None) if method != "GET" and "/pods/" in path else (0.001, 0.002)
    assert all([await attempt() for _ in range(3)])
    for link in links:
        del link.fate
    assert await attempt() == ""
    await asyncio.sleep(700)
    assert (booked(), world.violations_once_quiet()) == ((6000, 6000), [])


@simulated
async def test_every_reason_for_a_refusal_gets_an_event():
    world, *_ = one_card()
    world.add_node("n2", cards=[{"devmem": 100}, {}])
    await world.filter(world.add_pod(gpu(2, 6000)), ["n1", "n2", "unknown"])
    assert await warnings(world, "FilteringFailed") == [
        "1 nodes AllocatedCardsInsufficientRequest(n2)",
        "1 nodes CardInsufficientMemory(n2)",
        "1 nodes NodeInsufficientDevice(n1)",
        "1 nodes node unregistered(unknown)",
        "no available node, 3 nodes do not meet",
    ]


@simulated
async def test_an_invalid_request_gets_no_node_no_bind_and_an_event_with_the_cause():
    world, *_ = one_card()
    result = await world.filter(invalid := world.add_pod(gpu("1Ei")))
    assert not result.node_names and "'app0' asks for nvidia.com/gpu: 1Ei" in result.error
    assert await world.bind(invalid, "n1") == result.error
    assert await warnings(world, "FilteringFailed") == [result.error]


@simulated
async def test_of_two_gangs_that_each_need_all_of_one_locked_node_one_runs_and_the_other_holds_nothing():
    world = World()
    world.add_node("n1", cards=2, locked=True), world.add_node("too-small", memory=100)
    world.start_filter(), world.start_binder(), KubeScheduler(world)

    def member(gang):
        labels, size = {"scheduling.x-k8s.io/pod-group": gang}, {"hami.io/pod-group-size": "2"}
        return world.add_pod(gpu(1, 6000, 10), labels=labels, annotations=size)

    a0, b0, a1, b1 = map(member, "abab")
    await asyncio.sleep(30)
    running, refused = sorted([(a0, a1), (b0, b1)], key=lambda gang: not world.node_of(gang[0]))
    assert [world.node_of(pod) for pod in (*running, *refused)] == ["n1", "n1", None, None]
    assert world.leader.replica.cache.ledger.charges.keys() == {pod["metadata"]["uid"] for pod in running}
    for pod in running:
        world.server.delete("pods", key_of(pod))
    await asyncio.sleep(30)
    assert ([world.node_of(pod) for pod in refused], world.violations_once_quiet()) == (["n1", "n1"], [])


@simulated
async def test_unreadable_link_scores_are_reported_and_their_node_still_takes_pods():
    world, first, _ = one_card(annotations={"hami.io/node-nvidia-score": "{"})
    assert (await world.filter(first)).node_names == ["n1"]
    (warning,) = await warnings(world, "LinkScoresUnavailable")
    assert "hami.io/node-nvidia-score is unreadable" in warning


@simulated
async def test_a_cordon_that_names_no_card_is_reported():
    world, first, _ = one_card(annotations={"hami.io/device-cordon": "0"})
    assert (await world.filter(first)).node_names == ["n1"]
    (warning,) = await warnings(world, "CordonIneffective")
    assert "cordons nothing" in warning
