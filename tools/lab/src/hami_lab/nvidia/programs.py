"""containerd 2 and NVIDIA's container toolkit, built once from their Go modules into the user's cache."""

import shutil
import sys
from pathlib import Path

from hami_lab.cache import cached, install_from_conda, run_installer

CONTAINERD, TOOLKIT = "2.3.5", "1.20.2"
CACHE_NAME = f"containerd-{CONTAINERD}-nvidia-toolkit-{TOOLKIT}"
_GO = "1.26.3"
_CONTAINERD_PROGRAMS = ("containerd", "containerd-shim-runc-v2", "ctr")
TOOLKIT_PROGRAMS = (
    "nvidia-cdi-hook",
    "nvidia-container-runtime",
    "nvidia-container-runtime.cdi",
    "nvidia-container-runtime.legacy",
    "nvidia-container-runtime-hook",
    "nvidia-ctk",
    "nvidia-ctk-installer",
)


async def fetch_programs() -> Path:
    """Returns the folder that holds them."""
    return await cached(CACHE_NAME, _build) / "bin"


async def _build(folder: Path) -> None:
    print(f"Building containerd {CONTAINERD} and NVIDIA's container toolkit {TOOLKIT} (once)...", file=sys.stderr)
    work = folder / "work"
    await install_from_conda(work / "go", f"go-nocgo =={_GO}")
    # The toolkit loads NVML through cgo, so the machine's own C compiler is used.
    env = {"CGO_ENABLED": "1", "CC": "cc", "CGO_CFLAGS": "-w", "GOFLAGS": "-modcacherw", "GOROOT": ""}
    env |= {"GOBIN": str(folder / "bin"), "GOPATH": str(work / "modules"), "GOCACHE": str(work / "objects")}
    for module, version, programs in (
        ("github.com/containerd/containerd/v2", CONTAINERD, _CONTAINERD_PROGRAMS),
        ("github.com/NVIDIA/nvidia-container-toolkit", TOOLKIT, TOOLKIT_PROGRAMS),
    ):
        packages = [f"{module}/cmd/{program}@v{version}" for program in programs]
        command = [str(work / "go/bin/go"), "install", "-tags=no_btrfs", "-ldflags=-s", *packages]
        await run_installer(f"build {module}", *command, env=env)
    shutil.rmtree(work)
