"""An NVIDIA card as a device for claims. The names are those of HAMi's own DRA driver, so its users' selectors hold."""

import re
from typing import NamedTuple

from hami_sdk.model.claims import Attribute, SliceDevice
from hami_sdk.wire.inventory import CardRecord
from hami_sdk.wire.slices import slice_device, text_attribute

# Each row has an architecture, a compute capability, and the chips that have them.
_CHIPS = (
    ("Pascal", "6.0", "P100"),
    ("Volta", "7.0", "V100"),
    ("Turing", "7.5", "T4"),
    ("Ampere", "8.0", "A100 A800 A30"),
    ("Ampere", "8.6", "A10 A10G A16 A40"),
    ("Ada Lovelace", "8.9", "L4 L20 L40 L40S"),
    ("Hopper", "9.0", "H100 H200 H800 H20 GH200"),
    ("Blackwell", "10.0", "B200 GB200"),
)


class CardFacts(NamedTuple):
    """What the driver says of a card beyond its inventory. Whatever is empty is left out of the device."""

    minor: int
    brand: str = ""
    architecture: str = ""
    compute_capability: str = ""
    driver_version: str = ""
    cuda_driver_version: str = ""
    bus: str = ""
    pcie_root: str = ""

    @classmethod
    def of_simulated(cls, card: CardRecord) -> "CardFacts":
        """Without a driver to ask, the architecture follows from the model's name."""
        words = set(re.findall(r"[A-Z0-9]+", card.model.upper()))
        architecture, capability = next((row[:2] for row in _CHIPS if words & set(row[2].split())), ("", ""))
        bus, root = f"0000:{card.index + 1:02x}:00.0", f"pci0000:{card.numa:02x}"
        return cls(card.index, "Nvidia", architecture, capability, "580.95.05", "13.0", bus, root)


def nvidia_device(card: CardRecord, facts: CardFacts) -> SliceDevice:
    texts = {
        "type": "hami-gpu",
        "productName": card.model.removeprefix("NVIDIA-").strip("[]"),  # The simulator puts a model in brackets.
        "brand": facts.brand,
        "architecture": facts.architecture,
        "pcieBusID": facts.bus,
        "resource.kubernetes.io/pcieRoot": facts.pcie_root,
    }
    versions = {
        "cudaComputeCapability": facts.compute_capability,
        "driverVersion": facts.driver_version,
        "cudaDriverVersion": facts.cuda_driver_version,
    }
    attributes = {name: text_attribute(text) for name, text in texts.items() if text}
    attributes |= {name: Attribute(version=_semantic(text)) for name, text in versions.items() if text}
    attributes |= {"minor": Attribute(number=facts.minor), "numaNode": Attribute(number=card.numa)}
    return slice_device(f"hami-gpu-{facts.minor}", card, attributes)


def _semantic(version: str) -> str:
    """A semantic version has three numbers, and no leading zero."""
    numbers = [*map(int, re.findall(r"\d+", version)), 0, 0, 0]
    return ".".join(map(str, numbers[:3]))
