"""A stand-in for NVIDIA's driver: its libraries, `nvidia-smi` and its device nodes, laid out as its installer does."""

import os
import platform
import stat
from pathlib import Path

from hami_lab.process import run

CARDS, MEMORY_MIB = 4, 24576
LIBRARY_FOLDER = f"usr/lib/{platform.machine()}-linux-gnu"
_SOURCES = Path(__file__).parent
_MAJOR = 60  # Linux sets it aside for experiments, so these nodes lead to no real card, even where there is one.
_CONTROL_NODES = {"nvidiactl": 255, "nvidia-modeset": 254, "nvidia-uvm": 253, "nvidia-uvm-tools": 252}


def card_uuid(minor: int) -> str:
    return f"GPU-00000000-0000-0000-0000-{minor:012}"


async def install_driver(root: Path, version: str) -> None:
    (libraries := root / LIBRARY_FOLDER).mkdir(parents=True, exist_ok=True)
    (programs := root / "usr/bin").mkdir(exist_ok=True)
    definitions = [f'-DVERSION="{version}"', f"-DCARDS={CARDS}", f"-DMEMORY_MIB={MEMORY_MIB}"]
    for name, source in ("libnvidia-ml.so", _SOURCES / "nvml.c"), ("libcuda.so", Path(os.devnull)):
        library = libraries / f"{name}.{version}"
        await run("cc", "-shared", "-fPIC", f"-Wl,-soname,{name}.1", *definitions, "-o", library, "-xc", source)
        (libraries / f"{name}.1").symlink_to(library.name)
    await run("cc", "-o", programs / "nvidia-smi", _SOURCES / "nvidia_smi.c", libraries / "libnvidia-ml.so.1")


def make_device_nodes(root: Path) -> None:
    (folder := root / "dev").mkdir(parents=True, exist_ok=True)
    for name, minor in (_CONTROL_NODES | {f"nvidia{minor}": minor for minor in range(CARDS)}).items():
        os.mknod(folder / name, stat.S_IFCHR, os.makedev(_MAJOR, minor))
        (folder / name).chmod(0o666)
