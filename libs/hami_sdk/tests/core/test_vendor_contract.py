"""What must hold for every registered backend. A new vendor gets all of it by adding a row to `BACKENDS`."""

import copy

import pytest

from hami_sdk.admission.admit import admit
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.pod_edit import PodEdit
from tests.support.backends import BACKENDS, VENDORS
from tests.support.builders import as_node, node_json, pod, quota, with_fields
from tests.support.fake_cluster import FakeCluster

HOST = node_json("host", {})  # where a remote GPU's pod runs
OUT_OF_RANGE = ["-1", "500m", "2147483648", "4294967297", "1Ei", "1e19"]


def backends(which=lambda backend: True):
    return pytest.mark.parametrize("backend", list(filter(which, BACKENDS.values())), ids=lambda backend: backend.word)


def mutate(new):
    return admit(PodEdit(new), VENDORS, AdmissionConfig())


def assert_invalid_at_admission_and_filter(limits, resource):
    for stage in mutate, VENDORS.read_pod_request:
        with pytest.raises(ErrInvalidDeviceRequest, match=f"'app0' asks for {resource.name}: "):
            stage(pod(limits))


def scored(backend):
    """Cards without memory all score 0, as in HAMi, so no policy tells them apart. Remote pods get whole servers."""
    return backend.word not in ("AWSNeuron", "Vastai", "RemoteGPU")


def test_every_registered_backend_is_covered():
    assert set(BACKENDS) == set(VENDORS.by_word)


@backends()
def test_a_count_of_zero_is_no_device_and_changes_nothing(backend):
    sized = backend.smallest() if backend.word != "AWSNeuron" else {}  # its cores are a count of their own
    limits = with_fields(sized | backend.limits(0), securityContext={"privileged": True})
    assert mutate(pod(limits, nodeName="n1")) == ([], [], None)


@backends()
@pytest.mark.parametrize("count", OUT_OF_RANGE)
def test_a_bad_count_is_invalid(backend, count):
    assert_invalid_at_admission_and_filter(backend.limits(count), backend.vendor.count)


@backends()
@pytest.mark.parametrize("amount", OUT_OF_RANGE)
def test_bad_memory_cores_or_percentage_are_invalid(backend, amount):
    for resource in backend.vendor.resources[1:]:
        assert_invalid_at_admission_and_filter(backend.limits() | {resource.name: amount}, resource)
        if resource.maximum == 100:
            assert_invalid_at_admission_and_filter(backend.limits() | {resource.name: 101}, resource)


@backends()
@pytest.mark.parametrize("count", [1, 2])
def test_mutating_twice_equals_mutating_once(backend, count):
    for limits in backend.limits(count), backend.smallest():
        new = pod(limits, {}, init=[limits])
        assert mutate(new).patch
        once = copy.deepcopy(new)
        assert (mutate(new).patch, new) == ([], once)


@backends(lambda backend: backend.reports_health)
def test_unhealthy_cards_take_nothing(backend):
    cluster = FakeCluster(backend.node("a", 2, healthy=False), HOST)
    assert cluster.why(backend.smallest())
    cluster = FakeCluster(backend.node("a", 2, healthy=False), backend.node("b", 2), HOST)
    assert {pick.node for pick in cluster.start_cycle(pod(backend.smallest())).best().allocations} == {"b"}


@backends()
def test_a_node_whose_plugin_offers_nothing_takes_nothing(backend):
    node = backend.node("a", 2)
    node["status"] |= {"allocatable": {}, "conditions": []}
    assert FakeCluster(node, HOST).why(backend.smallest())


@backends()
def test_cordoned_cards_take_nothing(backend):
    def cluster_with_cordon(indexes):
        node = backend.node("a", 4)
        cards = FakeCluster(node).ledger.nodes["a"].cards[backend.vendor.device_pool]
        cordon = {"hami.io/device-cordon": ", ".join(card.id for card in cards if card.index in indexes)}
        node["metadata"]["annotations"] = node["metadata"]["annotations"] | cordon
        return FakeCluster(node, HOST)

    assert "CardCordoned" in cluster_with_cordon(range(4)).why(backend.smallest())
    cluster = cluster_with_cordon(range(4))
    cluster.ledger.put_node(as_node(backend.node("a", 4)))
    assert cluster.cards(backend.smallest())
    for cordoned in {0, 1}, {2, 3}:
        assert not cordoned.intersection(cluster_with_cordon(cordoned).cards(backend.smallest()))


