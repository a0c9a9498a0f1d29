"""Whether a libvgpu.so lays its shared region out as we write it. With another layout it would misread ours."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from hami_device_plugin_nvidia.host import NVML_LIBRARY, NvidiaHost
from hami_sdk.plugin.region import Limits, is_new_region
from hami_sdk.wire.limiter import PRIORITY_VARIABLE, REGION_VARIABLE

_KNOWN_RELEASE = re.compile(r"libvgpu\.so\.v2\.10\.\d+")  # as HAMi's image names the file
_SAMPLE = Limits(memory=(3000 * 2**20,), cores=30, priority=7)
_SAMPLE_VARIABLES = {"CUDA_DEVICE_MEMORY_LIMIT_0": "3000m", "CUDA_DEVICE_SM_LIMIT": "30", PRIORITY_VARIABLE: "7"}
# Looking up a CUDA function makes the library create its region. No CUDA function is called, so no card is touched.
_PROBE = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).dlsym(None, b'cuInit')"
_TIMEOUT = 10


def has_known_layout(library: Path, host: NvidiaHost) -> bool:
    """A library of no known release is run once, in a process of its own, and its region is compared with ours."""
    if _KNOWN_RELEASE.fullmatch(library.name):
        return True
    with tempfile.TemporaryDirectory() as folder:
        region = Path(folder, "probe.cache")
        environment = os.environ | _SAMPLE_VARIABLES | {REGION_VARIABLE: str(region)}
        # The library needs these two. They are linked one by one, since their folder also holds the node's libc.
        for name in "libcuda.so.1", NVML_LIBRARY:
            if found := host.find_library(name):
                Path(folder, name).symlink_to(found)
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("LD_LIBRARY_PATH")]))
        try:
            command = [sys.executable, "-c", _PROBE, str(library)]
            subprocess.run(command, env=environment, capture_output=True, timeout=_TIMEOUT, check=True)
            return is_new_region(region.read_bytes(), _SAMPLE)
        except (OSError, subprocess.SubprocessError):
            return False
