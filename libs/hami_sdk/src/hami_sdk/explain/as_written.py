"""Recovers a pod as its owner wrote it, so that a remedy does not ask to lower a limit that only admission added."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import msgspec

from hami_sdk.admission.admit import Forbidden, make_admissible
from hami_sdk.explain.fields import edited
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Model, Pod
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.vendors.pod_request import PodRequest

Limit = tuple[str, str]  # These are a container's name and a resource.


class _Resources(Model):
    limits: dict[str, Any] = msgspec.field(name="f:limits", default_factory=dict)


class _Container(Model):
    resources: _Resources = msgspec.field(name="f:resources", default_factory=_Resources)


class _Spec(Model):
    containers: dict[str, _Container] = msgspec.field(name="f:containers", default_factory=dict)
    init_containers: dict[str, _Container] = msgspec.field(name="f:initContainers", default_factory=dict)


class _FieldSet(Model):
    spec: _Spec = msgspec.field(name="f:spec", default_factory=_Spec)


class _Manager(Model):
    fields_v1: _FieldSet = msgspec.field(name="fieldsV1", default_factory=_FieldSet)


class _Metadata(Model):
    managed_fields: list[_Manager] = []


class _Pod(Model):
    metadata: _Metadata


def limits_written_in(pod_json: bytes) -> set[Limit]:
    """Reads `managedFields`, which the API server fills in before admission. The set is empty if they are unknown."""
    limits = set()
    with suppress(msgspec.DecodeError):  # A pod's owner can put anything there.
        for manager in msgspec.json.decode(pod_json, type=_Pod).metadata.managed_fields:
            spec = manager.fields_v1.spec
            for key, container in (spec.containers | spec.init_containers).items():
                name = key.removeprefix('k:{"name":"').removesuffix('"}')
                limits |= {(name, field.removeprefix("f:")) for field in container.resources.limits}
    return limits


def as_written(pod: Pod, pod_request: PodRequest, written: Collection[Limit], context: ExplainContext) -> Pod:
    """Returns the pod without the limits that admission added, and would add again."""
    if not written:
        return pod
    bare = edited(pod, [])
    containers = bare.containers
    for request in (request for request in pod_request.requests if request.claim is None):
        resources = containers[request.position].resources
        for resource in request.vendor.resources:
            if (request.container, resource.name) not in written:
                resources.limits.pop(resource.name, None)
                resources.requests.pop(resource.name, None)
    with suppress(ErrInvalidDeviceRequest, Forbidden):
        again = make_admissible(PodEdit(edited(bare, [])), context.vendors, context.rules, context.policy)
        if again and again.requests == pod_request.requests:
            return bare
    return pod  # Something other than our admission added a limit, such as a LimitRange.
