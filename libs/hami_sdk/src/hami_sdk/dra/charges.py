"""What each claim holds in the ledger.

An allocated claim is charged once, to one of three owners:

- the reservation of the pod that it is being allocated for, until that pod is bound;
- its only consumer, so that evicting or moving that pod is known to free it. The charge stays with a pod that has
  ended, since Kubernetes frees the claim a little later;
- the claim itself, if several pods share it or none has it. No eviction is planned to free such a claim.
"""

from collections.abc import Callable, Iterator

from hami_sdk.dra.state import ClaimState
from hami_sdk.dra.users import ClaimUsers
from hami_sdk.engine.grants import book_bound_pod, claim_allocations
from hami_sdk.engine.ledger.charge import CLAIM_PREFIX, NO_BOOKING, Booking, Charge
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.objects import Pod
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.pod_request import QuotaScope
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.claims import ClaimGrant


class ClaimCharges:
    """`settle` must be called after each change to a claim or to one of its users."""

    def __init__(self, ledger: Ledger, vendors: Vendors, users: ClaimUsers) -> None:
        self._ledger, self._vendors, self._users = ledger, vendors, users
        self.held: dict[str, list[ClaimState]] = {}  # These are charged to a pod, whose UID is the key.
        self.strays: dict[str, ClaimState] = {}  # These hold cards for pods that are neither bound nor being bound.
        self.on_recharged: list[Callable[[Pod], None]] = []  # These hear of a bound pod whose charge a claim changed.

    def grants_held_by(self, pod_uid: str) -> Iterator[tuple[Vendor, ClaimGrant]]:
        for state in self.held.get(pod_uid, ()):
            if state.vendor and state.grant:
                yield state.vendor, state.grant

    def settle(self, state: ClaimState, being_booked: str = "") -> None:
        """Charges the claim to its owner of now. `being_booked` is a pod whose booking is left to the caller."""
        key, uid = state.claim.key, state.claim.metadata.uid
        before, state.owner = state.owner, self._owner(state)
        if self._is_stray(state):
            self.strays[key] = state
        elif self.strays.get(key) is state:
            del self.strays[key]
        if uid in (before, state.owner):
            self._ledger.book(uid, _booking(state) if state.owner == uid else NO_BOOKING)
        if before not in ("", uid):
            self.held[before].remove(state)
            if not self.held[before]:
                del self.held[before]
        if state.owner not in ("", uid):
            self.held.setdefault(state.owner, []).append(state)
            self.held[state.owner].sort(key=lambda each: each.claim.key)
        for pod_uid in sorted({before, state.owner} - {"", uid, being_booked}):
            self.book_pod(pod_uid)

    def _owner(self, state: ClaimState) -> str:
        """Returns "" if the claim holds nothing, or if a reservation has its shares."""
        uid, grant = state.claim.metadata.uid, state.grant
        if state.unreadable:
            return uid
        if grant is None or state.reserved:
            return ""
        if state.stored or state.write is None:
            consumers = [consumer.uid for consumer in state.claim.status.reserved_for]
        else:
            consumers = [state.write.pod_uid]
        if len(consumers) != 1:
            return uid
        pod = self._users.pods.get(consumers[0])
        has_ended = pod is None and state.owner == consumers[0]
        return consumers[0] if has_ended or (pod and pod.spec.node_name == grant.node) else uid

    def _is_stray(self, state: ClaimState) -> bool:
        if state.reserved or state.grant is None:
            return False
        users = self._users.of(state.claim.key)
        if any(pod.spec.node_name for pod in users.values()):
            return False
        # Kubernetes frees a claim whose consumers are gone.
        return not state.stored or all(consumer.uid in users for consumer in state.claim.status.reserved_for)

    def book_pod(self, uid: str) -> None:
        pod, before = self._users.pods.get(uid), self._ledger.charges.get(uid)
        if pod and pod.spec.node_name:
            book_bound_pod(self._ledger, pod, self._vendors)
            for listener in self.on_recharged if self._ledger.charges.get(uid) != before else ():
                listener(pod)
        elif held := self.held.get(uid):
            allocations = tuple(each for pair in self.grants_held_by(uid) for each in claim_allocations(*pair))
            name = next((each.name for each in held[0].claim.status.reserved_for), held[0].claim.metadata.name)
            node = allocations[0].node
            self._ledger.book(uid, Booking(node, charge=Charge(name, _scope(held[0]), node, allocations)))
        else:
            self._ledger.release(uid)


def _scope(state: ClaimState) -> QuotaScope:
    namespace = state.claim.metadata.namespace
    return QuotaScope(namespace, *state.grant.quota_scope) if state.grant else QuotaScope(namespace)


def _booking(state: ClaimState) -> Booking:
    """An allocation whose cards are not known closes its node, like a pod's grant that cannot be read."""
    name, vendor, allocation = CLAIM_PREFIX + state.claim.metadata.name, state.vendor, state.claim.status.allocation
    assert vendor is not None
    if state.grant and not state.unreadable:
        node = state.grant.node
        return Booking(node, charge=Charge(name, _scope(state), node, tuple(claim_allocations(vendor, state.grant))))
    assert allocation is not None
    node = next(each.pool for each in allocation.devices.results if each.driver == vendor.dra_driver)
    return Booking(node, charge=Charge(name, _scope(state), node, (), ((vendor, state.unreadable),)))
