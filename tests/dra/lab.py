"""What the tests of claims on a real API server have in common."""

from hami_lab import claims
from hami_lab.manifests import why_waiting
from hami_sdk.kube.api import path_of
from hami_sdk.model.claims import DRA_API

NIC = "nic.example.com"


def path(plural, name="", namespace="default"):
    return path_of(plural, namespace, name, group=DRA_API)


async def create_all(cluster, *manifests):
    for manifest in manifests:
        await cluster.create(manifest)


async def allocation(cluster, name):
    return (await cluster.read(path("resourceclaims", name))).get("status", {}).get("allocation")


async def until_freed(cluster, name):
    async def is_freed():
        return not await allocation(cluster, name)

    await cluster.until(f"claim {name} to be freed", is_freed)


async def remove_pods_and_claims(cluster):
    await cluster.delete_pods()
    for plural in "resourceclaimtemplates", "resourceclaims":
        await cluster.api.call("DELETE", path(plural))

    async def are_gone():
        return not (await cluster.read(path("resourceclaims")))["items"]

    await cluster.until("the claims to be gone", are_gone)


async def until_waiting(cluster, name, cause):
    async def says_so():
        pod = await cluster.pod(name)
        assert not pod["spec"].get("nodeName")
        return cause in why_waiting(pod)

    await cluster.until(f"pod {name} to wait for `{cause}`", says_so)


async def remedy(cluster, pod):
    async def recorded():
        return next((each["message"] for each in await cluster.events(pod) if each["reason"] == "Remedy"), "")

    return await cluster.until(f"a remedy for {pod}", recorded)


def share(requests=None, **sizes):
    """An entry of a claim's `config`."""
    parameters = {"apiVersion": "hami.io/v1alpha1", "kind": "Share", **sizes}
    return {"opaque": {"driver": claims.DRIVER, "parameters": parameters}, "requests": requests or []}


def nic_slice(node, count):
    spec = {"driver": NIC, "nodeName": node, "pool": {"name": node, "generation": 1, "resourceSliceCount": 1}}
    spec["devices"] = [{"name": f"nic-{number}"} for number in range(count)]
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": f"{node}-nic"},
        "spec": spec,
    }


def nic_claim(name):
    return claims.claim(name, {"deviceClassName": NIC})
