"""The certifier's flags."""

from pydantic import Field, Json, model_validator

from hami_certifier.renewal import CertificateSpec
from hami_sdk.service.settings import ApiClientSettings, Duration


class CertifierSettings(ApiClientSettings):
    """Issues and renews the other services' certificates, and tells Kubernetes whom to trust."""

    namespace: str = "kube-system"
    """The namespace of the Secrets."""
    holders: Json[list[CertificateSpec]]
    """The certificates to keep: a JSON list of {secret, identity, hosts, webhooks, api_service, deployment}."""
    authority_secret: str = ""
    """The Secret for the CA. Without one, somebody else issues the certificates."""
    lifetime: Duration = Field(default=90 * 86400, ge=1, le=365 * 86400)
    """How long a certificate is valid. It is renewed after two thirds of that."""
    overlap: Duration = 300
    """The time between the steps of replacing the CA. Pods must see a changed Secret within it."""

    @model_validator(mode="after")
    def _leave_time_to_renew(self) -> "CertifierSettings":
        if self.lifetime < 6 * self.overlap:
            raise ValueError("--lifetime must be at least 6 times --overlap, or a renewal could reach pods too late")
        return self
