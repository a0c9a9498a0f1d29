"""One bind: claim the reservation, then send a Binding that carries the grant.

A Binding can land long after we gave up on it. So it names the pod's version, and a claim is only ever given up through
the filter, which first changes that version.
"""

import logging
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial

from hami_binder.locks import NodeLocks
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.events import Events
from hami_sdk.kube.outbox import Lane, Outbox
from hami_sdk.kube.watch import Ref
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Object
from hami_sdk.proto.scheduler_pb2 import AbandonRequest, ClaimReply, ClaimRequest, PodRef
from hami_sdk.service import tracing
from hami_sdk.service.scheduler_client import Claims, Refused
from hami_sdk.wire import keys

log = logging.getLogger(__name__)

_MOST_CLAIMS = 8  # each change to the pod between a claim and its Binding costs one
_MOST_WAITS_FOR_A_GANG = 12  # the filter holds each call for 2 s
_LONGEST_LABEL = 63


@dataclass
class _Bind:
    pod: Ref
    node: str
    began_ns: int = field(default_factory=time.time_ns)
    locks: dict[str, str] = field(default_factory=dict)  # that are or may be ours, with their values
    reserved: bool = False  # the filter holds something for it


class Binder:
    def __init__(self, api: Api, claims: Claims, locks: NodeLocks, outbox: Outbox, events: Events) -> None:
        self._api, self._claims, self._locks, self._outbox, self._events = api, claims, locks, outbox, events

    async def bind(self, pod: Ref, node: str) -> None:
        """Safe to repeat, also while an earlier call still runs. Raises HamiError."""
        bind = _Bind(pod, node)
        async with AsyncExitStack() as until_done:
            try:
                await self._claim_and_bind(bind, until_done)
            except HamiError as error:
                if not await self._landed_after_all(bind):
                    log.info("could not bind %s/%s to %s: %s", pod.namespace, pod.name, node, error)
                    self._events.warning(pod, "BindingFailed", str(error))
                    raise
        if bind.reserved:
            self._announce(pod, node)

    async def _claim_and_bind(self, bind: _Bind, until_done: AsyncExitStack) -> None:
        request = ClaimRequest(pod=PodRef(**bind.pod._asdict()), node=bind.node)
        deadline: float | None = None
        for number in range(_MOST_CLAIMS):
            claim = await self._claim(bind, request)
            if claim.already_bound:
                return  # if its plugin is done, the next bind takes over any lock that this call took
            if number == 0:
                span = tracing.span("bind", claim.traceparent, began_ns=bind.began_ns, node=bind.node)
                until_done.enter_context(span)
            # Checked after the claim: another call for this pod releases a lock only after fencing such a claim.
            ready = not claim.locks_needed and await self._locks.are_held(bind.node, bind.locks)
            if ready and await self._send_binding(bind, claim):
                return
            request.reread = not claim.locks_needed
            if wanted := [*claim.locks_needed, *bind.locks]:
                deadline = deadline or await until_done.enter_async_context(self._locks.turn(bind.node, bind.pod))
                await self._locks.take(bind.node, bind.pod, wanted, bind.locks, deadline)
                request.locks_held[:] = bind.locks
        raise HamiError(f"the pod changed {_MOST_CLAIMS} times while it was being bound")

    async def _claim(self, bind: _Bind, request: ClaimRequest) -> ClaimReply:
        reserved_before, bind.reserved = bind.reserved, True  # an unanswered claim may have been made
        try:
            for _ in range(_MOST_WAITS_FOR_A_GANG):
                if not (claim := await self._claims.claim(request)).assembling:
                    break
                reserved_before = True
            else:
                raise Refused("the rest of the pod's gang did not come in time")
        except Refused:
            bind.reserved = reserved_before
            raise
        bind.reserved = reserved_before or bool(claim.resource_version or claim.locks_needed)
        return claim

    async def _send_binding(self, bind: _Bind, claim: ClaimReply) -> bool:
        """False if the pod has changed since the claim."""
        pod = bind.pod
        metadata = {"name": pod.name, "uid": pod.uid, "resourceVersion": claim.resource_version}
        binding = {"metadata": {**metadata, "annotations": dict(claim.annotations)}, "target": {"name": bind.node}}
        try:
            await self._api.call("POST", f"{path_of('pods', pod.namespace, pod.name)}/binding", binding)
        except ApiError as error:
            if error.status == 409:
                return False
            raise
        return True

    async def _landed_after_all(self, bind: _Bind) -> bool:
        if not bind.reserved:
            return False
        try:
            if await self._abandon(bind.pod) == bind.node:
                return True
            # A lock names a pod by name alone, so a successor of that name may be relying on it.
            successor = await self._successor(bind.pod) if bind.locks else None
            if successor and await self._abandon(successor) == bind.node:
                return False
        except HamiError as error:
            log.warning("the claim of %s/%s stands until the filter sweeps it: %s", *bind.pod[:2], error)
            return False  # and the locks stay: a Binding may yet land, and the plugin would need them
        await self._locks.release(bind.node, bind.locks)
        return False

    async def _abandon(self, pod: Ref) -> str:
        """Its node, if it is bound. Otherwise no Binding from an earlier claim can land."""
        return (await self._claims.abandon(AbandonRequest(pod=PodRef(**pod._asdict())))).bound_to

    async def _successor(self, pod: Ref) -> Ref | None:
        current = await self._api.get(path_of("pods", pod.namespace, pod.name), Object)
        return Ref.of(current) if current and current.metadata.uid != pod.uid else None

    def _announce(self, pod: Ref, node: str) -> None:
        if len(node) <= _LONGEST_LABEL:  # HAMi's monitor finds pods by this label, and a Binding cannot set one
            label = {"metadata": {"uid": pod.uid, "labels": {keys.ASSIGNED_NODE: node}}}
            write = partial(self._api.call, "PATCH", path_of("pods", pod.namespace, pod.name), label)
            self._outbox.post((pod, keys.ASSIGNED_NODE), write, Lane.AFTER_BURST)
        self._events.normal(pod, "BindingSucceed", f"Successfully binding node [{node}] to {pod.namespace}/{pod.name}")
