"""Moves one container of a bound pod to other cards of its node, before the container has been given any."""

from typing import NamedTuple

from msgspec.structs import replace

from hami_sdk.engine.fit.allocator import allocate_container, as_later_containers_see_it
from hami_sdk.engine.fit.vendors.table import fit_contexts
from hami_sdk.engine.ledger.charge import DeviceAllocation
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.engine.ledger.transaction import Transaction
from hami_sdk.engine.reasons import Refusal
from hami_sdk.engine.score.table import plain_card_key
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod
from hami_sdk.model.request import Role
from hami_sdk.vendors.nvidia.vendor import Nvidia
from hami_sdk.vendors.pod_request import PodRequest
from hami_sdk.wire.numa import Refit
from hami_sdk.wire.slots import Share, decode_slots, encode_slots


class NewShares(NamedTuple):
    """The container's new allocations, and the pod's grant with them."""

    allocations: list[DeviceAllocation]
    annotations: dict[str, str]


def refit(ledger: Ledger, pod: Pod, pod_request: PodRequest, wanted: Refit) -> NewShares:
    """Fits the container by the pod's own rules, among the wanted cards. It books nothing. Raises HamiError."""
    uid, position = pod.metadata.uid, wanted.position
    requests = [each for each in pod_request.requests if each.position == position and isinstance(each.vendor, Nvidia)]
    if not (requests and uid in ledger.charges and pod.spec.node_name in ledger.nodes):
        raise HamiError("it has no NVIDIA grant on a known node")
    vendor, node = requests[0].vendor, ledger.nodes[pod.spec.node_name]
    written = {
        key: decode_slots(pod.metadata.annotations.get(key, "")) for key in (vendor.allocated_key, vendor.pending_key)
    }
    if any(len(slots) < len(pod.containers) or not slots[position] for slots in written.values()):
        raise HamiError("it has its cards already, or another scheduler granted them")
    cards = node.cards.get(vendor.device_pool, [])
    if any(card.mode == "mig" for card in cards):
        raise HamiError("MIG instances are not moved")

    others = [each for each in ledger.charges[uid].allocations if each.vendor is vendor and each.position != position]
    unwanted = {card.key for card in cards if card.id not in wanted.cards}
    pod_request = replace(pod_request, held_cards=pod_request.held_cards | unwanted)
    with Transaction(ledger) as transaction:
        transaction.release(uid)
        [fit] = fit_contexts(ledger, pod_request, requests)
        beside = [replace(each, role=Role.APP) for each in others if _run_together(each.role, requests[0].role)]
        found = allocate_container(
            fit, as_later_containers_see_it(node, beside), others, plain_card_key(ledger, pod_request)
        )
    if isinstance(found, Refusal):
        raise HamiError(found.text)
    for slots in written.values():
        slots[position] = [Share(each.card_id, vendor.word, each.usage.memory, each.usage.cores) for each in found]
    return NewShares(found, {key: encode_slots(slots) for key, slots in written.items()})


def _run_together(role: Role, other: Role) -> bool:
    return Role.SIDECAR in (role, other) or role is other is Role.APP
