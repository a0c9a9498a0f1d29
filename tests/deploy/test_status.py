"""`hami status` on a real API server, with a real filter, node agent and plugin.

The chart's workloads are stored as rendered, and their pods are only objects. `test_release.py` has them really run.
"""

import asyncio
import base64
import json
import sys
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import pytest
import pytest_asyncio

from hami_certifier.certificates import issue, new_authority, write_authorities
from hami_cli.main import main
from hami_lab import manifests
from hami_lab.process import clean_environment
from hami_lab.services import start_service
from hami_sdk.kube.api import path_of
from tests.deploy.charts import render
from tests.node.rig import start_rig

pytestmark = pytest.mark.asyncio(loop_scope="module")
NAMESPACE, FILTER, KUBE_SCHEDULER = "hami-system", "hami-scheduler-filter-0", "hami-kube-scheduler-0"
LEASES, APPS = "/apis/coordination.k8s.io/v1", "/apis/apps/v1"
KUBE_SCHEDULER_LEASE = path_of("leases", NAMESPACE, "hami-scheduler", group=LEASES)
HOLDERS = ("webhook", "scheduler-filter", "binder", "kube-scheduler")


def secret_data(age_in_days=0):
    issued = datetime.now(UTC) - timedelta(days=age_in_days)
    authority = new_authority(issued)
    files = issue(authority, "hami", [], issued, timedelta(days=90)).files
    files |= {"ca.crt": write_authorities([authority.certificate])}
    return {"data": {name: base64.b64encode(content).decode() for name, content in files.items()}}


def readiness(status):
    return {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": status}]}}


async def add_workloads(cluster):
    for (kind, name), manifest in (await render({"images": {"tag": "1.2.3"}})).items():
        if kind not in ("Deployment", "DaemonSet"):
            continue
        await cluster.create(manifest)
        if kind == "DaemonSet":
            path = f"{path_of('daemonsets', NAMESPACE, name, group=APPS)}/status"
            await cluster.api.call("PATCH", path, {"status": {"desiredNumberScheduled": 1}})
        template = manifest["spec"]["template"]
        containers = [{"name": "main", "image": template["spec"]["containers"][0]["image"]}]
        for number in range(manifest["spec"].get("replicas", 1)):
            fields = {"labels": template["metadata"]["labels"], "namespace": NAMESPACE, "containers": containers}
            await cluster.create(manifests.pod(f"{name}-{number}", nodeName="n1", **fields))
            await cluster.until_pod(f"{name}-{number}", "Running", namespace=NAMESPACE)


class Installation:
    def __init__(self, cluster, rig, filter_service, filter_address):
        self.cluster, self.rig, self.filter, self.filter_address = cluster, rig, filter_service, filter_address

    async def hami(self, *arguments, kubeconfig=None):
        """Returns the exit status and what was printed."""
        command = [sys.executable, "-c", f"from {main.__module__} import main; main()", *arguments]
        env = {"KUBECONFIG": str(kubeconfig or self.cluster.kubeconfig), "HAMI_FILTER_ADDRESS": self.filter_address}
        pipe = asyncio.subprocess.PIPE
        child = await asyncio.create_subprocess_exec(*command, stdout=pipe, stderr=pipe, env=clean_environment() | env)
        output, complaint = await child.communicate()
        assert not complaint.decode()
        return child.returncode, output.decode()

    async def status(self, *flags, saying="", exits=1, **more):
        """Returns the text once it says that."""

        async def said():
            code, text = await self.hami("status", *flags, **more)
            return text if saying in text and code == exits else None

        return await self.cluster.until(f"the status to say {saying!r} and exit {exits}", said)

    @asynccontextmanager
    async def changed(self, path, patch, undo):
        await self.cluster.api.call("PATCH", path, patch)
        try:
            yield
        finally:
            await self.cluster.api.call("PATCH", path, undo)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def installed(cluster):
    await cluster.add_namespace(NAMESPACE)
    rig = await start_rig(cluster, "n1")
    await add_workloads(cluster)
    for holder in HOLDERS:
        metadata = {"name": f"hami-{holder}-tls", "namespace": NAMESPACE}
        await cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, **secret_data()})
    renewed = datetime.now(UTC).isoformat(timespec="microseconds")
    spec = {"holderIdentity": f"{KUBE_SCHEDULER}_1", "leaseDurationSeconds": 3600, "renewTime": renewed}
    metadata = {"name": "hami-scheduler", "namespace": NAMESPACE}
    await cluster.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
    address = cluster.address()
    flags = [f"--grpc-bind={address}", "--leader-elect", f"--leader-elect-resource-namespace={NAMESPACE}"]
    flags += [f"--pod-name={FILTER}", f"--pod-namespace={NAMESPACE}"]
    service = await start_service(
        cluster, "scheduler-filter", *flags, f"--kube-scheduler-lease={NAMESPACE}/hami-scheduler"
    )
    await service.ready()
    await rig.cards()
    return Installation(cluster, rig, service, address)


