"""Remedies for gangs. Each is applied as its reader would apply it, and then judged by the filter's own planner."""

import copy
import itertools
import random
from collections import Counter

import msgspec
import pytest

from hami_sdk.admission.admit import make_admissible
from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.explain.gang_request import Template, gang_in_manifest
from hami_sdk.explain.pods import check
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.model.objects import Pod
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.pod_keys import POD_GROUP, POD_GROUP_SIZE
from hami_sdk.model.steps import OutOfTime, finish
from hami_sdk.scheduling.actions.allocate import plan_gang
from hami_sdk.scheduling.pending import PendingPod
from tests.insight.edits import applied, state_of
from tests.support.backends import VENDORS
from tests.support.builders import gpu, nvidia_json, pod_json, quota
from tests.support.fake_cluster import FakeCluster

HOST = {"allocatable": {"nvidia.com/gpu": "80", "cpu": "64", "pods": "110"}}
TOGETHER = {"labelSelector": {"matchLabels": {POD_GROUP: "g"}}, "topologyKey": "rack"}


def node(name, cards=2, rack="r1", **fields):
    return nvidia_json(name, cards, 24000, labels={"rack": rack}, status=HOST, **fields)


def member(limits, size, **spec):
    return pod_json(limits, labels={POD_GROUP: "g"}, annotations={POD_GROUP_SIZE: str(size)}, **spec)


def steps_of_check(cluster, *templates, cpu_time=lambda: 0):
    """Each template is a pod and its number of replicas."""
    context = ExplainContext(cluster.ledger, VENDORS, cpu_time=cpu_time)
    pods = [Template(msgspec.convert(copy.deepcopy(written), Pod), replicas) for written, replicas in templates]
    return check(pods[0].pod, context, finish(gang_in_manifest(pods, 0, context)))


def checked(cluster, limits, size, **spec):
    return finish(steps_of_check(cluster, (member(limits, size, **spec), size)))


def texts(found):
    return [remedy.text for remedy in found.remedies]


def starts(cluster, written):
    new, context = msgspec.convert(copy.deepcopy(written), Pod), ExplainContext(cluster.ledger, VENDORS)
    request = make_admissible(PodEdit(new), VENDORS, context.rules, context.policy)
    size, nodes = int(new.metadata.annotations[POD_GROUP_SIZE]), list(cluster.ledger.nodes)
    members = [PendingPod(str(i), str(i), request, nodes, VENDORS.read_constraints(new)) for i in range(size)]
    with Draft(cluster.ledger) as draft:
        return finish(plan_gang(cluster.placer, draft, members, size)).is_complete


def starts_without(cluster, written, pods):
    bookings = {f"uid-{each.name}": cluster.ledger.booking_of(f"uid-{each.name}") for each in pods}
    for uid in bookings:
        cluster.ledger.release(uid)
    verdict = starts(cluster, written)
    for uid, booking in bookings.items():
        cluster.ledger.book(uid, booking)
    return verdict


def starts_under(cluster, written, hard):
    spec = cluster.ledger.quotas.specs["default"]["quota"]
    before, spec.hard = spec.hard, hard
    verdict = starts(cluster, written)
    spec.hard = before
    return verdict


def test_every_remedy_starts_the_gang_and_a_smaller_one_does_not():
    proved = Counter()
    for seed in range(40):
        rng = random.Random(seed)
        quotas = [quota({"nvidia.com/gpumem": rng.randrange(20000, 90000)})] if rng.random() < 0.3 else []
        cluster = FakeCluster(*(node(name, rng.choice([1, 2])) for name in "abc"), quotas=quotas)
        for number in range(rng.randrange(7)):
            cluster.schedule(msgspec.convert(pod_json(gpu(1, rng.randrange(2000, 16000)), name=f"p{number}"), Pod))
        limits = rng.choice([gpu(1), gpu(1, rng.randrange(6000, 24000)), gpu(2, 9000, 30)])
        written, before = member(limits, size := rng.randint(2, 5)), state_of(cluster)
        found = finish(steps_of_check(cluster, (written, size)))
        assert ((found.state == "fits"), state_of(cluster)) == (starts(cluster, written), before), seed
        for remedy in found.remedies:
            proved[remedy.kind] += 1
            if remedy.kind == "change":
                assert starts(cluster, applied(written, remedy.edits)), (seed, remedy)
                for edit in remedy.edits:
                    one_more = msgspec.structs.replace(edit, after=str(int(edit.after) + 1))
                    assert not starts(cluster, applied(written, [*remedy.edits, one_more])), (seed, remedy)
            elif remedy.kind == "quota":
                (edit,) = remedy.edits
                assert starts_under(cluster, written, {edit.key: edit.after}), (seed, remedy)
                assert not starts_under(cluster, written, {edit.key: int(edit.after) - 1}), (seed, remedy)
            else:
                assert starts_without(cluster, written, remedy.pods), (seed, remedy)
                for fewer in itertools.combinations(remedy.pods, len(remedy.pods) - 1):
                    assert not starts_without(cluster, written, fewer), (seed, remedy)
    assert min(proved["change"], proved["quota"], proved["wait"]) >= 3, proved


