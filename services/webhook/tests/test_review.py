import base64
import json

import grpc
import msgspec
import pytest
from prometheus_client import CollectorRegistry

from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.proto.scheduler_pb2 import CheckQuotaReply
from hami_sdk.service.measures import CallLatency
from hami_sdk.service.scheduler_client import SchedulerError, Unanswered
from hami_webhook.review import Reviewer, decode_review
from tests.support.backends import VENDORS
from tests.support.builders import gpu, pod_json


async def review(pod, quota="", version="v1", **request):
    asked = []

    async def check_quota(question):
        asked.append(json.loads(question.pod))
        if isinstance(quota, Exception):
            raise quota
        return CheckQuotaReply(excess=quota)

    body = {"apiVersion": f"admission.k8s.io/{version}", "request": {"uid": "u", "object": pod, **request}}
    reviewer = Reviewer(VENDORS, AdmissionConfig(), check_quota, CallLatency(CollectorRegistry()))
    answer = json.loads(msgspec.json.encode(await reviewer.answer(decode_review(json.dumps(body)))))
    assert (answer["apiVersion"], answer["response"]["uid"]) == (body["apiVersion"], "u")
    return answer["response"], asked


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
async def test_a_device_pod_gets_a_json_patch_and_its_quota_is_checked_as_changed(version):
    response, (asked,) = await review(pod_json(gpu(None, 3000), namespace=""), version=version, namespace="team")
    assert (response["allowed"], response["patchType"]) == (True, "JSONPatch")
    assert json.loads(base64.b64decode(response["patch"])) == [
        {"op": "add", "path": "/spec/containers/0/resources/limits/nvidia.com~1gpu", "value": "1"},
        {"op": "add", "path": "/spec/containers/0/resources/requests", "value": {"nvidia.com/gpu": "1"}},
        {"op": "add", "path": "/spec/schedulerName", "value": "hami-scheduler"},
    ]
    assert (asked["metadata"]["namespace"], len(asked["spec"]["containers"][0]["resources"]["limits"])) == ("team", 2)


async def test_a_pod_without_devices_is_not_patched_and_does_not_depend_on_the_filter():
    assert await review(pod_json({"cpu": 1})) == ({"allowed": True, "warnings": [], "uid": "u"}, [])


async def test_the_filter_gets_the_fields_that_the_webhook_does_not_know():
    pod = pod_json(gpu(None, 3000), newerField={"a": [1]})
    pod["spec"]["containers"][0]["resources"]["newerField"] = "b"
    _, (asked,) = await review(pod)
    resources = asked["spec"]["containers"][0]["resources"]
    assert (asked["spec"]["newerField"], resources["newerField"]) == ({"a": [1]}, "b")
    assert (asked["spec"]["schedulerName"], resources["limits"]["nvidia.com/gpu"]) == ("hami-scheduler", "1")


@pytest.mark.parametrize("failure", [Unanswered("down"), SchedulerError("denied", grpc.StatusCode.PERMISSION_DENIED)])
async def test_a_pod_is_admitted_with_a_warning_when_the_quota_check_fails(failure):
    response, _ = await review(pod_json(gpu()), failure)
    assert response["allowed"]
    assert "quota could not be checked" in response["warnings"][0]


@pytest.mark.parametrize(
    ("pod", "more", "code", "message"),
    [
        (pod_json(gpu()), {"quota": "q allows 1"}, 403, "exceeding resource quota: q allows 1"),
        (pod_json(gpu(1, "16Gi")), {"quota": "q allows 1"}, 400, "the unit is MiB"),
        (pod_json(gpu(), nodeName="n1"), {}, 403, "pod has node assigned"),
        ({}, {"kind": {"kind": "Service"}}, 400, "not a Pod"),
        ({"spec": {"containers": 3}}, {}, 400, "$.spec.containers"),
        (None, {}, 400, "got `null`"),
    ],
)
async def test_a_refusal_has_its_real_cause(pod, more, code, message):
    response, _ = await review(pod, **more)
    assert (response["allowed"], response["status"]["code"]) == (False, code)
    assert message in response["status"]["message"]
