"""Cards described in a file, for clusters that have none."""

import uuid
from typing import Annotated

from msgspec import Meta

from hami_device_plugin_nvidia.hardware import Gpu, Survey, Usage
from hami_sdk.config.reader import convert_document, load_document
from hami_sdk.config.sections import Name, Section
from hami_sdk.model.errors import ConfigError, HamiError
from hami_sdk.model.request import MIB
from hami_sdk.service.settings import read_config_file
from hami_sdk.vendors.base import MAX_CARDS
from hami_sdk.wire.inventory import Count


class _Cards(Section):
    model: Name = "NVIDIA A100-SXM4-40GB"
    memory: Count = 40960  # MiB
    count: Annotated[int, Meta(ge=0, le=MAX_CARDS)] = 1
    numa: Count = 0
    lost: bool = False
    foreign_memory: Count = 0  # A process outside Kubernetes has this many MiB of each card.


class _File(Section):
    cards: tuple[_Cards, ...]
    driver: bool = True


class SimulatedCards:
    """Stands in for the driver, and reads its file again at each scan."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._content: bytes | None = None
        self._file = _File(cards=())
        self._read()

    def _read(self) -> None:
        if (content := read_config_file(self._path)) != self._content:
            file = convert_document(load_document(content, self._path), _File, self._path)
            if sum(kind.count for kind in file.cards) > MAX_CARDS:
                raise ConfigError(f"{self._path}: a node may have at most {MAX_CARDS} cards")
            self._content, self._file = content, file

    def survey(self, node: str) -> Survey:
        """Ids follow from the node's name, so they are stable and no two nodes share one."""
        try:
            self._read()
        except ConfigError as error:  # it may be half written
            raise HamiError(str(error)) from error
        if not self._file.driver:
            raise HamiError("the simulated driver is not loaded")
        kinds = [kind for kind in self._file.cards for _ in range(kind.count)]
        return Survey([_gpu(node, index, kind) for index, kind in enumerate(kinds)])


def _gpu(node: str, index: int, kind: _Cards) -> Gpu:
    card = f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{index}.{node}')}"
    fault, usage = ("GPU is lost", Usage()) if kind.lost else ("", Usage(kind.foreign_memory * MIB))
    return Gpu(card, index, kind.model, kind.memory, index, kind.numa, fault=fault, usage=usage)
