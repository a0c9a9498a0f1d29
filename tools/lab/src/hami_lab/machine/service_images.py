"""Stand-ins for the images that the charts take from other projects. `hami_lab.builder` builds our own."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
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
    """Laid out as HAMi's image. The stand-in for libvgpu.so is a library of glibc's that does nothing."""
    libc = next(path for path in _shared_libraries(Path(sys.executable)).values() if path.name == "libc.so.6")
    files = {"/k8s-vgpu/lib/nvidia/libvgpu.so.v2.10.0": libc.with_name("libutil.so.1")}
    return Image(name, [busybox_layer(), layer(files)], {"Env": ["PATH=/bin"]})


def cuda_image(name: str, variables: Mapping[str, str]) -> Image:
    """Like NVIDIA's CUDA images, it has glibc and no driver, and asks the runtime for every card."""
    env = ["PATH=/bin:/usr/bin", "NVIDIA_VISIBLE_DEVICES=all", *(f"{key}={value}" for key, value in variables.items())]
    files = _shared_libraries(Path(sys.executable)) | {"/etc/ld.so.conf": b"include /etc/ld.so.conf.d/*.conf\n"}
    return Image(name, [busybox_layer(), layer(files)], {"Env": env})
