"""Making and reading X.509 certificates."""

import secrets
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from ipaddress import ip_address
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID

from hami_sdk.service.tls import AUTHORITIES, CERTIFICATE, KEY

SecretData = Mapping[str, bytes]
_BACKDATED = timedelta(minutes=5)  # Some nodes' clocks are behind.
_AUTHORITY_LIFETIME = timedelta(days=3650)


class KeyPair(NamedTuple):
    """A certificate and its private key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @classmethod
    def read(cls, files: SecretData) -> "KeyPair | None":
        """Returns None if the certificate or key is missing or damaged, or if they do not match."""
        with suppress(KeyError, ValueError, TypeError):
            certificate = x509.load_pem_x509_certificate(files[CERTIFICATE])
            key = load_pem_private_key(files[KEY], password=None)
            if isinstance(key, ec.EllipticCurvePrivateKey) and key.public_key() == certificate.public_key():
                return cls(certificate, key)
        return None

    @property
    def files(self) -> dict[str, bytes]:
        key = self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        return {CERTIFICATE: self.certificate.public_bytes(Encoding.PEM), KEY: key}

    @property
    def issued_at(self) -> datetime:
        return self.certificate.not_valid_before_utc + _BACKDATED

    def is_due_for_renewal(self, now: datetime) -> bool:
        """True after two thirds of the lifetime, which leaves time for somebody to notice a failed renewal."""
        lifetime = self.certificate.not_valid_after_utc - self.issued_at
        return now >= self.issued_at + lifetime * 2 / 3

    def is_signed_by(self, authority: x509.Certificate) -> bool:
        try:
            self.certificate.verify_directly_issued_by(authority)
        except (ValueError, TypeError, InvalidSignature):
            return False
        return True

    def is_for(self, identity: str, hosts: Sequence[str]) -> bool:
        extensions = (extension.value for extension in self.certificate.extensions)
        return self.certificate.subject == _name(identity) and _alternative_names(identity, hosts) in extensions


def new_authority(now: datetime) -> KeyPair:
    # The name must be unique: OpenSSL looks a CA up by name, and two are trusted while one replaces the other.
    name, constraints = _name(f"hami-ca-{secrets.token_hex(4)}"), x509.BasicConstraints(ca=True, path_length=0)
    return _sign(name, None, now, _AUTHORITY_LIFETIME, [constraints])


def issue(authority: KeyPair, identity: str, hosts: Sequence[str], now: datetime, lifetime: timedelta) -> KeyPair:
    """Issues a client certificate, which is also a server certificate if there are hosts."""
    purposes = [ExtendedKeyUsageOID.CLIENT_AUTH]
    if hosts:
        purposes.append(ExtendedKeyUsageOID.SERVER_AUTH)
    extensions = [
        x509.BasicConstraints(ca=False, path_length=None),
        x509.ExtendedKeyUsage(purposes),
        _alternative_names(identity, hosts),
    ]
    return _sign(_name(identity), authority, now, lifetime, extensions)


def read_authorities(files: SecretData) -> list[x509.Certificate]:
    try:
        return x509.load_pem_x509_certificates(files.get(AUTHORITIES, b""))
    except ValueError:
        return []


def write_authorities(authorities: Iterable[x509.Certificate]) -> bytes:
    return b"".join(sorted({authority.public_bytes(Encoding.PEM) for authority in authorities}))


def _sign(
    name: x509.Name,
    issuer: KeyPair | None,
    now: datetime,
    lifetime: timedelta,
    extensions: Sequence[x509.ExtensionType],
) -> KeyPair:
    key = ec.generate_private_key(ec.SECP256R1())
    signer = issuer.key if issuer else key
    is_authority = issuer is None
    usage = x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        encipher_only=False,
        decipher_only=False,
    )
    builder = x509.CertificateBuilder(
        issuer_name=issuer.certificate.subject if issuer else name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
    )
    builder = builder.not_valid_before(now - _BACKDATED).not_valid_after(now + lifetime)
    for extension in (
        *extensions,
        usage,
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    ):
        is_critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
        builder = builder.add_extension(extension, is_critical)
    return KeyPair(builder.sign(signer, hashes.SHA256()), key)


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])


def _alternative_names(identity: str, hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    def general_name(host: str) -> x509.GeneralName:
        try:
            return x509.IPAddress(ip_address(host))
        except ValueError:
            return x509.DNSName(host)

    return x509.SubjectAlternativeName(map(general_name, dict.fromkeys([identity, *hosts])))
