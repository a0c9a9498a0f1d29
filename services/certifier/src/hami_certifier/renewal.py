"""What each Secret should hold now. It depends only on what they hold, so the certifier can stop at any point.

A CA is replaced in three steps, an overlap apart, because pods learn of a changed Secret a minute or two late:
everyone trusts both CAs; everyone gets a certificate from the new one; the old one is dropped.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta

from pydantic import BaseModel, ConfigDict

from hami_certifier.certificates import KeyPair, SecretData, issue, read_authorities, write_authorities
from hami_sdk.service.tls import AUTHORITIES


class CertificateSpec(BaseModel):
    """One certificate to keep, and the objects that must trust its CAs."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    secret: str
    identity: str
    hosts: tuple[str, ...] = ()  # These are the names and addresses at which its owner serves.
    # These name the objects into which the Secret's CAs are injected.
    webhooks: str = ""
    api_service: str = ""
    deployment: str = ""


def renewed(
    current: Mapping[CertificateSpec, SecretData],
    authority: KeyPair,
    now: datetime,
    *,
    lifetime: timedelta,
    overlap: timedelta,
) -> dict[CertificateSpec, SecretData]:
    """Returns what each Secret should hold, given what it holds now."""
    newest = authority.certificate
    pairs = {spec: KeyPair.read(files) for spec, files in current.items()}
    trusted = [read_authorities(files) for files in current.values()]
    all_trust_it = all(newest in each for each in trusted if each) and now >= authority.issued_at + overlap
    all_use_it = all(pair and pair.is_signed_by(newest) and now >= pair.issued_at + overlap for pair in pairs.values())
    authorities = {newest} if all_use_it else {newest}.union(*trusted)
    good_signers = {newest} if all_trust_it else authorities

    result: dict[CertificateSpec, SecretData] = {}
    for spec, pair in pairs.items():
        is_good = pair and pair.is_for(spec.identity, spec.hosts) and any(map(pair.is_signed_by, good_signers))
        if not (pair and is_good) or pair.is_due_for_renewal(now):
            pair = issue(authority, spec.identity, spec.hosts, now, lifetime)
        result[spec] = pair.files | {AUTHORITIES: write_authorities(authorities)}
    return result
