"""The dashboard in a real browser, through a real API server with its controllers and its RBAC."""

import asyncio
import json
import signal
from types import SimpleNamespace

import pytest
import pytest_asyncio

from hami_cli.insight.commands import Target
from hami_cli.insight.dashboard import serve_dashboard
from hami_lab import manifests
from hami_lab.insight_api import filter_flags, register_api
from hami_lab.manifests import nvidia
from hami_lab.queues import QUEUES, install_queue_crd, queue
from hami_lab.scheduling import start_hami
from hami_lab.services import start_service
from hami_lab.simulated.vendor_node import add_vendor_node
from hami_sdk.kube.api import path_of
from hami_sdk.service.insight_client import GROUP
from tests.insight.browser import CHROMIUM, open_page
from tests.insight.lab import (
    add_tenant,
    change_node,
    create,
    deploy,
    hami,
    node,
    on,
    run_pod,
)
from tests.support.builders import quota_json

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.skipif(not CHROMIUM, reason="no Chromium on PATH")]

A100S = "gke-research-cluster-a100-highmem-pool-7f3c9d21-x9k2"
SMALL = "jupyter-ada-lovelace-5d8f7c9b6d-x2x9q"
ON_A_WHOLLY_TAKEN_CARD = {"nvidia.com/use-gpuuuid": f"{A100S}-3"}
ELECTION = ["--leader-elect", "--leader-elect-lease-duration=6"]
# This returns the texts that are cut off, stick out of the window, or are printed over another.
UNREADABLE = """(() => {
  const root = document.querySelector("dialog[open]") ?? document.body;
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT), boxes = [], faults = [];
  for (let text; (text = walker.nextNode()); ) {
    const parent = text.parentElement, range = new Range();
    if (!text.data.trim() || parent.id === "skip" || !parent.checkVisibility()) continue;
    range.selectNode(text);
    const own = parent.closest("button, p, h1, h2, div, header, section").getBoundingClientRect();
    const pane = parent.closest("#viewport, #waiting, #queues, #namespaces")?.getBoundingClientRect();
    for (const box of range.getClientRects()) {
      if (box.right > Math.min(own.right, innerWidth) + 1 || box.bottom > own.bottom + 1) faults.push(text.data);
      if (!pane || (box.top >= pane.top && box.bottom <= pane.bottom)) boxes.push([box, text.data]);
    }
  }
  for (const [i, [a, first]] of boxes.entries()) {
    for (const [b, second] of boxes.slice(0, i)) {
      const across = Math.min(a.right, b.right) - Math.max(a.left, b.left);
      const down = Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top);
      if (across > 1 && down > 3) faults.push(`${first} | ${second}`);
    }
  }
  return faults;
})()"""


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def lab(cluster):
    """Four full A100s. team-a has a small pod there, and a quota with 1,000 MiB left."""
    address = cluster.address()
    await install_queue_crd(cluster)
    await cluster.start_controller_manager()
    services = await start_hami(cluster, flags={"scheduler-filter": [*filter_flags(cluster, address), *ELECTION]})
    await add_vendor_node(cluster, node(A100S, cards=4, memory=40960))
    for namespace in ("team-a", "team-b", "idle"):
        await cluster.add_namespace(namespace)
    limits = quota_json({"nvidia.com/gpumem": 4000})["spec"]
    await create(cluster, "v1", "ResourceQuota", "gpus", "team-a", spec=limits)
    await run_pod(cluster, "secret-training", "team-b", nvidia(3), A100S)
    await run_pod(cluster, "secret-serving", "team-b", nvidia(1, 37960), A100S)
    await run_pod(cluster, SMALL, "team-a", nvidia(1, 3000), A100S)
    await register_api(cluster, address)
    tenant = Target(str(await add_tenant(cluster)))
    async with (
        serve_dashboard(Target(str(cluster.kubeconfig))) as for_admin,
        serve_dashboard(tenant) as for_tenant,
        open_page(cluster, "about:blank") as page,
    ):
        yield SimpleNamespace(page=page, admin=for_admin, tenant=for_tenant, filter=services.filter.process)


