"""Certificates that can be replaced while a service runs."""

import logging
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from hami_sdk.model.errors import ConfigError

T = TypeVar("T")
log = logging.getLogger(__name__)

# These are the file names in a kubernetes.io/tls Secret that cert-manager has filled.
CERTIFICATE, KEY, AUTHORITIES = "tls.crt", "tls.key", "ca.crt"


class Reloading(Generic[T]):
    """Holds the result of loading some files, and loads them again whenever one has changed."""

    def __init__(self, load: Callable[..., T], *files: str | Path) -> None:
        self._load, self.files = load, [Path(file) for file in files]
        try:
            self._versions, self._latest = self._stat(), load(*self.files)
        except OSError as error:
            raise ConfigError(f"cannot use the certificate in {', '.join(map(str, files))}: {error}") from error

    def _stat(self) -> list[tuple[int, int, int]]:
        return [(status.st_ino, status.st_mtime_ns, status.st_size) for status in map(Path.stat, self.files)]

    def latest(self) -> T:
        try:
            if (versions := self._stat()) != self._versions:
                self._versions = versions
                self._latest = self._load(*self.files)
                log.info("reloaded %s", self.files[0])
        except OSError as error:  # For example, the new certificate has been written and its key has not.
            log.warning("keeping the previous certificate: %s", error)
        return self._latest


def server_context(cert_file: Path, key_file: Path, ca_file: Path | None = None) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert_file, key_file, password="")  # With no password, OpenSSL would prompt for one.
    if ca_file:
        context.load_verify_locations(ca_file)
        context.verify_mode = ssl.CERT_OPTIONAL  # The kubelet's probes have no certificate.
        forbid_resumption(context)
    return context


def forbid_resumption(context: ssl.SSLContext) -> None:
    """A resumed session skips the check of the client's certificate, so it would outlive a CA that was removed."""
    context.options |= ssl.OP_NO_TICKET
    context.num_tickets = 0


def reloading_context(cert_file: str | Path, key_file: str | Path, ca_file: Path | None = None) -> ssl.SSLContext:
    """Returns a context for an HTTP listener. With `ca_file`, it asks callers for a certificate signed by that CA."""
    files = [cert_file, key_file]
    if ca_file:
        files.append(ca_file)
    contexts = Reloading(server_context, *files)

    def use_latest(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = contexts.latest()

    first = contexts.latest()
    first.sni_callback = use_latest  # OpenSSL calls it at each handshake, even if the client sends no name.
    return first


class Pems(NamedTuple):
    """The contents of the three files of mutual TLS."""

    certificate: bytes
    key: bytes
    authorities: bytes


def _read_pems(*files: Path) -> Pems:
    pems = Pems(*map(Path.read_bytes, files))
    server_context(*files)  # This checks that certificate and key match. gRPC would not, and fail each handshake.
    return pems


class MutualTls(Reloading[Pems]):
    """A service's own certificate and key, and the CAs that it trusts."""

    def __init__(self, folder: str | Path) -> None:
        super().__init__(_read_pems, *(Path(folder, name) for name in (CERTIFICATE, KEY, AUTHORITIES)))
