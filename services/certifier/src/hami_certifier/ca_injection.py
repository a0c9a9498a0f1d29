"""Writes our CAs into the objects that must trust them, as cert-manager's CA injector does."""

import base64
import hashlib
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from hami_certifier.renewal import CertificateSpec
from hami_sdk.kube.api import Api, path_of

Json = dict[str, Any]
log = logging.getLogger(__name__)

_TRUSTED_AUTHORITIES = "hami.io/trusted-authorities"
_KEEP_OPT_OUT = "hami.io/keep-namespace-opt-out"
_NOT_OPTED_OUT = {"key": "hami.io/webhook", "operator": "NotIn", "values": ["ignore"]}


def _inject_into_webhooks(configuration: Json, bundle: str) -> None:
    for webhook in configuration.get("webhooks", ()):
        webhook["clientConfig"]["caBundle"] = bundle
        # Some clouds add to this selector. It can have only one owner, so Helm's upgrades would fail if Helm set it.
        if configuration["metadata"].get("annotations", {}).get(_KEEP_OPT_OUT) == "true":
            expressions = webhook.setdefault("namespaceSelector", {}).setdefault("matchExpressions", [])
            if _NOT_OPTED_OUT not in expressions:
                expressions.append(_NOT_OPTED_OUT)


def _inject_into_api_service(service: Json, bundle: str) -> None:
    service["spec"]["caBundle"] = bundle


def _inject_into_deployment(deployment: Json, bundle: str) -> None:
    """kube-scheduler reloads its own certificate, but reads its CAs only at start, so new CAs restart it."""
    digest = hashlib.sha256(bundle.encode()).hexdigest()
    annotations = deployment["metadata"].setdefault("annotations", {})
    if annotations.get(_TRUSTED_AUTHORITIES, digest) != digest:
        deployment["spec"]["template"]["metadata"].setdefault("annotations", {})[_TRUSTED_AUTHORITIES] = digest
    annotations[_TRUSTED_AUTHORITIES] = digest


class InjectionTarget(NamedTuple):
    """An object that must trust our CAs."""

    collection: str  # This is the URL path of the object's kind.
    name: str
    inject: Callable[[Json, str], None]  # It changes the object in place, given the CA bundle in base64.


def injection_targets(spec: CertificateSpec, namespace: str) -> list[InjectionTarget]:
    webhooks = path_of("mutatingwebhookconfigurations", group="/apis/admissionregistration.k8s.io/v1")
    api_services = path_of("apiservices", group="/apis/apiregistration.k8s.io/v1")
    deployments = path_of("deployments", namespace, group="/apis/apps/v1")
    targets = [
        InjectionTarget(webhooks, spec.webhooks, _inject_into_webhooks),
        InjectionTarget(api_services, spec.api_service, _inject_into_api_service),
        InjectionTarget(deployments, spec.deployment, _inject_into_deployment),
    ]
    return [target for target in targets if target.name]


async def inject_authorities(api: Api, spec: CertificateSpec, namespace: str, authorities: bytes) -> None:
    for target in injection_targets(spec, namespace):
        path = f"{target.collection}/{target.name}"
        found = await api.get(path, Json)
        if found is None:
            continue
        before = msgspec.json.encode(found)
        target.inject(found, base64.b64encode(authorities).decode())
        if msgspec.json.encode(found) != before:
            await api.call("PUT", path, found)
            log.info("injected the CAs of Secret %s into %s", spec.secret, path)
