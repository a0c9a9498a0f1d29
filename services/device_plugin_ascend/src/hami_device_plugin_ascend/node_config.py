"""What one node does differently from the device config's `vnpus`."""

from collections import Counter
from typing import Annotated

from msgspec import Meta, field

from hami_sdk.config.reader import convert_document, load_document
from hami_sdk.config.sections import AscendChip, CoreOversell, Section
from hami_sdk.model.errors import ConfigError
from hami_sdk.service.settings import read_config_file

_MAX_SLOTS = 1000


class DeviceFilter(Section):
    """The NPUs that the plugin does not offer."""

    uuid: tuple[str, ...] = ()
    index: tuple[int, ...] = ()  # These are npu-smi's numbers of cards. A card may have two chips.


class NodeConfig(Section):
    """One node's entry in --node-config-file."""

    name: str
    # As in HAMi, an entry that leaves this out turns soft slices off, whatever the device config says.
    soft: bool = field(name="hami-vnpu-core", default=False)
    v_device_count: Annotated[int, Meta(ge=0, le=_MAX_SLOTS)] = 0
    device_core_scaling: CoreOversell | None = None
    filter_devices: DeviceFilter = field(default_factory=DeviceFilter)

    def slots(self, chip: AscendChip) -> int:
        """Returns how many containers may share an NPU. By default, that is how often its smallest template fits."""
        if self.v_device_count:
            return self.v_device_count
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
