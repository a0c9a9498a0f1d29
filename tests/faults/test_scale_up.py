"""Which waiting pods get a placeholder, and how placeholders outlast faults. tests/neighbours runs the autoscalers."""

import asyncio

import pytest

from hami_sdk.engine.ledger.holdings import PARTS_OF_A_CARD, Account
from hami_sdk.model import pod_keys
from hami_sdk.scheduling.scale_up.review import MAX_PLACEHOLDERS
from tests.faults.world import World, key_of
from tests.support.builders import gpu
from tests.support.virtual_time import simulated

NAMESPACE, TYPE = "placeholders", "node.kubernetes.io/instance-type"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


class Scene(World):
    """It starts with one node, whose two cards have 4000 MiB left each."""

    def __init__(self, **flags):
        super().__init__(placeholder_namespace=NAMESPACE, **flags)

    async def start(self, node="n1"):
        self.start_filter()
        self.start_binder()
        self.add_described_node(node, "pair", cards=2)
        await asyncio.sleep(15)
        for _ in range(2):
            await self.run(self.add_pod(gpu(1, 6000), namespace="running"))
        return self

    def add_described_node(self, name, instance_type, cards, memory=10000):
        self.add_node(name, cards, memory, labels={TYPE: instance_type, "zone": "a"})
        totals = {"nvidia.com/gpumem": str(cards * memory), "nvidia.com/gpucores": str(cards * 100), "cpu": "64"}
        self.server.patch("nodes", ("", name), {"status": {"allocatable": totals}})

    async def run(self, pod):
        [node] = (await self.filter(pod)).node_names
        assert await self.bind(pod, node) == ""

    async def wait(self, *containers, **fields):
        pod = self.add_pod(*containers, **fields)
        assert not (await self.filter(pod)).node_names
        return self.server.patch("pods", key_of(pod), {"status": {"conditions": [UNSCHEDULABLE]}})

    async def placeholders(self, after=10):
        """By the name of the pod that each stands for."""
        await asyncio.sleep(after)
        assert self.violations == []
        found = [pod for pod in self.server.pods if pod["metadata"]["namespace"] == NAMESPACE]
        return {pod["metadata"]["annotations"]["hami.io/placeholder-for"].split("/")[1]: pod for pod in found}


def limits(placeholder):
    written = placeholder["spec"]["containers"][0]["resources"]["limits"]
    return {name.removeprefix("nvidia.com/"): int(amount) for name, amount in written.items()}


