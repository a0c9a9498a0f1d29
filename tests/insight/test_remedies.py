"""Every remedy is applied as its reader would apply it, and then judged by the filter's own Placer."""

import copy
import itertools
import random
import re
from collections import Counter

import msgspec
import pytest
from msgspec.structs import replace

from hami_sdk.admission.admit import Forbidden
from hami_sdk.engine.ledger.charge import Booking
from hami_sdk.explain import words
from hami_sdk.explain.pods import check, explain, review
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Pod
from hami_sdk.model.steps import OutOfTime, finish
from tests.insight.edits import applied, state_of
from tests.support.backends import BACKENDS, VENDORS
from tests.support.builders import A100_MIG, as_node, gpu, node_json, nvidia_json, nvidia_node, pod, pod_json, quota
from tests.support.fake_cluster import FakeCluster

ONE_OF_EACH_KIND = [word for word in BACKENDS if not re.match(r"Ascend(?!910B3|910C)|BI-|MR-V50", word)]


def explained(cluster, new, offered=None):
    world = ExplainContext(cluster.ledger, VENDORS)
    review(new, world)
    return finish(explain(new, world, list(cluster.ledger.nodes) if offered is None else offered))


def checked(cluster, new):
    return finish(check(new, ExplainContext(cluster.ledger, VENDORS)))


def fits(cluster, written):
    """None if admission refuses it, or it asks for no device."""
    try:
        placement = cluster.place(msgspec.convert(copy.deepcopy(written), Pod))
    except (ErrInvalidDeviceRequest, Forbidden):
        return None
    return placement is not None and (bool(placement.allocations) or None)


