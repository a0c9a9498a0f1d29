"""What one node does differently from the device config's `vnpus`."""

from collections import Counter
from typing import Annotated

from msgspec import Meta, field

from hami_sdk.config.reader import convert_document, load_document
from hami_sdk.config.sections import AscendChip, CoreOversell, Section
from hami_sdk.model.errors import ConfigError
from hami_sdk.service.settings import read_config_file

_MAX_SLOTS = 1000


class Filter(Section):
    uuid: tuple[str, ...] = ()
    index: tuple[int, ...] = ()  # of cards, as npu-smi numbers them; a card may have two chips


class NodeConfig(Section):
    name: str
    soft: bool = field(name="hami-vnpu-core", default=False)  # as in HAMi, left out does not mean inherited
    v_device_count: Annotated[int, Meta(ge=0, le=_MAX_SLOTS)] = 0
    device_core_scaling: CoreOversell | None = None
    filter_devices: Filter = field(default_factory=Filter)

    def slots(self, chip: AscendChip) -> int:
        smallest = min((template.memory for template in chip.templates), default=0)
        return self.v_device_count or min(max(smallest and chip.memory_allocatable // smallest, 1), _MAX_SLOTS)


class _File(Section):
    nodes: tuple[NodeConfig, ...] = ()


def read_node_configs(path: str) -> dict[str, NodeConfig]:
    nodes = convert_document(load_document(read_config_file(path), path), _File, path).nodes if path else ()
    for name, uses in Counter(node.name for node in nodes).items():
        if uses > 1:
            raise ConfigError(f"{path}: node {name} is listed twice")
    return {node.name: node for node in nodes}
