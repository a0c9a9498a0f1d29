"""The Lease that says which replica leads, and where the others can reach it.

As in client-go, no clocks are compared: a lease has expired when this replica has seen it unchanged for its duration.
"""

import asyncio
import math
import secrets
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.model.objects import Model, Object

LEASE_GROUP = "/apis/coordination.k8s.io/v1"
_ADDRESS = "hami.io/leader-address"
# A leader that stops with no bind in flight leaves here the pod resourceVersion that its successor must have seen.
_DRAINED_AT = "hami.io/drained-at"
# A leader relies on a renewal for this fraction of the duration. The rest allows for clock drift.
_TRUSTED_FRACTION = 0.75
_LONGEST_SILENCE = 4  # No restore of etcd takes fewer seconds.


class _Spec(Model):
    holder_identity: str | None = None
    lease_duration_seconds: int = 0
    lease_transitions: int = 0


class LeaseRecord(Object):
    """The fields of a Lease object that we read."""

    spec: _Spec = msgspec.field(default_factory=_Spec)


class Lease:
    """Acquires, renews and releases the Lease for one replica. Each write is conditional on the version last seen."""

    def __init__(
        self,
        api: Api,
        namespace: str,
        name: str,
        *,
        replica: str,
        address: str,
        duration: float,
        now: Callable[[], float],
    ) -> None:
        self._api, self._namespace, self._name, self._now = api, namespace, name, now
        self._identity = f"{replica}_{secrets.token_hex(4)}"
        self._address, self.duration = address, duration
        self._observed, self._observed_at = LeaseRecord(), -math.inf
        self._held_until = self._blocked_until = -math.inf
        self._answered_at = asyncio.get_running_loop().time()
        # These run when the API server answers after a silence, or shows an older Lease. etcd may have been restored.
        self.on_gap: list[Callable[[], None]] = []
        self.drained_at: int | None = None  # This is what the previous holder left when this replica acquired it.

    @property
    def is_held(self) -> bool:
        return asyncio.get_running_loop().time() < self._held_until

    @property
    def trusted_seconds(self) -> float:
        """How long a leader relies on a renewal."""
        return _TRUSTED_FRACTION * self.duration

    @property
    def is_reachable(self) -> bool:
        """False if the API server has not answered for as long as a renewal is trusted."""
        return asyncio.get_running_loop().time() - self._answered_at < self.trusted_seconds

    @property
    def leader_address(self) -> str:
        """The address of the other replica that holds the Lease, or empty if none does."""
        address = self._observed.metadata.annotations.get(_ADDRESS, "")
        # A killed leader restarts at its old address under a new identity, and must not forward calls to itself.
        if self._is_held_by_another(self._observed) and address != self._address:
            return address
        return ""

    def _is_held_by_another(self, record: LeaseRecord) -> bool:
        return record.spec.holder_identity not in (None, "", self._identity)

    async def acquire(self, *, observe_only: bool = False) -> bool:
        """Takes the Lease if it is free, expired or still in our name, and returns whether it did. Raises ApiError."""
        clock = asyncio.get_running_loop().time
        current = await self._read()
        if clock() - self._answered_at > _LONGEST_SILENCE:
            self._report_gap()
        self._observe(current)
        has_expired = clock() - self._observed_at >= current.spec.lease_duration_seconds
        if observe_only or clock() < self._blocked_until or (self._is_held_by_another(current) and not has_expired):
            return False
        drained = current.metadata.annotations.get(_DRAINED_AT, "")
        self.drained_at = int(drained) if drained.isdecimal() and not current.spec.holder_identity else None
        return await self._hold(acquireTime=self._micro_time(), leaseTransitions=current.spec.lease_transitions + 1)

    async def renew(self) -> bool:
        """Returns False if another replica has taken the Lease, or a restore has put it back. Raises ApiError."""
        if await self._hold():
            return True
        # The conflict may be with a renewal of our own whose answer was lost.
        current = await self._read()
        is_newer = _version_of(current) > _version_of(self._observed)
        self._observe(current)
        if current.spec.holder_identity == self._identity and is_newer:
            return True
        self._held_until = -math.inf
        return False

    async def release(self, drained_at: int | None) -> None:
        self._held_until = -math.inf
        drained = None if drained_at is None else str(drained_at)
        await self._write({"holderIdentity": ""}, {_ADDRESS: None, _DRAINED_AT: drained})

    def _observe(self, current: LeaseRecord) -> None:
        now = self._answered_at = asyncio.get_running_loop().time()
        if _version_of(current) < _version_of(self._observed):
            self._report_gap()
            if self._is_held_by_another(self._observed):  # Its term goes on, whoever the older Lease names.
                self._blocked_until = now + self._observed.spec.lease_duration_seconds
        if _version_of(current) != _version_of(self._observed):
            self._observed, self._observed_at = current, now

    def _report_gap(self) -> None:
        for listener in self.on_gap:
            listener()

    async def _read(self) -> LeaseRecord:
        """Deleting the Lease does not end its holder's term, so a missing Lease keeps its last holder."""
        path = path_of("leases", self._namespace, self._name, group=LEASE_GROUP)
        return await self._api.get(path, LeaseRecord) or LeaseRecord(spec=self._observed.spec)

    async def _hold(self, **spec: object) -> bool:
        began = asyncio.get_running_loop().time()
        spec |= {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": math.ceil(self.duration),
            "renewTime": self._micro_time(),
        }
        if not await self._write(spec, {_ADDRESS: self._address, _DRAINED_AT: None}):
            return False
        self._held_until = began + self.trusted_seconds
        return True

    async def _write(self, spec: dict[str, object], annotations: dict[str, object]) -> bool:
        """Patches the Lease, or creates it if there is none. Returns False if it has changed since it was last seen."""
        version = self._observed.metadata.resource_version
        path = path_of("leases", self._namespace, self._name if version else "", group=LEASE_GROUP)
        if not version:
            annotations = {key: value for key, value in annotations.items() if value is not None}
        metadata = {"name": self._name, "resourceVersion": version, "annotations": annotations}
        try:
            body = await self._api.call("PATCH" if version else "POST", path, {"metadata": metadata, "spec": spec})
        except ApiError as error:
            if error.status == 409 or (error.status == 404 and version):
                return False
            raise
        self._observed = msgspec.json.decode(body, type=LeaseRecord)
        self._answered_at = asyncio.get_running_loop().time()
        return True

    def _micro_time(self) -> str:
        return datetime.fromtimestamp(self._now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _version_of(record: LeaseRecord) -> int:
    return int(record.metadata.resource_version or 0)
