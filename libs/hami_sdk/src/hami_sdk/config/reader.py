"""Strict reading of YAML (and so JSON) configuration: an unknown or repeated key is an error that names it."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import yaml

from hami_sdk.config.earlier import bring_up_to_date
from hami_sdk.config.later import accept_later_keys
from hami_sdk.config.loader import StrictLoader
from hami_sdk.config.sections import DeviceConfig
from hami_sdk.model.errors import ConfigError

T = TypeVar("T")
MAX_CONFIG_BYTES = 2**20  # A ConfigMap can hold no more.


def load_document(content: bytes, source: str, loader: type[StrictLoader] = StrictLoader) -> Any:
    if len(content) > MAX_CONFIG_BYTES:
        raise ConfigError(f"{source}: larger than the limit of {MAX_CONFIG_BYTES} bytes")
    try:
        return loader(content).only_document()
    except RecursionError:
        raise ConfigError(f"{source}: it is nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{source}: {' '.join(str(error).split())}") from error


def convert_document(document: Any, shape: type[T], source: str) -> T:
    try:
        return msgspec.convert(document or {}, shape, strict=False)  # Helm values often quote numbers and booleans
    except msgspec.ValidationError as error:
        raise ConfigError(f"{source}: {error}") from error


def parse_device_config(
    content: bytes, source: str = "device config", warn: Callable[[str], object] = id
) -> DeviceConfig:
    """It takes the layouts of all of HAMi's releases. `warn` is told of each key that does not do what it did there."""
    document = load_document(content, source)
    try:
        warnings = [*bring_up_to_date(document), *accept_later_keys(document)] if isinstance(document, dict) else []
    except ValueError as error:
        raise ConfigError(f"{source}: {error}") from error
    for warning in warnings:
        warn(f"{source}: {warning}")
    config = convert_document(document, DeviceConfig, source)
    if config == DeviceConfig():
        raise ConfigError(f"{source}: it configures no vendor; add a section such as `nvidia: {{}}`")
    return config
