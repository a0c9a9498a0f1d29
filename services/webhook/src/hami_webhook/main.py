"""Wires the webhook together and runs it."""

from hami_sdk.service.http import MAX_POD_BYTES, json_handler, refuse_bad_request
from hami_sdk.service.lifecycle import Service, run
from hami_sdk.service.measures import CallLatency
from hami_sdk.service.scheduler_client import SchedulerClient
from hami_sdk.service.settings import AdmissionSettings
from hami_sdk.vendors.registry import Vendors
from hami_webhook.claims import ClaimAdmission
from hami_webhook.review import Reviewer, decode_review

_QUOTA_CHECK_TIMEOUT = 2


class WebhookSettings(AdmissionSettings):
    """Validates and mutates pods as they are created: POST /webhook."""

    filter_address: str = "127.0.0.1:9396"
    """The scheduler filter's --grpc-bind."""


async def assemble(service: Service[WebhookSettings]) -> None:
    settings = service.settings
    vendors = Vendors(service.config, ascend=settings.enable_ascend, iluvatar=settings.enable_iluvatar)
    connection = SchedulerClient.connect(settings.filter_address, service.mtls, _QUOTA_CHECK_TIMEOUT)
    scheduler = await service.resources.enter_async_context(connection)
    claims = await _admit_claims(service, vendors) if settings.dra else None
    reviewer = Reviewer(vendors, settings.admission_config, scheduler.check_quota, CallLatency(service.metrics), claims)
    # Anyone may call the webhook, so it accepts no body larger than one pod.
    handler = json_handler(decode_review, reviewer.answer, refuse_bad_request, MAX_POD_BYTES)
    service.http.router.add_post("/webhook", handler)


async def _admit_claims(service: Service[WebhookSettings], vendors: Vendors) -> ClaimAdmission:
    from hami_sdk.kube.client import Client  # Without DRA the webhook never calls the API server.

    api = await Client.connect()
    service.resources.push_async_callback(api.close)
    claims = ClaimAdmission(api, vendors, service.settings.admission_config)
    service.spawn(claims.watch.run())
    service.readiness.append(lambda: None if claims.watch.synced.is_set() else "reading the DeviceClasses")
    return claims


def main() -> None:
    run("hami-webhook", WebhookSettings, assemble)


if __name__ == "__main__":
    main()
