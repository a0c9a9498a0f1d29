"""The aggregated API through which the `hami` command reaches the filter with only a kubeconfig."""

from contextlib import suppress

from hami_lab.cluster import Cluster
from hami_lab.manifests import Json
from hami_sdk.kube.api import ApiError
from hami_sdk.service.insight_client import GROUP, MOVES_RESOURCES, RESOURCES


def filter_flags(cluster: Cluster, address: str) -> list[str]:
    """These make the filter serve the API at that address."""
    files = [f"--insight-cert-file={cluster.cert_file}", f"--insight-key-file={cluster.key_file}"]
    return [f"--insight-bind={address}", *files]


async def register_api(cluster: Cluster, address: str) -> None:
    """Returns once the API server forwards calls to that address. As with the chart, the `view` role may read."""
    service = {"namespace": "kube-system", "name": "hami-insight"}
    on_this_machine = {"type": "ExternalName", "externalName": "localhost"}
    await cluster.create({"apiVersion": "v1", "kind": "Service", "metadata": service, "spec": on_this_machine})
    spec = {
        "group": GROUP,
        "version": "v1",
        "service": service | {"port": int(address.partition(":")[2])},
        "insecureSkipTLSVerify": True,  # The lab's certificate does not have the Service's name.
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
    }
    api_service = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "spec": spec}
    await cluster.create(api_service | {"metadata": {"name": f"v1.{GROUP}"}})
    metadata = {"name": "hami-insight-viewer", "labels": {"rbac.authorization.k8s.io/aggregate-to-view": "true"}}
    rules = [
        {"apiGroups": [GROUP], "resources": [resource.plural], "verbs": [resource.verb]}
        for method, resource in RESOURCES.items()
        if method not in MOVES_RESOURCES
    ]
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata, "rules": rules}
    await cluster.create(role)

    async def answers() -> Json | None:
        with suppress(ApiError):
            return await cluster.read(f"/apis/{GROUP}/v1")
        return None

    await cluster.until("the aggregated API to answer", answers)
