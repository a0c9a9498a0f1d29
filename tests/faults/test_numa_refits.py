"""A pod's share moves from card 1 to card 0, which has room for only one such pod, while the filter fails."""

import asyncio

import pytest

from hami_sdk.model.errors import HamiError
from tests.faults.actors import Actor
from tests.faults.node_actors import build_agent
from tests.faults.world import World, key_of
from tests.support import checker
from tests.support.api_server import Link
from tests.support.builders import gpu
from tests.support.virtual_time import simulated

GRANT, REFIT = "hami.io/vgpu-devices-allocated", "hami.io/numa-refit"


class Scene(World):
    """The filters' next writes to the pod meet the fates listed: seconds until each lands, and until it is heard of."""

    async def begin(self, alignment="strict", others_on_card_0=0):
        self.fates = []
        self.add_node("n1", cards=2)
        self.start_filter(), self.start_binder()
        self.pod = self.add_pod(gpu(1, 6000), name="moving", annotations={"hami.io/numa-alignment": alignment})
        for pod in [self.pod, *(self.add_pod(gpu(1, 6000)) for _ in range(others_on_card_0))]:
            await asyncio.sleep(20)
            assert await self.place(pod)
        await asyncio.sleep(1)
        assert self.card == "n1-1"
        return self

    def link_for(self, actor):
        link = Link(self.server)

        def fate(method, path):
            is_answer = actor.name.startswith("filter") and method == "PATCH" and path.endswith("/moving")
            return self.fates.pop(0) if is_answer and self.fates else (0.001, 0.002)

        link.fate = fate
        return link

    async def place(self, pod):
        result = await self.filter(pod)
        return bool(result.node_names) and not await self.bind(pod, "n1")

    @property
    def card(self):
        return self.server.pod("moving")["metadata"]["annotations"][GRANT].split(",")[0]

    def annotate(self, annotations):
        self.server.patch("pods", key_of(self.pod), {"metadata": {"annotations": annotations}})

    def ask(self, request='{"position": 0, "cards": ["n1-0"]}'):
        self.annotate({REFIT: request})

    async def allocate(self):
        """Returns the card that the node agent would give the container."""
        agent = Actor(self, "agent")
        app = build_agent(agent, "n1", read_snapshot=None)
        for work in app.allocation_tasks():
            agent.keep_running(work)
        await asyncio.sleep(1)

        async def grant():
            return next(tenant for tenant in app.cache.view().tenants if tenant.pod.metadata.name == "moving")

        return (await app.alignment.aligned(grant, ["n1-0"])).shares[0].card

    async def assert_sound(self):
        await asyncio.sleep(700)
        assert REFIT not in self.server.pod("moving")["metadata"]["annotations"]
        assert self.violations_once_quiet() + checker.card_violations(self.cards, self.server.pods) == []


@simulated
async def test_the_share_moves_and_its_old_card_is_free_again():
    scene = await Scene(leader_elect=True).begin()
    assert await scene.allocate() == scene.card == "n1-0"
    assert await scene.place(scene.add_pod(gpu(1, 6000)))
    await scene.assert_sound()


@simulated
async def test_without_room_a_strict_pod_fails():
    scene = await Scene(leader_elect=True).begin(others_on_card_0=1)
    with pytest.raises(HamiError, match="numa-alignment is strict"):
        await scene.allocate()
    await scene.assert_sound()


@simulated
async def test_an_answer_that_lands_after_the_agent_gave_up_changes_nothing():
    scene = await Scene(leader_elect=True).begin("best-effort")
    scene.fates.append((30, None))
    assert await scene.allocate() == "n1-1"
    assert await scene.place(scene.add_pod(gpu(1, 6000)))
    await scene.assert_sound()
    assert scene.card == "n1-1"


@pytest.mark.parametrize("ending", ["goes on", "killed", "resigns"])
@simulated
async def test_no_other_pod_gets_the_card_while_an_answer_may_land(ending):
    scene = await Scene(leader_elect=True).begin()
    first, _ = scene.leader, scene.start_filter()
    await asyncio.sleep(5)
    scene.fates += [(100, None), (None, None)]
    scene.ask()
    await asyncio.sleep(1)
    if ending == "killed":
        first.kill()
    elif ending == "resigns":
        await first.stop_gracefully()
    await asyncio.sleep(40)
    assert (scene.leader is first) == (ending == "goes on")
    assert not await scene.place(other := scene.add_pod(gpu(1, 6000)))
    await asyncio.sleep(70)
    assert (scene.card, await scene.place(other)) == ("n1-0", True)
    await scene.assert_sound()


@pytest.mark.parametrize(
    "changes",
    [
        {REFIT: "{"},
        {REFIT: '{"position": 7, "cards": ["n1-0"]}'},
        {REFIT: '{"position": 0, "cards": ["n1-0"]}', "hami.io/vgpu-devices-to-allocate": ";"},
    ],
)
@simulated
async def test_a_request_that_is_unreadable_or_too_late_moves_nothing(changes):
    scene = await Scene(leader_elect=True).begin()
    scene.annotate(changes)
    await scene.assert_sound()
    assert scene.card == "n1-1"
