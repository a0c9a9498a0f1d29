"""The binder against a simulated API server, with a stand-in for the filter."""

import asyncio

import msgspec
import pytest

from hami_binder.binder import Binder
from hami_binder.locks import NodeLocks
from hami_binder.main import decode_bind
from hami_binder.settings import BinderSettings
from hami_sdk.kube.events import Events
from hami_sdk.kube.outbox import Outbox
from hami_sdk.kube.watch import Ref
from hami_sdk.model.errors import HamiError
from hami_sdk.proto.scheduler_pb2 import AbandonReply, ClaimReply
from hami_sdk.service.settings import parse_settings
from hami_sdk.wire.lock import NodeLock
from hami_sdk.wire.names import as_label_value
from tests.support.api_server import ApiServer, Link
from tests.support.builders import node_json, pod_json
from tests.support.virtual_time import EPOCH, outside, simulated, wall_clock

MUTEX, CAMBRICON = "hami.io/mutex.lock", "cambricon.com/dsmlu.lock"
GRANT = {"hami.io/vgpu-devices-allocated": "n1-0,NVIDIA,1,0:;"}


class Scene:
    def __init__(self, *locks, node="n1", annotations=None):
        self.server, self.locks, self.node, self.outbox = ApiServer(), locks, node, Outbox()
        self.link, self.stale_replies, self.abandoned = Link(self.server), 0, []
        self.server.create("nodes", node_json(node, {}, annotations))
        events = Events(self.link, self.outbox, "hami-scheduler", wall_clock)
        self.binder = Binder(
            self.link, self, NodeLocks(self.link, wall_clock, expiry=300, timeout=28), self.outbox, events
        )

    async def prepare_bind(self, request):
        if missing := set(self.locks) - set(request.locks_held):
            return ClaimReply(locks_needed=sorted(missing))
        self.stale_replies -= 1
        version = self.server.pod(request.pod.name)["metadata"]["resourceVersion"]
        return ClaimReply(resource_version="1" if self.stale_replies >= 0 else version, annotations=GRANT)

    async def abandon(self, request):
        self.abandoned.append(request.pod.name)
        return AbandonReply()

    def add(self, name, **fields):
        return self.server.create("pods", pod_json({}, name=name, **fields))

    async def bind(self, name):
        await self.binder.bind(Ref("default", name, self.add(name)["metadata"]["uid"]), self.node)
        return self.server.pod(name)

    @property
    def held(self):
        return self.server.node(self.node)["metadata"]["annotations"]

    def unlock(self):
        self.server.patch("nodes", ("", self.node), {"metadata": {"annotations": dict.fromkeys(self.locks)}})


@simulated
async def test_a_bind_is_one_write_and_the_label_and_event_follow_later():
    scene = Scene()
    bound = await scene.bind("a")
    assert (bound["spec"]["nodeName"], bound["metadata"]["annotations"]) == ("n1", GRANT)
    assert scene.link.calls == [("POST", "/api/v1/namespaces/default/pods/a/binding?timeout=10s")]
    await scene.outbox.flush()
    assert scene.server.pod("a")["metadata"]["labels"] == {"hami.io/vgpu-node": "n1"}
    (event,) = scene.server.objects["events"].values()
    assert (event["reason"], event["message"]) == ("BindingSucceed", "Successfully binding node [n1] to default/a")


@simulated
async def test_a_node_name_too_long_for_a_label_is_shortened_under_another_key():
    scene = Scene(node="n" * 64)
    await scene.bind("a")
    await scene.outbox.flush()
    assert scene.server.pod("a")["metadata"]["labels"] == {"hami.io/vgpu-node-shortened": as_label_value("n" * 64)}


@simulated
async def test_the_bind_of_a_pod_that_changed_is_prepared_again_but_not_for_ever():
    scene = Scene(MUTEX)
    scene.stale_replies = 2
    assert (await scene.bind("a"))["spec"]["nodeName"] == "n1"
    scene.unlock()
    scene.stale_replies = 100
    with pytest.raises(HamiError, match="changed 8 times"):
        await scene.bind("b")
    assert (scene.abandoned, scene.held) == (["b"], {})


