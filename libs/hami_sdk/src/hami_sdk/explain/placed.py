"""What a placed pod has, and whether its cards are still there."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from hami_sdk.engine.grants import charge_of, claim_allocations
from hami_sdk.engine.ledger.charge import Charge, DeviceAllocation
from hami_sdk.engine.ledger.ledger import NOT_READY, Ledger
from hami_sdk.explain.findings import Explanation, Granted, State
from hami_sdk.explain.what_if import ExplainContext
from hami_sdk.explain.words import missed_webhook
from hami_sdk.model.objects import Pod
from hami_sdk.vendors.pod_request import QuotaScope
from hami_sdk.wire.claims import claim_at

_NO_OTHER_CARD = "A pod never gets another card or node. If this does not pass, delete it and create it again."


def describe_placed(found: Explanation, pod: Pod, context: ExplainContext) -> Explanation:
    node, charge = pod.spec.node_name, _with_shared_claims(pod, context)
    found.state, found.node, found.summary = State.PLACED, node, f"It is placed on {node}."
    if pod.finished:
        found.summary = f"It has ended on {node}, and holds no cards."
    elif charge is None:
        found.summary = f"It is bound to {node} with no grant, so HAMi gives it no card."
        if context.rules.is_ours(pod):
            found.notes.append(missed_webhook("sends device pods through HAMi's scheduler"))
    else:
        found.granted = list(granted(pod, charge.allocations, context.ledger))
        found.notes += (f"Its grant is unreadable: {cause}" for _, cause in charge.unreadable)
        if trouble := trouble_of(pod, context):
            found.summary = f"It is placed on {node}, but {trouble}."
            found.notes.append(_NO_OTHER_CARD)
    return found


def _with_shared_claims(pod: Pod, context: ExplainContext) -> Charge | None:
    """A claim that several pods share is charged to none of them, but each has its cards."""
    charge, claims = charge_of(pod, context.vendors), context.vendors.claims
    grants = claims.grants_shared_by(pod) if claims and pod.spec.resource_claims else ()
    if not (shared := [each for vendor, grant in grants for each in claim_allocations(vendor, grant)]):
        return charge
    charge = charge or Charge(pod.metadata.name, QuotaScope.of(pod), pod.spec.node_name, ())
    return replace(charge, allocations=(*charge.allocations, *shared))


def granted(pod: Pod, allocations: Iterable[DeviceAllocation], ledger: Ledger) -> Iterator[Granted]:
    names = dict(enumerate(container.name for container in pod.containers))
    for allocation in allocations:
        node, usage = ledger.nodes.get(allocation.node), allocation.usage
        cards = node.cards.get(allocation.vendor.device_pool, []) if node else []
        index, model = next(((card.index, card.model) for card in cards if card.id == allocation.card_id), (-1, ""))
        where = (allocation.vendor.word, allocation.node, allocation.card_id, index, model)
        if allocation.is_of_claim:
            names[allocation.position] = f"claim {claim_at(pod, allocation.position)}".rstrip()
        yield Granted(
            names.get(allocation.position, ""), *where, usage.memory, usage.cores, _trouble(allocation, ledger)
        )


def trouble_of(pod: Pod, context: ExplainContext) -> str:
    """Says what is wrong with the first of a running pod's cards that is lost to it, if any is."""
    charge = _with_shared_claims(pod, context) if pod.spec.node_name and not pod.finished else None
    troubles = (_trouble(allocation, context.ledger) for allocation in (charge.allocations if charge else ()))
    return next(filter(None, troubles), "")


def _trouble(allocation: DeviceAllocation, ledger: Ledger) -> str:
    node, device_pool = ledger.nodes.get(allocation.node), allocation.vendor.device_pool
    if node is None:
        return f"node {allocation.node} is gone, or is no longer HAMi's"
    if node.out_of_service == NOT_READY:
        return f"node {node.name} is not ready"
    if fault := node.faults.get(device_pool):
        return f"node {node.name} is out of service, as {fault}"
    card = next((card for card in node.cards.get(device_pool, ()) if card.id == allocation.card_id), None)
    if card is None:
        return f"its card {allocation.card_id} is lost: the node no longer lists it"
    return "" if card.healthy else f"its card {card.id} is unhealthy"