async def test_all_is_well(installed):
    text = await installed.status(saying="1 of 1 take pods", exits=0)
    result = json.loads(await installed.status("--json", exits=0))

    assert f"scheduler-filter 2/2 1.2.3 {FILTER}" in " ".join(text.split())
    assert "ends in 89 days" in text and "All is well." in text
    assert {each["name"]: each["leader"] for each in result["components"] if each["leader"] is not None} == {
        "scheduler-filter": FILTER,
        "kube-scheduler": KUBE_SCHEDULER,
    }
    assert {each["secret"] for each in result["certificates"]} == {f"hami-{holder}-tls" for holder in HOLDERS}
    assert (result["healthy"], result["cards"]) == (True, {"total": 2, "unhealthy": []})


async def test_a_broken_card_and_a_missing_driver_are_named_with_their_causes(cluster, installed):
    installed.rig.set_cards({"count": 1}, {"lost": True})
    text = await installed.status(saying="GPU is lost")
    assert "1 of 2 are healthy" in text and "HamiCardUnhealthy" in text
    assert "hami_gpu_unhealthy{" in await installed.filter.metrics()

    installed.rig.set_cards({"count": 2}, driver=False)
    await installed.status(saying="n1: DriverUnavailable: the simulated driver is not loaded")

    cordon, uncordon = ({"spec": {"unschedulable": value}} for value in (True, False))
    async with installed.changed(path_of("nodes", name="n1"), cordon, uncordon):
        await installed.status(saying="n1: it is cordoned", exits=0)
    installed.rig.set_cards({"count": 2})
    await installed.rig.cards()


async def test_a_crashing_replica_and_a_certificate_that_was_not_renewed(installed):
    crashing = readiness("False")
    waiting = {"name": "main", "ready": False, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    crashing["status"]["containerStatuses"] = [waiting]
    async with (
        installed.changed(f"{path_of('pods', NAMESPACE, 'hami-binder-1')}/status", crashing, readiness("True")),
        installed.changed(path_of("secrets", NAMESPACE, "hami-webhook-tls"), secret_data(87), secret_data()),
        installed.changed(path_of("secrets", NAMESPACE, "hami-binder-tls"), {"data": {"tls.crt": ""}}, secret_data()),
    ):
        text = await installed.status()

    assert "binder has 1 of 2 pods ready (1 CrashLoopBackOff)" in text
    assert "the first, in hami-webhook-tls, ends in 2 days" in text
    assert "a certificate in Secret hami-webhook-tls ends at" in text
    assert "Secret hami-binder-tls has no readable" in text


async def test_a_kube_scheduler_with_no_leader_shows_in_status_explain_and_metrics(cluster, installed):
    await cluster.create(manifests.pod("train", manifests.nvidia(1, 1000), schedulerName="hami-scheduler"))
    released, held = ({"spec": {"holderIdentity": holder}} for holder in ("", f"{KUBE_SCHEDULER}_1"))

    async def is_in_metrics():
        lines = (await installed.filter.metrics()).splitlines()
        return {"hami_kube_scheduler_lease_held 0.0", "hami_unattended_pods 1.0"} <= set(lines)

    async with installed.changed(KUBE_SCHEDULER_LEASE, released, held):
        text = await installed.status(saying="nobody is scheduling 1 pod")
        explanation = json.loads((await installed.hami("explain", "train", "--json"))[1])
        await cluster.until("the metrics", is_in_metrics)
    await cluster.delete_pods()

    assert "kube-scheduler has no leader" in text and "the longest is default/train" in text
    assert explanation["state"] == "waiting" and "no kube-scheduler holds the Lease" in explanation["summary"]


async def test_what_the_user_may_not_read_is_no_all_clear(cluster, installed):
    reader = ["--verb=get,list", "--resource=deployments,daemonsets,pods,leases,nodes,events"]
    await cluster.kubectl("create", "clusterrole", "on-call", *reader)
    await cluster.kubectl(
        "create", "clusterrolebinding", "on-call", "--clusterrole=on-call", "--serviceaccount=default:default"
    )
    token = await cluster.kubectl("create", "token", "default")
    kubeconfig = cluster.write_kubeconfig("on-call", token=token.strip())

    text = await installed.status(saying="certificates not checked: secrets", exits=2, kubeconfig=kubeconfig)

    assert "2 of 2 are healthy" in text and "All is well" not in text
    assert "none of the chart's workloads is in namespace default" in await installed.status("-n", "default", exits=2)


async def test_the_components_still_show_when_the_filter_is_down(installed):
    await installed.filter.process.stop()

    result = json.loads(await installed.status("--json"))

    assert [problem["runbook"] for problem in result["problems"]] == ["HamiNoLeader"]
    assert [skipped["check"] for skipped in result["not_checked"]] == ["nodes and cards", "waiting pods"]
    assert (len(result["components"]), result["nodes"]) == (7, None)
