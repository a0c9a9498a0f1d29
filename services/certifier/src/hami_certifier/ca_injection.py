"""Keeps the objects that name our CAs in step with them."""

import base64
import hashlib
import logging
from collections.abc import Callable
from typing import Any

import msgspec

from hami_certifier.renewal import Holder
from hami_sdk.kube.api import Api, path_of

Json = dict[str, Any]
log = logging.getLogger(__name__)

_TRUST = "hami.io/trusted-authorities"
_KEEP_OPT_OUT = "hami.io/keep-namespace-opt-out"
_NOT_OPTED_OUT = {"key": "hami.io/webhook", "operator": "NotIn", "values": ["ignore"]}


def _trust_in_webhooks(configuration: Json, bundle: str) -> None:
    for webhook in configuration.get("webhooks", ()):
        webhook["clientConfig"]["caBundle"] = bundle
        # Some clouds add to this selector. It can have only one owner, so Helm's upgrades would fail if Helm set it.
        if configuration["metadata"].get("annotations", {}).get(_KEEP_OPT_OUT) == "true":
            expressions = webhook.setdefault("namespaceSelector", {}).setdefault("matchExpressions", [])
            if _NOT_OPTED_OUT not in expressions:
                expressions.append(_NOT_OPTED_OUT)


def _trust_in_api_service(service: Json, bundle: str) -> None:
    service["spec"]["caBundle"] = bundle


def _trust_in_deployment(deployment: Json, bundle: str) -> None:
    """kube-scheduler reloads its own certificate, but reads its CAs only when it starts."""
    digest, annotations = (
        hashlib.sha256(bundle.encode()).hexdigest(),
        deployment["metadata"].setdefault("annotations", {}),
    )
    if annotations.get(_TRUST, digest) != digest:
        deployment["spec"]["template"]["metadata"].setdefault("annotations", {})[_TRUST] = digest
    annotations[_TRUST] = digest


def followers_of(holder: Holder, namespace: str) -> list[tuple[str, str, Callable[[Json, str], None]]]:
    """For each: the path of its kind, its name, and how it is told."""
    webhooks = path_of("mutatingwebhookconfigurations", group="/apis/admissionregistration.k8s.io/v1")
    followers = [
        (webhooks, holder.webhooks, _trust_in_webhooks),
        (path_of("apiservices", group="/apis/apiregistration.k8s.io/v1"), holder.api_service, _trust_in_api_service),
        (path_of("deployments", namespace, group="/apis/apps/v1"), holder.deployment, _trust_in_deployment),
    ]
    return [(kind, name, tell) for kind, name, tell in followers if name]


async def tell_followers(api: Api, holder: Holder, namespace: str, authorities: bytes) -> None:
    for kind, name, tell in followers_of(holder, namespace):
        if (found := await api.get(f"{kind}/{name}", Json)) is not None:
            before = msgspec.json.encode(found)
            tell(found, base64.b64encode(authorities).decode())
            if msgspec.json.encode(found) != before:
                await api.call("PUT", f"{kind}/{name}", found)
                log.info("told %s/%s of the CAs in Secret %s", kind, name, holder.secret)
