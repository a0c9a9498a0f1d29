"""The cards as a driver shows them, whether it is real or simulated."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from hami_sdk.plugin.driver import Notice


class Usage(NamedTuple):
    """What the driver says is in use on a card. None means that it does not say."""

    memory_used_bytes: int | None = None
    busy_percent: int | None = None
    memory_busy_percent: int | None = None
    temperature_celsius: int | None = None
    power_milliwatts: int | None = None
    corrected_ecc_errors: int | None = None
    uncorrected_ecc_errors: int | None = None


class Gpu(Struct, frozen=True):
    """One card, as the driver shows it."""

    uuid: str
    index: int
    name: str
    memory: int  # MiB; 0 where it has none of its own
    minor: int = 0  # of /dev/nvidia<minor>
    numa: int | None = None
    bus: str = ""
    mig: bool = False
    fault: str = ""  # why it is unhealthy
    usage: Usage = Usage()
    instance_faults: Mapping[int, str] = {}  # why a MIG instance is unhealthy, by its GPU instance id

    def fault_of(self, gpu_instance: int) -> str:
        return self.fault or self.instance_faults.get(gpu_instance, "")

    @property
    def model(self) -> str:
        return self.name if self.name.startswith("NVIDIA") else f"NVIDIA-{self.name}"


class Survey(NamedTuple):
    """The result of one look at all of the node's cards."""

    gpus: list[Gpu]
    links: Mapping[str, Mapping[str, int]] = {}  # each pair's score, by UUID
    notices: tuple[Notice, ...] = ()
