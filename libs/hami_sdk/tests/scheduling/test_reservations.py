import itertools
from typing import NamedTuple

import msgspec
import pytest

from hami_sdk.model.steps import finish
from hami_sdk.model.storage import PersistentVolumeClaim
from hami_sdk.scheduling.reserve import ReservationRefused, reserve_where_volumes_are_made
from tests.support.backends import VENDORS
from tests.support.scheduling import RESERVATION_TIMEOUT, PodCase, Scenario

TWO_NODES = {"n1": 1, "n2": 1}


class Case(NamedTuple):
    pods: dict
    calls: list  # Each filter call has a pod and the nodes that it is offered.
    reserved: dict
    queued: tuple = ()


CASES = {
    "a reserved card is not given out again": Case(
        pods={"a": PodCase(), "b": PodCase()},
        calls=[("a", ["n1"]), ("b", ["n1"])],
        reserved={"a": "n1"},
        queued=("b",),
    ),
    "shares of one card are reserved until it is full": Case(
        pods=dict.fromkeys("abc", PodCase(memory=4000)),
        calls=[("a", ["n1"]), ("b", ["n1"]), ("c", ["n1"])],
        reserved={"a": "n1", "b": "n1"},
        queued=("c",),
    ),
    "a pod's own reservation is not in its way": Case(
        pods={"a": PodCase()}, calls=[("a", ["n1"]), ("a", ["n1"])], reserved={"a": "n1"}
    ),
    "a second call moves the reservation": Case(
        pods={"a": PodCase(), "b": PodCase()},
        calls=[("a", ["n1"]), ("a", ["n2"]), ("b", ["n1"])],
        reserved={"a": "n2", "b": "n1"},
    ),
    "a second call that finds no room ends the reservation": Case(
        pods={"running": PodCase(runs_on="n2"), "a": PodCase()},
        calls=[("a", ["n1"]), ("a", ["n2"])],
        reserved={},
        queued=("a",),
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_filter_calls_reserve_cards(case):
    scenario = Scenario(TWO_NODES, case.pods)
    for name, nodes in case.calls:
        scenario.filter(name, nodes)
    assert scenario.reserved() == case.reserved
    assert tuple(scenario.queued()) == case.queued


@pytest.fixture
def scenario():
    """The pod `a` is reserved on n1, and `b` has not been filtered."""
    scenario = Scenario(TWO_NODES, {"a": PodCase(), "b": PodCase()})
    scenario.filter("a", ["n1"])
    return scenario


def overdue(scenario, now):
    return [reservation.uid for reservation in scenario.state.reservations.overdue(now)]


def test_a_plan_changes_nothing(scenario):
    state, pod = scenario.state, scenario.pods["b"]
    generation = state.queue.generation
    plan = finish(state.placer.place(VENDORS.read_pod_request(pod), ["n1", "n2"]))
    assert plan.placement.node == "n2"
    assert (scenario.reserved(), state.queue.generation) == ({"a": "n1"}, generation)


def test_the_timeout_starts_again_when_a_bind_is_prepared(scenario):
    assert overdue(scenario, RESERVATION_TIMEOUT - 1) == []
    assert overdue(scenario, RESERVATION_TIMEOUT) == ["a"]
    scenario.now = 10
    scenario.prepare_bind("a", "n1")
    assert overdue(scenario, RESERVATION_TIMEOUT + 9) == []
    assert overdue(scenario, RESERVATION_TIMEOUT + 10) == ["a"]


def test_a_reservation_with_a_prepared_bind_does_not_move(scenario):
    scenario.prepare_bind("a", "n1")
    assert scenario.filter("a", ["n2", "n1"]) == "n1"
    with pytest.raises(ReservationRefused, match="an earlier bind to n1"):
        scenario.filter("a", ["n2"])
    scenario.state.reservations.release_unless_prepared("a")
    assert (scenario.reserved(), overdue(scenario, 0)) == ({"a": "n1"}, ["a"])


@pytest.mark.parametrize(
    ("pod", "node", "refusal"), [("a", "n2", "reserved on n1, not on n2"), ("b", "n1", "no longer fits node n1")]
)
def test_a_bind_is_refused_where_the_pod_has_no_room(scenario, pod, node, refusal):
    with pytest.raises(ReservationRefused, match=refusal):
        scenario.prepare_bind(pod, node)
    assert scenario.reserved() == {"a": "n1"}


@pytest.mark.parametrize(
    ("binds_during_fence", "keep_room", "reserved", "is_prepared"),
    [(0, False, {}, False), (0, True, {"a": "n1"}, False), (1, False, {"a": "n1"}, True), (1, True, {"a": "n1"}, True)],
)
def test_a_fence_ends_only_the_binds_prepared_before_it(scenario, binds_during_fence, keep_room, reserved, is_prepared):
    reservations = scenario.state.reservations
    for _ in range(1 + binds_during_fence):
        scenario.prepare_bind("a", "n1")
    reservations.finish_revoking(reservations.by_uid["a"], fenced_binds=1, now=0, keep_room=keep_room)
    assert (scenario.reserved(), reservations.has_prepared_bind("a")) == (reserved, is_prepared)


def test_a_bound_pod_keeps_its_cards_when_a_late_fence_ends(scenario):
    reservation = scenario.state.reservations.by_uid["a"]
    scenario.prepare_bind("a", "n1")
    scenario.bind("a")
    scenario.state.reservations.finish_revoking(reservation, fenced_binds=1, now=0, keep_room=False)
    assert scenario.reserved() == {}
    assert scenario.ledger.charges.keys() == {"a"}


def claim(**fields):
    metadata = {"name": "weights", "namespace": "default", "annotations": {"volume.kubernetes.io/selected-node": "n2"}}
    return msgspec.convert({"metadata": metadata, "spec": fields}, PersistentVolumeClaim)


WITH_VOLUME = PodCase(spec={"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "weights"}}]})


@pytest.mark.parametrize(
    ("case", "bound_at", "overdue_at"),
    [
        (WITH_VOLUME, 0, RESERVATION_TIMEOUT),
        (WITH_VOLUME, 200, 199 + RESERVATION_TIMEOUT),
        (WITH_VOLUME, None, 600 + RESERVATION_TIMEOUT),
        (PodCase(spec={"resourceClaims": [{"name": "nic"}]}), None, 600 + RESERVATION_TIMEOUT),
    ],
    ids=["a bound claim", "a slow volume", "a volume that never comes", "a resource claim"],
)
def test_a_reservation_lasts_for_as_long_as_kube_scheduler_may_be_binding_the_pod(case, bound_at, overdue_at):
    scenario = Scenario(TWO_NODES, {"a": case})
    scenario.filter("a")
    for now in itertools.count():
        if now == bound_at:
            scenario.ledger.volumes.put_claim(claim(volumeName="pv"))
        scenario.state.reservations.extend_while_waiting(now)
        if overdue(scenario, now):
            break
    assert now == overdue_at


def test_a_new_leader_reserves_on_the_node_where_a_pods_volume_is_being_made():
    scenario = Scenario(TWO_NODES, {"a": WITH_VOLUME, "plain": PodCase()})
    scenario.ledger.volumes.put_claim(claim())
    reserve_where_volumes_are_made(scenario.state, list(scenario.pods.values()), now=0)
    assert scenario.reserved() == {"a": "n2"}
