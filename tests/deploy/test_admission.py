"""The chart's webhooks, policy and RBAC on a real API server. The certifier and the webhook run as processes."""

import base64
import json

import pytest
import pytest_asyncio

from hami_lab import manifests
from hami_lab.errors import LabError
from hami_lab.manifests import container, nvidia
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.kube.api import path_of
from hami_sdk.vendors.registry import Vendors
from tests.deploy.installed import OPTED_OUT, OWN, Installed, refusal

pytestmark = pytest.mark.asyncio(loop_scope="module")

GRANT = {"hami.io/vgpu-devices-allocated": "GPU-0,NVIDIA,24576,100:;"}
WEBHOOKS = path_of("mutatingwebhookconfigurations", name="hami-webhook", group="/apis/admissionregistration.k8s.io/v1")
WAYS = ["create", "pods", "pods/status", "pods/binding", "bindings"]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def hami(cluster):
    hami = Installed(cluster)
    await hami.helm()
    for namespace in OWN, "gpu-operator":
        await cluster.add_namespace(namespace)
    await (await hami.start("certifier", env={"KUBECONFIG": await hami.kubeconfig(OWN, "hami-certifier")})).ready()
    (folder := cluster.folder / "tls").mkdir()
    for file, content in (await cluster.read(path_of("secrets", OWN, "hami-webhook-tls")))["data"].items():
        (folder / file).write_bytes(base64.b64decode(content))
    config = (await cluster.read(path_of("configmaps", OWN, "hami-scheduler-device")))["data"]["device-config.yaml"]
    local = [f"--http_bind={hami.webhook_address}", f"--filter-address={cluster.address()}", "--shutdown-delay=0"]
    files = [f"--mtls-dir={folder}", f"--device-config-file={cluster.write('device-config.yaml', config)}"]
    hami.webhook = await hami.start("webhook", *local, *files)
    await until_the_webhook_answers(hami)
    hami.tenant = await hami.new_account("default", "tenant")
    await cluster.until("the policy to hold", lambda: hami.write(hami.tenant, "pods", GRANT))
    return hami


async def until_the_webhook_answers(hami):
    async def answers():
        return "ErrInvalidDeviceRequest" in (await refusal(hami.admitted(nvidia(1, cores=101))) or "")

    await hami.cluster.until("the webhook to answer", answers)


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["spec"]["containers"][0].get("env", ())}


@pytest.mark.parametrize("way", WAYS)
async def test_no_way_of_forging_a_grant_works_even_for_a_pod_that_opts_out_of_the_webhook(hami, way):
    assert "hami.io/vgpu-devices-allocated is part of a device grant" in await hami.write(hami.tenant, way, GRANT)
    assert await hami.write(hami.tenant, way, {"hami.io/gpu-scheduler-policy": "binpack"}) is None


async def test_every_key_of_every_vendors_grant_is_guarded(hami):
    keys = Vendors(DEFAULT_CONFIG, ascend=True, iluvatar=True).grant_keys
    open_keys = [
        key for key in keys if not await hami.write(hami.tenant, "create", {key: "x"}, schedulerName="hami-scheduler")
    ]
    assert open_keys == []
    assert await hami.write(hami.tenant, "pods", {"AWS_NEURON_IDS": "0"}, schedulerName="the-vendors-own") is None


async def test_a_grant_cannot_be_changed_or_removed_but_its_pod_can_be_edited(hami):
    await hami.cluster.create(manifests.pod("granted", nvidia(1, 1000), labels=OPTED_OUT))
    path, binder = path_of("pods", "default", "granted"), await hami.client(OWN, "hami-binder")
    await binder.call(
        "POST", f"{path}/binding", {"metadata": {"name": "granted", "annotations": GRANT}, "target": {"name": "n1"}}
    )

    for value in ("GPU-0,NVIDIA,1,0:;", None):
        assert "device grant" in await refusal(hami.tenant.annotate(path, dict.fromkeys(GRANT, value)))
    assert await refusal(hami.tenant.annotate(path, {"note": "fine"})) is None


async def test_a_copy_of_a_granted_pod_is_admitted_without_the_grant(hami):
    for limits in (nvidia(1, 1000), None):
        assert not (await hami.admitted(limits, annotations=GRANT))["metadata"].get("annotations")


async def test_volcano_may_write_its_own_grants_and_no_others(hami):
    volcano = await hami.new_account("volcano-system", "volcano-scheduler")
    ascend = {"hami.io/Ascend910B3-devices-allocated": "x", "hami.io/vgpu-node": "n1", "predicate-time": "1"}
    for way in ("pods", "pods/binding"):
        assert (
            await hami.write(volcano, way, ascend | {"volcano.sh/vgpu-ids-new": "x"}, schedulerName="volcano") is None
        )
        assert await hami.write(volcano, way, GRANT, schedulerName="volcano")


