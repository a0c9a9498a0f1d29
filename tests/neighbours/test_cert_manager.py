"""The real cert-manager issues and renews the certificates of the chart, which runs on the real kubelet."""

import asyncio
import base64
import ssl
from functools import partial

import pytest
import pytest_asyncio
from cryptography import x509

from hami_cli.insight.commands import Target
from hami_cli.status.checkup import examine
from hami_lab.errors import LabError
from hami_lab.machine.pod_network import open_networked_machine
from hami_sdk.kube.api import path_of
from tests.deploy.release import NAMESPACE, build_images, install_release, why_no_release
from tests.neighbours.tools import Checkout, apply, install_crds

CERT_MANAGER = Checkout("HAMI_TEST_CERT_MANAGER", "cert-manager-controller", "cert-manager-webhook")
pytestmark = [
    pytest.mark.asyncio(loop_scope="module"),
    CERT_MANAGER.needed,
    pytest.mark.skipif(bool(why_not := why_no_release()), reason=why_not or ""),
    pytest.mark.timeout(1200),  # The first test may have to build the images.
]
HOLDERS = ("webhook", "scheduler-filter", "binder", "kube-scheduler", "autoscaler", "reader")
OUR_SERVERS = HOLDERS[:3]


async def start_cert_manager(cluster):
    """It listens on every interface, which here are those of the lab's private network."""
    await install_crds(cluster, CERT_MANAGER / "deploy/crds")
    kubeconfig, (address, health) = f"--kubeconfig={cluster.kubeconfig}", (cluster.address(), cluster.address())
    serving = [f"--secure-port={address.partition(':')[2]}", f"--healthz-port={health.partition(':')[2]}"]
    serving += [f"--tls-cert-file={cluster.cert_file}", f"--tls-private-key-file={cluster.key_file}"]
    serving.append("--metrics-listen-address=0")
    await cluster.start("cert-manager-webhook", [CERT_MANAGER / "bin/cert-manager-webhook", kubeconfig, *serving])
    for kind, verb, resource in ("Mutating", "mutate", "certificaterequests"), ("Validating", "validate", "*/*"):
        operations = ["CREATE"] if kind == "Mutating" else ["CREATE", "UPDATE"]
        webhook = {
            "name": "webhook.cert-manager.io",
            "clientConfig": {"url": f"https://{address}/{verb}", "caBundle": cluster.ca_bundle},
            "rules": [
                {
                    "apiGroups": ["cert-manager.io"],
                    "apiVersions": ["v1"],
                    "operations": operations,
                    "resources": [resource],
                }
            ],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
        }
        header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": f"{kind}WebhookConfiguration"}
        await apply(cluster, {**header, "metadata": {"name": "cert-manager"}, "webhooks": [webhook]})
    flags = [kubeconfig, "--leader-elect=false", "--cluster-issuer-ambient-credentials=false"]
    await cluster.start("cert-manager", [CERT_MANAGER / "bin/cert-manager-controller", *flags])

    async def refuses_an_empty_issuer():
        try:
            await apply(
                cluster,
                {"apiVersion": "cert-manager.io/v1", "kind": "Issuer", "metadata": {"name": "empty"}, "spec": {}},
            )
        except LabError as error:
            return "denied the request" in str(error)
        return False

    await cluster.until("cert-manager's webhook", refuses_an_empty_issuer)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def release():
    images = await build_images()
    async with open_networked_machine({"gpu": "on"}) as machine:
        await start_cert_manager(machine.cluster)
        yield await install_release(machine, images, "--set=scheduler.certManager.enabled=true")


async def secret(release, name):
    return await release.cluster.read(path_of("secrets", NAMESPACE, name))


async def serial_number(release, name):
    pem = base64.b64decode((await secret(release, name))["data"]["tls.crt"])
    return x509.load_pem_x509_certificate(pem).serial_number


async def renew(release, certificate, secret_name):
    """Does what `cmctl renew` does."""
    before = await serial_number(release, secret_name)
    path = path_of("certificates", NAMESPACE, certificate, group="/apis/cert-manager.io/v1")
    conditions = (await release.cluster.read(path))["status"]["conditions"]
    issuing = {"type": "Issuing", "status": "True", "reason": "ManuallyTriggered"}
    await release.cluster.api.call("PATCH", f"{path}/status", {"status": {"conditions": [*conditions, issuing]}})

    async def is_renewed():
        return await serial_number(release, secret_name) != before

    await release.cluster.until(f"{certificate} to be renewed", is_renewed)


async def is_served(release, service):
    """True if each replica shows the certificate that its Secret has now."""
    wanted = await serial_number(release, f"hami-{service}-tls")
    for pod in await release.pods(service):
        pem = await asyncio.to_thread(ssl.get_server_certificate, (pod["status"]["podIP"], 8443))
        if x509.load_pem_x509_certificate(pem.encode()).serial_number != wanted:
            return False
    return True


async def containers(release):
    pods = [pod for service in OUR_SERVERS for pod in await release.pods(service)]
    return {pod["status"]["containerStatuses"][0]["containerID"] for pod in pods}


async def test_it_issues_every_certificate_and_a_pod_gets_its_share(release):
    await release.run_pod()

    for holder in HOLDERS:
        annotations = (await secret(release, f"hami-{holder}-tls"))["metadata"]["annotations"]
        assert annotations["cert-manager.io/issuer-name"] == "hami-ca"

    async def is_healthy():
        return (await examine(Target(str(release.cluster.kubeconfig)), ""))["healthy"]

    await release.cluster.until("`hami status` to be healthy", is_healthy)


@pytest.mark.parametrize("with_the_ca", [False, True])
async def test_a_renewal_loses_no_pod_and_restarts_none_of_our_services(release, with_the_ca):
    before = await containers(release)

    async with release.creating_pods() as served:
        if with_the_ca:
            await renew(release, "hami-ca", "hami-ca")
        for holder in HOLDERS:
            await renew(release, f"hami-{holder}", f"hami-{holder}-tls")
        for service in OUR_SERVERS:
            await release.cluster.until(f"{service} to reload", partial(is_served, release, service))
        await release.settled()

    await release.run_pod()
    assert (bool(served), await containers(release)) == (True, before)
