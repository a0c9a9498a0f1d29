"""Answers the AdmissionReview that the API server sends for each new pod, and with DRA on, each new claim."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from hami_sdk.admission.admit import Forbidden, admit, hide_cards
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.model.errors import HamiError
from hami_sdk.model.limits import check_containers
from hami_sdk.model.objects import Model
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.proto.scheduler_pb2 import CheckQuotaReply, CheckQuotaRequest
from hami_sdk.service import tracing
from hami_sdk.service.http import MALFORMED, decode_pod
from hami_sdk.service.measures import CallLatency
from hami_sdk.service.scheduler_client import SchedulerError
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire import keys
from hami_webhook.claims import CLAIM_KINDS, ClaimAdmission
from hami_webhook.json_patch import apply_patch

CheckQuota = Callable[[CheckQuotaRequest], Awaitable[CheckQuotaReply]]
log = logging.getLogger(__name__)


class GroupVersionKind(Model):
    """The kind of the object under review."""

    kind: str = "Pod"


class AdmissionRequest(Model):
    """The fields of Kubernetes' AdmissionRequest that we read. The object is kept as its original JSON."""

    uid: str
    kind: GroupVersionKind = msgspec.field(default_factory=GroupVersionKind)
    operation: str = "CREATE"
    namespace: str = ""
    object: msgspec.Raw = msgspec.Raw(b"null")


class AdmissionReview(Model):
    """The body of the API server's call."""

    request: AdmissionRequest
    api_version: str = "admission.k8s.io/v1"


decode_review = msgspec.json.Decoder(AdmissionReview).decode


class Reviewer:
    """Refuses a pod, or allows it with a JSON Patch and warnings."""

    def __init__(
        self,
        vendors: Vendors,
        rules: AdmissionConfig,
        check_quota: CheckQuota,
        times: CallLatency,
        claims: ClaimAdmission | None = None,
    ) -> None:
        self._vendors, self._rules, self._check_quota, self._times = vendors, rules, check_quota, times
        self._claims = claims  # It is None while DRA is off.

    async def answer(self, review: AdmissionReview) -> dict[str, Any]:
        with self._times.measure("admit") as measure:
            try:
                response = await self._admit(review.request)
            except (HamiError, *MALFORMED) as error:
                measure.outcome = "forbidden" if isinstance(error, Forbidden) else "invalid"
                code = 403 if isinstance(error, Forbidden) else 400
                response = {"allowed": False, "status": {"code": code, "message": str(error)}}
                log.info(
                    "refused a %s in namespace %s: %s", review.request.kind.kind[:80], review.request.namespace, error
                )
        response["uid"] = review.request.uid
        return {"apiVersion": review.api_version, "kind": "AdmissionReview", "response": response}

    async def _admit(self, request: AdmissionRequest) -> dict[str, Any]:
        if self._claims and request.kind.kind in CLAIM_KINDS and request.operation == "CREATE":
            return _allowed(*self._claims.review(request.kind.kind, request.object))
        if request.kind.kind != "Pod":
            raise msgspec.DecodeError(f"the object is a {request.kind.kind[:80]}, not a Pod")
        if request.operation != "CREATE":
            return {"allowed": True}
        pod = decode_pod(request.object)
        edit = PodEdit(pod)
        if self._rules.is_ours(pod):
            check_containers(pod)  # The limit holds for pods without devices too, since any container may be changed.
        pod.metadata.namespace = request.namespace or pod.metadata.namespace
        if keys.WEBHOOK_OPT_OUT in pod.metadata.labels.items():
            # A pod may opt out of our changes to its request, but not out of hiding cards that it did not ask for.
            hide_cards(edit, self._vendors, self._rules)
            return _allowed(edit.patch, [])
        if self._claims and pod.spec.resource_claims and self._rules.is_ours(pod):
            await self._claims.look_up_claims(pod)
            _, warnings, demand = admit(edit, self._claims.vendors, self._rules)
            self._claims.choose_profile(edit)
        else:
            _, warnings, demand = admit(edit, self._vendors, self._rules)
        # A claim may be shared, and then costs a further pod nothing. So only the filter judges a pod that has one.
        if demand is not None and not (self._claims and pod.spec.resource_claims):
            with tracing.span("admit", pod=pod.key or pod.metadata.generate_name):
                warnings += await self._quota_warnings(request.object, edit)
                if context := tracing.traceparent():
                    edit.annotate(keys.TRACE_CONTEXT, context)
        return _allowed(edit.patch, warnings)

    async def _quota_warnings(self, original: msgspec.Raw, edit: PodEdit) -> list[str]:
        """Raises Forbidden if the pod exceeds its quota.

        This check is advisory. The filter enforces quota when it places the pod, so a failed call admits it.
        """
        pod = edit.pod
        # The filter may be of a newer release, which reads fields that our `Pod` lacks. So it gets the original JSON.
        set_namespace = {"op": "add", "path": "/metadata/namespace", "value": pod.metadata.namespace}
        admitted = apply_patch(original, [*edit.patch, set_namespace])
        try:
            reply = await self._check_quota(CheckQuotaRequest(pod=admitted))
        except SchedulerError as error:
            log.warning("admitting %s with its quota unchecked: %s", pod.key, error)
            return ["the device quota could not be checked now; it will be when the pod is placed"]
        if reply.excess:
            raise Forbidden(f"exceeding resource quota: {reply.excess}")
        return []


def _allowed(patch: list[dict[str, Any]], warnings: list[str]) -> dict[str, Any]:
    response: dict[str, Any] = {"allowed": True, "warnings": warnings}
    if patch:
        response |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}  # Bytes go out as base64.
    return response
