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
_DRAINED_AT = "hami.io/drained-at"  # left by a leader that stopped with no bind in flight
_TRUSTED_PART = 0.75  # of the duration, for which a leader acts on a renewal; the rest allows for clock drift


class _Spec(Model):
    holder_identity: str | None = None
    lease_duration_seconds: int = 0
    lease_transitions: int = 0


class LeaseRecord(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)


class Lease:
    def __init__(
        self,
        api: Api,
        namespace: str,
        name: str,
        *,
        replica: str,
        address: str,
        seconds: float,
        now: Callable[[], float],
    ) -> None:
        self._api, self._namespace, self._name, self._now = api, namespace, name, now
        self._identity, self._address, self.seconds = f"{replica}_{secrets.token_hex(4)}", address, seconds
        self._seen, self._seen_at = LeaseRecord(), -math.inf
        self._held_until = -math.inf
        self.drained_at: int | None = None  # as the last holder left it, when this replica acquired the lease

    @property
    def is_held(self) -> bool:
        return asyncio.get_running_loop().time() < self._held_until

    @property
    def leader_address(self) -> str:
        """Of another replica that holds it; empty if none does."""
        other = self._seen.spec.holder_identity not in (None, "", self._identity)
        address = self._seen.metadata.annotations.get(_ADDRESS, "")
        return address if other and address != self._address else ""  # a killed leader restarts at its old address

    async def acquire(self, *, only_look: bool = False) -> bool:
        """Takes it if it is free, expired, or ours from a lapsed term. Raises ApiError."""
        clock = asyncio.get_running_loop().time
        current = await self._read()
        if current.metadata.resource_version != self._seen.metadata.resource_version:
            self._seen, self._seen_at = current, clock()
        taken = current.spec.holder_identity not in (None, "", self._identity)
        if only_look or (taken and clock() - self._seen_at < current.spec.lease_duration_seconds):
            return False
        drained = current.metadata.annotations.get(_DRAINED_AT, "")
        self.drained_at = int(drained) if drained.isdecimal() and not current.spec.holder_identity else None
        return await self._hold(acquireTime=self._micro_time(), leaseTransitions=current.spec.lease_transitions + 1)

    async def renew(self) -> bool:
        """False if another replica has it. Raises ApiError."""
        if await self._hold():
            return True
        # The conflict may be with a renewal of our own whose answer was lost.
        current = await self._read()
        self._seen, self._seen_at = current, asyncio.get_running_loop().time()
        if current.spec.holder_identity == self._identity and current.metadata.resource_version:
            return True
        self._held_until = -math.inf
        return False

    async def release(self, drained_at: int | None) -> None:
        self._held_until = -math.inf
        await self._write(
            {"holderIdentity": ""}, {_ADDRESS: None, _DRAINED_AT: None if drained_at is None else str(drained_at)}
        )

    async def _read(self) -> LeaseRecord:
        """Deleting the Lease does not end its holder's term, so it then still counts as held."""
        path = path_of("leases", self._namespace, self._name, group=LEASE_GROUP)
        return await self._api.get(path, LeaseRecord) or LeaseRecord(spec=self._seen.spec)

    async def _hold(self, **spec: object) -> bool:
        began = asyncio.get_running_loop().time()
        spec |= {"holderIdentity": self._identity, "leaseDurationSeconds": math.ceil(self.seconds)}
        if not await self._write(
            spec | {"renewTime": self._micro_time()}, {_ADDRESS: self._address, _DRAINED_AT: None}
        ):
            return False
        self._held_until = began + _TRUSTED_PART * self.seconds
        return True

    async def _write(self, spec: dict[str, object], annotations: dict[str, object]) -> bool:
        """False if the lease has changed since it was last seen."""
        version = self._seen.metadata.resource_version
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
        self._seen = msgspec.json.decode(body, type=LeaseRecord)
        return True

    def _micro_time(self) -> str:
        return datetime.fromtimestamp(self._now(), UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
