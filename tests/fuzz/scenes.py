"""A sound node and request for each kind of vendor, and services on simulated time to send a body to."""

import asyncio
import json
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import grpc
from prometheus_client import CollectorRegistry

from hami_binder.main import decode_bind
from hami_scheduler_filter.api.filter_verb import decode_filter_call
from hami_scheduler_filter.api.preempt_verb import answer_proposal, decode_proposal
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.model import pod_keys
from hami_sdk.proto import scheduler_pb2 as pb
from hami_sdk.service.http import MAX_BODY_BYTES, json_handler, refuse_bad_request
from hami_sdk.service.measures import CallLatency
from hami_sdk.wire import keys
from hami_webhook.review import Reviewer, decode_review
from tests.faults import actors
from tests.faults.world import World
from tests.support import virtual_time
from tests.support.backends import BACKENDS, VENDORS
from tests.support.builders import A100_MIG, gpu, nvidia_json

TIMES = CallLatency(CollectorRegistry())
LINKS = {"hami.io/node-nvidia-score": json.dumps([{"uuid": "odd-0", "score": {"odd-1": 100}}])}
OWNERS_KEYS = {
    pod_keys.NODE_POLICY: "least-waste",
    pod_keys.CARD_POLICY: "topology-aware",
    pod_keys.SCORING_WEIGHTS: "slot=1,core=1,memory=3",
    pod_keys.POD_GROUP_SIZE: "1",
    keys.TRACE_CONTEXT: f"00-{'1' * 32}-{'2' * 16}-01",
}
# Ascend's and Iluvatar's chips differ only in their figures.
ONE_OF_EACH = {type(backend.vendor): backend for backend in BACKENDS.values()}.values()
SCENES = {
    **{backend.word: (backend.vendor, backend.node("odd", 4), backend.smallest()) for backend in ONE_OF_EACH},
    "NVIDIA": (VENDORS.by_word["NVIDIA"], nvidia_json("odd", 4, annotations=LINKS), gpu(2, 3000, 10)),
    "MIG": (VENDORS.by_word["NVIDIA"], nvidia_json("odd", 2, **A100_MIG), gpu(2, 3000)),
}


class Aborted(Exception):
    pass


class Context:
    def invocation_metadata(self):
        return ()

    async def abort(self, code, cause):
        assert code in (
            grpc.StatusCode.INVALID_ARGUMENT,
            grpc.StatusCode.FAILED_PRECONDITION,
            grpc.StatusCode.UNAVAILABLE,
        )
        raise Aborted(cause)


async def answer(call, body, scene="NVIDIA"):
    """The status and the text."""
    world = World()
    world.add_node("sound", labels={"zone": "2"})
    world.server.create("nodes", SCENES[scene][1])
    world.add_pod(gpu(1, 1000), name="a")
    world.set_quota("default", 10**6)
    replica = world.start_filter().replica
    world.start_binder()
    await asyncio.sleep(0.2)

    async def bind(arguments):
        return await world.bind({"metadata": arguments[0]._asdict()}, arguments[1])

    async def check_quota(request):
        return pb.CheckQuotaReply()

    async def read():
        return body

    handlers = {
        "/filter": (decode_filter_call, replica.filter_verb.answer),
        "/preempt": (decode_proposal, partial(answer_proposal, replica.pod_requests, replica.preemption)),
        "/bind": (decode_bind, bind),
        "/webhook": (decode_review, Reviewer(VENDORS, AdmissionConfig(), check_quota, TIMES).answer),
    }
    try:
        if call == "Filter":
            outcome = (
                200,
                (await replica.scheduler_service.Filter(pb.FilterRequest(pod=body, nodes=["odd"]), Context())).result,
            )
        elif call == "CheckQuota":
            outcome = 200, str(await replica.scheduler_service.CheckQuota(pb.CheckQuotaRequest(pod=body), Context()))
        else:
            request = SimpleNamespace(content_length=len(body), client_max_size=MAX_BODY_BYTES, read=read)
            reply = await json_handler(*handlers[call.split()[0]], refuse_bad_request)(request)
            outcome = reply.status, reply.text
    except Aborted as refusal:
        outcome = 400, str(refusal)
    await asyncio.sleep(1)  # for whatever it does with the pod afterwards
    assert world.violations == []
    return outcome


def run(*arguments):
    with patch.object(actors, "VENDORS", VENDORS):
        return virtual_time.run(answer(*arguments))
