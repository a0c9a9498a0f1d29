"""`nodeconfig`: what one node does differently from the device config."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import asdict, replace

from hami_sdk.config.reader import convert_document, load_document
from hami_sdk.config.sections import NvidiaSection, Scaling
from hami_sdk.model.errors import ConfigError
from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.service.settings import read_config_file
from hami_sdk.wire.inventory import Count

_DEFAULT_FILE = "/config/config.json"
_MAX_SLOTS = 10_000


class _Lower(Struct, rename=lambda name: name.replace("_", ""), forbid_unknown_fields=True, kw_only=True):
    pass


class Filter(_Lower):
    """The cards that the node does not offer."""

    uuid: tuple[str, ...] = ()
    index: tuple[int, ...] = ()


class _Expression(_Lower):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.operator.endswith("In") else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class _Selector(_Lower):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[_Expression, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(e.holds(labels) for e in self.match_expressions)


class Entry(_Lower):
    """One item of `nodeconfig` in HAMi's config.json."""

    name: str | None = None
    node_label_selector: _Selector | None = None
    operating_mode: Literal["", "hami-core", "mig", "mps", "remote"] | None = None
    filter_devices: Filter | None = None
    chunk: Count | None = field(name="memoryfactor", default=None)
    # These replace the device config's values of the same name.
    device_split_count: Annotated[int, Meta(ge=1, le=_MAX_SLOTS)] | None = None
    device_memory_scaling: Scaling | None = None
    device_core_scaling: Scaling | None = None
    pre_configured_device_memory: Count | None = None
    enable_numa_topology: bool | None = None
    lib_cuda_log_level: int | str | None = None
    # Accepted and unused.
    mig_strategy: str | None = None
    enable_get_preferred_allocation: bool | None = None
    limit_delivery: str | None = None
    report_node_capacity: bool | None = None


class _File(_Lower):
    node_config: tuple[Entry, ...] = ()


class NodeConfig(Struct):
    """The device config's `nvidia` section, with this node's entries applied."""

    nvidia: NvidiaSection
    mode: str
    hidden: Filter
    chunk: int  # MiB; 0 if the node has no factor of its own

    def memory(self, card: int) -> int:
        """The MiB that a card of that size offers."""
        return min(
            int((card or self.nvidia.pre_configured_device_memory) * self.nvidia.device_memory_scaling), INT32_MAX
        )

    @property
    def cores(self) -> int:
        return round(100 * self.nvidia.device_core_scaling)


def read_entries(path: str) -> tuple[Entry, ...]:
    if not (path or Path(_DEFAULT_FILE).exists()):
        return ()
    path = path or _DEFAULT_FILE
    content = read_config_file(path).replace(b"\t", b" ")  # JSON may be indented with tabs, which YAML forbids
    try:
        entries = convert_document(_lower_keys(load_document(content, path)), _File, path).node_config
    except RecursionError:
        raise ConfigError(f"{path}: it is nested too deeply") from None
    for number, entry in enumerate(entries):
        if not (entry.name or entry.node_label_selector):
            raise ConfigError(f"{path}: nodeconfig[{number}] has neither `name` nor `nodelabelselector`")
    return entries


def _lower_keys(document: Any) -> Any:
    """Keys match in any case, as in HAMi. Those of labels are the user's own."""
    if isinstance(document, list):
        return [_lower_keys(item) for item in document]
    if isinstance(document, dict):
        pairs = ((str(key).lower(), value) for key, value in document.items())
        return {key: value if key == "matchlabels" else _lower_keys(value) for key, value in pairs}
    return document


def resolve(nvidia: NvidiaSection, entries: tuple[Entry, ...], name: str, labels: Mapping[str, str]) -> NodeConfig:
    """The entries that name the node apply, in order. If none does, those whose selector matches it, or else `*`."""
    chosen = (
        [entry for entry in entries if entry.name == name]
        or [entry for entry in entries if entry.node_label_selector and entry.node_label_selector.matches(labels)]
        or [entry for entry in entries if entry.name == "*"]
    )
    values = {key: value for entry in chosen for key, value in asdict(entry).items() if value is not None}
    nvidia = replace(nvidia, **{key: value for key, value in values.items() if key in nvidia.__struct_fields__})
    if nvidia.device_split_count > _MAX_SLOTS:
        raise ConfigError(f"deviceSplitCount is {nvidia.device_split_count}; the limit is {_MAX_SLOTS}")
    mode = values.get("operating_mode") or "hami-core"
    return NodeConfig(nvidia, mode, values.get("filter_devices", Filter()), values.get("chunk", 0))