@backends(lambda backend: backend.memories or backend.cores)
def test_quota_holds_on_the_amounts_really_granted(backend):
    vendor, soft = backend.vendor, backend.annotations[-1] if backend.word.startswith("Ascend") else {}
    limits = backend.smallest() | ({vendor.cores.name: 30} if soft else {})
    for which, resource in enumerate((vendor.memory, vendor.cores)):
        if resource.name:
            cluster = FakeCluster(backend.node("a", 2), backend.node("b", 2), HOST)
            cluster.run(limits, annotations=soft)
            (used,) = cluster.ledger.quotas.used["default"].values()
            twice = 2 * used[which] // (resource.unit or 1)
            cluster.ledger.quotas.put(quota({resource.name: twice - 1}))
            assert "ResourceQuotaNotFit" in cluster.why(limits, annotations=soft)
            cluster.ledger.quotas.put(quota({resource.name: twice}))
            cluster.run(limits, annotations=soft)


@backends(lambda backend: backend.memories)
def test_a_count_alone_is_held_to_the_quota_on_memory(backend):
    small = quota({backend.vendor.memory.name: 1})
    assert "ResourceQuotaNotFit" in FakeCluster(backend.node("a", 2), HOST, quotas=[small]).why(backend.limits(1))


@backends(scored)
@pytest.mark.parametrize(("policy", "node"), [("binpack", "b"), ("spread", "a")])
def test_node_policies(backend, policy, node):
    cluster = FakeCluster(backend.node("a", 8), backend.node("b", 8))
    cluster.run(backend.limits(4 if backend.word == "kunlun" else 1), nodes=["b"])  # so that Kunlun's bonuses tie
    assert cluster.run(backend.smallest(), annotations={"hami.io/node-scheduler-policy": policy}).spec.node_name == node


@backends(lambda backend: scored(backend) and backend.word not in ("GCU", "Metax-GPU", "kunlun", "XPU", "Ascend950DT"))
@pytest.mark.parametrize(("policy", "together"), [("binpack", True), ("spread", False), ("mutex", False)])
def test_card_policies_where_cards_are_shared_and_wings_do_not_decide(backend, policy, together):
    cluster = FakeCluster(backend.node("a", 4))
    first, second = (
        cluster.cards(backend.smallest(), annotations={"hami.io/gpu-scheduler-policy": policy}) for _ in "12"
    )
    assert (first == second) is together


@backends(lambda backend: backend.vendor.id_selectors)
def test_id_lists_allow_and_deny(backend):
    cluster = FakeCluster(backend.node("a", 4))
    low = ",".join(card.id for card in cluster.ledger.nodes["a"].cards[backend.word] if card.index < 2)
    for allow, deny in backend.vendor.id_selectors:
        for key, wanted in (allow, {0, 1}), (deny, {2, 3}):
            assert set(FakeCluster(backend.node("a", 4)).cards(backend.smallest(), annotations={key: low})) <= wanted


@backends()
def test_every_container_has_a_slot_and_only_plugins_that_release_a_lock_get_one(backend):
    cluster = FakeCluster(backend.node("a", 2), HOST)
    locks = cluster.start_cycle(pod({}, init=[backend.smallest()])).best().locks
    unlocked = ("AWSNeuron", "Enflame", "GCU", "kunlun", "Metax-GPU", "Mthreads", "RemoteGPU")
    lock = "cambricon.com/dsmlu.lock" if backend.word == "MLU" else "hami.io/mutex.lock"
    assert locks == ([] if backend.word in unlocked else [lock])

    written = cluster.run({}, backend.limits(), {}).metadata.annotations
    assert [bool(slot) for slot in written[backend.vendor.allocated_key].split(";")] == [False, True, False, False]
    assert set(written) - VENDORS.grant_keys <= {"metax-tech.com/sgpu-qos-policy", "hami.io/ascend-paired"}
