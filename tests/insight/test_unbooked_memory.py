"""Memory that is in use without a booking is not handed out, and explanations say who has it."""

import pytest

from hami_sdk.engine.ledger.draft import Draft
from hami_sdk.explain import words
from hami_sdk.model.steps import finish
from hami_sdk.vendors.cards import UnbookedMemory
from tests.insight.test_remedies import explained
from tests.support.backends import VENDORS
from tests.support.builders import gpu, nvidia_node, pod
from tests.support.fake_cluster import FakeCluster
from tests.support.scheduling import PodCase, Scenario

FOREIGN = UnbookedMemory(6000, process="blender (pid 77)")


def over_share(bound, memory):
    meta = bound.metadata
    return UnbookedMemory(memory, meta.uid, meta.namespace, meta.name)


@pytest.fixture
def cluster():
    return FakeCluster(nvidia_node("n1", 1, 10_000))


def test_exactly_the_rest_is_handed_out_until_the_memory_is_free_again(cluster):
    cluster.ledger.set_unbooked("n1", {"n1-0": (FOREIGN,)})
    assert cluster.why(gpu(1, 4001)) == cluster.why(gpu(1)) == "1/1 CardInsufficientMemory"
    assert cluster.why(gpu(1, 2001), gpu(1, 2000)) == "1/1 CardInsufficientMemory"
    cluster.run(gpu(1, 4000))

    cluster.ledger.set_unbooked("n1", {})
    cluster.run(gpu(1, 6000))


def test_only_memory_that_comes_free_has_waiting_pods_tried_again(cluster):
    ledger = cluster.ledger
    generation = ledger.generation
    ledger.set_unbooked("n1", {"n1-0": (FOREIGN,)})
    node_generations = ledger.node_generations.tolist()
    ledger.set_unbooked("n1", {"n1-0": (FOREIGN,)})
    assert (ledger.generation, ledger.node_generations.tolist()) == (generation, node_generations)

    ledger.set_unbooked("n1", {"n1-0": (UnbookedMemory(3000),)})
    assert ledger.generation > generation


def test_it_outlasts_a_change_of_the_inventory(cluster):
    cluster.ledger.set_unbooked("n1", {"n1-0": (FOREIGN,)})
    cluster.ledger.put_node(nvidia_node("n1", 2, 10_000))

    assert cluster.cards(gpu(1, 5000)) == [1]
    assert cluster.why(gpu(1, 5001)) == "2/2 CardInsufficientMemory"


def test_an_overrun_ends_with_its_pod(cluster):
    greedy = cluster.hold("n1-0", 1000, name="greedy")
    cluster.ledger.set_unbooked("n1", {"n1-0": (over_share(greedy, 7000),)})

    assert "wait until default/greedy ends" in [each.text for each in explained(cluster, pod(gpu(1, 9500))).remedies]
    cluster.end(greedy)
    cluster.run(gpu(1, 10_000))


@pytest.mark.parametrize(("memory", "victims"), [(7000, ["greedy"]), (9001, None)])
def test_preemption_counts_on_a_victims_overrun_and_never_on_a_foreign_process(memory, victims):
    running = {"greedy": PodCase(1000, runs_on="n1"), "modest": PodCase(2000, runs_on="n1")}
    case = Scenario({"n1": 1}, running | {"urgent": PodCase(memory, priority=10)})
    case.ledger.set_unbooked("n1", {"n1-0": (over_share(case.pods["greedy"], 5000), UnbookedMemory(1000))})
    urgent = case.state.pending_pod(
        "urgent", case.pods["urgent"], VENDORS.read_pod_request(case.pods["urgent"]), ["n1"]
    )

    with Draft(case.ledger) as draft:
        plan = finish(case.state.victim_planner.plan(draft, [urgent], 1, 10, 0))
    assert (plan and [victim.name for victim in plan.victims]) == victims


@pytest.mark.parametrize(
    ("visible", "pod_name", "process"),
    [({"", "team-a"}, "team-a/greedy", ", by blender (pid 77)"), ({"default"}, "a pod of another namespace", "")],
)
def test_an_explanation_names_who_has_it_to_those_who_may_know(cluster, visible, pod_name, process):
    greedy = cluster.hold("n1-0", 1000, name="greedy", namespace="team-a")
    cluster.ledger.set_unbooked("n1", {"n1-0": (over_share(greedy, 2000), FOREIGN)})

    found = explained(cluster, pod(gpu(1, 5000)))
    words.redact(found, visible)

    assert found.notes == [
        f"On n1 #0, {pod_name} uses 2,000 MiB more than its share. That is not handed out.",
        f"On n1 #0, 6,000 MiB are used outside Kubernetes{process}. That is not handed out.",
    ]
    assert (found.nearest[0].short_memory, found.nearest[0].card.unbooked_memory) == (4000, 8000)
    assert ("blender" in repr(found), "greedy" in repr(found)) == (bool(process), bool(process))


def test_a_card_that_would_fit_but_for_it_is_shown_before_cards_that_are_less_short():
    cluster = FakeCluster(*(nvidia_node(f"n{number}", 1, 10_000) for number in range(6)))
    for number in range(5):
        cluster.hold(f"n{number}-0", 2500)
    cluster.ledger.set_unbooked("n5", {"n5-0": (FOREIGN,)})

    found = explained(cluster, pod(gpu(1, 8000)))
    words.redact(found, {"", "default"})

    assert [note.partition(",")[0] for note in found.notes] == ["On n5 #0"]
