"""Strict reading of YAML (and so JSON) configuration: an unknown or repeated key is an error that names it."""

from collections.abc import Callable, Hashable
from functools import cache
from typing import Any, TypeVar

import msgspec
import yaml

from hami_sdk.config.earlier import bring_up_to_date
from hami_sdk.config.later import accept_later_keys
from hami_sdk.config.sections import DeviceConfig
from hami_sdk.model.errors import ConfigError

T = TypeVar("T")
MAX_CONFIG_BYTES = 2**20  # A ConfigMap can hold no more.
_MAX_EXPANSION = 100  # YAML aliases may make a document at most this many times as large.


class StrictLoader(yaml.SafeLoader):
    """A YAML loader that refuses repeated keys and runaway aliases, and drops keys with no value."""

    def construct_document(self, node: yaml.Node) -> Any:
        @cache
        def size(node: yaml.Node) -> int:
            if isinstance(node, yaml.MappingNode):
                return 1 + sum(size(key) + size(value) for key, value in node.value)
            return 1 + sum(map(size, node.value)) if isinstance(node, yaml.SequenceNode) else 1

        if size(node) > _MAX_EXPANSION * size.cache_info().currsize:
            raise ValueError(f"its aliases make it more than {_MAX_EXPANSION} times as large")
        return super().construct_document(node)

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        # JSON writes an emoji as two escapes, which YAML leaves as they are. Half a pair raises.
        return super().construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (LookupError, AttributeError, ValueError) as error:
            # PyYAML raises these for a value such as `!!bool maybe`.
            problem = f"{str(node.value)[:40]!r} is no valid {node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from error

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        if not isinstance(node, yaml.MappingNode):  # `!!map` on something else, for which PyYAML has a message
            return super().construct_mapping(node, deep)
        seen: set[str] = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                self.on_repeated_key(key)
            seen.add(key.value)
        # Helm renders an unset value as `key:`, which HAMi reads as left out.
        return {key: value for key, value in super().construct_mapping(node, deep).items() if value is not None}

    def on_repeated_key(self, key: yaml.Node) -> None:
        raise yaml.MarkedYAMLError(problem=f"key `{key.value}` is given twice", problem_mark=key.start_mark)


def load_document(content: bytes, source: str, loader: type[StrictLoader] = StrictLoader) -> Any:
    if len(content) > MAX_CONFIG_BYTES:
        raise ConfigError(f"{source}: larger than the limit of {MAX_CONFIG_BYTES} bytes")
    try:
        return yaml.load(content, loader)
    except RecursionError:
        raise ConfigError(f"{source}: it is nested too deeply, or contains itself") from None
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
