"""The cluster's claims, templates and slices, and what they mean for the pods that name them."""

from collections.abc import Callable, Iterator
from functools import partial

from hami_sdk.dra.charges import ClaimCharges
from hami_sdk.dra.devices import DeviceIndex, Selection
from hami_sdk.dra.state import ClaimState, Write
from hami_sdk.dra.users import ClaimUsers, claim_keys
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
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire import keys
from hami_sdk.wire.claims import ClaimGrant, claim_at, read_claim_grant


class Claims(ClaimSource):
    """Follows claims, templates, slices and the pods that name claims, and keeps the ledger in step with them."""

    def __init__(self, ledger: Ledger, vendors: Vendors, *, has_all_classes: bool = True) -> None:
        super().__init__(DeviceClasses(vendors, is_complete=has_all_classes))
        self._ledger, self.vendors = ledger, vendors.with_claims(self)
        self.devices = {vendor: DeviceIndex(vendor) for vendor in self.classes.drivers.values()}
        # The keys of these are `namespace/name`, of a claim or a template.
        self.by_key: dict[str, ClaimState] = {}
        self.templates: dict[str, ResourceClaim] = {}
        self._users = ClaimUsers()
        self._charges = ClaimCharges(ledger, self.vendors, self._users)
        self.pods, self.strays, self.on_recharged = self._users.pods, self._charges.strays, self._charges.on_recharged
        self._unreadable: set[ClaimState] = set()
        self._reserved_by: dict[str, dict[str, ClaimState]] = {}  # The keys are a pod's UID and a claim's key.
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
        users = self._users.of(state.claim.key)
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
        return has_templates and len(self._charges.held.get(pod.metadata.uid, ())) == len(entries)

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
        return self._charges.grants_held_by(pod_uid)

    def grants_shared_by(self, pod: Pod) -> Iterator[tuple[Vendor, ClaimGrant]]:
        for state in filter(None, (self.state_of(pod, entry) for entry in pod.spec.resource_claims)):
            if state.vendor and state.stored and state.owner != pod.metadata.uid:
                yield state.vendor, state.stored

    def nodes_with_claims(self) -> set[str]:
        return {state.stored.node for state in self.by_key.values() if state.stored}

    def users_of(self, state: ClaimState) -> list[Pod]:
        return list(self._users.of(state.claim.key).values())

    # Changes in the cluster

    def put_class(self, device_class: DeviceClass) -> None:
        self.classes.put(device_class)
        self._tell_all_users()

    def drop_class(self, name: str) -> None:
        self.classes.drop(name)
        self._tell_all_users()

    def _tell_all_users(self) -> None:
        self._tell(list(self._users.unbound.values()))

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
        self._charges.settle(state)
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
            self._charges.settle(state)
            self._tell_users(key)

    def put_pod(self, pod: Pod) -> None:
        """Takes a pod that names claims. If it is bound, the caller books it next."""
        uid = pod.metadata.uid
        is_new, named = uid not in self.pods, claim_keys(pod)
        self._users.put(pod)
        for state in filter(None, map(self.by_key.get, named)):
            if pod.spec.node_name and state.reserved and state.reserved.pod_uid == uid:
                state.reserved = None
            self._charges.settle(state, being_booked=uid if pod.spec.node_name else "")
        for key in named if is_new and gang_of(pod) else ():
            self._tell_users(key, but=uid)

    def drop_pod(self, uid: str) -> None:
        """The caller has released what the pod held. Its claims are booked again, until Kubernetes frees them."""
        if (pod := self._users.drop(uid)) is None:
            return
        for key in claim_keys(pod):
            if state := self.by_key.get(key):
                self._charges.settle(state)
                if not state.stored:
                    self._tell_users(key)
        if uid in self._charges.held:
            self._charges.book_pod(uid)

    def _tell_users(self, key: str, but: str = "") -> None:
        self._tell([pod for uid, pod in self._users.of(key).items() if not pod.spec.node_name and uid != but])

    def _tell(self, unbound: list[Pod]) -> None:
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
        self._charges.settle(state)
        if len(self._users.of(state.claim.key)) > 1:
            self._tell_users(state.claim.key, but=write.pod_uid)

    def forget_write(self, state: ClaimState, write: Write) -> None:
        """Call this once a fence has shown that the write was not stored, and never will be."""
        if state.write is write:
            state.write = None
            self._charges.settle(state)

    def _end_reservation(self, uid: str) -> None:
        """The pod's booking has been replaced, so its claims need another owner in the same step."""
        for state in self._reserved_by.pop(uid).values():
            if state.reserved and state.reserved.pod_uid == uid:
                state.reserved = None
                self._charges.settle(state)
