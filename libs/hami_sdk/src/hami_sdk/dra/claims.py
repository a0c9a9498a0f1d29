"""The cluster's claims, and what each holds in the ledger.

An allocated claim is charged once, to one of three owners:

- the reservation of the pod that it is being allocated for, until that pod is bound;
- its only consumer, so that evicting or moving that pod is known to free it. The charge stays with a pod that has
  ended, since Kubernetes frees the claim a little later;
- the claim itself, if several pods share it or none has it. No eviction is planned to free such a claim.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from hami_sdk.dra.devices import DeviceIndex, Selection
from hami_sdk.engine.grants import book_bound_pod, claim_allocations
from hami_sdk.engine.ledger.charge import CLAIM_PREFIX, NO_BOOKING, Booking, Charge
from hami_sdk.engine.ledger.ledger import Ledger
from hami_sdk.model.claims import (
    MAX_CONSUMERS,
    DeviceClass,
    ResourceClaim,
    ResourceClaimTemplate,
    ResourceSlice,
    claim_name,
)
from hami_sdk.model.errors import ErrInvalidDeviceRequest, WireError
from hami_sdk.model.objects import Pod, PodClaim
from hami_sdk.model.pod_group import gang_of
from hami_sdk.vendors.claims import ClaimSource, OwnClaim
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.device_classes import ClaimNotReady, DeviceClasses
from hami_sdk.vendors.pod_request import QuotaScope
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire import keys
from hami_sdk.wire.claims import ClaimGrant, claim_at, read_claim_grant


class Write(NamedTuple):
    """An allocation that we have sent for a pod. It can be stored for as long as the claim has that version."""

    pod_uid: str
    grant: ClaimGrant
    version: int


@dataclass(slots=True, eq=False)
class ClaimState:
    """What is known of one claim."""

    claim: ResourceClaim
    vendor: Vendor | None = None  # It is set once the claim has, or is getting, our cards.
    stored: ClaimGrant | None = None
    unreadable: str = ""  # This says why the cards of its allocation are not known.
    write: Write | None = None  # It is None once the watch shows what became of it.
    reserved: Write | None = None  # The reservation of this write's pod has the claim's shares.
    owner: str = ""  # This is who is charged for it in the ledger.
    is_being_freed: bool = False

    @property
    def grant(self) -> ClaimGrant | None:
        """These are the shares that it has, or may yet get."""
        return self.stored or (self.write.grant if self.write else None)


class Claims(ClaimSource):
    """Follows claims, templates, slices and the pods that name claims, and keeps the ledger in step with them."""

    def __init__(self, ledger: Ledger, vendors: Vendors, *, has_all_classes: bool = True) -> None:
        super().__init__(DeviceClasses(vendors, is_complete=has_all_classes))
        self._ledger, self.vendors = ledger, vendors.with_claims(self)
        self.devices = {vendor: DeviceIndex(vendor) for vendor in self.classes.drivers.values()}
        # The keys of these are `namespace/name`, of a claim or a template.
        self.by_key: dict[str, ClaimState] = {}
        self.templates: dict[str, ResourceClaim] = {}
        self.strays: dict[str, ClaimState] = {}  # These hold cards for pods that are neither bound nor being bound.
        self._users: dict[str, dict[str, Pod]] = {}  # The inner key is the pod's UID.
        self._unreadable: set[ClaimState] = set()
        self.pods: dict[str, Pod] = {}  # These name claims. The key of this and the next two is the pod's UID.
        self._held: dict[str, list[ClaimState]] = {}
        self._reserved_by: dict[str, dict[str, ClaimState]] = {}
        self.on_recharged: list[Callable[[Pod], None]] = []  # These hear of a bound pod whose charge a claim changed.
        self.on_changed: list[Callable[[list[Pod]], None]] = []  # These hear of unbound pods whose request may differ.

    # What a pod's claims ask for

    def find(self, pod: Pod, entry: PodClaim) -> ResourceClaim | None:
        if (name := claim_name(pod, entry)) is None:
            return None
        state = self.by_key.get(f"{pod.metadata.namespace}/{name}")
        if state and (state.stored or entry.inline is None):
            return state.claim
        if entry.inline is not None:
            return super().find(pod, entry)
        if template := self.templates.get(f"{pod.metadata.namespace}/{entry.resource_claim_template_name}"):
            return template
        if name:
            raise ClaimNotReady(f"there is no ResourceClaim {name[:253]} in its namespace")
        raise ClaimNotReady(
            f"there is no ResourceClaimTemplate {entry.resource_claim_template_name[:253]} in its namespace"
        )

    def state_of(self, pod: Pod, entry: PodClaim) -> ClaimState | None:
        return self.by_key.get(f"{pod.metadata.namespace}/{claim_name(pod, entry)}")

    def needs_cards(self, pod: Pod, own: OwnClaim) -> bool:
        uid, state = pod.metadata.uid, self.state_of(pod, own.entry)
        if state is None or pod.spec.node_name or self.strays.get(state.claim.key) is state:
            return True
        if state.reserved:
            return state.reserved.pod_uid == uid
        if state.grant or state.unreadable:
            return False
        users = self._users.get(state.claim.key, {})
        if users.keys() <= {uid} or self._has_reservation_for(pod, state):
            return True
        if any(self._has_reservation_for(other, state) for other in users.values()):
            return False
        # A gang is planned as a whole, so only one of its members may bring the claim.
        gang = gang_of(pod)
        return not gang or not any(other < uid and gang_of(users[other]) == gang for other in users)

    def _has_reservation_for(self, pod: Pod, state: ClaimState) -> bool:
        if pod.spec.node_name or (charge := self._ledger.charges.get(pod.metadata.uid)) is None:
            return False
        names = {claim_at(pod, each.position) for each in charge.allocations}
        return any(each.name in names and self.state_of(pod, each) is state for each in pod.spec.resource_claims)

    def check(self, pod: Pod, own: OwnClaim) -> None:
        state = self.state_of(pod, own.entry)
        if state and state.stored:
            if not self.needs_cards(pod, own) and set(own.requests_by_container(pod).values()) - {*state.stored.groups}:
                raise ErrInvalidDeviceRequest(
                    f"its containers use other parts of claim {own.entry.name!r} than those of the pod that it was "
                    "allocated for, which is not supported"
                )
            return
        was_reviewed = own.entry.inline is not None or keys.CLAIM_CAPACITY in own.claim.metadata.annotations
        if self.devices[own.parsed.vendor].drops_capacity and not was_reviewed:
            for alternatives in own.parsed.requests.values():
                if unsized := next((each.name for each in alternatives if not each.is_sized), None):
                    raise ErrInvalidDeviceRequest(
                        f"claim {own.entry.name!r} has no size in request {unsized!r}. This cluster drops `capacity` "
                        "(DRAConsumableCapacity is off), and the claim or its template missed HAMi's webhook, which "
                        "keeps it. Create it again, or put memory and cores in its opaque config"
                    )

    def select(self, vendor: Vendor, expressions: tuple[str, ...]) -> Selection:
        return self.devices[vendor].select(expressions)

    def nodes_of(self, pod: Pod) -> set[str]:
        states = filter(None, (self.state_of(pod, entry) for entry in pod.spec.resource_claims))
        return {
            state.stored.node
            for state in states
            if state.stored and state.claim.key not in self.strays
            if not (state.reserved and state.reserved.pod_uid == pod.metadata.uid)
        }

    def are_made_anew(self, pod: Pod) -> bool:
        entries, namespace = pod.spec.resource_claims, pod.metadata.namespace
        has_templates = all(f"{namespace}/{each.resource_claim_template_name}" in self.templates for each in entries)
        return has_templates and len(self._held.get(pod.metadata.uid, ())) == len(entries)

    def why_waiting(self, pod: Pod) -> str | None:
        for own in self.own_claims(pod):
            if (state := self.state_of(pod, own.entry)) is None:
                return f"Kubernetes has not yet made claim {own.entry.name!r} from its template"
            if why := self._why_unavailable(pod, own, state):
                return f"ResourceClaim {state.claim.metadata.name} {why}"
        return None

    def _why_unavailable(self, pod: Pod, own: OwnClaim, state: ClaimState) -> str | None:
        claim = state.claim
        if claim.metadata.deletion_timestamp:
            return "is being deleted"
        if state.is_being_freed or claim.key in self.strays:
            return "is being freed after a bind that failed"
        if state.unreadable:
            return f"has an allocation that cannot be used: {state.unreadable}"
        if claim.status.allocation and not state.stored:
            return "is allocated by another driver"
        if len(claim.status.reserved_for) >= MAX_CONSUMERS and not claim.is_reserved_for(pod.metadata.uid):
            return f"has Kubernetes' limit of {MAX_CONSUMERS} pods"
        if not state.stored and not self.needs_cards(pod, own):
            return "is getting its cards through another pod"
        return None

    def grants_held_by(self, pod_uid: str) -> Iterator[tuple[Vendor, ClaimGrant]]:
        for state in self._held.get(pod_uid, ()):
            if state.vendor and state.grant:
                yield state.vendor, state.grant

    def grants_shared_by(self, pod: Pod) -> Iterator[tuple[Vendor, ClaimGrant]]:
        for state in filter(None, (self.state_of(pod, entry) for entry in pod.spec.resource_claims)):
            if state.vendor and state.stored and state.owner != pod.metadata.uid:
                yield state.vendor, state.stored

    def nodes_with_claims(self) -> set[str]:
        return {state.stored.node for state in self.by_key.values() if state.stored}

    def users_of(self, state: ClaimState) -> list[Pod]:
        return list(self._users.get(state.claim.key, {}).values())

    # Changes in the cluster

    def put_class(self, device_class: DeviceClass) -> None:
        self.classes.put(device_class)
        self._tell_all_users()

    def drop_class(self, name: str) -> None:
        self.classes.drop(name)
        self._tell_all_users()

    def _tell_all_users(self) -> None:
        for key in self._users:
            self._tell_users(key)

    def put_template(self, template: ResourceClaimTemplate) -> None:
        self.templates[template.key] = template.spec

    def put_slice(self, resource_slice: ResourceSlice) -> None:
        if vendor := self.classes.drivers.get(resource_slice.spec.driver):
            self._note_devices(self.devices[vendor].put(resource_slice))

    def drop_slice(self, name: str) -> None:
        for index in self.devices.values():
            self._note_devices(index.drop(name))

    def _note_devices(self, nodes: set[str]) -> None:
        for node in nodes:
            self._ledger.note_change_of_devices(node)
        for state in list(self._unreadable) if nodes else ():
            self.put_claim(state.claim)

    def put_claim(self, claim: ResourceClaim) -> None:
        is_new = claim.key not in self.by_key
        state = self.by_key.setdefault(claim.key, ClaimState(claim))
        before = state.stored, state.claim.metadata.annotations.get(keys.CLAIM_CAPACITY)
        if claim.status.allocation != state.claim.status.allocation or not state.stored:
            self._read_allocation(state, claim)
        state.claim = claim
        # After a restore, an allocation may come with a lower version.
        if state.write and (int(claim.metadata.resource_version) > state.write.version or claim.status.allocation):
            state.write = None
        if state.reserved and claim.status.allocation and state.stored != state.reserved.grant:
            state.reserved = None
        self._settle(state)
        if is_new or before != (state.stored, claim.metadata.annotations.get(keys.CLAIM_CAPACITY)):
            self._tell_users(claim.key)

    def _read_allocation(self, state: ClaimState, claim: ResourceClaim) -> None:
        state.stored, state.unreadable = None, ""
        self._unreadable.discard(state)
        for vendor, index in self.devices.items():
            try:
                if grant := read_claim_grant(claim, vendor.dra_driver, index.named):
                    state.vendor, state.stored = vendor, grant
            except WireError as error:
                state.vendor, state.unreadable = vendor, str(error)
                self._unreadable.add(state)

    def drop_claim(self, key: str) -> None:
        if state := self.by_key.pop(key, None):
            state.stored, state.unreadable, state.write, state.reserved = None, "", None, None
            self._unreadable.discard(state)
            self._settle(state)
            self._tell_users(key)

    def put_pod(self, pod: Pod) -> None:
        """Takes a pod that names claims. If it is bound, the caller books it next."""
        uid = pod.metadata.uid
        before = self._forget_user(uid)
        self.pods[uid] = pod
        for key in (named := _claim_keys(pod)):
            self._users.setdefault(key, {})[uid] = pod
        for state in filter(None, map(self.by_key.get, named)):
            if pod.spec.node_name and state.reserved and state.reserved.pod_uid == uid:
                state.reserved = None
            self._settle(state, being_booked=uid if pod.spec.node_name else "")
        for key in named if before is None and gang_of(pod) else ():
            self._tell_users(key, but=uid)

    def drop_pod(self, uid: str) -> None:
        """The caller has released what the pod held. Its claims are booked again, until Kubernetes frees them."""
        if (pod := self._forget_user(uid)) is None:
            return
        for key in _claim_keys(pod):
            if state := self.by_key.get(key):
                self._settle(state)
                if not state.stored:
                    self._tell_users(key)
        if uid in self._held:
            self._book_pod(uid)

    def _forget_user(self, uid: str) -> Pod | None:
        pod = self.pods.pop(uid, None)
        for key in _claim_keys(pod) if pod else ():
            del self._users[key][uid]
            if not self._users[key]:
                del self._users[key]
        return pod

    def _tell_users(self, key: str, but: str = "") -> None:
        unbound = [pod for uid, pod in self._users.get(key, {}).items() if not pod.spec.node_name and uid != but]
        for listener in self.on_changed if unbound else ():
            listener(unbound)

    # Our own writes

    def assume(self, state: ClaimState, vendor: Vendor, write: Write) -> None:
        """Call this before an allocation is sent. The pod's reservation must have its shares, and be unable to move."""
        state.vendor, state.reserved = vendor, write
        if write.version >= max(int(state.claim.metadata.resource_version), state.write.version if state.write else 0):
            state.write = write
        self._reserved_by.setdefault(write.pod_uid, {})[state.claim.key] = state
        self._ledger.on_next_booking[write.pod_uid] = partial(self._end_reservation, write.pod_uid)
        self._settle(state)
        if len(self._users.get(state.claim.key, ())) > 1:
            self._tell_users(state.claim.key, but=write.pod_uid)

    def forget_write(self, state: ClaimState, write: Write) -> None:
        """Call this once a fence has shown that the write was not stored, and never will be."""
        if state.write is write:
            state.write = None
            self._settle(state)

    def _end_reservation(self, uid: str) -> None:
        """The pod's booking has been replaced, so its claims need another owner in the same step."""
        for state in self._reserved_by.pop(uid).values():
            if state.reserved and state.reserved.pod_uid == uid:
                state.reserved = None
                self._settle(state)

    # The ledger

    def _settle(self, state: ClaimState, being_booked: str = "") -> None:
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
            self._held[before].remove(state)
            if not self._held[before]:
                del self._held[before]
        if state.owner not in ("", uid):
            self._held.setdefault(state.owner, []).append(state)
            self._held[state.owner].sort(key=lambda each: each.claim.key)
        for pod_uid in sorted({before, state.owner} - {"", uid, being_booked}):
            self._book_pod(pod_uid)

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
        pod = self.pods.get(consumers[0])
        has_ended = pod is None and state.owner == consumers[0]
        return consumers[0] if has_ended or (pod and pod.spec.node_name == grant.node) else uid

    def _is_stray(self, state: ClaimState) -> bool:
        if state.reserved or state.grant is None:
            return False
        users = self._users.get(state.claim.key, {})
        if any(pod.spec.node_name for pod in users.values()):
            return False
        # Kubernetes frees a claim whose consumers are gone.
        return not state.stored or all(consumer.uid in users for consumer in state.claim.status.reserved_for)

    def _book_pod(self, uid: str) -> None:
        pod, before = self.pods.get(uid), self._ledger.charges.get(uid)
        if pod and pod.spec.node_name:
            book_bound_pod(self._ledger, pod, self.vendors)
            for listener in self.on_recharged if self._ledger.charges.get(uid) != before else ():
                listener(pod)
        elif held := self._held.get(uid):
            allocations = tuple(each for pair in self.grants_held_by(uid) for each in claim_allocations(*pair))
            name = next((each.name for each in held[0].claim.status.reserved_for), held[0].claim.metadata.name)
            node = allocations[0].node
            self._ledger.book(uid, Booking(node, charge=Charge(name, _scope(held[0]), node, allocations)))
        else:
            self._ledger.release(uid)


def _claim_keys(pod: Pod) -> list[str]:
    names = (claim_name(pod, entry) for entry in pod.spec.resource_claims)
    return list(dict.fromkeys(f"{pod.metadata.namespace}/{name}" for name in names if name))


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