def random_cluster(backend, rng):
    nodes = [backend.node(name, rng.choice([1, 2, 4])) for name in "ab"[: rng.randint(1, 2)]]
    if backend.word == "NVIDIA":
        odd = rng.choice([A100_MIG, {"custominfo": {"memoryFactor": 512}}, {"memory": 15360, "type": "Tesla T4"}])
        nodes.append(nvidia_json("c", rng.choice([1, 2]), **odd))
    memory, limited = backend.vendor.memory, backend.memories and rng.random() < 0.3
    quotas = [quota({memory.name: rng.randint(8000, 120_000) // memory.unit}, namespace="mine")] if limited else []
    return FakeCluster(node_json("no-cards", {}), *nodes, quotas=quotas)


def random_pod(backend, rng):
    vendor, containers = backend.vendor, []
    for _ in range(rng.choice([1, 1, 1, 2])):
        limits = backend.random_limits(rng)
        if vendor.memory.name in limits and backend.word != "Mthreads":
            limits[vendor.memory.name] = rng.randint(backend.memories[0], backend.memories[-1])
            if vendor.memory.takes_bytes and rng.random() < 0.5:
                limits[vendor.memory.name] = f"{limits[vendor.memory.name]}Gi"
        elif backend.word == "NVIDIA" and rng.random() < 0.5:
            limits[vendor.percent.name] = rng.randint(20, 100)
        containers.append(limits)
    wishes = [("hami.io/gpu-scheduler-policy", "binpack,mutex"), ("hami.io/node-scheduler-policy", "least-waste")]
    wishes += [(use, "T4") for use, _ in vendor.model_selectors] + [(use, "a-0") for use, _ in vendor.id_selectors]
    annotations = {key: value for key, value in wishes if rng.random() < 0.1} | rng.choice(backend.annotations)
    init = [containers.pop()] if len(containers) > 1 and rng.random() < 0.3 else []
    return pod_json(*containers, init=init, namespace=rng.choice(["mine", "theirs"]), annotations=annotations)


def prove_change(cluster, written, stored, remedy):
    assert fits(cluster, applied(written, remedy.edits))
    assert fits(cluster, applied(stored, remedy.edits))
    for edit in (edit for edit in remedy.edits if edit.place == "limit"):
        one_more = replace(edit, after=re.sub(r"\d+", lambda number: str(int(number[0]) + 1), edit.after))
        vendor = VENDORS.by_resource[edit.key]
        # These vendors' totals over several cards are admission's to write.
        follows_the_count = vendor.word in ("Mthreads", "MR-V100") and any(
            other.key == vendor.count.name != edit.key for other in remedy.edits
        )
        assert follows_the_count or not fits(cluster, applied(stored, [*remedy.edits, one_more])), one_more


def prove_wait(cluster, written, _, remedy):
    charges = {f"uid-{each.name}": cluster.ledger.charges[f"uid-{each.name}"] for each in remedy.pods}
    for uid in charges:
        cluster.ledger.release(uid)
    assert fits(cluster, written)
    for uid, charge in charges.items():
        cluster.ledger.book(uid, Booking(charge.node, charge=charge))


def prove_quota(cluster, written, _, remedy):
    spec = cluster.ledger.quotas.specs["mine"]["quota"]
    hard, spec.hard = spec.hard, {edit.key: edit.after for edit in remedy.edits}
    assert fits(cluster, written)
    spec.hard = {edit.key: int(edit.after) - 1 for edit in remedy.edits}
    assert not fits(cluster, written)
    spec.hard = hard


PROOFS = {"change": prove_change, "wait": prove_wait, "quota": prove_quota}


@pytest.mark.parametrize("word", ONE_OF_EACH_KIND)
def test_every_remedy_fits_once_applied_and_one_unit_more_does_not(word):
    backend, proved = BACKENDS[word], Counter()
    for seed in range(40 if word == "NVIDIA" else 10):
        rng = random.Random(f"{word} {seed}")
        cluster = random_cluster(backend, rng)
        for written in (random_pod(backend, rng) for _ in range(12)):
            new, verdict = msgspec.convert(copy.deepcopy(written), Pod), fits(cluster, written)
            if verdict and rng.random() < (0.3 if backend.vendor.is_remote else 1):  # one such pod takes a whole server
                cluster.schedule(new)
            if verdict is not False:
                continue
            before = state_of(cluster)
            found = explained(cluster, new)
            assert (found.state, state_of(cluster)) == ("waiting", before)
            for remedy in found.remedies:
                try:
                    PROOFS[remedy.kind](cluster, written, msgspec.to_builtins(new), remedy)
                except AssertionError as error:
                    error.add_note(f"seed {seed}: {written}\n{remedy}")
                    raise
                proved[remedy.kind] += 1
            for remedy in checked(cluster, msgspec.convert(copy.deepcopy(written), Pod)).remedies:
                assert remedy.kind != "change" or fits(cluster, applied(written, remedy.edits)), (seed, written, remedy)
    assert min(proved["change"], proved["wait"]) >= 3, proved


@pytest.fixture
def cluster():
    """Two cards of 24,000 MiB, with 7,800 and 4,000 free."""
    cluster = FakeCluster(nvidia_json("a", memory=24000), nvidia_json("b", memory=24000))
    cluster.hold("a-0", 16000, 10, namespace="team-a", name="train-0")
    cluster.hold("a-0", 200, 10, namespace="team-b", name="small")
    cluster.hold("b-0", 20000, 10, namespace="team-b", name="big")
    return cluster


def texts(found):
    return [remedy.text for remedy in found.remedies]


def test_a_pod_short_of_memory_is_told_the_size_the_holder_and_the_shortfall(cluster):
    found = explained(cluster, pod(gpu(1, 9000)))
    assert texts(found) == ["ask for 7,800 MiB or less (nvidia.com/gpumem: 7800)", "wait until team-a/train-0 ends"]
    assert {near.card.id: near.shortfall for near in found.nearest} == {
        "a-0": "1,200 MiB short",
        "b-0": "5,000 MiB short",
    }
    assert [(each.reason, each.nodes) for each in found.obstacles] == [("CardInsufficientMemory", 2)]


def test_the_event_names_no_pod_of_another_namespace(cluster):
    found = explained(cluster, pod(gpu(1, 9000), namespace="team-c"))
    assert words.one_line(found, ["team-c"]).endswith("7800), or wait until a pod of another namespace ends.")
    words.redact(found, ["team-c"])
    assert not re.search("team-[ab]|train|big|small", repr(found))


def test_a_selector_that_matches_nothing_is_to_be_dropped(cluster):
    found = explained(cluster, pod(gpu(1, 1000), annotations={"nvidia.com/use-gputype": "H100"}))
    assert texts(found) == ["drop the annotation nvidia.com/use-gputype"]


def test_a_whole_card_pod_is_offered_the_largest_slice(cluster):
    assert set(texts(explained(cluster, pod(gpu(1))))) == {
        "ask for 7,800 MiB or less (nvidia.com/gpumem: 7800) and nvidia.com/gpucores: 80",
        "wait until team-b/big ends",
    }


def test_a_pod_that_asked_for_no_cores_is_not_told_to_lower_them(cluster):
    assert set(texts(checked(cluster, pod(gpu(1))))) == {
        "ask for 7,800 MiB or less (nvidia.com/gpumem: 7800)",
        "wait until team-b/big ends",
    }
    idle = FakeCluster(nvidia_json("a", memory=24000), quotas=[quota({"nvidia.com/gpucores": 99})])
    assert texts(checked(idle, pod(gpu(1, percent=100)))) == [
        "ask for nvidia.com/gpumem-percentage: 99",
        "raise limits.nvidia.com/gpucores in quota quota to 100",
    ]


@pytest.mark.parametrize("limits", [gpu(1), gpu(1, percent=100, cores=10)])
def test_a_quota_is_raised_for_the_smallest_card_that_would_do(limits):
    sizes = {"a": 81559, "b": 23034, "c": 40960}
    nodes = [nvidia_json(name, memory=memory) for name, memory in sizes.items()]
    found = checked(FakeCluster(*nodes, quotas=[quota({"nvidia.com/gpumem": 10000})]), pod(limits))
    (remedy,) = (each for each in found.remedies if each.kind == "quota")
    assert (remedy.edits[0].after, remedy.node, found.quota[0].asked) == ("23034", "b", 23034)


@pytest.mark.parametrize(
    ("limits", "first"),
    [
        (gpu(8), "ask for 39,960 MiB or less (nvidia.com/gpumem: 39960)"),
        (gpu(8, 40000, 100), "ask for 39,960 MiB or less (nvidia.com/gpumem: 39960) and nvidia.com/gpucores: 95"),
    ],
)
def test_a_job_keeps_its_cards_if_a_little_less_of_each_fits(limits, first):
    cluster = FakeCluster(nvidia_json("a", 8), nvidia_json("larger", 1, 81559))
    for index in range(6):
        cluster.hold(f"a-{index}", 1000, 5)
    found = texts(checked(cluster, pod(limits)))
    assert (found[0], found[-1]) == (first, "ask for nvidia.com/gpu: 2")


def test_many_equal_containers_are_lowered_alike():
    cluster = FakeCluster(nvidia_json("a", 8, 16000))
    assert texts(checked(cluster, pod(*[gpu(1, 8000)] * 32))) == [
        "ask for 4,000 MiB (nvidia.com/gpumem: 4000) in each container with a device"
    ]
    assert texts(checked(cluster, pod(*[gpu(1, 1000)] * 20, gpu(1, 17000)))) == [
        "ask for 16,000 MiB (nvidia.com/gpumem: 16000) in container app20"
    ]


def test_an_explanation_that_runs_out_of_time_at_any_step_is_true_and_says_so(cluster):
    written, remedies_seen = pod_json(gpu(1, 9000, 95), gpu(1, 9000, 95)), set()

    def start():
        return check(msgspec.convert(copy.deepcopy(written), Pod), ExplainContext(cluster.ledger, VENDORS))

    for steps_before in range(1, len(list(start())), 7):
        steps = start()
        for _ in range(steps_before):
            next(steps)
        with pytest.raises(StopIteration) as end:
            steps.throw(OutOfTime())
        found = end.value.value
        assert found.partial
        assert "ran out of time" in found.notes[-1]
        assert (found.state, found.summary) in [
            ("valid", "It is valid, but whether it fits is not known."),
            ("waiting", "It fits none of 2 nodes."),
        ]
        for remedy in (each for each in found.remedies if each.kind == "change"):
            assert fits(cluster, applied(written, remedy.edits))
            remedies_seen.add(remedy.text)
    assert len(remedies_seen) > 1


def test_a_search_that_is_given_up_is_no_verdict_and_leaves_time_for_a_remedy():
    cluster = FakeCluster(*(nvidia_json(f"n{number}", 4, 10000 + number) for number in range(20)))
    written = pod_json(*(gpu(1, 3400 + number) for number in range(9)))
    ticks = (number / 1000 for number in itertools.count())
    context = ExplainContext(cluster.ledger, VENDORS, cpu_time=ticks.__next__)
    found = finish(check(msgspec.convert(copy.deepcopy(written), Pod), context))
    assert (found.state, found.partial) == ("valid", True)
    assert fits(cluster, applied(written, found.remedies[0].edits))


DOWN = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
CORDONED = {"spec": {"unschedulable": True}}


@pytest.mark.parametrize(
    ("idle", "state"),
    [(nvidia_json("idle") | CORDONED, "cordoned"), (nvidia_json("idle", status=DOWN), "not ready")],
)
def test_a_cordoned_or_dead_node_is_marked_and_has_no_room(cluster, idle, state):
    cluster.ledger.put_node(as_node(idle))
    for found in (checked(cluster, pod(gpu(1, 9000))), explained(cluster, pod(gpu(1, 9000)))):
        assert (found.state, {remedy.node for remedy in found.remedies}) == ("waiting", {"a"})
        assert found.notes == [f"idle has the cards for it, but that node is {state}."]
        assert (found.obstacles[-1].meaning, found.obstacles[-1].examples) == (f"the node is {state}", ["idle"])
    tolerant = checked(cluster, pod(gpu(1, 9000), tolerations=[{"operator": "Exists"}]))
    assert (tolerant.node == "idle") == (state == "cordoned")


@pytest.mark.parametrize(
    ("node", "summary"),
    [
        (nvidia_json("a", 2), "It is placed on a."),
        (nvidia_json("a", 2) | CORDONED, "It is placed on a."),
        (nvidia_json("a", 1), "It is placed on a, but its card a-1 is lost: the node no longer lists it."),
        (nvidia_json("a", [{}, {"health": False}]), "It is placed on a, but its card a-1 is unhealthy."),
        (nvidia_json("a", 2, status=DOWN), "It is placed on a, but node a is not ready."),
        (nvidia_json("b"), "It is placed on a, but node a is gone, or is no longer HAMi's."),
    ],
)
def test_a_pod_on_a_lost_card_is_told_so(node, summary):
    cluster = FakeCluster(node)
    found = finish(explain(cluster.hold("a-1", 1000), ExplainContext(cluster.ledger, VENDORS), []))
    assert (found.summary, bool(found.granted[0].trouble)) == (summary, "but" in summary)


def test_a_quota_shows_its_arithmetic_and_three_ways_out(cluster):
    cluster.ledger.quotas.put(quota({"nvidia.com/gpumem": "18k"}, name="gpus", namespace="team-a"))
    found = explained(cluster, pod(gpu(1, 3000), namespace="team-a"))
    assert [(line.hard, line.used, line.asked) for line in found.quota] == [(18000, 16000, 3000)]
    assert texts(found) == [
        "ask for 2,000 MiB or less (nvidia.com/gpumem: 2000)",
        "raise limits.nvidia.com/gpumem in quota gpus to 19000",
        "wait until team-a/train-0 ends",
    ]


def test_remedies_count_only_on_the_nodes_that_kube_scheduler_left(cluster):
    found = explained(cluster, pod(gpu(1, 6000)), offered=["b"])
    assert found.remedies[0].edits[0].after == "4000"
    assert found.notes == ["a has the cards for it, but kube-scheduler ruled that node out."]


def test_amounts_are_in_the_vendors_own_unit():
    mlu = BACKENDS["MLU"]
    cluster = FakeCluster(mlu.node("a", 1))
    cluster.run(mlu.limits(1, 60, 10))
    found = explained(cluster, pod(mlu.limits(1, 60, 10)))
    assert texts(found)[0] == "ask for 9,216 MiB or less (cambricon.com/mlu.smlu.vmemory: 36)"


def test_a_vendor_with_no_node_is_named(cluster):
    line = words.one_line(explained(cluster, pod({"hygon.com/dcunum": 1})), [])
    assert line.endswith("No node offers DCU cards. Is their device plugin running?")


@pytest.mark.parametrize(
    ("limits", "scheduler", "state"),
    [
        (gpu(1, 1000), "default-scheduler", "waiting"),
        (gpu(None, 1000), "hami-scheduler", "invalid"),
        (gpu(1), "hami-scheduler", "waiting"),
    ],
)
def test_a_pod_that_missed_the_webhook_is_told_so(cluster, limits, scheduler, state):
    found = finish(explain(pod(limits, schedulerName=scheduler), ExplainContext(cluster.ledger, VENDORS), ["a", "b"]))
    assert found.state == state
    assert "missed HAMi's webhook" in found.notes[0]


def test_the_ledger_may_change_between_any_two_steps(cluster):
    rng, ledger, steps = random.Random(1), cluster.ledger, 0
    ledger.quotas.put(quota({"nvidia.com/gpumem": 45000}))
    for round_ in range(1, 13):
        for _ in check(pod(gpu(1, 20000), gpu(1, 20000)), ExplainContext(ledger, VENDORS)):
            name, steps = f"n{rng.randrange(8 * round_)}", steps + 1
            if rng.random() < 0.6:
                ledger.put_node(nvidia_node(name, 1, rng.randrange(20000, 39000)))
            else:
                ledger.drop_node(name)
            ledger.release(f"uid-p{rng.randrange(30)}")
            cluster.hold(f"{name}-0", 300, name=f"p{rng.randrange(30)}")
    assert steps > 200


@pytest.mark.parametrize("steps_before", range(1, 16))
def test_many_larger_nodes_may_join_between_any_two_steps(steps_before):
    cluster = FakeCluster(*(nvidia_node(f"n{number}", 4, 10000) for number in range(24)))
    for number in range(96):
        cluster.hold(f"n{number // 4}-{number % 4}", 2000 + number, 10)
    steps = check(pod(gpu(3, 5000, 10), gpu(3, 5000, 10)), ExplainContext(cluster.ledger, cluster.vendors))
    for _ in range(steps_before):
        next(steps)
    for number in range(30):
        cluster.ledger.put_node(nvidia_node(f"new{number}", 8, 1000))
    assert finish(steps).summary == "It fits none of 24 nodes."
