"""Vendors' shared libraries: those that a plugin calls, and those that it installs for containers."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hami_sdk.model.errors import HamiError
from hami_sdk.plugin.files import install_file, make_folder


class Library:
    """A C library whose functions return 0 for success. Every failure is a HamiError."""

    def __init__(self, name: str, folders: Sequence[Path]) -> None:
        path = next((folder / name for folder in folders if (folder / name).exists()), None)
        if path is None:
            raise HamiError(f"there is no {name} in {', '.join(map(str, folders))}: install the driver")
        try:
            self._library = ctypes.CDLL(str(path))
        except OSError as error:
            raise HamiError(f"cannot load {path}: {error}; LD_LIBRARY_PATH must name the driver's folders") from error

    def has(self, function: str) -> bool:
        return hasattr(self._library, function)

    def call(self, function: str, *arguments: object) -> None:
        if not self.has(function):
            raise HamiError(f"this driver has no {function}")
        if status := getattr(self._library, function)(*arguments):
            raise HamiError(f"{function} failed with {status}")

    def read(self, shape: Any, function: str, *arguments: object) -> Any:
        """Calls a function whose last parameter points to its result. A number is returned as a plain int."""
        result = shape()
        self.call(function, *arguments, ctypes.byref(result))
        return getattr(result, "value", result)


def install_limiter(source: Path, target: Path) -> None:
    """Copies the limiter from a file, or from a folder that holds it. This is cheap to repeat. Raises HamiError."""
    # If the source is missing, a copy that is already on the host is used.
    found = next((path for path in (source, source / target.name, target) if path.is_file()), None)
    if found is None:
        raise HamiError(f"there is no {target.name} at {source} (--limiter-source)")
    try:
        with found.open("rb") as file:
            # The loader skips a library that it cannot read, and the container would run with no limits.
            if file.read(4) != b"\x7fELF":
                raise HamiError(f"{found} is not a shared library")
        make_folder(target.parent)
        install_file(found, target)
    except OSError as error:
        raise HamiError(f"cannot install the limiter: {error}; --lib-path must be a writable host folder") from error
