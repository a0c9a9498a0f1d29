"""ResourceClaims among the files. Each goes inline into the pods that name it, so that a pod is judged by itself."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec

from hami_cli.manifests.files import Json
from hami_cli.manifests.templates import entries, section
from hami_sdk.model.claims import DeviceClass, ResourceSlice
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Node, Pod
from hami_sdk.vendors.claims import ClaimSource
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.device_classes import DeviceClasses, driver_of
from hami_sdk.vendors.pod_request import CardSelection
from hami_sdk.vendors.registry import Vendors
from hami_sdk.vendors.simulated_slices import slices_of
from hami_sdk.wire.claims import ClaimGrant, read_claim_uses

if TYPE_CHECKING:
    from hami_sdk.dra.devices import DeviceIndex

_KINDS = {"resourceClaimName": "ResourceClaim", "resourceClaimTemplateName": "ResourceClaimTemplate"}


def with_inline_claims(template: Json, lookup: Callable[[str, object], Json]) -> Json:
    """`lookup` takes a kind and a name, and returns that object of the pod's namespace or an empty one."""
    spec = section(template, "spec")
    if not (named := entries(spec, "resourceClaims")):
        return template
    inlined = []
    for entry in named:
        found = next((lookup(kind, entry[key]) for key, kind in _KINDS.items() if key in entry), {})
        claim = section(found, "spec") if found.get("kind") == "ResourceClaimTemplate" else found
        inline = {"metadata": section(claim, "metadata"), "spec": _without_own_classes(section(claim, "spec"), lookup)}
        inlined.append(entry | {"inline": inline} if found else entry)
    return template | {"spec": spec | {"resourceClaims": inlined}}


def _without_own_classes(spec: Json, lookup: Callable[[str, object], Json]) -> Json:
    """A class that is among the files may not be in the cluster yet. So its selectors and config go into the claim."""
    devices, configs = section(spec, "devices"), list[Json]()

    def folded(request: Json, name: str) -> Json:
        found = lookup("DeviceClass", request.get("deviceClassName"))
        try:
            driver = driver_of(msgspec.convert(found, DeviceClass))
        except msgspec.ValidationError:
            return request
        if not driver:
            return request
        configs.extend(config | {"requests": [name]} for config in entries(section(found, "spec"), "config"))
        selectors = [*entries(section(found, "spec"), "selectors"), *entries(request, "selectors")]
        return request | {"deviceClassName": driver, "selectors": selectors}

    requests = []
    for request in entries(devices, "requests"):
        name = request.get("name", "")
        if exactly := section(request, "exactly"):
            requests.append(request | {"exactly": folded(exactly, name)})
        else:
            listed = [folded(each, f"{name}/{each.get('name')}") for each in entries(request, "firstAvailable")]
            requests.append(request | {"firstAvailable": listed})
    return spec | {"devices": devices | {"requests": requests, "config": [*configs, *entries(devices, "config")]}}


def claims_not_found(pod: Pod) -> Iterator[str]:
    for entry in pod.spec.resource_claims:
        if entry.inline is None:
            kind = "ResourceClaim" if entry.resource_claim_name else "ResourceClaimTemplate"
            yield f"{kind} {entry.resource_claim_name or entry.resource_claim_template_name}"


class FileClaims(ClaimSource):
    """Serves inline claims from the cards of some nodes, which need not exist."""

    def __init__(
        self, vendors: Vendors, nodes: Sequence[Node] = (), objects: Sequence[Json] = (), residents: Sequence[Pod] = ()
    ) -> None:
        """A node without a ResourceSlice among `objects` is described from its inventory."""
        super().__init__(DeviceClasses(vendors, is_complete=False))
        self._nodes, self._objects = nodes, objects
        self._devices: dict[Vendor, DeviceIndex] = {}
        self._grants = _grants_by_pod(residents, vendors.by_word)

    def select(self, vendor: Vendor, expressions: tuple[str, ...]) -> CardSelection:
        from hami_sdk.dra.devices import DeviceIndex  # It loads the CEL library.

        if vendor not in self._devices:
            self._devices[vendor] = DeviceIndex(vendor)
            for resource_slice in self._slices(vendor):
                self._devices[vendor].put(resource_slice)
        return self._devices[vendor].select(expressions)

    def _slices(self, vendor: Vendor) -> list[ResourceSlice]:
        own = [each for each in self._objects if section(each, "spec").get("driver") == vendor.dra_driver]
        described = {section(each, "spec").get("nodeName") for each in own}
        for node in self._nodes:
            with suppress(WireError):
                own += slices_of(node, [vendor]) if node.key not in described else []
        try:
            return msgspec.convert(own, list[ResourceSlice])
        except msgspec.ValidationError as error:
            raise WireError(f"a ResourceSlice is malformed: {error}") from error

    def grants_held_by(self, pod_uid: str) -> Iterator[tuple[Vendor, ClaimGrant]]:
        yield from self._grants.get(pod_uid, ())


def _grants_by_pod(pods: Sequence[Pod], vendors: Mapping[str, Vendor]) -> dict[str, list[tuple[Vendor, ClaimGrant]]]:
    """A dump's pods say what their claims hold. A shared claim is charged to the first of its pods."""
    grants: dict[str, list[tuple[Vendor, ClaimGrant]]] = {}
    seen = set()
    for pod in pods:
        for use in read_claim_uses(pod):
            if (use.claim, use.group) not in seen and use.word in vendors:
                seen.add((use.claim, use.group))
                grants.setdefault(pod.metadata.uid, []).append((vendors[use.word], use.as_grant(pod.spec.node_name)))
    return grants
