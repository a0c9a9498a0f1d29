"""Settings come from flags, spelled as HAMi spells them, or else from `HAMI_*` variables."""

import argparse
import re
from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from hami_sdk.admission.config import AdmissionConfig
from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.config.reader import MAX_CONFIG_BYTES, parse_device_config
from hami_sdk.config.sections import DeviceConfig
from hami_sdk.model.errors import ConfigError
from hami_sdk.wire.keys import comma_list

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|h)")


def _seconds(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(f"(?:{_DURATION_PART.pattern})+", value):
        return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(value))
    return value


def split_address(address: str) -> tuple[str, int]:
    """The host is empty for every interface."""
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 2**16):
        raise ValueError("it must look like HOST:PORT or :PORT")
    return host.strip("[]"), int(port)


def _address(address: str) -> str:
    if address and not address.startswith("unix:"):
        split_address(address)
    return address


def is_local(address: str) -> bool:
    """Whether only this machine, or this pod, can reach it."""
    if address.startswith("unix:"):
        return True
    host, _ = split_address(address)
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


Duration = Annotated[float, BeforeValidator(_seconds), Field(ge=0, allow_inf_nan=False)]  # `1m30s`, or bare seconds
Address = Annotated[str, AfterValidator(_address)]  # HOST:PORT, unix:PATH, or empty for no listener
Words = Annotated[list[str], NoDecode, BeforeValidator(lambda v: comma_list(v) if isinstance(v, str) else v)]


class Settings(BaseSettings):
    """What every service takes. A field's docstring is its help."""

    model_config = SettingsConfigDict(env_prefix="HAMI_", use_attribute_docstrings=True, validate_by_name=True)

    http_bind: Address = "127.0.0.1:8080"
    """Where to answer HTTP, /healthz and /readyz included."""
    cert_file: str = ""
    """With --key_file, serve --http_bind over TLS. Both files are reloaded when they change."""
    key_file: str = ""
    mtls_dir: str = ""
    """A folder with tls.crt, tls.key and ca.crt, reloaded when they change. It turns on mutual TLS between services."""
    metrics_bind_address: Address = ":9395"
    """Where to serve /metrics. Empty turns that off."""
    legacy_metrics: bool = False
    """Also serve each of HAMi's metrics under its older name."""
    device_config_file: str = ""
    """HAMi's device-config.yaml. The default is what HAMi's chart renders."""
    scheduler_name: str = "hami-scheduler"
    enable_ascend: bool = False
    enable_iluvatar: bool = False
    kube_timeout: Duration = 0
    """The longest that a call to the API server may take. 0 means 30s."""
    shutdown_delay: Duration = 0
    """How long to go on serving after SIGTERM, while Kubernetes takes this replica out of its Services."""
    debug: bool = False
    """Log every decision."""
    v: int = 0
    """Verbosity; 5 and above is --debug."""
    kube_qps: float = 0
    """Accepted and unused: the API server's own flow control paces our calls."""
    kube_burst: int = 0
    """Accepted and unused."""


class AdmissionSettings(Settings):
    """What the webhook and the filter must agree on."""

    trusted_namespaces: Words = []
    """Namespaces, comma separated, whose pods may set any variable and see cards that they did not ask for."""
    force_overwrite_default_scheduler: bool = True
    """Take over device pods that name default-scheduler, as every pod does that names none."""
    take_over_schedulers: Words = []
    """Other schedulers, comma separated, whose device pods are handed to ours at admission."""
    privileged_helper_namespaces: Words = []
    """Namespaces, comma separated, where a device pod may have privileged containers that ask for no device."""
    other_plugin_resources: Words = []
    """More resources, comma separated, through which other device plugins hand out cards. Those are not hidden."""
    lib_path: str = AdmissionConfig().limiter_folder
    """The NVIDIA plugin's --lib-path. The limiter's paths are pinned below it for a slice that has `envFrom`."""

    @property
    def rules(self) -> AdmissionConfig:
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
_UNDERSCORED = ("http_bind", "cert_file", "key_file")


def _flags(field: str) -> list[str]:
    spellings = [f"--{field.replace('_', '-')}", f"--{field}"]
    if len(field) == 1:
        return [f"-{field}", f"--{field}"]
    return list(dict.fromkeys(reversed(spellings) if field in _UNDERSCORED else spellings))


def parse_settings(shape: type[S], program: str, arguments: Sequence[str]) -> S:
    parser = argparse.ArgumentParser(program, description=shape.__doc__, allow_abbrev=False)
    for name, field in shape.model_fields.items():
        shown, *others = _flags(name)
        # As in Go, a boolean is `--x` or `--x=false`.
        how: dict[str, Any] = {"nargs": "?", "const": "true"} if field.annotation is bool else {}
        how |= {"dest": name, "default": argparse.SUPPRESS, "metavar": "BOOL" if how else "VALUE"}
        default = "" if field.is_required() or field.default in ("", None, []) else f" (default: {field.default})"
        parser.add_argument(shown, help=f"{field.description or ''}{default}".replace("%", "%%"), **how)
        for other in others:
            parser.add_argument(other, help=argparse.SUPPRESS, **how)
    try:
        return shape(**vars(parser.parse_args(arguments)))
    except ValidationError as failure:
        error = failure.errors()[0]
        if not error["loc"]:
            raise ConfigError(error["msg"]) from failure
        value = "" if error["type"] == "missing" else f" {error['input']!r}"
        raise ConfigError(f"{_flags(str(error['loc'][0]).lower())[0]}{value}: {error['msg']}") from failure


def read_config_file(path: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from error


def load_device_config(path: str) -> DeviceConfig:
    return parse_device_config(read_config_file(path), path) if path else DEFAULT_CONFIG
