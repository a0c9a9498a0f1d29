"""The reconcile loop: it reads the Secrets, renews what is due, and injects the CAs where they are needed."""

import asyncio
import base64
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from cryptography import x509
from prometheus_client import CollectorRegistry, Gauge

from hami_certifier.ca_injection import inject_authorities, injection_targets
from hami_certifier.certificates import KeyPair, SecretData, new_authority
from hami_certifier.renewal import CertificateSpec, renewed
from hami_certifier.settings import CertifierSettings
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Watch
from hami_sdk.model.objects import Metadata, Object
from hami_sdk.service.tls import AUTHORITIES, CERTIFICATE

log = logging.getLogger(__name__)


class _Secret(Object):
    data: dict[str, bytes] = {}


class Certifier:
    """The controller that keeps the certificates' Secrets, and the objects that name their CAs, up to date."""

    def __init__(
        self, api: Api, settings: CertifierSettings, now: Callable[[], datetime], metrics: CollectorRegistry
    ) -> None:
        self._api, self._settings, self._now = api, settings, now
        self._secrets = path_of("secrets", settings.namespace)
        self._changed = asyncio.Event()
        self._expiry = Gauge(
            "hami_certificate_expiry_timestamp_seconds", "When a certificate ends.", ["secret"], registry=metrics
        )
        self.why_not_ready: str | None = "reading the Secrets"

    async def run(self) -> None:
        # A renewal falls due with time alone, which no watch reports.
        resync_period = 1 + min(self._settings.overlap / 10, 60)
        async with asyncio.TaskGroup() as tasks:
            for watch in self._watches():
                tasks.create_task(watch.run())
            while True:
                self._changed.clear()
                try:
                    await self.reconcile()
                    self.why_not_ready = None
                except ApiError as error:
                    if error.status != 409:  # A conflict means that the object changed, so its watch wakes us.
                        log.warning("trying again: %s", error)
                        self.why_not_ready = str(error)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), 1 if self.why_not_ready else resync_period)

    def _watches(self) -> Iterator[Watch[Object]]:
        """Yields one watch for each object, because our Role grants access by resource name."""
        objects = [(self._secrets, self._settings.authority_secret)]
        for spec in self._settings.holders:
            objects.append((self._secrets, spec.secret))
            for target in injection_targets(spec, self._settings.namespace):
                objects.append((target.collection, target.name))
        for path, name in objects:
            if name:
                yield Watch(self._api, path, Object, self._wake, self._wake, fieldSelector=f"metadata.name={name}")

    def _wake(self, _: object) -> None:
        self._changed.set()

    async def reconcile(self) -> None:
        settings = self._settings
        secrets = {spec: await self._read(spec.secret) for spec in settings.holders}
        current: dict[CertificateSpec, SecretData] = {spec: secret.data for spec, secret in secrets.items()}
        if settings.authority_secret:
            lifetime, overlap = timedelta(seconds=settings.lifetime), timedelta(seconds=settings.overlap)
            current = renewed(current, await self._authority(), self._now(), lifetime=lifetime, overlap=overlap)
        for spec, files in current.items():
            await self._write(secrets[spec], files)
            if authorities := files.get(AUTHORITIES):
                await inject_authorities(self._api, spec, settings.namespace, authorities)
            elif files:
                log.warning("Secret %s has no %s, so nobody can trust its holder", spec.secret, AUTHORITIES)

    async def _authority(self) -> KeyPair:
        secret = await self._read(self._settings.authority_secret)
        authority = KeyPair.read(secret.data)
        if authority is None or authority.is_due_for_renewal(self._now()):
            authority = new_authority(self._now())
        await self._write(secret, authority.files)
        return authority

    async def _read(self, name: str) -> _Secret:
        """Returns an empty Secret with no resourceVersion if it does not exist."""
        return await self._api.get(f"{self._secrets}/{name}", _Secret) or _Secret(metadata=Metadata(name=name))

    async def _write(self, secret: _Secret, files: SecretData) -> None:
        name, version = secret.metadata.name, secret.metadata.resource_version
        if any(secret.data.get(file) != content for file, content in files.items()):
            data = {file: base64.b64encode(content).decode() for file, content in files.items()}
            if version:
                patch = {"metadata": {"resourceVersion": version}, "data": data}
                await self._api.call("PATCH", f"{self._secrets}/{name}", patch)
            else:
                metadata = {"name": name, "labels": {"app.kubernetes.io/managed-by": "hami-certifier"}}
                await self._api.call(
                    "POST", self._secrets, {"metadata": metadata, "type": "kubernetes.io/tls", "data": data}
                )
            log.info("wrote Secret %s", name)
        with suppress(ValueError):
            certificate = x509.load_pem_x509_certificate(files.get(CERTIFICATE, b""))
            self._expiry.labels(name).set(certificate.not_valid_after_utc.timestamp())
