"""Why a controller cannot create its pods. No pod exists then, so only the controller's events tell of it."""

import re
from typing import NamedTuple

from msgspec import field

from hami_sdk.explain.controllers import Controller
from hami_sdk.explain.fields import edited
from hami_sdk.explain.findings import State
from hami_sdk.explain.pods import review
from hami_sdk.explain.quota_report import kubernetes_quota_lines
from hami_sdk.explain.room import exceeded
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.explain.words import shortened
from hami_sdk.model.objects import Object, OwnerReference, Pod

FAILED_CREATE = "FailedCreate"  # Some operators add a word, as in FailedCreatePod.
_PREAMBLE = re.compile(r"^.*?(?:Error creating: |failed error: )(?:pods \"[^\"]*\" is forbidden: )?", re.DOTALL)
_OUR_WEBHOOK = re.compile(r'admission webhook "[^"]*hami\.io" denied the request: ')
_OVER_QUOTA = "exceeding resource quota: "


class Event(Object):
    """The fields of a Kubernetes Event that say what a controller failed to do."""

    involved_object: OwnerReference = field(default_factory=OwnerReference)
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None

    @property
    def time(self) -> str:
        return self.last_timestamp or self.metadata.creation_timestamp or ""

    @property
    def cause(self) -> str:
        return _OUR_WEBHOOK.sub("", _PREAMBLE.sub("", shortened(self.message)))


class CreationRefusal(NamedTuple):
    """Why a controller's pods do not exist."""

    cause: str
    is_ours: bool  # If True, the template would be refused now for its device request, so `check` has remedies.


def new_pod(controller: Controller, context: ExplainContext) -> Pod | None:
    """Returns the pod that the controller would create, or None if that is unknown or names no device."""
    template = controller.template
    if template is None or not context.vendors.concern(template):
        return None
    pod = edited(template, [])
    pod.metadata.namespace, pod.metadata.name = controller.metadata.namespace, controller.metadata.name
    return pod


def creation_refusal(pod: Pod, last_failure: Event | None, context: ExplainContext) -> CreationRefusal | None:
    """A controller backs off for many minutes, so admission's verdict of now outranks the last event."""
    admitted = edited(pod, [])
    found, pod_request = review(admitted, context)
    if found.state is State.INVALID:
        return CreationRefusal(found.summary, is_ours=True)
    if pod_request and (excess := context.ledger.quotas.excess(pod_request)):
        return CreationRefusal(f"{_OVER_QUOTA}{excess}", is_ours=True)
    for line in exceeded(kubernetes_quota_lines(admitted, context, copies=1)) if pod_request else ():
        excess = (
            f"{line.quota} allows {line.hard} of {line.key}, {line.used} are in use and this pod asks for {line.asked}"
        )
        return CreationRefusal(f"{_OVER_QUOTA}{excess}", is_ours=True)
    if last_failure is None:
        return None
    if last_failure.cause.startswith(_OVER_QUOTA):
        return CreationRefusal("its quota had no room. It has now, and the controller will try again", is_ours=False)
    return CreationRefusal(last_failure.cause, is_ours=False)
