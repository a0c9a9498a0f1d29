"""Stand-ins for the images that the charts take from other projects. `hami_lab.builder` builds our own."""

import os
import re
import subprocess
import sys
from pathlib import Path

from hami_lab.machine.images import Image, busybox_layer, layer


def _shared_libraries(program: Path) -> dict[str, Path]:
    """Python's are included, because ldd does not name the loader of a program that needs nothing else."""
    listing = subprocess.run(["ldd", Path(sys.executable).resolve(), program], capture_output=True, text=True).stdout
    needed = {os.path.normpath(path) for path in re.findall(r"(/\S+) \(0x", listing)}
    return {path: Path(path) for path in sorted(needed)}


def kube_scheduler_image(name: str, binaries: Path) -> Image:
    program = binaries / "kube-scheduler"
    return Image(name, [layer(_shared_libraries(program) | {"/bin/kube-scheduler": program})], {"Env": ["PATH=/bin"]})


def limiter_image(name: str) -> Image:
    """Laid out as HAMi's image, with a stand-in for libvgpu.so."""
    stand_in = layer({"/k8s-vgpu/lib/nvidia/libvgpu.so.v0": b"Without cards there is nothing to limit.\n"})
    return Image(name, [busybox_layer(), stand_in], {"Env": ["PATH=/bin"]})
