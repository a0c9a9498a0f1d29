"""One bind: ask the filter to prepare it, then send a Binding that carries the grant.

A Binding can take effect long after we gave up on it. So it names the pod's version, and a prepared bind is only
ever abandoned through the filter, which first changes that version. A Binding also has a short lifetime, for the two
cases in which no version stops it: a pod that takes no write, and a restore of etcd that undoes one.
"""

import asyncio
import logging
import time
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from hami_binder.locks import NodeLocks
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.events import Events
from hami_sdk.kube.outbox import Lane, Outbox
from hami_sdk.kube.watch import Ref
from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Object
from hami_sdk.proto.scheduler_pb2 import AbandonReply, AbandonRequest, ClaimReply, ClaimRequest, PodRef
from hami_sdk.service import tracing
from hami_sdk.service.scheduler_client import BINDING_LIFETIME, Refused, Unanswered
from hami_sdk.wire import keys
from hami_sdk.wire.names import device_pod_labels

log = logging.getLogger(__name__)

_MAX_ATTEMPTS = 8  # Each change to the pod between preparing the bind and sending the Binding costs one attempt.
_MAX_GANG_WAITS = 12  # The filter holds each call for 2 s.
_MAX_SECONDS_TO_ASK_AGAIN = 1
_MAX_PREPARED_SECONDS = 5  # An older bind is prepared again. The rest of its lifetime is for the API server.


class Filter(Protocol):
    """The calls that the binder makes to the scheduler filter. Both raise SchedulerError."""

    async def prepare_bind(self, request: ClaimRequest) -> ClaimReply: ...

    async def abandon(self, request: AbandonRequest) -> AbandonReply: ...


@dataclass
class _Bind:
    """The state of one bind call."""

    pod: Ref
    node: str
    began_ns: int = field(default_factory=time.time_ns)
    locks: dict[str, str] = field(default_factory=dict)  # These node locks are ours, or may be, with these values.
    reserved: bool = False  # The filter holds, or may hold, a reservation for this bind.
    asked_at: float = 0  # This is the event loop's time of the latest call to prepare it.


