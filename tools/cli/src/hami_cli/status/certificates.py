"""Checks the certificates that the components' pods mount. It reads the Secrets, so it works without the certifier."""

from datetime import UTC, datetime, timedelta

from cryptography import x509

from hami_cli.insight.output import Json
from hami_cli.status.findings import Findings
from hami_cli.status.workloads import Release
from hami_sdk.kube.api import Api, path_of
from hami_sdk.model.objects import Model
from hami_sdk.wire.lock import rfc3339

_RUNBOOK = "HamiCertificateNotRenewed"
_MAX_WARNING_PERIOD = timedelta(days=7)


class _Secret(Model):
    data: dict[str, bytes] = {}


async def check_certificates(api: Api, release: Release, findings: Findings) -> list[Json]:
    """Returns each Secret's name and expiry, the earliest first."""
    volumes = (volume for workload in release.workloads for volume in workload.spec.template.spec.volumes)
    names = sorted({volume.secret.secret_name for volume in volumes if volume.name == "tls" and volume.secret})
    rows = []
    for name in names:
        secret = await api.get(path_of("secrets", release.namespace, name), _Secret)
        if secret is None:
            findings.problem("certificates", f"Secret {name} does not exist", _RUNBOOK)
            continue
        try:
            certificate = _first_to_end(secret)
        except ValueError:
            findings.problem("certificates", f"Secret {name} has no readable tls.crt and ca.crt", _RUNBOOK)
            continue
        now, ends = datetime.now(UTC), certificate.not_valid_after_utc
        expires = rfc3339(ends.timestamp())
        # A certificate is renewed when a third of its life is left, so one with less than a quarter is overdue.
        if ends - now < min(_MAX_WARNING_PERIOD, (ends - certificate.not_valid_before_utc) / 4):
            verb = "ended" if ends < now else "ends"
            findings.problem("certificates", f"a certificate in Secret {name} {verb} at {expires}", _RUNBOOK)
        rows.append({"secret": name, "expires": expires})
    return sorted(rows, key=lambda row: row["expires"])


def _first_to_end(secret: _Secret) -> x509.Certificate:
    """Returns the holder's certificate or its CA's. While a CA is being replaced, only the newer one counts."""
    own = x509.load_pem_x509_certificate(secret.data.get("tls.crt", b""))
    authority = max(x509.load_pem_x509_certificates(secret.data.get("ca.crt", b"")), key=_end_of)
    return min(own, authority, key=_end_of)


def _end_of(certificate: x509.Certificate) -> datetime:
    return certificate.not_valid_after_utc
