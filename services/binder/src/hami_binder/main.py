"""Wires the binder together and runs it."""

import time

import msgspec

from hami_binder.binder import Binder
from hami_binder.locks import NodeLocks
from hami_binder.settings import BinderSettings
from hami_sdk.kube.client import Client
from hami_sdk.kube.watch import Ref
from hami_sdk.model.errors import HamiError
from hami_sdk.service.callers import KUBE_SCHEDULER, CallerPolicy
from hami_sdk.service.http import extender_fields, json_handler, refuse_extender_call
from hami_sdk.service.lifecycle import Service, run
from hami_sdk.service.measures import CallLatency
from hami_sdk.service.scheduler_client import SchedulerClient

_FILTER_TIMEOUT = 10
_CALLERS = CallerPolicy({KUBE_SCHEDULER: ["/bind"]})


def decode_bind(body: bytes) -> tuple[Ref, str]:
    """Returns the pod and the node of kube-scheduler's bind call."""
    fields = extender_fields(body)

    def text(name: str) -> str:
        if not (value := msgspec.json.decode(fields.get(name.lower(), b"null"), type=str | None)):
            raise msgspec.ValidationError(f"extender args missing {name}")
        return str(value)

    return Ref(text("PodNamespace"), text("PodName"), text("PodUID")), text("Node")


async def assemble(service: Service[BinderSettings]) -> None:
    settings, times = service.settings, CallLatency(service.metrics)
    service.require_trusted_callers("/bind", _CALLERS)
    api = await Client.connect(timeout=settings.kube_timeout)
    service.resources.push_async_callback(api.close)
    connection = SchedulerClient.connect(settings.filter_address, service.mtls, _FILTER_TIMEOUT)
    scheduler_filter = await service.resources.enter_async_context(connection)
    locks = NodeLocks(api, time.time, expiry=settings.node_lock_timeout, timeout=settings.node_lock_retry_timeout)
    outbox, events = service.outbox_and_events(api, settings.scheduler_name)
    binder = Binder(api, scheduler_filter, locks, outbox, events)

    async def bind(arguments: tuple[Ref, str]) -> dict[str, str]:
        try:
            with times.measure("bind"):
                await binder.bind(*arguments)
        except HamiError as error:
            return {"Error": str(error)}
        return {"Error": ""}

    service.http.router.add_post("/bind", json_handler(decode_bind, bind, refuse_extender_call))


def main() -> None:
    run("hami-binder", BinderSettings, assemble)


if __name__ == "__main__":
    main()
