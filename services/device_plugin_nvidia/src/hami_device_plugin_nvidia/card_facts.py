"""Asks the driver for the attributes by which claims select cards."""

from pathlib import Path

import pynvml

from hami_device_plugin_nvidia.hardware import Gpu
from hami_device_plugin_nvidia.nvml.calls import Handle, doing, optional
from hami_sdk.vendors.nvidia.devices import CardFacts

# The keys are NVML's numbers, and the words are those that NVIDIA's and HAMi's DRA drivers publish.
_BRANDS = {1: "Quadro", 2: "Tesla", 3: "NVS", 4: "Grid", 5: "GeForce", 6: "Titan", 12: "QuadroRTX", 13: "NvidiaRTX"}
_BRANDS |= {14: "Nvidia", 15: "GeForceRTX", 16: "TitanRTX"}
_ARCHITECTURES = {2: "Kepler", 3: "Maxwell", 4: "Pascal", 5: "Volta", 6: "Turing", 7: "Ampere", 8: "Ada Lovelace"}
_ARCHITECTURES |= {9: "Hopper", 10: "Blackwell"}


def read_card_facts(gpu: Gpu, handle: Handle, pci_devices: Path = Path("/sys/bus/pci/devices")) -> CardFacts:
    """Raises HamiError."""
    with doing(f"describing {gpu.uuid}"):
        capability = optional(pynvml.nvmlDeviceGetCudaComputeCapability, handle)
        cuda = optional(pynvml.nvmlSystemGetCudaDriverVersion)
        # A device's entry links to its place in the tree, as in /sys/devices/pci0000:3a/0000:3a:00.0.
        ancestors = (pci_devices / gpu.bus).resolve().parts
        return CardFacts(
            minor=gpu.minor,
            brand=_BRANDS.get(optional(pynvml.nvmlDeviceGetBrand, handle), ""),
            architecture=_ARCHITECTURES.get(optional(pynvml.nvmlDeviceGetArchitecture, handle), ""),
            compute_capability=f"{capability[0]}.{capability[1]}" if capability else "",
            driver_version=optional(pynvml.nvmlSystemGetDriverVersion) or "",
            cuda_driver_version=f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else "",
            bus=gpu.bus,
            pcie_root=next((name for name in ancestors if name.startswith("pci") and ":" in name), ""),
        )
