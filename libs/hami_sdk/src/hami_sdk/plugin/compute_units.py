"""How a pod's containers divide its compute units of one card.

A pod is charged for its peak, not its sum, so an init container's units are used again by the containers after it.
"""

from collections.abc import Callable, Iterable

from hami_sdk.model.request import Role
from hami_sdk.plugin.driver import Tenant
from hami_sdk.wire.slots import Share


def unit_ranges(tenants: Iterable[Tenant], card: str, size: Callable[[Share], int]) -> dict[int, slice]:
    """Takes one pod's containers on the card. Returns, by position, each one's range in the list of the pod's units."""
    parts, start = {}, 0
    for tenant in sorted(tenants, key=lambda tenant: tenant.position):
        stop = start + sum(size(share) for share in tenant.shares if share.card == card)
        parts[tenant.position] = slice(start, stop)
        if Role.at(tenant.pod, tenant.position) is not Role.INIT:
            start = stop
    return parts


def has_ended(tenant: Tenant) -> bool:
    """True if the container will never run again, so the scheduler may have given its share to others."""
    return Role.at(tenant.pod, tenant.position) is Role.INIT and tenant.pod.inits_are_over