@pytest.fixture
def cluster():
    """Two racks of two cards of 24,000 MiB. One card has a pod of 4,000."""
    cluster = FakeCluster(node("a"), node("b", rack="r2"))
    cluster.hold("a-0", 4000, namespace="team-b", name="notebook")
    return cluster


def test_a_gang_that_lacks_one_card_has_three_ways_out(cluster):
    found = checked(cluster, gpu(1), 4)
    assert (found.state, found.summary) == (
        "waiting",
        "It would fit alone, but gang default/g needs 4 pods together, and at most 3 would fit now.",
    )
    assert texts(found) == [
        "in each pod of the gang, ask for 20,000 MiB or less (nvidia.com/gpumem: 20000)",
        "lower the gang's size from 4 to 3",
        "wait until team-b/notebook ends",
    ]
    assert checked(cluster, gpu(1), 3).state == "fits"


@pytest.mark.parametrize(
    ("size", "spec", "limits", "why"),
    [
        (5, {}, {}, "it needs 5 pods together, and even with no other pods these nodes could hold only 4"),
        (
            3,
            {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TOGETHER]}}},
            {},
            "it needs 3 pods together, and even with no other pods the nodes of any one rack could hold only 2",
        ),
        (
            3,
            {},
            {"nvidia.com/gpumem": 50000},
            "it needs 60,000 MiB of nvidia.com/gpumem, and quota quota allows 50,000",
        ),
    ],
)
def test_a_gang_that_can_never_start_fails_the_check(cluster, size, spec, limits, why):
    cluster.ledger.quotas.put(quota(limits))
    found = checked(cluster, gpu(1, 20000), size, **spec)
    assert (found.state, found.summary) == ("invalid", f"Its gang default/g can never start: {why}.")
    assert found.remedies
    assert "wait" not in [remedy.kind for remedy in found.remedies]


@pytest.mark.parametrize(
    "change", [{"spec": {"unschedulable": True}}, {"status": HOST | {"conditions": [{"type": "Ready"}]}}]
)
def test_a_cordoned_or_dead_node_has_no_room_for_a_gang_but_may_come_back(change):
    out = node("b")
    for part, fields in change.items():
        out[part] = out.get(part, {}) | fields
    found = checked(FakeCluster(node("a"), out), gpu(1), 3)
    assert found.state == "waiting"
    assert "lower the gang's size from 3 to 2" in texts(found)


def test_a_gang_of_several_templates_is_judged_as_written(cluster):
    launcher, master, worker = member({"cpu": 1}, 4), member(gpu(2), 4), member(gpu(1, 20000), 4)
    assert finish(steps_of_check(cluster, (master, 1), (launcher, 1), (worker, 2))).state == "fits"
    found = finish(steps_of_check(cluster, (worker, 3), (master, 1)))
    assert "in each pod of the gang like this one, ask for 12,000 MiB or less (nvidia.com/gpumem: 12000)" in texts(
        found
    )
    alone = finish(steps_of_check(cluster, (master, 1)))
    assert "The 3 other pods of the gang are taken to be like this one." in alone.notes


def test_a_large_gang_is_estimated_and_told_so():
    found = checked(FakeCluster(*(node(f"n{number}", 8) for number in range(30))), gpu(1, 20000), 250)
    assert (found.state, found.partial, len(found.notes)) == ("invalid", True, 1)
    assert texts(found) == [
        "lower the gang's size from 250 to 240",
        "in each pod of the gang, ask for 12,000 MiB or less (nvidia.com/gpumem: 12000)",
    ]


def test_between_two_steps_the_ledger_shows_nothing_of_the_trial_and_time_may_run_out(cluster):
    def start():  # With this clock, a trial takes many steps.
        return steps_of_check(cluster, (member(gpu(1), 4), 4), cpu_time=(n / 400 for n in itertools.count()).__next__)

    def visible():
        return state_of(cluster), cluster.ledger.generation, list(cluster.ledger.node_generations)

    before, steps = visible(), 0
    for _ in start():
        assert visible() == before
        steps += 1
    for steps_before in range(1, steps, 9):
        interrupted = start()
        for _ in range(steps_before):
            next(interrupted)
        with pytest.raises(StopIteration) as end:
            interrupted.throw(OutOfTime())
        assert end.value.value.partial
        assert end.value.value.state != "fits"
        assert visible() == before
