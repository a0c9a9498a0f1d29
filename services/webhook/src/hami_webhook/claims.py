"""What the webhook does with --dra: it checks claims as they are created, and sends their pods to our scheduler."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Watch
from hami_sdk.model.claims import DRA_API, DeviceClass, ResourceClaim, ResourceClaimTemplate
from hami_sdk.model.objects import Pod, PodClaim
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.vendors.claim_spec import ParsedClaim, parse_claim, written_capacities
from hami_sdk.vendors.claims import ClaimSource
from hami_sdk.vendors.device_classes import DeviceClasses
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire import keys
from hami_sdk.wire.claims import CORES
from hami_sdk.wire.inventory import encode_json
from hami_webhook.json_patch import annotation_patch

log = logging.getLogger(__name__)

CLAIM_KINDS = ("ResourceClaim", "ResourceClaimTemplate")
_LOOKUP_TIMEOUT = 2
_MAX_LOOKUPS = 64


class ClaimReview(NamedTuple):
    """What the webhook made of a claim or a template that it let in."""

    patch: list[dict[str, Any]]
    warnings: list[str]


class ClaimAdmission:
    """Reads claims from the API server when a pod names them. A watch would miss one that was created just before."""

    def __init__(self, api: Api, vendors: Vendors, rules: AdmissionConfig) -> None:
        self._api, self._rules = api, rules
        self._classes = classes = DeviceClasses(vendors, is_complete=False)
        self._source = ClaimSource(classes)
        self.vendors = vendors.with_claims(self._source)
        path = path_of("deviceclasses", group=DRA_API)
        self.watch = Watch(api, path, DeviceClass, classes.put, lambda gone: classes.drop(gone.name))

    def review(self, kind: str, content: msgspec.Raw) -> ClaimReview:
        """Refuses a claim that we could never allocate, and keeps its sizes. Raises ErrInvalidDeviceRequest.

        With DRAConsumableCapacity off, the API server drops `capacity` once this call has returned.
        """
        is_template = kind == "ResourceClaimTemplate"
        if is_template:
            claim = msgspec.json.decode(content, type=ResourceClaimTemplate).spec
        else:
            claim = msgspec.json.decode(content, type=ResourceClaim)
        parsed = parse_claim(claim, self._classes, f"the {kind}")
        if parsed is None and self._knows_classes_of(claim):
            return ClaimReview([], [])
        capacities = encode_json(written_capacities(claim))
        patch = annotation_patch(content, ["spec"] if is_template else [], keys.CLAIM_CAPACITY, capacities)
        return ClaimReview(patch, list(_warnings(claim, parsed)) if parsed else [])

    def _knows_classes_of(self, claim: ResourceClaim) -> bool:
        names = (each.device_class_name for r in claim.spec.devices.requests for each in r.alternatives.values())
        return all(name in self._classes or name in self._classes.drivers for name in names)

    async def look_up_claims(self, pod: Pod) -> None:
        """Puts each claim or template that exists inline in the pod, which is only our copy of it."""
        entries = pod.spec.resource_claims
        for entry in entries:
            entry.inline = None
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOKUP_TIMEOUT):
                await asyncio.gather(*(self._look_up(pod.metadata.namespace, each) for each in entries[:_MAX_LOOKUPS]))

    async def _look_up(self, namespace: str, entry: PodClaim) -> None:
        claim: ResourceClaim | None = None
        try:
            if name := entry.resource_claim_name:
                claim = await self._api.get(path_of("resourceclaims", namespace, name, group=DRA_API), ResourceClaim)
            elif name := entry.resource_claim_template_name:
                path = path_of("resourceclaimtemplates", namespace, name, group=DRA_API)
                template = await self._api.get(path, ResourceClaimTemplate)
                claim = template.spec if template else None
        except ApiError as error:
            log.warning("reading the claim %s of a pod in namespace %s: %s", entry.name, namespace, error)
        if claim and self._knows_classes_of(claim):
            entry.inline = msgspec.to_builtins(claim)

    def choose_profile(self, edit: PodEdit) -> None:
        """Only a pod whose claims are all known to be ours can do without kube-scheduler's own allocator.

        A claim that does not exist yet may turn out to be ours, and the other profile can serve either kind.
        """
        pod, rules = edit.pod, self._rules
        if not (rules.scheduler_name and rules.is_ours(pod)) or pod.spec.node_name:
            return
        entries = pod.spec.resource_claims
        if len(self._source.own_claims(pod)) == len(entries):
            edit.set_scheduler(rules.claims_scheduler_name)
        elif any(each.inline is None for each in entries) or pod.spec.scheduler_name == rules.claims_scheduler_name:
            edit.set_scheduler(rules.scheduler_name)


def _warnings(claim: ResourceClaim, parsed: ParsedClaim) -> Iterator[str]:
    capacities = written_capacities(claim)
    for each in (each for alternatives in parsed.requests.values() for each in alternatives):
        names = {name.rpartition("/")[2] for name in capacities.get(each.name, ())}
        if names and CORES not in names and each.quantities.cores == 100:
            yield f"request {each.name!r} names no {CORES}, so it takes all of a card's; add `{CORES}: 0` to share it"