@pytest.mark.parametrize(
    ("count", "memory"),
    [("volcano.sh/vgpu-number", "volcano.sh/vgpu-memory"), ("huawei.com/Ascend310P", "huawei.com/Ascend310P-memory")],
)
async def test_volcanos_pod_that_would_start_without_its_device_is_refused(hami, count, memory):
    asks = [container("plain"), container("main", {memory: 3072})]
    assert f"device memory without {count}," in await refusal(hami.admitted(containers=asks, schedulerName="volcano"))
    assert await refusal(hami.admitted({count: 1, memory: 3072}, schedulerName="volcano")) is None


async def test_a_vendors_plugin_may_record_that_it_served_a_bound_pod_but_not_change_its_grant(hami):
    plugin, served = await hami.new_account("kube-system", "plugin", "pods,nodes"), {"hami.io/bind-phase": "success"}
    assert await hami.write(plugin, "pods", served, nodeName="n1") is None
    assert await hami.write(plugin, "pods", served)
    assert await hami.write(plugin, "pods", GRANT, nodeName="n1")
    assert await hami.write(hami.tenant, "pods", served, nodeName="n1")


async def test_a_node_agent_may_write_only_its_own_node_and_that_nodes_pods(hami):
    for name in ("n1", "n2"):
        await hami.cluster.create(manifests.node(name))
    await hami.cluster.create(
        manifests.pod("agent", namespace=OWN, nodeName="n1", serviceAccountName="hami-node-agent")
    )
    agent = await hami.client(OWN, "hami-node-agent", "--bound-object-kind=Pod", "--bound-object-name=agent")
    served = {"hami.io/bind-phase": "success"}

    assert await hami.write(agent, "pods", served, nodeName="n1") is None
    assert await refusal(agent.annotate(path_of("nodes", name="n1"), {"a": "b"})) is None
    assert "only its own node" in await hami.write(agent, "pods", served, nodeName="n2")
    assert "only its own node" in await refusal(agent.annotate(path_of("nodes", name="n2"), {"a": "b"}))


async def test_a_slice_may_not_turn_its_limiter_off_but_whole_cards_may(hami):
    def asking(limits):
        return hami.admitted(
            containers=[container(limits=limits, env=[{"name": "CUDA_DISABLE_CONTROL", "value": "true"}])]
        )

    assert "sets CUDA_DISABLE_CONTROL" in await refusal(asking(nvidia(1, 4096)))
    assert (await asking(nvidia(4)))["spec"]["schedulerName"] == "hami-scheduler"


async def test_a_pod_that_asks_for_no_card_sees_none_unless_it_is_trusted_privileged_or_has_a_claim(hami):
    for fields in ({}, {"labels": OPTED_OUT}, {"limits": nvidia(0)}):
        assert variables(await hami.admitted(**fields))["NVIDIA_VISIBLE_DEVICES"] == "void"

    claiming = container() | {"resources": {"claims": [{"name": "gpu"}]}}
    for fields in (
        {"namespace": "gpu-operator"},
        {"namespace": OWN},
        {"containers": [container(securityContext={"privileged": True})]},
        {"containers": [claiming], "resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]},
    ):
        assert variables(await hami.admitted(**fields)) == {}


async def test_a_slice_that_opts_out_of_the_webhook_keeps_its_request_but_its_other_containers_see_no_card(hami):
    containers = [
        container("helper", env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]),
        container("main", nvidia(1)),
    ]
    pod = await hami.admitted(containers=containers, labels=OPTED_OUT)
    assert variables(pod)["NVIDIA_VISIBLE_DEVICES"] == "void"
    main = pod["spec"]["containers"][1]
    assert (pod["spec"]["schedulerName"], main["resources"]["limits"]) == ("default-scheduler", {"nvidia.com/gpu": "1"})
    assert "NVIDIA_VISIBLE_DEVICES" not in str(main.get("env"))


async def test_without_the_webhook_device_pods_are_refused_and_all_others_admitted(hami):
    await hami.cluster.add_namespace("opted-out")
    await hami.cluster.kubectl("label", "namespace", "opted-out", "hami.io/webhook=ignore")
    await hami.webhook.process.stop()

    for fields in ({"limits": nvidia(None, 1000)}, {"initContainers": [container("init", {"hygon.com/dcunum": 1})]}):
        assert 'failed calling webhook "vgpu.hami.io"' in await refusal(hami.admitted(**fields))
    for fields in (
        {},
        {"limits": nvidia(0)},
        {"limits": {"example.com/other": 1, "cpu": 1}},
        {"containers": [{"name": "bare", "image": "bare"}]},
        {"limits": nvidia(1), "schedulerName": "volcano"},
        {"limits": nvidia(1), "namespace": "opted-out"},
        {"limits": nvidia(1), "labels": OPTED_OUT},
    ):
        assert await refusal(hami.admitted(**fields)) is None

    await hami.webhook.process.start()
    await until_the_webhook_answers(hami)


