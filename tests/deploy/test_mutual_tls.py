"""The filter, the binder and the webhook as processes, each with a certificate of its own."""

import re
import ssl
import sys
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import grpc
import pytest
import pytest_asyncio
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from hami_lab import manifests
from hami_lab.errors import LabError
from hami_lab.process import run
from hami_lab.services import start_service
from hami_sdk.proto import scheduler_pb2 as pb
from hami_sdk.proto.scheduler_pb2_grpc import SchedulerStub
from hami_sdk.service import rpc
from hami_sdk.service.tls import MutualTls
from tests.support.certificates import issue_all

pytestmark = pytest.mark.asyncio(loop_scope="module")

INVENTORY = '[{"id":"GPU-0","count":10,"devmem":24576,"devcore":100,"type":"NVIDIA-A10","health":true,"custominfo":{"lockFree":true}}]'  # noqa: E501
NODE = manifests.node("n1", {"nvidia.com/gpu": 10}, annotations={"hami.io/node-nvidia-register": INVENTORY})


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def hami(cluster):
    issue_all(root := cluster.folder / "certificates")
    await cluster.create(NODE)
    hami = SimpleNamespace(root=root, address=cluster.address())
    for name, flag in ("scheduler-filter", "grpc-bind"), ("binder", "filter-address"):
        service = await start_service(cluster, name, f"--mtls-dir={root / name}", f"--{flag}={hami.address}")
        setattr(hami, name.removeprefix("scheduler-"), service.url.replace("http:", "https:"))

    async def ready():
        return [(await post(hami, None, f"{url}/readyz"))[0] for url in (hami.filter, hami.binder)] == [200, 200]

    await cluster.until("the services to be ready", ready)
    return hami


async def post(hami, caller, url, body=None):
    """The status is 0 if the connection or the handshake failed."""
    context = ssl.create_default_context(cafile=hami.root / "reader/ca.crt")
    if caller:
        context.load_cert_chain(hami.root / caller / "tls.crt", hami.root / caller / "tls.key")
    try:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=context)) as session:
            reply = await session.request("POST" if body else "GET", url, json=body)
            return reply.status, await (reply.json() if body and reply.ok else reply.text())
    except aiohttp.ClientError:
        return 0, ""


async def place(cluster, hami, name, memory):
    pod = await cluster.create(manifests.pod(name, manifests.nvidia(1, memory), schedulerName="hami-scheduler"))
    _, answer = await post(hami, "kube-scheduler", f"{hami.filter}/filter", {"Pod": pod, "NodeNames": ["n1"]})
    bind = {"PodName": name, "PodNamespace": "default", "PodUID": pod["metadata"]["uid"], "Node": "n1"}
    if answer["NodeNames"]:
        assert await post(hami, "kube-scheduler", f"{hami.binder}/bind", bind) == (200, {"Error": ""})
    return bind if answer["NodeNames"] else None


async def test_only_kube_scheduler_may_bind_and_no_bind_frees_a_running_pods_share(cluster, hami):
    bind = await place(cluster, hami, "holder", 20000)
    other_name = bind | {"PodName": "nobody"}

    assert (await post(hami, None, f"{hami.binder}/bind", other_name))[0] == 401
    for caller in ("autoscaler", "webhook", "reader", "stranger"):
        assert (await post(hami, caller, f"{hami.binder}/bind", other_name))[0] == 403
    assert "there is no pod" in (await post(hami, "kube-scheduler", f"{hami.binder}/bind", other_name))[1]["Error"]

    assert await place(cluster, hami, "twin", 20000) is None


async def test_the_autoscaler_may_simulate_but_not_reserve(hami):
    pod, url = manifests.pod("p", manifests.nvidia(1, 1000)), f"{hami.filter}/filter"
    status, answer = await post(hami, "autoscaler", url, {"Pod": pod, "Nodes": {"items": [NODE]}})
    assert (status, answer["Nodes"]["items"]) == (200, [NODE])

    refusal = (403, "the certificate of 'hami-autoscaler' gives no right to reserve cards")
    assert await post(hami, "autoscaler", url, {"Pod": pod, "NodeNames": ["n1"]}) == refusal
    assert (await post(hami, None, url, {"Pod": pod, "Nodes": {"items": [NODE]}}))[0] == 401


async def outcome(call, request):
    try:
        await call(request, timeout=30)
    except grpc.aio.AioRpcError as error:
        return error.code().name
    return "OK"


