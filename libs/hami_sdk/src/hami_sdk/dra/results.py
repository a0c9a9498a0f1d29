"""What a placement comes to for a claim: its grant, its allocation, and the note on its pod."""

import uuid
from collections.abc import Iterable

from hami_sdk.dra.devices import DeviceIndex
from hami_sdk.engine.placement import Placement
from hami_sdk.model.claims import AllocatedDevices, AllocationResult, ClaimAllocation
from hami_sdk.model.objects import Pod
from hami_sdk.vendors.cards import card_key
from hami_sdk.vendors.claims import OwnClaim
from hami_sdk.wire.claims import CORES, MEMORY, ClaimGrant, ClaimShare, ClaimUse


def grant_of(placement: Placement, pod: Pod, own: OwnClaim) -> ClaimGrant | None:
    """Returns None if the placement has no shares for that claim."""
    names = {position: name for name, position in own.position_of_alternatives().items()}
    shares = tuple(
        ClaimShare(names[each.position], each.position, each.card_id, each.usage.memory, each.usage.cores)
        for each in placement.allocations
        if each.position in names
    )
    if not shares:
        return None
    scope = placement.pod_request.scope
    quota_scope = scope.priority_class, scope.terminating, scope.best_effort, scope.cross_namespace_affinity
    return ClaimGrant(placement.node, shares, own.groups(pod), quota_scope)


def allocation_of(grant: ClaimGrant, index: DeviceIndex, claim_uid: str) -> ClaimAllocation | None:
    """Returns None if the node's slice no longer lists one of the cards."""
    driver, results = index.vendor.dra_driver, []
    for share in grant.shares:
        if (device := index.of_card(card_key(grant.node, index.vendor.word, share.card))) is None:
            return None
        share_id = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{claim_uid}/{share.request}/{share.card}"))
        consumed = {MEMORY: f"{share.memory}Mi", CORES: str(share.cores)}
        results.append(AllocationResult(share.request, driver, device.pool, device.name, share_id, dict(consumed)))
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [grant.node]}]}
    return ClaimAllocation(AllocatedDevices(tuple(results), (grant.as_config(driver),)), {"nodeSelectorTerms": [term]})


def uses_of(pod: Pod, own: OwnClaim, grant: ClaimGrant) -> Iterable[ClaimUse]:
    by_container, word = own.requests_by_container(pod), own.parsed.vendor.word
    for number, group in enumerate(grant.groups):
        containers = tuple(position for position, names in by_container.items() if names == group)
        yield ClaimUse(own.claim.metadata.uid, word, number, containers, tuple(grant.shares_of(group, word)))
