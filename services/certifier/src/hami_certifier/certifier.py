"""The loop: read the Secrets, write what is due, and tell the objects that follow them."""

import asyncio
import base64
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta

from cryptography import x509
from prometheus_client import CollectorRegistry, Gauge
from pydantic import Field, Json, model_validator

from hami_certifier.certificates import Files, Pair, new_authority
from hami_certifier.followers import followers_of, tell_followers
from hami_certifier.renewal import Holder, renewed
from hami_sdk.kube.api import Api, ApiError, path_of
from hami_sdk.kube.watch import Watch
from hami_sdk.model.objects import Metadata, Object
from hami_sdk.service.settings import Duration, Settings
from hami_sdk.service.tls import AUTHORITIES, CERTIFICATE

log = logging.getLogger(__name__)


class CertifierSettings(Settings):
    """Issues and renews the other services' certificates, and tells Kubernetes whom to trust."""

    namespace: str = "kube-system"
    holders: Json[list[Holder]]
    """A JSON list of {secret, identity, hosts, webhooks, api_service, deployment}."""
    authority_secret: str = ""
    """The Secret for the CA. Without one, somebody else issues the certificates."""
    lifetime: Duration = Field(default=90 * 86400, ge=1, le=365 * 86400)
    """Of a certificate. It is renewed after two thirds of that."""
    overlap: Duration = 300
    """The time between the steps of replacing the CA. Pods must see a changed Secret within it."""

    @model_validator(mode="after")
    def _leave_time_to_renew(self) -> "CertifierSettings":
        if self.lifetime < 6 * self.overlap:
            raise ValueError("--lifetime must be at least 6 times --overlap, or a renewal could reach pods too late")
        return self


class _Secret(Object):
    data: dict[str, bytes] = {}


class Certifier:
    def __init__(
        self, api: Api, settings: CertifierSettings, now: Callable[[], datetime], metrics: CollectorRegistry
    ) -> None:
        self._api, self._settings, self._now = api, settings, now
        self._secrets = path_of("secrets", settings.namespace)
        self._changed = asyncio.Event()
        self._expiry = Gauge(
            "hami_certificate_expiry_timestamp_seconds", "When a certificate ends.", ["secret"], registry=metrics
        )
        self.trouble: str | None = "reading the Secrets"

    async def run(self) -> None:
        patience = 1 + min(self._settings.overlap / 10, 60)  # nothing but time makes a renewal due
        async with asyncio.TaskGroup() as tasks:
            for watch in self._watches():
                tasks.create_task(watch.run())
            while True:
                self._changed.clear()
                try:
                    await self.reconcile()
                    self.trouble = None
                except ApiError as error:
                    if error.status != 409:  # a conflict is a change, which wakes us
                        log.warning("trying again: %s", error)
                        self.trouble = str(error)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), 1 if self.trouble else patience)

    def _watches(self) -> Iterator[Watch[Object]]:
        """One for each object, since our rights go by name."""
        objects = [(self._secrets, self._settings.authority_secret)]
        for holder in self._settings.holders:
            objects.append((self._secrets, holder.secret))
            objects += (follower[:2] for follower in followers_of(holder, self._settings.namespace))
        for kind, name in objects:
            if name:
                yield Watch(self._api, kind, Object, self._wake, self._wake, fieldSelector=f"metadata.name={name}")

    def _wake(self, _: object) -> None:
        self._changed.set()

    async def reconcile(self) -> None:
        settings = self._settings
        secrets = {holder: await self._read(holder.secret) for holder in settings.holders}
        held: dict[Holder, Files] = {holder: secret.data for holder, secret in secrets.items()}
        if settings.authority_secret:
            lifetime, overlap = timedelta(seconds=settings.lifetime), timedelta(seconds=settings.overlap)
            held = renewed(held, await self._authority(), self._now(), lifetime=lifetime, overlap=overlap)
        for holder, files in held.items():
            await self._write(secrets[holder], files)
            if authorities := files.get(AUTHORITIES):
                await tell_followers(self._api, holder, settings.namespace, authorities)
            elif files:
                log.warning("Secret %s has no %s, so nobody can trust its holder", holder.secret, AUTHORITIES)

    async def _authority(self) -> Pair:
        secret = await self._read(self._settings.authority_secret)
        authority = Pair.read(secret.data)
        if authority is None or authority.is_due(self._now()):
            authority = new_authority(self._now())
        await self._write(secret, authority.files)
        return authority

    async def _read(self, name: str) -> _Secret:
        """An empty one with no version, if there is none."""
        return await self._api.get(f"{self._secrets}/{name}", _Secret) or _Secret(metadata=Metadata(name=name))

    async def _write(self, secret: _Secret, files: Files) -> None:
        name, version = secret.metadata.name, secret.metadata.resource_version
        if not files.items() <= secret.data.items():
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
