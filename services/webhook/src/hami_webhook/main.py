"""Wires the webhook together and runs it."""

from hami_sdk.service.http import MAX_POD_BYTES, json_handler, refuse_bad_request
from hami_sdk.service.lifecycle import Service, run
from hami_sdk.service.measures import CallLatency
from hami_sdk.service.scheduler_client import SchedulerClient
from hami_sdk.service.settings import AdmissionSettings
from hami_sdk.vendors.registry import Vendors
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
    reviewer = Reviewer(vendors, settings.admission_config, scheduler.check_quota, CallLatency(service.metrics))
    # Anyone may call the webhook, so it accepts no body larger than one pod.
    handler = json_handler(decode_review, reviewer.answer, refuse_bad_request, MAX_POD_BYTES)
    service.http.router.add_post("/webhook", handler)


def main() -> None:
    run("hami-webhook", WebhookSettings, assemble)


if __name__ == "__main__":
    main()
