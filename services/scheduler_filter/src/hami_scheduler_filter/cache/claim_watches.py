"""Feeds the cluster's DRA objects to `Claims`."""

from typing import Any

from hami_sdk.dra.claims import Claims
from hami_sdk.kube.api import Api, path_of
from hami_sdk.kube.watch import Ref, Watch
from hami_sdk.model.claims import DRA_API, DeviceClass, ResourceClaim, ResourceClaimTemplate, ResourceSlice


def watch_claims(api: Api, claims: Claims) -> Watch[ResourceClaim]:
    def drop(claim: Ref) -> None:
        claims.drop_claim(f"{claim.namespace}/{claim.name}")

    return Watch(api, path_of("resourceclaims", group=DRA_API), ResourceClaim, claims.put_claim, drop)


def watch_what_claims_name(api: Api, claims: Claims) -> list[Watch[Any]]:
    """Returns the watches of classes, templates and our drivers' slices."""

    def drop_class(device_class: Ref) -> None:
        claims.drop_class(device_class.name)

    def drop_template(template: Ref) -> None:
        claims.templates.pop(f"{template.namespace}/{template.name}", None)

    def drop_slice(resource_slice: Ref) -> None:
        claims.drop_slice(resource_slice.name)

    classes, templates, slices = (
        path_of(plural, group=DRA_API) for plural in ("deviceclasses", "resourceclaimtemplates", "resourceslices")
    )
    return [
        Watch(api, classes, DeviceClass, claims.put_class, drop_class),
        Watch(api, templates, ResourceClaimTemplate, claims.put_template, drop_template),
        *(
            Watch(api, slices, ResourceSlice, claims.put_slice, drop_slice, fieldSelector=f"spec.driver={driver}")
            for driver in claims.classes.drivers
        ),
    ]