class Binder:
    """Binds pods, and cleans up after a bind that fails."""

    def __init__(self, api: Api, scheduler_filter: Filter, locks: NodeLocks, outbox: Outbox, events: Events) -> None:
        self._api, self._filter, self._locks = api, scheduler_filter, locks
        self._outbox, self._events = outbox, events

    async def bind(self, pod: Ref, node: str) -> None:
        """Binds the pod or raises HamiError. It is safe to repeat, even while an earlier call still runs."""
        bind = _Bind(pod, node)
        async with AsyncExitStack() as cleanup:
            try:
                await self._prepare_and_bind(bind, cleanup)
            except HamiError as error:
                if not await self._is_bound_after_abandoning(bind):
                    log.info("could not bind %s/%s to %s: %s", pod.namespace, pod.name, node, error)
                    self._events.warning(pod, "BindingFailed", str(error))
                    raise
        if bind.reserved:
            self._record_success(pod, node)

    async def _prepare_and_bind(self, bind: _Bind, cleanup: AsyncExitStack) -> None:
        request = ClaimRequest(pod=PodRef(**bind.pod._asdict()), node=bind.node)
        deadline: float | None = None
        for attempt in range(_MAX_ATTEMPTS):
            reply = await self._prepare(bind, request)
            if reply.already_bound:
                return  # Once the pod's plugin is done, the next bind takes over any lock that this call took.
            if attempt == 0:
                span = tracing.span("bind", reply.traceparent, began_ns=bind.began_ns, node=bind.node)
                cleanup.enter_context(span)
            # The locks are checked after the bind is prepared. Another call for this pod that releases them later
            # fences the pod first, so this Binding cannot take effect without them.
            ready = not reply.locks_needed and await self._locks.are_held(bind.node, bind.locks)
            if ready and await self._send_binding(bind, reply):
                return
            request.reread = not reply.locks_needed
            if wanted := [*reply.locks_needed, *bind.locks]:
                if deadline is None:
                    deadline = await cleanup.enter_async_context(self._locks.queue_for(bind.node, bind.pod))
                await self._locks.take(bind.node, bind.pod, wanted, bind.locks, deadline)
                request.locks_held[:] = bind.locks
        raise HamiError(f"the pod changed {_MAX_ATTEMPTS} times while it was being bound, or the filter is too slow")

    async def _prepare(self, bind: _Bind, request: ClaimRequest) -> ClaimReply:
        """Calls the filter, again while the pod's gang assembles, and keeps `bind.reserved` up to date."""
        reserved_before = bind.reserved
        bind.reserved = True  # A call that fails in any way but a refusal may have taken effect.
        try:
            for _ in range(_MAX_GANG_WAITS):
                bind.asked_at = asyncio.get_running_loop().time()
                try:
                    reply = await self._filter.prepare_bind(request)
                except Unanswered:
                    # A replica that is cut off says so at once, and the next call has a new connection.
                    if asyncio.get_running_loop().time() - bind.asked_at > _MAX_SECONDS_TO_ASK_AGAIN:
                        raise
                    reserved_before = True
                    reply = await self._filter.prepare_bind(request)
                if not reply.assembling:
                    break
                reserved_before = True
            else:
                raise Refused("the rest of the pod's gang did not come in time")
        except Refused:
            bind.reserved = reserved_before
            raise
        pod_has_devices = bool(reply.resource_version or reply.locks_needed)
        bind.reserved = reserved_before or pod_has_devices
        return reply

    async def _send_binding(self, bind: _Bind, prepared: ClaimReply) -> bool:
        """Returns False if the pod has changed since the bind was prepared, or if that was too long ago."""
        pod, age = bind.pod, asyncio.get_running_loop().time() - bind.asked_at
        if age > _MAX_PREPARED_SECONDS:
            return False
        path = f"{path_of('pods', pod.namespace, pod.name)}/binding?timeout={BINDING_LIFETIME - _MAX_PREPARED_SECONDS}s"
        metadata = {"name": pod.name, "uid": pod.uid, "resourceVersion": prepared.resource_version}
        binding = {"metadata": {**metadata, "annotations": dict(prepared.annotations)}, "target": {"name": bind.node}}
        try:
            async with asyncio.timeout_at(bind.asked_at + BINDING_LIFETIME):
                await self._api.call("POST", path, binding)
        except TimeoutError:
            raise ApiError(0, "no answer from the API server to the Binding") from None
        except ApiError as error:
            if error.status == 409:
                return False
            raise
        return True

    async def _is_bound_after_abandoning(self, bind: _Bind) -> bool:
        """Abandons a failed bind and releases its locks, unless its Binding turns out to have taken effect."""
        if not bind.reserved:
            return False
        try:
            if await self._abandon(bind.pod) == bind.node:
                return True
            # A lock names a pod by name alone, so a newer pod of that name may be relying on it.
            successor = await self._successor(bind.pod) if bind.locks else None
            if successor and await self._abandon(successor) == bind.node:
                return False
        except HamiError as error:
            pod = bind.pod
            log.warning("the reservation of %s/%s stays until the filter sweeps it: %s", pod.namespace, pod.name, error)
            return False  # The locks stay too, because the Binding may still take effect and the plugin needs them.
        await self._locks.release(bind.node, bind.locks)
        return False

    async def _abandon(self, pod: Ref) -> str:
        """Returns the pod's node if it is bound. If it is not, no Binding prepared earlier can take effect any more."""
        reply = await self._filter.abandon(AbandonRequest(pod=PodRef(**pod._asdict())))
        return reply.bound_to

    async def _successor(self, pod: Ref) -> Ref | None:
        """Returns the pod that has replaced this one under the same name, if there is one."""
        current = await self._api.get(path_of("pods", pod.namespace, pod.name), Object)
        return Ref.of(current) if current and current.metadata.uid != pod.uid else None

    def _record_success(self, pod: Ref, node: str) -> None:
        # HAMi's monitor and our placeholders find pods by this label, and a Binding cannot set one.
        label = {"metadata": {"uid": pod.uid, "labels": device_pod_labels(node)}}
        write = partial(self._api.call, "PATCH", path_of("pods", pod.namespace, pod.name), label)
        self._outbox.post((pod, keys.ASSIGNED_NODE), write, Lane.AFTER_BURST)
        self._events.placed(pod, "BindingSucceed", f"Successfully binding node [{node}] to {pod.namespace}/{pod.name}")
