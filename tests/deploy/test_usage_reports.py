"""Who may report a node's usage, and how a report reaches the leader. The tokens are a real API server's."""

from types import SimpleNamespace

import msgspec
import pytest
import pytest_asyncio

from hami_lab import manifests
from hami_lab.services import start_service
from hami_node_agent.usage.filter_client import FilterClient
from hami_sdk.kube.api import path_of
from hami_sdk.model.errors import HamiError
from hami_sdk.proto.usage_report_pb2 import MeasuredCard, UsageReport
from tests.deploy.test_mutual_tls import NODE
from tests.support.certificates import issue_all

pytestmark = pytest.mark.asyncio(loop_scope="module")

REPORT = UsageReport(node="n1", cards=[MeasuredCard(id="GPU-0", foreign_memory=1024, foreign_processes="miner")])
CLOSED = f'hami_gpu_unbooked_memory_bytes{{node="n1",device_uuid="GPU-0"}} {2**30}'


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def filters(cluster):
    issue_all(root := cluster.folder / "certificates")
    await cluster.create(NODE)
    await cluster.create(manifests.node("n2"))
    await cluster.create(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "agent", "namespace": "default"}}
    )
    started = {}
    for name in "leader", "standby":
        address = cluster.address()
        flags = [f"--mtls-dir={root / 'scheduler-filter'}", f"--grpc-bind={address}", f"--pod-name={name}"]
        flags += ["--leader-elect", "--node-agent-account=default:agent"]
        started[name] = await start_service(cluster, "scheduler-filter", *flags, name=name)

        async def has_its_role(name=name):
            return f"hami_leader {int(name == 'leader')}.0" in await started[name].metrics()

        await cluster.until(f"the {name} to start", has_its_role)
    return SimpleNamespace(root=root, leader=started["leader"], standby_address=address)


async def token_file(cluster, name, account="agent", node="n1", audience="hami-scheduler-filter"):
    pod = await cluster.create(manifests.pod(name, serviceAccountName=account, nodeName=node))
    bound_to = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": pod["metadata"]["uid"]}
    request = {"spec": {"audiences": [audience], "boundObjectRef": bound_to}}
    reply = await cluster.api.call("POST", f"{path_of('serviceaccounts', 'default', account)}/token", request)
    return cluster.write(f"{name}.token", msgspec.json.decode(reply)["status"]["token"])


async def outcome(filters, certificate, token):
    client = FilterClient(filters.standby_address, str(filters.root / certificate), token)
    try:
        return f"again in {(await client.send(REPORT)).next_report_seconds:g} s"
    except HamiError as error:
        return str(error)
    finally:
        await client.close()


async def test_only_the_agent_of_that_node_is_believed_and_a_standby_passes_its_report_on(cluster, filters):
    own = await token_file(cluster, "own")
    refused = {
        "PERMISSION_DENIED: the certificate of 'hami-reader'": ("reader", own),
        "PERMISSION_DENIED: the agent of n2": ("node-agent", await token_file(cluster, "other", node="n2")),
        "UNAUTHENTICATED: this needs the token": ("node-agent", None),
        "UNAUTHENTICATED: this needs": ("node-agent", await token_file(cluster, "tenant", account="default")),
        "UNAUTHENTICATED": ("node-agent", await token_file(cluster, "for-another-service", audience="vault")),
        "cannot use the certificate in": ("not-issued-yet", own),
    }
    for why, caller in refused.items():
        assert why in await outcome(filters, *caller)
    assert CLOSED not in await filters.leader.metrics()

    async def has_reached_the_leader():
        return await outcome(filters, "node-agent", own) == "again in 5 s" and CLOSED in await filters.leader.metrics()

    await cluster.until("the leader to have the report", has_reached_the_leader)