@simulated
async def test_binds_to_a_locked_node_take_turns_in_order_each_holding_the_lock():
    scene, holders = Scene(MUTEX), []

    def plugin(kind, old, new):
        if kind == "pods" and old and new["spec"].get("nodeName") and not old["spec"].get("nodeName"):
            holders.append((new["metadata"]["name"], NodeLock.decode(scene.held[MUTEX]).pod))
            outside(0.3, scene.unlock)

    scene.server.observers.append(plugin)
    await asyncio.gather(*(scene.bind(f"p{i}") for i in range(40)))
    assert holders == [(f"p{i}", f"p{i}") for i in range(40)]


@pytest.mark.parametrize(
    ("lock", "holder"),
    [
        ("garbage", None),
        (NodeLock(EPOCH - 301).encode(), None),
        (NodeLock(EPOCH, "default", "a").encode(), None),
        (NodeLock(EPOCH, "default", "holder").encode(), None),
        (NodeLock(EPOCH, "default", "holder").encode(), {"nodeName": "n1", "status": {"phase": "Failed"}}),
        (NodeLock(EPOCH, "default", "holder").encode(), {"nodeName": "elsewhere"}),
        (
            NodeLock(EPOCH, "default", "holder").encode(),
            {"nodeName": "n1", "annotations": {"hami.io/bind-phase": "success"}},
        ),
    ],
    ids=["unreadable", "expired", "ours", "holder deleted", "holder failed", "holder elsewhere", "holder served"],
)
@simulated
async def test_a_lock_that_no_plugin_needs_is_taken_at_once(lock, holder):
    scene = Scene(MUTEX, annotations={MUTEX: lock})
    if holder:
        scene.add("holder", **holder)
    await scene.bind("a")
    taken = NodeLock.decode(scene.held[MUTEX])
    assert (taken.namespace, taken.pod) == ("default", "a")
    assert EPOCH < taken.taken_at < EPOCH + 0.1


@pytest.mark.parametrize("key", [MUTEX, CAMBRICON])
@simulated
async def test_a_bind_gives_up_within_the_extenders_timeout_and_leaves_anothers_lock_alone(key):
    theirs = {key: NodeLock(EPOCH, *(("default", "holder") if key == MUTEX else ())).encode()}
    scene = Scene(MUTEX, CAMBRICON, annotations=theirs)
    scene.add("holder", nodeName="n1")
    outcomes = await asyncio.gather(scene.bind("a"), scene.bind("b"), return_exceptions=True)
    assert all("node lock contention" in str(outcome) for outcome in outcomes)
    assert 27 < wall_clock() - EPOCH < 29
    assert (scene.held, sorted(scene.abandoned)) == (theirs, ["a", "b"])


@simulated
async def test_the_pod_whose_failed_bind_left_the_lock_does_not_queue_behind_those_who_wait_for_it():
    scene = Scene(MUTEX, annotations={MUTEX: NodeLock(EPOCH, "default", "holder").encode()})
    holder = scene.add("holder")
    waiter = asyncio.create_task(scene.bind("waiter"))
    await asyncio.sleep(1)

    await scene.binder.bind(Ref("default", "holder", holder["metadata"]["uid"]), "n1")
    scene.unlock()
    await waiter
    assert wall_clock() - EPOCH < 2


@simulated
async def test_cambricons_lock_is_a_bare_time_that_lasts_two_minutes():
    scene = Scene(CAMBRICON, annotations={CAMBRICON: NodeLock(EPOCH - 121).encode()})
    await scene.bind("a")
    assert scene.held == {CAMBRICON: "2027-01-15T08:00:00Z"}


def test_the_keys_of_a_bind_call_may_have_any_case_but_must_all_be_there():
    assert decode_bind(b'{"podName":"a","PODNAMESPACE":"ns","PodUID":"u","node":"n"}') == (Ref("ns", "a", "u"), "n")
    with pytest.raises(msgspec.ValidationError, match="missing PodUID"):
        decode_bind(b'{"PodName":"a","PodNamespace":"ns","Node":"n"}')


def test_the_lock_expiry_is_the_flag_else_hamis_variable_else_five_minutes(monkeypatch):
    def expiry(*flags):
        return parse_settings(BinderSettings, "binder", flags).node_lock_timeout

    assert expiry() == 300
    monkeypatch.setenv("HAMI_NODELOCK_EXPIRE", "1m")
    assert (expiry(), expiry("--node-lock-timeout=1m30s")) == (60, 90)