async def opened(lab, url, width=1440):
    await lab.page.resize(width, 900)
    await lab.page.go(url)
    await lab.page.until_text("#status.good", "live")
    return lab.page


async def drop_node(cluster, name):
    await cluster.api.call("DELETE", path_of("nodes", name=name))


async def test_queues_and_holds_are_shown_and_a_tenant_sees_only_its_own_queue(cluster, lab):
    await add_vendor_node(cluster, node("batch"))
    await cluster.add_namespace("jobs")
    await cluster.create(queue("team-b", cards=[{"model": "A100", "guarantee": 1, "limit": 6}]))
    await cluster.create(queue("team-a", parent="science"))
    for name, limits in ("job-0", nvidia(1, 9000)), ("job-1", nvidia(1, 9000)), ("large", nvidia(1, 20000)):
        await cluster.create(manifests.pod(name, limits, namespace="jobs", restartPolicy="Never", **on("batch")))
        await cluster.until_pod(name, "Running", "Unschedulable", namespace="jobs")

    page = await opened(lab, lab.admin)
    await page.until_text("#queues .item", "1 guaranteed · 2.9 borrowed · limit 6")
    await page.until_text("#queues .warn", "its parent science does not exist")
    await page.until_text("#waiting .item", "1 card is held for it on batch")
    assert await page.value(UNREADABLE) == []
    await opened(lab, lab.tenant)
    assert await page.texts("#queues .name") == ["team-a"]

    await cluster.api.call("DELETE", QUEUES)
    await cluster.delete_pods(namespace="jobs")
    await drop_node(cluster, "batch")
    await page.until_text("#queues .name", "team-a", shown=False)


async def test_the_booked_figure_is_the_one_of_top_and_leaves_out_cordoned_and_dead_nodes(cluster, lab):
    async def both_say(percent, idle):
        await page.until_text("#vendors .figure", f"{percent}%")
        await page.until_text("#vendors .facts", f"{idle} idle")
        assert f"12 cards, {percent}% booked, {idle} idle" in await hami(cluster.kubeconfig, "top", notes=True)

    await cluster.create(node("t4", cards=8, memory=16384, type="Tesla T4"))
    page = await opened(lab, lab.admin)
    await both_say(56, 8)  # These are 160 of 288 GiB.

    await change_node(cluster, "t4", spec={"unschedulable": True})
    await page.until_text(".row em", "cordoned")
    await both_say(100, 0)

    await change_node(cluster, "t4", spec={"unschedulable": False})
    await change_node(cluster, "t4", status={"conditions": [{"type": "Ready", "status": "Unknown"}]})
    await page.until_text(".row em", "not ready")
    await page.until_text("#vendors", "8 out of service")
    await drop_node(cluster, "t4")


@pytest.mark.parametrize("viewer", ["admin", "tenant"])
async def test_a_deployment_whose_pods_are_refused_shows_with_the_cause_until_it_has_them(cluster, lab, viewer):
    await deploy(cluster, f"llama-{viewer}", "team-a", nvidia(1, 2000))
    await deploy(cluster, f"secret-{viewer}", "team-b", nvidia(1, "16Gi"))
    page = await opened(lab, lab.admin)
    await page.until_text("#waiting .refusal", "for 16Gi write 16384")
    page = await opened(lab, getattr(lab, viewer))
    await page.until_text("#waiting .refusal", "gpus allows 4000 MiB of nvidia.com/gpumem, 3000 are in use")
    assert ("secret" in str(await page.texts("body"))) == (viewer == "admin")

    await page.click(f"#waiting [data-kind=Deployment][data-name=llama-{viewer}]")
    await page.until_text("dialog[open]", "1 pod could not be created: exceeding resource quota")
    assert await page.value(UNREADABLE) == []

    for namespace, name in (("team-a", "llama"), ("team-b", "secret")):
        path = path_of("deployments", namespace, f"{name}-{viewer}", group="/apis/apps/v1")
        await cluster.api.call("PATCH", path, {"spec": {"replicas": 0}})
    await page.until_text("#waiting", "No pod is waiting")


