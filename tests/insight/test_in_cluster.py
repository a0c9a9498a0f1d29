"""The commands and the page, as an administrator and a tenant use them: through a real API server, under its RBAC."""

import asyncio
import json
import re
import ssl
from types import SimpleNamespace

import aiohttp
import grpc
import pytest
import pytest_asyncio
import yaml

from hami_cli.insight.commands import Target
from hami_cli.insight.connection import completions, connect
from hami_cli.insight.dashboard import serve_dashboard
from hami_lab import manifests
from hami_lab.insight_api import filter_flags, register_api
from hami_lab.manifests import nvidia
from hami_lab.scheduling import start_hami
from hami_lab.services import start_service
from hami_lab.simulated.vendor_node import add_vendor_node
from hami_sdk.kube.api import ApiError, path_of
from hami_sdk.proto import insight_pb2 as pb
from hami_sdk.proto.node_usage_pb2 import ReadUsageReply, UsageSample
from hami_sdk.proto.node_usage_pb2_grpc import NodeUsageServicer, add_NodeUsageServicer_to_server
from hami_sdk.service.insight_client import GROUP, InsightClient, Unreachable
from tests.insight.browser import CHROMIUM, open_page
from tests.insight.lab import add_tenant, ask, create, hami, node, on
from tests.support.builders import quota_json

pytestmark = pytest.mark.asyncio(loop_scope="module")

MARKUP = "<img src=x onerror=alert(1)>\x1b[31m"  # a card's model
SECRET = "secret-project"
SAMPLES = [
    UsageSample(card_id="a-0", memory_used_bytes=5242880000, busy_percent=40),
    UsageSample(card_id="a-0", namespace="team-a", pod="notebook", container="main", memory_used_bytes=104857600),
    UsageSample(card_id="a-0", namespace="team-b", pod=SECRET, container="main", memory_used_bytes=5138022400),
]


class UsageService(NodeUsageServicer):
    async def ReadUsage(self, request, context):
        return ReadUsageReply(samples=SAMPLES)


async def add_agent(cluster):
    """Only a node agent's usage service, and the pod by which it is found."""
    server, port = grpc.aio.server(), int(cluster.address().partition(":")[2])
    add_NodeUsageServicer_to_server(UsageService(), server)
    server.add_insecure_port(f"127.0.0.1:{port}")
    await server.start()
    cluster.resources.push_async_callback(server.stop, None)
    container = manifests.container(ports=[{"name": "usage", "containerPort": port}])
    labels = {"app.kubernetes.io/component": "hami-node-agent"}
    await cluster.create(manifests.pod("agent", containers=[container], labels=labels, nodeName="a"))
    await cluster.until_pod("agent", "Running")
    address = {"podIP": "127.0.0.1", "podIPs": [{"ip": "127.0.0.1"}]}
    await cluster.api.call("PATCH", path_of("pods", "default", "agent") + "/status", {"status": address})


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def lab(cluster):
    """Cards of 24,000 MiB: a with 7,800 free, b with 4,000, and an idle one that is tainted."""
    address = cluster.address()
    flags = [*filter_flags(cluster, address), "--node-agent-namespace=default", "--leader-elect"]
    hami = await start_hami(cluster, flags={"scheduler-filter": flags})
    tainted = node("tainted", type=MARKUP) | {"spec": {"taints": [{"key": "reserved", "effect": "NoSchedule"}]}}
    for each in (node("a"), node("b"), tainted):
        await add_vendor_node(cluster, each)
    for namespace in ("team-a", "team-b"):
        await cluster.add_namespace(namespace)
    limits = quota_json({"nvidia.com/gpumem": 50000})["spec"]
    await create(cluster, "v1", "ResourceQuota", "gpus", "team-a", spec=limits)
    for namespace, name, memory, where in [
        ("team-b", SECRET, 16000, on("a")),
        ("team-a", "notebook", 200, {}),
        ("team-b", f"{SECRET}-2", 20000, on("b")),
    ]:
        await cluster.create(manifests.pod(name, nvidia(1, memory, 10), namespace=namespace, **where))
        await cluster.until_pod(name, "Running", namespace=namespace)
    await cluster.create(manifests.pod("train", nvidia(1, 9000, 10), namespace="team-a"))
    await cluster.until_pod("train", "Unschedulable", namespace="team-a")
    await asyncio.gather(register_api(cluster, address), add_agent(cluster))
    tenant = await add_tenant(cluster)
    return SimpleNamespace(admin=cluster.kubeconfig, tenant=tenant, address=address, grpc=hami.filter_address)


async def test_explain_gives_the_remedy_the_holder_and_kube_schedulers_part(lab):
    text = await hami(lab.admin, "explain", "team-a/train")
    assert "ask for 7,800 MiB or less (nvidia.com/gpumem: 7800)" in text
    assert f"wait until team-b/{SECRET} ends" in text
    assert "1,200 MiB short" in text
    assert "1 node(s) had untolerated taint" in text
    assert "tainted has the cards for it, but kube-scheduler ruled that node out" in text


