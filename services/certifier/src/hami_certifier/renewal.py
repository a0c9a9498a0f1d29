"""What each Secret should hold now. It follows from what they hold, so the certifier may stop at any point.

A CA is replaced in three steps, an overlap apart, because pods learn of a changed Secret a minute or two late:
everyone trusts both CAs; everyone gets a certificate from the new one; the old one is dropped.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta

from pydantic import BaseModel, ConfigDict

from hami_certifier.certificates import Files, Pair, issue, read_authorities, write_authorities
from hami_sdk.service.tls import AUTHORITIES


class Holder(BaseModel):
    """Somebody who needs a certificate."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    secret: str
    identity: str
    hosts: tuple[str, ...] = ()  # at which it serves
    # Objects that must follow the CAs in that Secret.
    webhooks: str = ""
    api_service: str = ""
    deployment: str = ""


def renewed(
    held: Mapping[Holder, Files], authority: Pair, now: datetime, *, lifetime: timedelta, overlap: timedelta
) -> dict[Holder, Files]:
    newest = authority.certificate
    pairs = {holder: Pair.read(files) for holder, files in held.items()}
    trusted = [read_authorities(files) for files in held.values()]
    all_trust_it = all(newest in each for each in trusted if each) and now >= authority.issued_at + overlap
    all_use_it = all(pair and pair.is_signed_by(newest) and now >= pair.issued_at + overlap for pair in pairs.values())
    authorities = {newest} if all_use_it else {newest}.union(*trusted)
    good_signers = {newest} if all_trust_it else authorities

    result: dict[Holder, Files] = {}
    for holder, pair in pairs.items():
        is_good = pair and pair.is_for(holder.identity, holder.hosts) and any(map(pair.is_signed_by, good_signers))
        if not (pair and is_good) or pair.is_due(now):
            pair = issue(authority, holder.identity, holder.hosts, now, lifetime)
        result[holder] = pair.files | {AUTHORITIES: write_authorities(authorities)}
    return result