async def test_a_remedy_is_replaced_when_the_pod_that_it_names_is_deleted(cluster, lab):
    await add_vendor_node(cluster, node("l4"))
    for name, memory in (("first", 13000), ("second", 10000)):
        await run_pod(cluster, name, "team-b", nvidia(1, memory), "l4")
    await cluster.create(manifests.pod("large", nvidia(1, 20000), namespace="team-b", **on("l4")))
    page = await opened(lab, lab.admin)
    await page.until_text("#waiting .remedy", "wait until team-b/first and team-b/second end")

    await cluster.delete_pods("first", namespace="team-b")
    await page.until_text("#waiting .remedy", "14000), or wait until team-b/second")
    await run_pod(cluster, "newcomer", "team-b", nvidia(1, 2000), "l4")
    await page.until_text("#waiting .remedy", "12,000 MiB or less")
    await cluster.delete_pods("large", "second", "newcomer", namespace="team-b")
    await drop_node(cluster, "l4")


async def test_with_206_waiting_pods_the_quotas_are_readable_and_the_newest_is_found(cluster, lab):
    async def wait(name):
        gated = {"labels": {"crowd": "yes"}, "schedulingGates": [{"name": "example.com/later"}]}
        await cluster.create(manifests.pod(name, nvidia(1, 500), namespace="team-a", **gated))

    await asyncio.gather(*(wait(f"sweep-{number}") for number in range(205)))
    await wait("the-newest")
    for url in (lab.admin, lab.tenant):
        page = await opened(lab, url)
        await page.until_text("#waiting p", "And 6 newer")
        assert await page.value("(({clientHeight, scrollHeight}) => scrollHeight <= clientHeight)(namespaces)")
        assert await page.value(UNREADABLE) == []

        await page.type("#search", "NEWEST")
        assert "Nothing matches." not in await page.texts("#waiting p")
        await page.until_text("#waiting .item", "team-a/the-newest")
        await page.type("#search", "absent")
        await page.until_text("#waiting p", "Nothing matches.")
    await cluster.api.call("DELETE", path_of("pods", "team-a") + "?labelSelector=crowd")


async def test_the_keyboard_reaches_every_row_and_its_details_and_an_update_keeps_the_focus(cluster, lab):
    names = [f"rack-{number}" for number in range(30)]
    await asyncio.gather(*(cluster.create(node(name, health=False)) for name in names))
    page = await opened(lab, lab.admin)
    await page.until_text("#shown", "31 nodes")
    await page.value("document.querySelector('.gauge').focus()")
    await page.press("Enter")
    await page.until_text("dialog[open] .pair", f"{A100S}-0")
    await page.press("Escape")

    while SMALL not in await page.focused():
        await page.press("Tab")
    cordon = {"unschedulable": True}
    await change_node(cluster, A100S, spec=cordon)
    await page.until_text(".row em", "cordoned")
    await change_node(cluster, A100S, spec={"unschedulable": False})
    await page.until_text(".row em", "cordoned", shown=False)
    assert await page.focused() == f"team-a/{SMALL}, 2.9 GiB"
    await page.press("Enter")
    await page.until_text("dialog[open]", f"It is placed on {A100S}")
    await page.press("Escape")
    assert SMALL in await page.focused()

    reached = []
    while (label := await page.focused()) != "Namespaces":
        reached.append(label)
        await page.press("Tab")
    assert [label.split()[3].rstrip(",") for label in reached if "rack" in label] == names
    await page.press("Tab", shift=True)
    assert "rack-29" in await page.focused()
    await asyncio.gather(*(drop_node(cluster, name) for name in names))


async def test_a_waiting_pod_keeps_the_focus_while_the_list_changes(cluster, lab):
    await cluster.create(manifests.pod("patient", nvidia(1, 30000), namespace="team-b"))
    page = await opened(lab, lab.admin)
    await page.until_text("#waiting .item", "patient")
    await page.value("document.querySelector('#waiting [data-name=patient]').focus()")
    await cluster.create(manifests.pod("another", nvidia(1, 30000), namespace="team-b"))
    await page.until_text("#waiting [data-name=another] .remedy", "wait until")
    assert "team-b/patient" in await page.focused()
    await cluster.delete_pods("patient", "another", namespace="team-b")


