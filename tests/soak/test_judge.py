"""A soak that reports no violation means something only if its judge can find one."""

import base64
import json

import pytest

from hami_sdk.proto import insight_pb2 as pb
from tests.soak.audit import wrong_cards
from tests.soak.fleet import LOCK, Share, key_of, note_of, played_hosts
from tests.soak.judge import Judge
from tests.soak.record import Gap, Record
from tests.soak.soak import leaks
from tests.support.builders import node_json, pod_json
from tests.support.checker import GANG, GANG_SIZE

FREE, LOCKED = "nvidia-lock-free-a", "nvidia-a"


class Scene:
    """A cluster of one lock-free and one locked node, as etcd would tell of it."""

    def __init__(self):
        self.record = Record()
        self.judge = Judge(self.record, {name: played_hosts()[name] for name in (FREE, LOCKED)})

    def write(self, path, item):
        value = item and base64.b64encode(json.dumps(item).encode())
        self.record.apply(self.record.revision + 1, f"/registry/{path}", value)

    def create(self, name, memory, count=1, gang=0, **fields):
        notes = note_of("NVIDIA", [Share(count, memory, 10)]) | {GANG_SIZE: str(gang)}
        labels = {GANG: "train"} if gang else {}
        pod = pod_json({}, name=name, annotations=notes, labels=labels, status={"phase": "Pending"}, **fields)
        self.write("pods/{}/{}".format(*key_of(pod)), pod)
        return pod

    def bind(self, pod, memory, cards=(0,), node=FREE):
        grant = "".join(f"{node}-{card},NVIDIA,{memory},10:" for card in cards)
        pod["spec"]["nodeName"], pod["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"] = node, f"{grant};"
        self.write("pods/{}/{}".format(*key_of(pod)), pod)

    def run(self, name, memory, cards=(0,), node=FREE, **fields):
        self.bind(self.create(name, memory, len(cards), **fields), memory, cards, node)

    @property
    def verdict(self):
        return "\n".join(self.judge.violations)


@pytest.fixture
def scene():
    return Scene()


def test_an_overbooking_is_found_though_it_lasts_for_one_write(scene):
    scene.run("first", 30000)
    scene.write("pods/default/first", None)
    scene.run("second", 30000)
    assert scene.verdict == ""

    scene.run("third", 12000)
    scene.write("pods/default/second", None)
    assert f"default/third to {FREE}: {FREE}-0 has 42000 memory of 40960" in scene.verdict


def test_a_binding_past_the_quota_is_found(scene):
    scene.run("first", 35000, namespace="team")
    scene.run("second", 35001, cards=[1], namespace="team")
    assert scene.verdict.endswith("team/second to nvidia-lock-free-a: its quota is over by 1 memory")


@pytest.mark.parametrize(("memory", "cards"), [(3001, [0, 1]), (3000, [0]), (3000, [0, 0]), (3000, [0, 7])])
def test_a_grant_other_than_the_request_is_found(scene, memory, cards):
    scene.bind(scene.create("pod", 3000, count=2), memory, cards)
    assert "it asked for" in scene.verdict


def test_a_binding_under_another_pods_lock_is_found(scene):
    scene.write(f"minions/{LOCKED}", node_json(LOCKED, {}, {LOCK: "2026-01-01T00:00:00Z,default,holder"}))
    scene.run("holder", 3000, node=LOCKED)
    assert scene.verdict == ""

    scene.run("other", 3000, node=LOCKED)
    assert "lock does not name it" in scene.verdict


def test_a_gang_that_starts_without_all_its_members_is_found(scene):
    scene.run("member", 3000, gang=2)
    assert "its gang needs 1 more, and only 0 exist" in scene.verdict


def test_a_gang_that_starts_without_room_for_all_is_found(scene):
    first, *_ = (scene.create(f"member{i}", 30000, gang=5) for i in range(5))
    scene.bind(first, 30000)
    assert "its gang needs 4 more, and only 3 would fit" in scene.verdict
    assert "default/member1 waits though others of its gang are bound" in scene.judge.unsettled([FREE])


def test_only_a_pod_that_fits_may_not_wait(scene):
    scene.run("tenant", 30000, cards=[0, 1])
    scene.create("large", 10961)
    scene.create("small", 10960)
    assert list(scene.judge.unsettled([FREE])) == ["default/small fits but waits"]


def test_books_that_keep_a_pod_which_is_gone_are_found(scene):
    scene.run("tenant", 3000)
    holder = pb.Holder(namespace="default", name="tenant", memory=3000, cores=10)
    card = pb.CardUse(id=f"{FREE}-0", booked_slots=1, booked_memory=3000, booked_cores=10, tenants=[holder])
    page = pb.CardsPage(nodes=[pb.NodeUse(cards=[card])])

    assert not list(wrong_cards(page, scene.record.pods.values(), [card.id]))
    assert list(wrong_cards(page, [], [card.id]))


def test_a_missed_write_ends_the_run(scene):
    with pytest.raises(Gap):
        scene.record.apply(scene.record.revision + 2, "/registry/events/default/any", None)


def test_memory_may_grow_only_during_the_warm_up():
    memory = {"warm": [50, 90, 100, *[101] * 7], "leaky": list(range(100, 130, 3))}
    assert [leak.split()[0] for leak in leaks(memory)] == ["leaky"]
