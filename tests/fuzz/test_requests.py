"""Whatever body a caller sends, it gets an answer or a refusal with the cause, and the service goes on."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.mutations import changed_bytes, seeded
from tests.fuzz.scenes import OWNERS_KEYS, SCENES, run
from tests.support.builders import pod_json, with_fields

TERM = {"weight": 1, "preference": {"matchExpressions": [{"key": "zone", "operator": "Gt", "values": ["1"]}]}}
AFFINITY = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [TERM]}}


def sound_bodies(scene):
    _, node, limits = SCENES[scene]
    asking = with_fields(limits | {"cpu": 1}, env=[{"name": "LD_PRELOAD", "value": "a"}])
    pod = pod_json(asking, name="a", annotations=OWNERS_KEYS, affinity=AFFINITY, schedulerName="hami-scheduler")
    victims = {"odd": {"Pods": [{"UID": "victim"}], "NumPDBViolations": 0}}
    return {
        "/filter": {"Pod": pod, "NodeNames": ["odd", "sound"]},
        "/filter as a simulation": {"Pod": pod_json(limits, name="a"), "Nodes": {"items": [node]}},
        "/preempt": {"Pod": pod, "NodeNameToMetaVictims": victims},
        "/bind": {"PodName": "a", "PodNamespace": "default", "PodUID": "a-2", "Node": "sound"},
        "/webhook": {"request": {"uid": "u", "namespace": "default", "object": pod}},
        "Filter": pod,
        "CheckQuota": pod,
    }


@pytest.mark.parametrize("call", sound_bodies("NVIDIA"))
@seeded(30)
@given(st.sampled_from(list(SCENES)), st.data())
def test_a_body_is_answered_or_refused_with_a_cause(call, scene, data):
    status, text = run(call, data.draw(changed_bytes(json.dumps(sound_bodies(scene)[call]))), scene)
    assert status == 200 or (status == 400 and text)


@pytest.mark.parametrize("call", sound_bodies("NVIDIA"))
def test_the_bodies_that_are_changed_start_out_sound(call):
    status, text = run(call, json.dumps(sound_bodies("NVIDIA")[call]).encode())
    assert status == 200 and "rror" not in str(text).replace('"Error":""', "") and '"allowed":false' not in str(text)


@pytest.mark.parametrize("depth", [2000, 100_000])
@pytest.mark.parametrize("call", ["/filter", "/preempt", "/webhook", "Filter", "CheckQuota"])
def test_a_deeply_nested_pod_is_answered_or_refused(call, depth):
    body = json.dumps(sound_bodies("NVIDIA")[call]).replace(
        '"affinity": {', '"affinity": {"a": ' + "[" * depth + "]" * depth + ","
    )
    assert run(call, body.encode())[0] in (200, 400)
