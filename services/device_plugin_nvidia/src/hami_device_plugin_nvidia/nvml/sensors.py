"""A card's temperature, power and memory errors. They are only reported, and never decide its health."""

from contextlib import suppress

import pynvml

from hami_device_plugin_nvidia.nvml.calls import Handle

_LIFETIME = pynvml.NVML_AGGREGATE_ECC
_QUERIES = {  # The keys are fields of `Usage`.
    "temperature_celsius": (pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU),
    "power_milliwatts": (pynvml.nvmlDeviceGetPowerUsage,),
    "corrected_ecc_errors": (pynvml.nvmlDeviceGetTotalEccErrors, pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, _LIFETIME),
    "uncorrected_ecc_errors": (
        pynvml.nvmlDeviceGetTotalEccErrors,
        pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED,
        _LIFETIME,
    ),
}


def read_sensors(handle: Handle) -> dict[str, int]:
    """Leaves out what the card does not say."""
    found = {}
    for name, (query, *arguments) in _QUERIES.items():
        with suppress(pynvml.NVMLError):
            found[name] = query(handle, *arguments)
    return found
