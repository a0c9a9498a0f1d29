"""Every line of a ResourceQuota that names one of our resources, whoever enforces it."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from hami_sdk.engine.ledger.quota import UNLIMITED, Quotas, covers
from hami_sdk.explain.findings import QuotaLine
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.model.constraints import read_pod_info
from hami_sdk.model.objects import Pod, ResourceQuota
from hami_sdk.model.quantity import Quantity, parse_quantity
from hami_sdk.model.request import MIB, Resource
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.pod_request import QuotaScope
from hami_sdk.vendors.registry import Vendors

# The API server writes a round million as `1M`, which is a likely quota in MiB. This much is not.
_SURELY_BYTES = 10**8


def quota_report(quota: ResourceQuota, quotas: Quotas, vendors: Vendors) -> Iterator[QuotaLine]:
    """`quotas` must have that quota already."""
    meta = quota.metadata
    for key, written in quota.spec.hard.items():
        name = key.removeprefix("limits.").removeprefix("requests.")
        if (vendor := vendors.by_resource.get(name)) is None:
            continue
        resource = next(each for each in vendor.resources if each.name == name)
        ours = (QuotaLine.of(limit) for limit in quotas.limits(meta.namespace, vendor) if limit.quota == meta.name)
        line = next((each for each in ours if each.key == key), None)
        if line is None:
            hard, used = _amount(written, resource), _amount(quota.status.used.get(key, 0), resource)
            # Of an extended resource, Kubernetes counts only the requests.
            enforced_by = "kubernetes" if key.startswith("requests.") else ""
            line = QuotaLine(meta.name, name, bool(resource.unit), hard, used, key=key, enforced_by=enforced_by)
        line.warning = _unit_hint(written, resource) if line.enforced_by else _no_effect(name, vendor)
        yield line


def kubernetes_quota_lines(pod: Pod, context: ExplainContext, copies: int) -> Iterator[QuotaLine]:
    """Yields the lines on our resources that Kubernetes checks when that many of an admitted pod are created."""
    scope, asked = QuotaScope.of(pod), dict(read_pod_info(pod, device_resources=()).other_resources)
    for quota in context.resource_quotas.get(scope.namespace, {}).values():
        lines = quota_report(quota, context.ledger.quotas, context.vendors) if covers(quota.spec, scope) else ()
        for line in lines:
            if line.enforced_by == "kubernetes" and line.resource in asked:
                unit = context.vendors.by_resource[line.resource].memory.unit if line.is_memory else 1
                yield replace(line, asked=copies * asked[line.resource] * unit)


def _amount(written: Quantity, resource: Resource) -> int:
    return min(math.floor(parse_quantity(written) * (resource.unit or 1)), UNLIMITED)


def _unit_hint(written: Quantity, resource: Resource) -> str:
    value = parse_quantity(written)
    is_bytes = str(written).endswith(("Mi", "Gi")) or value >= _SURELY_BYTES
    if resource.takes_bytes or not (resource.unit and is_bytes):
        return ""
    unit = "MiB" if resource.unit == 1 else f"{resource.unit} MiB"
    return f"limits next to nothing: the unit is {unit}, so for {written} write {-(-value // (MIB * resource.unit))}"


def _no_effect(name: str, vendor: Vendor) -> str:
    if name == vendor.count.name:
        return f"has no effect: write requests.{name}"
    if name == vendor.cores.name:
        return f"has no effect: write limits.{name}"
    return f"has no effect: write limits.{vendor.memory.name}" if vendor.memory.name else "has no effect"
