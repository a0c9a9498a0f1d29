"""Webhook, filter and binder, and how the API server and kube-scheduler are told about them."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from hami_lab import manifests
from hami_lab.claims import device_class
from hami_lab.cluster import Cluster
from hami_lab.process import Process
from hami_lab.services import Service, start_service
from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.kube.api import ApiError
from hami_sdk.service.settings import load_device_config
from hami_sdk.vendors.registry import Vendors

SCHEDULER_NAME = "hami-scheduler"
WEBHOOK_NAME = "vgpu.hami.io"


async def register_webhook(cluster: Cluster, url: str, *, dra: bool = False, **fields: Any) -> None:
    """Returns once the API server really calls it. `fields` replace those of the webhook's entry."""
    not_opted_out = {"matchExpressions": [{"key": "hami.io/webhook", "operator": "NotIn", "values": ["ignore"]}]}
    webhook: manifests.Json = {
        "name": WEBHOOK_NAME,
        "clientConfig": {"url": url, "caBundle": cluster.ca_bundle},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        "namespaceSelector": not_opted_out,
        "objectSelector": not_opted_out,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Fail",
        **fields,
    }
    if dra:
        resources = ["resourceclaims", "resourceclaimtemplates"]
        webhook["rules"].append({**webhook["rules"][0], "apiGroups": ["resource.k8s.io"], "resources": resources})
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    await cluster.create({**kind, "metadata": {"name": "hami-webhook"}, "webhooks": [webhook]})
    empty = manifests.pod("probe")
    empty["spec"]["containers"] = []  # the webhook refuses it, under any configuration

    async def is_called() -> bool:
        try:
            await cluster.create(empty, "?dryRun=All")
        except ApiError as refusal:
            return WEBHOOK_NAME in str(refusal)
        return False

    await cluster.until("the API server to call the webhook", is_called)


def extenders(
    filter_url: str, binder_url: str, device_config_file: str = "", *, dra: bool = False
) -> list[manifests.Json]:
    """For kube-scheduler. A resource may be in one extender's list only, so the binder gets every pod."""
    resources = Vendors(load_device_config(device_config_file), ascend=True, iluvatar=True).managed_resources
    managed = [{"name": name, "ignoredByScheduler": True} for name in resources]
    shared = {"nodeCacheCapable": True, "httpTimeout": "30s"}
    verbs = {"urlPrefix": filter_url, "filterVerb": "filter", "preemptVerb": "preempt", **shared}
    # An entry with a list is not called for a pod that has only claims.
    filters = (
        [verbs, {"urlPrefix": filter_url, "managedResources": managed}]
        if dra
        else [{**verbs, "managedResources": managed}]
    )
    return [*filters, {"urlPrefix": binder_url, "bindVerb": "bind", **shared}]


def claims_profile() -> manifests.Json:
    """kube-scheduler's profile for pods whose claims are all ours. Its DRA plugin only waits for them to exist."""
    plugin = [{"name": "DynamicResources"}]
    plugins = {"multiPoint": {"disabled": plugin}, "preEnqueue": {"enabled": plugin}}
    return {"schedulerName": AdmissionConfig(SCHEDULER_NAME).claims_scheduler_name, "plugins": plugins}


@dataclass
class Hami:
    """The running services that schedule pods, and their kube-scheduler."""

    webhook: Service
    filter: Service
    binder: Service
    scheduler: Process
    filter_address: str  # The filter serves gRPC here.


async def start_hami(
    cluster: Cluster,
    *,
    device_config: str = "",
    flags: Mapping[str, Sequence[str]] | None = None,
    env: Mapping[str, str] | None = None,
    dra: bool = False,
) -> Hami:
    """Webhook, filter, binder and kube-scheduler, ready for pods, with every vendor on.

    `device_config` is the text of a device-config.yaml. `flags` are extra ones, by service.
    """
    config_file = str(cluster.write("device-config.yaml", device_config)) if device_config else ""
    filter_address = cluster.address()

    async def start(service: str, address_flag: str, tls: bool = False) -> Service:
        shared = ["--enable-ascend", "--enable-iluvatar", f"--device-config-file={config_file}"]
        own = [f"{address_flag}={filter_address}", *(flags or {}).get(service, ())]
        own += ["--dra"] if dra and service != "binder" else []
        return await start_service(cluster, service, *shared, *own, tls=tls, env=env)

    placer = await start("scheduler-filter", "--grpc-bind")
    binder = await start("binder", "--filter-address")
    webhook = await start("webhook", "--filter-address", tls=True)
    profiles = [{"schedulerName": "default-scheduler"}, {"schedulerName": SCHEDULER_NAME}]
    if dra:
        profiles.append(claims_profile())
        await cluster.create(device_class())
    scheduler = await cluster.start_scheduler(
        profiles=profiles, extenders=extenders(placer.url, binder.url, config_file, dra=dra)
    )
    await asyncio.gather(placer.ready(), binder.ready(), webhook.ready())
    await register_webhook(cluster, f"{webhook.url}/webhook", dra=dra)
    return Hami(webhook, placer, binder, scheduler, filter_address)
