"""Wires the certifier together and runs it."""

from datetime import UTC, datetime

from hami_certifier.certifier import Certifier
from hami_certifier.settings import CertifierSettings
from hami_sdk.kube.client import Client
from hami_sdk.service.lifecycle import Service, run


async def assemble(service: Service[CertifierSettings]) -> None:
    api = await Client.connect(timeout=service.settings.kube_timeout)
    service.resources.push_async_callback(api.close)
    certifier = Certifier(api, service.settings, lambda: datetime.now(UTC), service.metrics)
    service.spawn(certifier.run())
    service.readiness.append(lambda: certifier.why_not_ready)


def main() -> None:
    run("hami-certifier", CertifierSettings, assemble)


if __name__ == "__main__":
    main()