async def test_the_grpc_api_needs_no_kubeconfig(lab):
    found = json.loads(await hami("", "explain", "team-a/train", "--filter-address", lab.grpc, "--json"))
    assert (found["state"], found["remedies"][0]["edits"][0]["after"]) == ("waiting", "7800")


async def test_a_standby_gives_the_leaders_answer(cluster, lab):
    address = cluster.address()
    flags = ["--leader-elect", "--pod-name=standby", f"--grpc-bind={address}"]
    standby = await start_service(cluster, "scheduler-filter", *flags, name="standby")
    await standby.ready()
    async with connect(Target(filter_address=address)) as client:

        async def knows_what_only_the_leader_saw():
            return "binpack prefers" in (await client.explain("team-a", "notebook")).why_node

        await cluster.until("the standby to forward", knows_what_only_the_leader_saw)
    await standby.process.stop()


async def test_the_remedy_is_in_the_pods_events_without_other_tenants_names(cluster, lab):
    async def remedy():
        return next((event["message"] for event in await cluster.events("train") if event["reason"] == "Remedy"), None)

    assert await cluster.until("the remedy", remedy) == (
        "To fit, ask for 7,800 MiB or less (nvidia.com/gpumem: 7800), or wait until a pod of another namespace ends. "
        "More: kubectl hami explain team-a/train"
    )


async def test_a_placed_pod_is_told_its_cards_and_why_its_node_won(lab):
    found = await ask(lab.tenant, InsightClient.explain, "team-a", name="notebook")
    assert [(each.card_id, each.memory, each.cores) for each in found.granted] == [("a-0", 200, 10)]
    assert found.why_node.endswith("binpack prefers the fullest. That was a (29% booked), ahead of b (0% booked).")


async def test_a_pod_that_kube_scheduler_leaves_no_node_is_told_so(cluster, lab):
    await cluster.create(manifests.pod("lost", nvidia(1, 100), **on("nowhere")))
    await cluster.until_pod("lost", "Unschedulable")
    found = await ask(lab.admin, InsightClient.explain, "default", name="lost")
    assert (found.state, list(found.remedies)) == ("waiting", [])
    assert "2 node(s) didn't match Pod's node affinity/selector" in found.ruled_out
    await cluster.delete_pods("lost")