def node_rules(placeholder):
    terms = placeholder["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    return [[(rule["key"], rule["operator"], *rule["values"]) for rule in term["matchExpressions"]] for term in terms]


@pytest.mark.parametrize(
    ("containers", "asked"),
    [
        ([gpu(1, 7000, 30)], {"gpu": 1, "gpumem": 7000, "gpucores": 30}),
        ([gpu(1, percent=90)], {"gpu": 1, "gpumem": 9000}),
        ([gpu(2, 5000, 10)], {"gpu": 2, "gpumem": 10000, "gpucores": 20}),
        ([gpu(1, cores=100)], {"gpu": 1, "gpumem": 10000, "gpucores": 100}),
        ([gpu(1, 5000), gpu(1, 2000) | {"rdma/hca": 0}], {"gpu": 2, "gpumem": 7000}),
        ([gpu(1, 9000) | {"nvidia.com/priority": 1}], {"gpu": 1, "gpumem": 9000}),
    ],
)
@simulated
async def test_a_pod_that_autoscalers_overlook_gets_a_placeholder_with_its_totals(containers, asked):
    scene = await Scene().start()
    await scene.wait(*containers, name="waits")

    placeholder = (await scene.placeholders())["waits"]

    assert limits(placeholder) == asked
    assert UNSCHEDULABLE.items() <= placeholder["status"]["conditions"][0].items()
    assert "NodeRequested" in [event["reason"] for event in scene.server.objects["events"].values()]


@pytest.mark.parametrize("length", [63, 64, 253])
@simulated
async def test_a_placeholder_avoids_a_used_node_however_long_its_name_is(length):
    scene = await Scene().start("n" * length)
    await scene.wait(gpu(1, 7000), name="waits")

    terms = (await scene.placeholders())["waits"]["spec"]["affinity"]["podAntiAffinity"][REQUIRED]

    avoided = {term["labelSelector"]["matchExpressions"][0]["key"] for term in terms}
    labels = [pod["metadata"]["labels"] for pod in scene.server.pods if pod["metadata"]["namespace"] == "running"]
    assert [len(avoided & own.keys()) for own in labels] == [1, 1]
    assert all(len(value) <= 63 for own in labels for value in own.values())


@simulated
async def test_pods_that_an_autoscaler_sees_by_itself_are_not_asked_for_twice():
    scene = await Scene().start()
    await scene.wait(gpu(1, 9000), name="more-than-the-sum")
    for number in range(5):
        await scene.wait(gpu(1, 5000), name=f"one-fits-the-sum-{number}")

    assert list(await scene.placeholders()) == ["one-fits-the-sum-0"]


@pytest.mark.parametrize(
    "fields",
    [
        {"annotations": {"nvidia.com/use-gpuuuid": "n1-0"}},
        {"nodeSelector": {"kubernetes.io/hostname": "n1"}},
        {"labels": {pod_keys.POD_GROUP: "job"}, "annotations": {pod_keys.POD_GROUP_SIZE: "3"}},
        {"affinity": {"podAffinity": {REQUIRED: [{"labelSelector": {}, "topologyKey": "kubernetes.io/hostname"}]}}},
        {"schedulerName": "volcano"},
    ],
)
@simulated
async def test_a_pod_that_no_new_node_would_help_gets_none(fields):
    scene = await Scene().start()
    await scene.wait(gpu(1, percent=90), name="in-vain", **fields)
    await scene.wait(gpu(1, percent=90), name="helped")

    assert list(await scene.placeholders()) == ["helped"]


@simulated
async def test_a_gang_gets_them_though_each_member_would_fit_alone():
    scene = await Scene().start()
    gang = {"labels": {pod_keys.POD_GROUP: "job"}, "annotations": {pod_keys.POD_GROUP_SIZE: "3"}}
    for number in range(3):
        await scene.wait(gpu(1, 2600, 40), name=f"member-{number}", **gang)

    # Each asks for its part of a card that is full of such shares, since no node is of use until all have come.
    assert list(map(limits, (await scene.placeholders()).values())) == [{"gpu": 1, "gpumem": 3333, "gpucores": 50}] * 3


@simulated
async def test_they_ask_for_more_once_the_first_node_shows_how_large_a_percentage_is():
    scene = Scene()
    scene.start_filter()
    await asyncio.sleep(15)
    gang = {"labels": {pod_keys.POD_GROUP: "job"}, "annotations": {pod_keys.POD_GROUP_SIZE: "3"}}
    for number in range(3):
        pod = scene.add_pod(gpu(1, percent=50), name=f"member-{number}", **gang)
        scene.server.patch("pods", key_of(pod), {"status": {"conditions": [UNSCHEDULABLE]}})
    assert list(map(limits, (await scene.placeholders()).values())) == [{"gpu": 1}] * 3

    scene.add_described_node("n1", "single", cards=1)

    # The first ones would all fit this node, which the gang leaves empty, so no other node would ever come.
    larger = await scene.placeholders()
    assert list(map(limits, larger.values())) == [{"gpu": 1, "gpumem": 5000}] * 3
    scene.server.delete("nodes", ("", "n1"))
    assert await scene.placeholders() == larger


@simulated
async def test_one_namespace_cannot_use_up_the_placeholders():
    scene = await Scene().start()
    for _ in range(MAX_PLACEHOLDERS):
        await scene.wait(gpu(1, percent=90), priority=9)
    await scene.wait(gpu(1, percent=90), name="another's", namespace="other")

    placeholders = await scene.placeholders()

    assert (len(placeholders), "another's" in placeholders) == (MAX_PLACEHOLDERS, True)


@pytest.mark.parametrize("limit", ["quota", "queue"])
@simulated
async def test_no_more_is_asked_for_than_the_namespace_may_use(limit):
    scene = await Scene().start()
    if limit == "quota":
        scene.set_quota("default", 19000)
    else:
        account = Account("team", [("", 19 * PARTS_OF_A_CARD // 10)])
        scene.leader.replica.cache.ledger.holdings.set_accounts({"default": [account]}, ())
    for _ in range(5):
        await scene.wait(gpu(1, percent=90))

    assert len(await scene.placeholders()) == 2


@simulated
async def test_it_has_the_pods_rules_for_nodes_and_learns_which_instance_types_are_too_small():
    scene = await Scene().start()
    either = [{"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": [pool]}]} for pool in "xy"]
    rules = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": either}}}, "nodeSelector": {"zone": "a"}}
    await scene.wait(gpu(2, 5000), name="two", tolerations=[{"key": "gpu", "operator": "Exists"}], **rules)
    own = [[("zone", "In", "a"), ("pool", "NotIn", pool)] for pool in "xy"]
    assert node_rules((await scene.placeholders())["two"]) == own

    scene.add_described_node("n2", "single", cards=1)
    await asyncio.sleep(10)
    scene.server.delete("nodes", ("", "n2"))
    scene.add_described_node("n3", "small", cards=2, memory=4000)

    placeholder = (await scene.placeholders())["two"]
    assert node_rules(placeholder) == [[*term, (TYPE, "NotIn", "single", "small")] for term in own]
    assert list(placeholder["spec"]["tolerations"]) == [{"key": "gpu", "operator": "Exists"}]


@pytest.mark.parametrize("end", ["is bound", "is deleted", "fits"])
@simulated
async def test_it_goes_when_its_pod_no_longer_needs_a_node(end):
    scene = await Scene().start()
    pod = await scene.wait(gpu(1, 7000), name="waits")
    assert await scene.placeholders()

    if end == "is deleted":
        scene.server.delete("pods", key_of(pod))
    else:
        scene.add_described_node("n2", "pair", cards=2)
    if end == "is bound":
        await asyncio.sleep(0.01)
        await scene.run(pod)

    assert await scene.placeholders(after=0.1 if end == "is bound" else 3) == {}


@simulated
async def test_a_new_leader_keeps_those_that_are_needed_and_deletes_the_others():
    scene = await Scene(leader_elect=True).start()
    await scene.wait(gpu(1, percent=90), name="stays")
    leaves = await scene.wait(gpu(1, percent=90), name="leaves")
    before = await scene.placeholders()

    scene.leader.kill()
    scene.server.delete("pods", key_of(leaves))
    scene.server.patch("pods", key_of(before["stays"]), {"status": None})  # The leader died between its two writes.
    scene.start_filter()

    after = await scene.placeholders(after=30)
    assert {name: pod["metadata"]["uid"] for name, pod in after.items()} == {
        "stays": before["stays"]["metadata"]["uid"]
    }
    assert after["stays"]["status"]["conditions"][0]["reason"] == "Unschedulable"


@simulated
async def test_a_write_that_fails_is_reported_and_tried_again():
    scene = await Scene().start()
    scene.server.broken_webhooks[NAMESPACE] = ("status",)
    await scene.wait(gpu(1, 7000), name="waits")
    assert "status" not in (await scene.placeholders())["waits"]
    assert "PlaceholderFailed" in [event["reason"] for event in scene.server.objects["events"].values()]

    del scene.server.broken_webhooks[NAMESPACE]

    assert (await scene.placeholders())["waits"]["status"]["conditions"][0]["reason"] == "Unschedulable"