@pytest.mark.parametrize("width", [390, 768, 1000, 1440])
async def test_every_text_can_be_read_at_any_width(cluster, lab, width):
    await cluster.create(manifests.pod(f"{SMALL}-{width}", nvidia(2, 30000, 50), namespace="team-b"))
    page = await opened(lab, lab.admin, width)
    await page.until_text(f"#waiting [data-name={SMALL}-{width}] .remedy", "wait until")
    await page.until_text(".row b", A100S)
    await page.until_text(".tenant", SMALL)
    assert await page.value(UNREADABLE) == []
    assert await page.value("document.documentElement.scrollWidth <= innerWidth")
    await page.click(f"#waiting [data-name={SMALL}-{width}]")
    await page.until_text("dialog[open]", "Nearest cards")
    assert await page.value(UNREADABLE) == []
    assert page.errors == []
    await cluster.delete_pods(f"{SMALL}-{width}", namespace="team-b")


async def test_a_namespace_with_nothing_running_is_said_to_be_so(cluster, lab):
    async with serve_dashboard(Target(str(cluster.kubeconfig)), "idle") as url:
        page = await opened(lab, url)
        assert await page.texts("#no-rows") == ["No pod in namespace idle holds a card."]


async def test_a_tenant_sees_how_much_others_hold_but_not_their_names(lab):
    page = await opened(lab, lab.tenant)
    await page.until_text("button.tenant", SMALL)
    await page.value(f"document.querySelector('[data-name={SMALL}]').closest('.card').firstChild.click()")
    await page.until_text("dialog[open] .between", "a pod of another namespace37,960 MiB")
    html = await page.value("document.body.outerHTML")
    assert "secret" not in html
    assert "team-b" not in html


async def test_a_remedy_names_only_the_pods_that_its_viewer_may_see(cluster, lab):
    await cluster.create(
        manifests.pod("modest", nvidia(1, 900), namespace="team-a", annotations=ON_A_WHOLLY_TAKEN_CARD)
    )
    for url, blocker in ((lab.admin, "team-b/secret-"), (lab.tenant, "a pod of another namespace")):
        await (await opened(lab, url)).until_text("#waiting .remedy", f"wait until {blocker}")
    await cluster.delete_pods("modest", namespace="team-a")


async def test_the_page_is_not_live_while_the_leader_is_frozen_and_catches_up_after_the_failover(cluster, lab):
    """It is the module's last test, because kube-scheduler knows only the first replica."""
    address = cluster.address()
    flags = [*ELECTION, *filter_flags(cluster, address), "--pod-name=standby", f"--grpc-bind={cluster.address()}"]
    standby = await start_service(cluster, "scheduler-filter", *flags, name="standby")
    await standby.ready()
    # A Service would send some calls to the standby, and all of them once the leader fails its probe.
    api_service = path_of("apiservices", name=f"v1.{GROUP}", group="/apis/apiregistration.k8s.io/v1")
    await cluster.api.call("PATCH", api_service, {"spec": {"service": {"port": int(address.partition(":")[2])}}})
    page = await opened(lab, lab.admin)
    await page.until_text(".tenant", "secret-serving")

    for process in (lab.filter, standby.process):  # The standby is held back until the page has noticed.
        process.send(signal.SIGSTOP)
    await cluster.delete_pods("secret-serving", namespace="team-b")
    await page.until_text("#status", "Not live")
    await page.until_text("#why-stale", "This is how things stood at")
    await page.click(f"[data-name={SMALL}]")
    await page.until_text("dialog[open] h2", SMALL)

    standby.process.send(signal.SIGCONT)
    await page.until_text("#status.good", "live")
    await page.until_text(".tenant", "secret-serving", shown=False)
    await page.until_text("dialog[open]", f"It is placed on {A100S}")
    await page.until_text("#waiting", "may be missing", shown=False)
    assert json.loads(await hami(cluster.kubeconfig, "top", "--json"))["totals"][0]["booked_percent"] == 77
    assert await page.texts("#vendors .figure") == ["77% of 160 GiB booked"]
    page = await opened(lab, lab.tenant)
    await page.until_text("button.tenant", SMALL)