@pytest.mark.parametrize(
    ("caller", "allowed"),
    [
        ("webhook", {"CheckQuota"}),
        ("reader", {"CheckQuota"}),
        ("binder", {"Abandon"}),
        ("scheduler-filter", {"CheckQuota", "Abandon", "Filter"}),
        ("kube-scheduler", set()),
        ("stranger", set()),
    ],
)
async def test_each_grpc_caller_has_only_its_own_calls(hami, caller, allowed):
    requests = {
        "CheckQuota": pb.CheckQuotaRequest(pod=b"{}"),
        "Filter": pb.FilterRequest(pod=b"{}"),
        "Abandon": pb.AbandonRequest(),
    }
    async with rpc.connect(hami.address, MutualTls(hami.root / caller)) as channel:
        outcomes = {name: await outcome(getattr(SchedulerStub(channel), name), r) for name, r in requests.items()}
    assert outcomes == {name: "OK" if name in allowed else "PERMISSION_DENIED" for name in requests}


async def test_a_caller_with_no_certificate_or_one_of_another_ca_is_refused(hami):
    issue_all(hami.root / "other")
    trusted, (certificate, key, _) = (
        (hami.root / "binder/ca.crt").read_bytes(),
        MutualTls(hami.root / "other/binder").latest(),
    )
    for channel in (
        grpc.aio.insecure_channel(hami.address),
        grpc.aio.secure_channel(hami.address, grpc.ssl_channel_credentials(trusted)),
        grpc.aio.secure_channel(hami.address, grpc.ssl_channel_credentials(trusted, key, certificate)),
    ):
        async with channel:
            assert await outcome(SchedulerStub(channel).Abandon, pb.AbandonRequest()) == "UNAVAILABLE"
    assert (await post(hami, "other/kube-scheduler", f"{hami.binder}/bind", {"Node": "n1"}))[0] == 0


async def test_reflection_lists_the_services(hami):
    async with rpc.connect(hami.address, MutualTls(hami.root / "reader")) as channel:
        question = reflection_pb2.ServerReflectionRequest(list_services="")
        call = reflection_pb2_grpc.ServerReflectionStub(channel).ServerReflectionInfo([question])
        names = [service.name async for reply in call for service in reply.list_services_response.service]
    assert "hami.v1.Scheduler" in names


async def test_the_client_example_in_the_docs_works(cluster, hami):
    quota = {
        "metadata": {"name": "team", "namespace": "team-a"},
        "spec": {"hard": {"limits.nvidia.com/gpumem": "2000"}},
    }
    await cluster.add_namespace("team-a")
    await cluster.create({"apiVersion": "v1", "kind": "ResourceQuota", **quota})
    example = re.search(r"```python\n(.*?)```", Path("docs/security.md").read_text(), re.DOTALL)[1]
    script = f"import os; os.chdir({str(hami.root / 'reader')!r})\n{example.replace('localhost:9396', hami.address)}"

    async def printed():
        return (await run(sys.executable, "-c", script)).strip()

    assert "team allows 2000 MiB" in await cluster.until("the filter to know the quota", printed)


async def test_every_certificate_and_the_ca_are_replaced_without_a_restart(cluster, hami):
    old = hami.root / "old"
    old.mkdir()
    for file in (hami.root / "kube-scheduler").iterdir():
        (old / file.name).write_bytes(file.read_bytes())

    issue_all(hami.root)

    assert await place(cluster, hami, "after", 1000)
    assert (await post(hami, "old", f"{hami.binder}/bind", {"Node": "n1"}))[0] == 0


async def test_a_half_written_certificate_leaves_the_previous_one_in_use(hami):
    key = hami.root / "binder/tls.key"
    whole = key.read_bytes()
    key.write_bytes((hami.root / "reader/tls.key").read_bytes())
    assert (await post(hami, None, f"{hami.binder}/readyz"))[0] == 200
    key.write_bytes(whole)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--http_bind=:0", "/bind on :0 would be open to anyone"), ("--mtls-dir=/nowhere", "/nowhere/tls.crt")],
)
async def test_a_service_does_not_start_unguarded(flag, cause):
    with pytest.raises(LabError, match=f"hami-binder: .*{cause}"):
        await run(sys.executable, "-m", "hami_binder.main", flag)


async def test_a_device_config_that_cannot_be_loaded_ends_a_service_with_the_cause_and_no_traceback(tmp_path):
    (config := tmp_path / "config.yaml").write_text("nvidia: {deviceSplitCont: 4}")
    flags = [f"--device-config-file={config}", "--http_bind=127.0.0.1:0", "--metrics-bind-address=127.0.0.1:0"]
    with pytest.raises(LabError, match=r"hami-webhook: .*deviceSplitCont") as ending:
        await run(sys.executable, "-m", "hami_webhook.main", *flags)
    assert "Traceback" not in str(ending.value)
