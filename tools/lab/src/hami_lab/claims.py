"""ResourceClaims and what goes with them, as plain JSON."""

from collections.abc import Sequence
from typing import Any

from hami_lab import manifests
from hami_lab.manifests import Json
from hami_sdk.vendors.nvidia.vendor import Nvidia

DRIVER = Nvidia.dra_driver
WITH_CAPACITY = "--feature-gates=DRAConsumableCapacity=true"  # This is a flag for the API server.
_API_VERSION = "resource.k8s.io/v1"


def device_class(name: str = DRIVER, driver: str = DRIVER, **spec: Any) -> Json:
    selectors = [{"cel": {"expression": f'device.driver == "{driver}"'}}]
    metadata = {"name": name}
    return {
        "apiVersion": _API_VERSION,
        "kind": "DeviceClass",
        "metadata": metadata,
        "spec": {"selectors": selectors, **spec},
    }


def exactly(memory: str | None = None, cores: int | None = None, *selectors: str, **fields: Any) -> Json:
    """The body of a request, or with a `name`, of one of its alternatives. `fields` are spelled as in a manifest."""
    body: Json = {"deviceClassName": DRIVER, **fields}
    if sizes := {name: str(size) for name, size in (("memory", memory), ("cores", cores)) if size is not None}:
        body["capacity"] = {"requests": sizes}
    if selectors:
        body["selectors"] = [{"cel": {"expression": expression}} for expression in selectors]
    return body


def claim(name: str, *requests: Json | Sequence[Json], namespace: str = "default", **devices: Any) -> Json:
    """The requests are named r0, r1 and so on. A list is a prioritized one, and its entries are a0, a1 and so on."""
    named = [
        {"name": f"r{number}", "exactly": request}
        if isinstance(request, dict)
        else {
            "name": f"r{number}",
            "firstAvailable": [{"name": f"a{rank}", **each} for rank, each in enumerate(request)],
        }
        for number, request in enumerate(requests)
    ]
    metadata, spec = {"name": name, "namespace": namespace}, {"devices": {"requests": named, **devices}}
    return {"apiVersion": _API_VERSION, "kind": "ResourceClaim", "metadata": metadata, "spec": spec}


def as_template(manifest: Json) -> Json:
    return {**manifest, "kind": "ResourceClaimTemplate", "spec": {"spec": manifest["spec"]}}


def pod_with(name: str, *claims: Json, limits: manifests.Limits | None = None, **fields: Any) -> Json:
    """A pod whose one container uses those claims and templates."""
    entries = []
    for number, each in enumerate(claims):
        key = "resourceClaimName" if each["kind"] == "ResourceClaim" else "resourceClaimTemplateName"
        entries.append({"name": f"c{number}", key: each["metadata"]["name"]})
    container = manifests.container(limits=limits)
    container["resources"]["claims"] = [{"name": entry["name"]} for entry in entries]
    return manifests.pod(name, **{"containers": [container], "resourceClaims": entries, **fields})
