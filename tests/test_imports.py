"""Services that place no pods stay small and start fast."""

import subprocess
import sys

import pytest

PLUGINS = [f"hami_device_plugin_{vendor}" for vendor in ("amd", "ascend", "hygon", "nvidia")]


@pytest.mark.parametrize("package", ["hami_webhook", "hami_binder", *PLUGINS])
def test_a_service_loads_neither_numpy_nor_the_engine(package):
    program = f"import sys, {package}.main; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "hami_sdk" in loaded
    assert not loaded & {"numpy", "hami_sdk.engine"}