async def test_a_preemption_plan_and_a_gangs_state_are_shown(cluster, lab):
    await create(cluster, "scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000)
    gang = {"labels": {"scheduling.x-k8s.io/pod-group": "g"}, "annotations": {"hami.io/pod-group-size": "3"}}
    await cluster.create(manifests.pod("member", nvidia(1, 100), **gang))
    await cluster.until_pod("member", "Unschedulable")
    await cluster.create(manifests.pod("urgent", nvidia(1, 22000), priorityClassName="urgent", **on("b")))

    async def plan():
        found = await ask(lab.admin, InsightClient.explain, "default", name="urgent")
        return [remedy.text for remedy in found.remedies if remedy.kind == "preempt"]

    assert await cluster.until("a plan", plan) == [f"preempt team-b/{SECRET}-2, of lower priority"]
    member = await ask(lab.admin, InsightClient.explain, "default", name="member")
    assert (member.state, member.summary[:37]) == ("waiting", "It would fit alone, but gang default/")
    assert [remedy.text for remedy in member.remedies] == [
        "create 2 more pods like it in the gang",
        "lower the gang's size from 3 to 1",
    ]
    await cluster.delete_pods("member", "urgent")


async def test_a_tenant_learns_amounts_but_no_other_tenants_names(lab):
    pod = json.dumps(manifests.pod("new", nvidia(1, 30000))).encode()
    replies = [
        await ask(lab.tenant, InsightClient.explain, "team-a", name="train"),
        await ask(lab.tenant, InsightClient.list_cards, "team-a"),
        await ask(lab.tenant, InsightClient.check, "team-a", pod=pod),
        await ask(lab.tenant, InsightClient.get_usage, "team-a", nodes=["a", "b"]),
        *[await ask(lab.tenant, call, "team-a") for call in (InsightClient.list_quotas, InsightClient.list_waiting)],
    ]
    assert {each.name: each.memory for each in replies[0].nearest[0].card.tenants} == {"": 16000, "notebook": 200}
    assert [each.name for each in replies[1].nodes] == ["a"]
    assert all(map(str, replies))
    assert not re.search(f"{SECRET}|team-b", str(replies))


@pytest.mark.parametrize("namespace", ["team-b", ""])
async def test_rbac_keeps_a_tenant_out_of_other_namespaces(lab, namespace):
    with pytest.raises(ApiError) as refusal:
        await ask(lab.tenant, InsightClient.list_cards, namespace)
    assert refusal.value.status == 403


async def test_the_path_and_the_api_server_outrank_what_a_request_claims(lab):
    claimed = pb.CardsRequest(
        inquiry=pb.Inquiry(namespace="team-a", viewer=pb.Viewer(user="x", groups=["system:masters"]))
    )
    async with connect(Target(str(lab.tenant))) as client:
        text = str(await client.stub.ListCards(claimed))
    assert "notebook" in text
    assert SECRET not in text


async def test_the_filter_believes_only_the_api_server(cluster, lab):
    trust = ssl.create_default_context(cafile=cluster.cert_file)
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    url = f"https://{lab.address}/apis/{GROUP}/v1/cards"
    headers = {"X-Remote-User": "admin", "X-Remote-Group": "system:masters"}
    async with aiohttp.ClientSession(headers=headers) as session:
        with pytest.raises(aiohttp.ClientError):
            await session.get(url, ssl=trust)
        trust.load_cert_chain(cluster.cert_file, cluster.key_file)
        assert (await session.get(url, ssl=trust)).status == 200


async def test_plain_kubectl_can_fetch_an_explanation(cluster, lab):
    found = json.loads(await cluster.kubectl("get", "explanation", "train", "-n", "team-a", "-o", "json"))
    assert found["remedies"][0]["kind"] == "change"


async def test_top_shows_booked_beside_used(lab):
    cards = await hami(lab.admin, "top")
    assert re.search(r"^a +0 .* 2/10 .* 16,200/24,000 +5,000 +20/100 +40%$", cards, re.MULTILINE), cards
    assert "\x1b" not in cards
    (pod,) = yaml.safe_load(await hami(lab.tenant, "top", "pods", "-o", "yaml"))["items"]
    assert (pod["name"], pod["booked_memory"], pod["used_memory"], pod["used_cores"]) == ("notebook", 200, 100, None)


async def test_top_narrows_to_what_a_tenant_may_see_and_adds_up_for_an_administrator(lab):
    nodes, namespaces = await asyncio.gather(hami(lab.tenant, "top", "nodes"), hami(lab.admin, "top", "namespaces"))
    assert [line.split()[0] for line in nodes.splitlines()] == ["NODE", "a"]
    assert namespaces.splitlines()[2].split() == ["team-b", "NVIDIA", "2", "36,000", "4,900", "20", "-"]


async def test_quota_is_the_contexts_namespace(lab):
    assert (await hami(lab.tenant, "quota")).split()[-4:] == ["200", "50,000", "49,800", "MiB"]


async def test_check_says_whether_a_manifest_fits_now(lab):
    small, large = (manifests.pod("p", nvidia(1, memory), namespace="team-a") for memory in (7000, 30000))
    text = await hami(lab.tenant, "check", "-f", "-", stdin=yaml.safe_dump_all([small, large]), status=3)
    assert "1 would fit now, 1 would not fit now" in text
    assert "ask for 7,800 MiB or less" in text  # The idle node is tainted.


async def test_a_missing_pod_is_a_clear_error(lab):
    assert await hami(lab.tenant, "explain", "nope", status=2) == "hami: there is no pod team-a/nope\n"


async def test_credentials_that_have_expired_are_read_again(cluster, lab):
    async with connect(Target(str(cluster.write_kubeconfig("renewed", token="expired")))) as client:
        with pytest.raises(Unreachable, match="Unauthorized"):
            await client.list_quotas("")
        cluster.write_kubeconfig("renewed")
        await asyncio.sleep(1)  # they are read at most once a second
        assert (await client.list_quotas("")).namespaces


async def test_pod_names_are_completed(lab):
    assert await asyncio.to_thread(completions, "pods", "tr", Target(str(lab.tenant)), "") == ["train"]


async def test_the_dashboard_is_only_at_its_own_address(lab):
    async with serve_dashboard(Target(str(lab.tenant))) as address, aiohttp.ClientSession() as session:
        state = await (await session.get(f"{address}api/state")).json()
        assert (state["scope"], state["waiting"]["total"]) == ("team-a", 1)
        assert (await session.get(address.rsplit("/", 2)[0] + "/api/state")).status == 404
        assert (await session.post(f"{address}api/state")).status == 405


@pytest.mark.skipif(not CHROMIUM, reason="no Chromium on PATH")
async def test_the_page_is_live_searchable_and_keeps_names_as_text(cluster, lab):
    async with serve_dashboard(Target(str(lab.admin))) as address, open_page(cluster, address) as page:
        await page.until_text(".row", MARKUP)
        assert await page.texts("img") == []
        await page.until_text(".tenant", SECRET)
        await page.until_text("#namespaces", "0.2 / 48.8 GiB")
        await page.until_text("#vendors", "stranded")
        await cluster.until("real use to be drawn", lambda: page.texts(".used i"))

        await page.click("#waiting [data-name=train]")
        await page.until_text("dialog[open] .remedy", "ask for 7,800 MiB or less")
        await page.click("#close")

        await page.type("#search", "noteb")
        assert await page.texts(".row b") == ["a"]
        await page.type("#search", "many")
        for number in range(100):
            await cluster.create(node(f"many-{number}", cards=8, health=False))
        await page.until_text("#shown", "100 of 103 nodes")
        assert len(await page.texts(".row")) < 20
        await page.value("document.getElementById('viewport').scrollTop = 1e9")
        await page.until_text(".row b", "many-99")
        await cluster.api.call("DELETE", path_of("nodes", name="many-99"))
        await page.until_text("#shown", "99 of 102 nodes")

        assert page.errors == []
        assert all(url.startswith((address, "data:")) for url in page.requests)
