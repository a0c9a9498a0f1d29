"""Settings come from flags, spelled as HAMi spells them, or else from `HAMI_*` variables."""

import argparse
import logging
from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.config.reader import MAX_CONFIG_BYTES, parse_device_config
from hami_sdk.config.sections import DeviceConfig
from hami_sdk.model.durations import seconds_of
from hami_sdk.model.errors import ConfigError
from hami_sdk.model.text import comma_list

log = logging.getLogger(__name__)
_DEFAULT_KUBE_TIMEOUT = 30


def _parse_duration(value: Any) -> Any:
    seconds = seconds_of(value) if isinstance(value, str) else None
    return value if seconds is None else seconds


def split_address(address: str) -> tuple[str, int]:
    """Returns the host and the port. An empty host means every interface."""
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16):
        raise ValueError("it must look like HOST:PORT or :PORT")
    return host.strip("[]"), int(port)


def _check_address(address: str) -> str:
    if address and not address.startswith("unix:"):
        split_address(address)
    return address


def is_local(address: str) -> bool:
    """True if only this machine, or this pod, can reach the address."""
    if address.startswith("unix:"):
        return True
    host, _ = split_address(address)
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _split_commas(value: Any) -> Any:
    return comma_list(value) if isinstance(value, str) else value


# A duration is written as in Go, such as `1m30s`, or as bare seconds.
Duration = Annotated[float, BeforeValidator(_parse_duration), Field(ge=0, allow_inf_nan=False)]
# An address is HOST:PORT, unix:PATH, or empty for no listener.
Address = Annotated[str, AfterValidator(_check_address)]
CommaList = Annotated[list[str], NoDecode, BeforeValidator(_split_commas)]


class ServiceSettings(BaseSettings):
    """The flags that every service takes. A field's docstring is its help text."""

    model_config = SettingsConfigDict(env_prefix="HAMI_", use_attribute_docstrings=True, validate_by_name=True)

    http_bind: Address = "127.0.0.1:8080"
    """Where to answer HTTP, /healthz and /readyz included."""
    cert_file: str = ""
    """With --key_file, serve --http_bind over TLS. Both files are reloaded when they change."""
    key_file: str = ""
    """The private key of --cert_file."""
    mtls_dir: str = ""
    """A folder with tls.crt, tls.key and ca.crt, reloaded when they change. It turns on mutual TLS between services."""
    metrics_bind_address: Address = ":9395"
    """Where to serve /metrics. Empty turns that off."""
    shutdown_delay: Duration = 0
    """How long to go on serving after SIGTERM, while Kubernetes takes this replica out of its Services."""
    debug: bool = False
    """Log every decision."""
    v: int = 0
    """Verbosity; 5 and above is --debug."""


class ApiClientSettings(ServiceSettings):
    """The flags of a service that calls the API server."""

    kube_timeout: Duration = _DEFAULT_KUBE_TIMEOUT
    """The longest that a call to the API server may take. 0 means the default."""

    @field_validator("kube_timeout")
    @classmethod
    def _zero_means_default(cls, timeout: float) -> float:
        return timeout or _DEFAULT_KUBE_TIMEOUT


class DeviceConfigSettings(ServiceSettings):
    """The flags of a service that reads the device config."""

    device_config_file: str = ""
    """HAMi's device-config.yaml. The default is what HAMi's chart renders."""


class AdmissionSettings(DeviceConfigSettings):
    """The flags that the webhook and the filter must agree on."""

    scheduler_name: str = AdmissionConfig().scheduler_name
    """The scheduler that device pods are sent to."""
    enable_ascend: bool = False
    """Handle requests for Ascend devices."""
    enable_iluvatar: bool = False
    """Handle requests for Iluvatar devices."""
    dra: bool = False
    """Allocate the ResourceClaims of our DRA drivers. It needs Kubernetes 1.34 or later."""
    trusted_namespaces: CommaList = []
    """Namespaces, comma separated, whose pods may set any variable and see cards that they did not ask for."""
    force_overwrite_default_scheduler: bool = True
    """Take over device pods that name default-scheduler, as every pod does that names none."""
    take_over_schedulers: CommaList = []
    """Other schedulers, comma separated, whose device pods are handed to ours at admission."""
    privileged_helper_namespaces: CommaList = []
    """Namespaces, comma separated, where a device pod may have privileged containers that ask for no device."""
    other_plugin_resources: CommaList = []
    """More resources, comma separated, through which other device plugins hand out cards. Those are not hidden."""
    lib_path: str = AdmissionConfig().limiter_folder
    """The NVIDIA plugin's --lib-path. The limiter's paths are pinned below it for a slice that has `envFrom`."""

    @property
    def admission_config(self) -> AdmissionConfig:
        return AdmissionConfig(
            scheduler_name=self.scheduler_name,
            take_over_default_scheduler=self.force_overwrite_default_scheduler,
            trusted_namespaces=frozenset(self.trusted_namespaces),
            take_over_schedulers=frozenset(self.take_over_schedulers),
            privileged_helper_namespaces=frozenset(self.privileged_helper_namespaces),
            other_plugin_resources=frozenset(self.other_plugin_resources),
            limiter_folder=self.lib_path,
        )


S = TypeVar("S", bound=BaseSettings)
_SPELLED_WITH_UNDERSCORES = ("http_bind", "cert_file", "key_file")


def _flag_spellings(field: str) -> list[str]:
    """Returns the flags that set a field. The first is HAMi's spelling, which the help shows."""
    dashed, underscored = f"--{field.replace('_', '-')}", f"--{field}"
    if len(field) == 1:
        return [f"-{field}", dashed]
    if dashed == underscored:
        return [dashed]
    if field in _SPELLED_WITH_UNDERSCORES:
        return [underscored, dashed]
    return [dashed, underscored]


def parse_settings(shape: type[S], program: str, arguments: Sequence[str]) -> S:
    parser = argparse.ArgumentParser(program, description=shape.__doc__, allow_abbrev=False)
    for name, field in shape.model_fields.items():
        shown, *others = _flag_spellings(name)
        options: dict[str, Any] = {"dest": name, "default": argparse.SUPPRESS, "metavar": "VALUE"}
        if field.annotation is bool:  # As in Go, a boolean is `--x` or `--x=false`.
            options |= {"nargs": "?", "const": "true", "metavar": "BOOL"}
        default = "" if field.is_required() or field.default in ("", None, []) else f" (default: {field.default})"
        parser.add_argument(shown, help=f"{field.description or ''}{default}".replace("%", "%%"), **options)
        for other in others:
            parser.add_argument(other, help=argparse.SUPPRESS, **options)
    try:
        return shape(**vars(parser.parse_args(arguments)))
    except ValidationError as failure:
        error = failure.errors()[0]
        if not error["loc"]:
            raise ConfigError(error["msg"]) from failure
        value = "" if error["type"] == "missing" else f" {error['input']!r}"
        flag = _flag_spellings(str(error["loc"][0]).lower())[0]
        raise ConfigError(f"{flag}{value}: {error['msg']}") from failure


def read_config_file(path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from error


def load_device_config(path: str) -> DeviceConfig:
    return parse_device_config(read_config_file(path), path, log.warning) if path else DEFAULT_CONFIG
