"""What one node does differently from the device config's `vnpus`."""

from collections import Counter
from typing import Annotated

from msgspec import Meta, field

from hami_sdk.config.reader import convert_document, load_document
from hami_sdk.config.sections import AscendChip, AscendSection, CoreOversell, Section
from hami_sdk.model.errors import ConfigError
from hami_sdk.service.settings import read_config_file
from hami_sdk.wire.ascend import SOFT, TEMPLATE, read_vnpu_mode

_MAX_SLOTS = 1000


class DeviceFilter(Section):
    """The NPUs that the plugin does not offer."""

    uuid: tuple[str, ...] = ()
    index: tuple[int, ...] = ()  # These are npu-smi's numbers of cards. A card may have two chips.


class NodeConfig(Section):
    """One node's entry in --node-config-file."""

    name: str
    hami_vnpu_mode: str = ""
    soft: bool | None = field(name="hami-vnpu-core", default=None)  # This is the older way to give the mode.
    v_device_count: Annotated[int, Meta(ge=0, le=_MAX_SLOTS)] = 0
    device_core_scaling: CoreOversell | None = None
    filter_devices: DeviceFilter = field(default_factory=DeviceFilter)

    def __post_init__(self) -> None:
        mode = read_vnpu_mode(self.hami_vnpu_mode, "hamiVnpuMode")
        if self.soft and mode not in ("", SOFT):
            raise ValueError(f"hami-vnpu-core is true but hamiVnpuMode is {mode}; remove hami-vnpu-core")

    def mode(self, section: AscendSection) -> str:
        if mode := read_vnpu_mode(self.hami_vnpu_mode, "hamiVnpuMode"):
            return mode
        # As in HAMi, an entry inherits the device config's `hamiVnpuMode`, but not its `hamiVnpuCore`.
        if self.soft is None and section.hami_vnpu_mode:
            return section.mode
        return SOFT if self.soft else TEMPLATE

    def slots(self, chip: AscendChip, section: AscendSection) -> int:
        """Returns how many containers may share an NPU. By default, that is how often its smallest template fits."""
        if self.v_device_count:
            return self.v_device_count
        if section.device_split_count and self.mode(section) != TEMPLATE:
            return min(section.device_split_count, _MAX_SLOTS)
        smallest = min((template.memory for template in chip.templates), default=0)
        if not smallest:
            return 1
        return min(max(chip.memory_allocatable // smallest, 1), _MAX_SLOTS)


class _File(Section):
    nodes: tuple[NodeConfig, ...] = ()


def read_node_configs(path: str) -> dict[str, NodeConfig]:
    if not path:
        return {}
    nodes = convert_document(load_document(read_config_file(path), path), _File, path).nodes
    for name, uses in Counter(node.name for node in nodes).items():
        if uses > 1:
            raise ConfigError(f"{path}: node {name} is listed twice")
    return {node.name: node for node in nodes}