async def test_an_upgrade_succeeds_after_a_cloud_has_added_to_the_namespace_selector(hami):
    cluster, theirs = hami.cluster, {"key": "control-plane", "operator": "DoesNotExist"}
    configuration = await cluster.read(WEBHOOKS)
    for webhook in configuration["webhooks"]:
        webhook["namespaceSelector"]["matchExpressions"].append(theirs)
    await cluster.api.call("PUT", f"{WEBHOOKS}?fieldManager=cloud", configuration)

    await hami.helm("--set=scheduler.admissionWebhook.whitelistNamespaces={other}")

    for before, after in zip(configuration["webhooks"], (await cluster.read(WEBHOOKS))["webhooks"], strict=True):
        assert (after["namespaceSelector"], after["clientConfig"]) == (
            before["namespaceSelector"],
            before["clientConfig"],
        )
    assert variables(await hami.admitted(namespace=OWN)) == {}


async def test_a_deleted_certificate_is_issued_again_by_the_same_ca(hami):
    path = path_of("secrets", OWN, "hami-binder-tls")
    before = (await hami.cluster.read(path))["data"]
    await hami.cluster.api.call("DELETE", path)

    after = (await hami.cluster.until("a new Secret", lambda: hami.cluster.api.get(path, dict)))["data"]
    assert (after["ca.crt"] == before["ca.crt"], after["tls.key"] == before["tls.key"]) == (True, False)


async def test_kube_scheduler_has_its_rights_when_the_built_in_role_lacks_them(hami):
    path = path_of("clusterroles", name="system:kube-scheduler", group="/apis/rbac.authorization.k8s.io/v1")
    rules = [rule for rule in (await hami.cluster.read(path))["rules"] if rule["apiGroups"] != ["resource.k8s.io"]]
    await hami.cluster.api.call("PATCH", path, {"rules": rules})

    scheduler = await hami.client(OWN, "hami-kube-scheduler")
    for plural in ("deviceclasses", "resourceclaims", "resourceslices"):
        # Asked of the authorizer, since older releases do not serve these kinds.
        question = {"spec": {"resourceAttributes": {"group": "resource.k8s.io", "resource": plural, "verb": "list"}}}
        review = await scheduler.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", question)
        assert json.loads(review)["status"]["allowed"]


async def test_the_control_planes_pods_pass_pod_security_restricted(hami):
    cluster = hami.cluster
    await cluster.add_namespace("restricted")
    await cluster.kubectl("label", "namespace", "restricted", "pod-security.kubernetes.io/enforce=restricted")
    deployments = (await cluster.read(path_of("deployments", OWN, group="/apis/apps/v1")))["items"]
    for deployment in deployments:
        spec = deployment["spec"]["template"]["spec"] | {"serviceAccountName": "default"}
        assert spec["schedulerName"] == "default-scheduler"
        await cluster.create(manifests.pod("p", namespace="restricted") | {"spec": spec}, "?dryRun=All")
    assert len(deployments) == 5


async def test_a_service_installs_upgrades_and_rolls_back_alone(hami):
    async def replicas():
        path = path_of("deployments", OWN, "hami-binder", group="/apis/apps/v1")
        return (await hami.cluster.read(path))["spec"]["replicas"]

    await hami.helm("--set=separateReleases={binder}")
    await hami.helm(chart="hami-binder")
    await hami.helm("--set=binder.replicas=3", chart="hami-binder")
    assert await replicas() == 3
    await hami.cluster.helm("rollback", "hami-binder", f"--namespace={OWN}")
    assert await replicas() == 2

    await hami.cluster.helm("uninstall", "hami-binder", f"--namespace={OWN}")
    await hami.helm()


async def test_in_audit_mode_a_forged_grant_only_draws_a_warning(hami):
    await hami.helm("--set=admissionPolicy.mode=audit")

    async def is_allowed():
        return await hami.write(hami.tenant, "pods", GRANT) is None

    await hami.cluster.until("the policy to change", is_allowed)
    pod = json.dumps(manifests.pod("forged", nvidia(1), labels=OPTED_OUT, annotations=GRANT))
    with pytest.raises(LabError, match=r"Warning: .* is part of a device grant"):
        await hami.cluster.kubectl("create", "--filename=-", "--warnings-as-errors", stdin=pod)
    assert await hami.cluster.pod("forged")
