"""Host files that containers mount. Modes are exact, whatever the plugin's umask."""

import filecmp
import logging
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

log = logging.getLogger(__name__)


def make_folder(path: Path, mode: int = 0o755) -> None:
    if not path.parent.exists():
        make_folder(path.parent)
    path.mkdir(exist_ok=True)
    # The mode is set through a descriptor, so that a link which somebody left under /tmp is not followed.
    descriptor = os.open(path, os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        os.fchmod(descriptor, mode)
    finally:
        os.close(descriptor)


def write_file(path: Path, content: bytes, mode: int = 0o644) -> None:
    """Replaces the file, unless it has that content and mode already."""
    if not (path.is_file() and path.stat().st_mode & 0o777 == mode and path.read_bytes() == content):
        with replacing(path, mode) as file:
            file.write(content)


@contextmanager
def replacing(path: Path, mode: int) -> Iterator[BinaryIO]:
    """Replaces the file by a rename, so a container that has the old one keeps it, and none sees half a file."""
    if path.is_dir():  # A runtime makes a folder when it is asked to mount a file that is missing.
        path.rmdir()
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".draft-")
    try:
        with os.fdopen(descriptor, "wb") as file:
            yield file
            os.fchmod(descriptor, mode)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)


def install_file(source: Path, target: Path, mode: int = 0o755) -> None:
    """Copies the file if it differs. This is cheap to repeat, as files are compared only after one has changed."""
    if not (target.is_file() and filecmp.cmp(source, target, shallow=False)):
        write_file(target, source.read_bytes(), mode)


def remove_orphans(folder: Path, live: Collection[str]) -> None:
    """Removes each `<pod UID>_...` in the folder whose pod is not live."""
    for path in folder.glob("*_*"):
        if not path.name.startswith(".") and path.name.partition("_")[0] not in live:
            try:
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()
            except (OSError, RecursionError) as error:  # The container could have put anything there.
                log.debug("cannot remove %s yet: %s", path, error)
