"""The files of a stand-in for `python:3.13-slim`, which the lab cannot pull: Debian, with Python under /usr/local."""

import os
import shutil
import ssl
import sys
from pathlib import Path

from hami_lab.cache import cached, install_from_conda, run_installer
from hami_lab.errors import LabError

_DEBIAN = "bookworm"
_PYTHON = "3.13"
# Raise the last number after any change to what `_install` makes.
NAME = f"base-image-{_DEBIAN}-{_PYTHON}-1"
# The official image leaves out most of these too. The lab's machine keeps its images in memory.
_UNUSED = (
    "dev/*",
    "usr/share/doc/*",
    "usr/share/info/*",
    "usr/share/locale/*",
    "usr/share/man/*",
    "usr/local/conda-meta",
    "usr/local/include",
    "usr/local/share/*",
    "usr/local/lib/**/__pycache__",
    "usr/local/lib/**/*.a",
    "var/cache/apt/*.bin",
    "var/cache/apt/archives/*.deb",
    "var/lib/apt/lists/*_*",
)


async def fetch_base_files() -> Path:
    """Returns the folder that is the image's `/`."""
    return await cached(NAME, _install) / "root"


def trusted_certificates() -> Path:
    """Returns this machine's CA bundle. The build needs it where a proxy signs the replies of package registries."""
    candidates = (
        os.environ.get("SSL_CERT_FILE"),
        "/etc/ssl/certs/ca-certificates.crt",
        ssl.get_default_verify_paths().cafile,
    )
    for candidate in candidates:
        if candidate and Path(candidate).is_file():
            return Path(candidate)
    raise LabError("cannot find this machine's CA certificates; set SSL_CERT_FILE")


async def _install(folder: Path) -> None:
    print(f"Making a base image from Debian {_DEBIAN} and Python {_PYTHON} (once)...", file=sys.stderr)
    root = folder / "root"
    root.mkdir(parents=True)
    # debootstrap mounts /proc in the folder. In a namespace of its own, an interrupted run leaves no mount behind.
    isolated = ("unshare", "--mount", "--pid", "--fork", "--kill-child")
    await run_installer(f"install Debian {_DEBIAN}", *isolated, "debootstrap", "--variant=minbase", _DEBIAN, root)
    await install_from_conda(root / "usr/local", f"python {_PYTHON}.*", "pip")

    # The installed script names Python by its path outside the image. It may be a hard link into conda's own cache.
    pip = root / "usr/local/bin/pip"
    pip.unlink()
    pip.write_text('#!/bin/sh\nexec python -m pip "$@"\n')
    pip.chmod(0o755)

    for pattern in _UNUSED:
        for path in list(root.glob(pattern)):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
