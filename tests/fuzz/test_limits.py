"""At each limit the input is served. Just past it, the refusal names the limit."""

import io
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient as Client
from aiohttp.test_utils import TestServer as Server

from hami_scheduler_filter.api.extender import decode_arguments
from hami_sdk.config.reader import load_document
from hami_sdk.model.errors import ConfigError, ErrInvalidDeviceRequest
from hami_sdk.service.http import MALFORMED, json_handler, refuse_bad_request
from tests.fuzz.scenes import run
from tests.support.builders import gpu, nvidia_node, pod, pod_json
from tests.support.fake_cluster import FakeCluster


def preferring(terms, values=1):
    term = {"weight": 1, "preference": {"matchExpressions": [{"key": "a", "operator": "In", "values": ["b"] * values}]}}
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term] * terms}}


def avoiding(terms=1, rules=1, values=1):
    selector = {
        "matchExpressions": [{"key": f"k{i}", "operator": "In", "values": ["b"] * values} for i in range(rules)]
    }
    required = [{"topologyKey": "zone", "labelSelector": selector}] * terms
    return pod(gpu(), affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}})


def denying(key, names):
    return pod(gpu(), annotations={f"nvidia.com/{key}": ",".join(["other"] * names)})


PODS = {
    "containers": (1024, lambda n: pod(gpu(), *[{}] * (n - 1))),
    "containers ask": (64, lambda n: pod(*[gpu(1, 10, 0)] * n)),
    "cards": (512, lambda n: pod(*[gpu(127, 10, 0)] * 4, gpu(n - 508, 10, 0))),
    "nouse-gpuuuid": (4096, lambda n: denying("nouse-gpuuuid", n)),
    "nouse-gputype": (64, lambda n: denying("nouse-gputype", n)),
    "tolerations": (256, lambda n: pod(gpu(), tolerations=[{"key": "a"}] * n)),
    "rules": (128, lambda n: pod(gpu(), affinity=preferring(n))),
    "values": (8192, lambda n: pod(gpu(), affinity=preferring(1, n))),
    "rules of required": (128, lambda n: pod(gpu(), nodeSelector={f"k{i}": "v" for i in range(n)})),
    "terms of pod affinity": (16, lambda n: avoiding(terms=n)),
    "rules in its pod affinity": (64, lambda n: avoiding(rules=n)),
    "values in its pod affinity": (256, lambda n: avoiding(values=n - 1)),  # Its namespace is one too.
    "host ports": (256, lambda n: pod(gpu() | {"+": {"ports": [{"hostPort": 1 + i} for i in range(n)]}})),
}


@pytest.mark.parametrize("what", PODS)
def test_a_pod_at_a_limit_is_placed_and_one_past_it_is_refused(what):
    (limit, build), cluster = PODS[what], FakeCluster(nvidia_node("n1", 128))
    assert cluster.schedule(build(limit)).spec.node_name == "n1"
    with pytest.raises(ErrInvalidDeviceRequest, match=f"{limit + 1} .*{what}.*; the limit is {limit}"):
        cluster.start_cycle(build(limit + 1), webhook=False)


def test_a_pod_without_devices_loses_only_its_preferences_for_having_too_many():
    vendors, plain = FakeCluster().vendors, pod({}, affinity=preferring(129))
    assert vendors.read_pod_request(plain).requests == ()
    assert not vendors.read_constraints(plain).node_rules.preferred
    assert vendors.read_constraints(pod({}, affinity=preferring(128))).node_rules.preferred


def test_the_webhook_counts_the_containers_of_any_pod_that_it_would_change():
    def verdict(containers, **spec):
        body = {"request": {"uid": "u", "object": pod_json(*[{}] * containers, **spec)}}
        return json.loads(run("/webhook", json.dumps(body).encode())[1])["response"]

    assert verdict(1024)["allowed"] and verdict(1025, schedulerName="volcano")["allowed"]
    assert "1025 containers; the limit is 1024" in verdict(1025)["status"]["message"]


def padded_to(length):
    spare = length - len(nvidia_node(type="").metadata.annotations["hami.io/node-nvidia-register"])
    return nvidia_node(type="x" * spare)


def profiles(count, placements=1):
    profile = {"name": "1g.5gb", "placements": [{"start": 0, "size": 1}] * placements}
    return nvidia_node(mode="mig", migProfiles=[profile] * count)


@pytest.mark.parametrize(
    ("limit", "build", "cause"),
    [
        (128, lambda n: nvidia_node("n1", n), "more than 128 cards"),
        (256 * 1024, padded_to, "limit of 256 KiB"),
        (64, profiles, "length <= 64 - at `$[0].migProfiles`"),
        (32, lambda n: profiles(1, n), "length <= 32 - at `$[0].migProfiles[0].placements`"),
    ],
)
def test_an_inventory_past_a_limit_is_not_used(limit, build, cause):
    assert FakeCluster(build(limit)).ledger.nodes["n1"].cards["NVIDIA"]
    assert cause in FakeCluster(build(limit + 1)).why(gpu())


@pytest.mark.parametrize(
    ("limit", "build"),
    [
        (250_000, lambda n: {"Pod": {"unread": [0] * (n + 1)}}),
        (100_000, lambda n: {"Pod": {}, "NodeNames": ["n"] * n}),
        (100_000, lambda n: {"Pod": {}, "Nodes": {"items": [{}] * n}}),
    ],
)
def test_a_filter_call_past_a_limit_is_malformed(limit, build):
    assert decode_arguments(json.dumps(build(limit)).encode())
    with pytest.raises(MALFORMED, match=str(limit)):
        decode_arguments(json.dumps(build(limit + 1)).encode())


@pytest.mark.parametrize("how", [{}, {"chunked": True}, {"compress": "gzip"}])
async def test_a_body_is_measured_however_it_is_sent(how):
    async def echo(length):
        return length

    app = web.Application(client_max_size=2**30)
    app.router.add_post("/", json_handler(len, echo, refuse_bad_request, 9_000_000))
    async with Client(Server(app)) as client:

        async def post(body):
            reply = await client.post("/", data=io.BytesIO(body), **how)
            return reply.status, await reply.text()

        assert await post(b"," * 8_000_000) == (200, "8000000")
        assert await post(b"," * 8_000_001) == (
            400,
            "malformed request body: it has more than the limit of 8000000 values",
        )
        assert (await post(b" " * 9_000_001))[0] == 413


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"#" * (2**20 + 1), "limit of 1048576 bytes"),
        (b"- " * 2000, "nested too deeply"),
        (b"a: &a [*a]", "contains itself"),
        (b"- &0 [1]\n" + b"".join(b"- &%d [*%d, *%d]\n" % (i + 1, i, i) for i in range(40)), "100 times as large"),
    ],
    ids=["size", "depth", "cycle", "aliases"],
)
def test_a_config_past_a_limit_is_refused(content, cause):
    with pytest.raises(ConfigError, match=cause):
        load_document(content, "config")
