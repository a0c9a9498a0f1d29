"""Reads the node's container runtime configuration, for the NVIDIA plugin and for `hami doctor`."""

import json
import os
import re
import tomllib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from hami_sdk.model.errors import HamiError

# A later file overrides an earlier one.
_CONFIG_FILES = (
    "etc/docker/daemon.json",
    "etc/crio/crio.conf",
    "etc/crio/crio.conf.d/*",
    "etc/containerd/config.toml",
    "etc/containerd/conf.d/*.toml",
    "etc/k0s/containerd.d/*.toml",
    "var/snap/microk8s/current/args/containerd.toml",
    "var/lib/rancher/*/agent/etc/containerd/config.toml",
    "var/lib/rancher/*/agent/etc/containerd/config*.toml.d/*.toml",
)
_MAX_LINKS = 40  # Linux has the same limit.


def under(root: Path, path: Path) -> Path:
    """Returns where a path of the node is, if the node's / is mounted at `root`.

    It follows links by itself, since an absolute one, such as /var/run, would lead out of the root.
    """
    resolved, remaining, links = Path("/"), list(path.absolute().parts[1:]), 0
    while remaining:
        step = Path(os.path.normpath(resolved / remaining.pop(0)))
        here = root / step.relative_to("/")
        if links < _MAX_LINKS and os.path.islink(here):  # noqa: PTH114, because Path.is_symlink may raise.
            target = resolved / here.readlink()
            resolved, remaining, links = Path("/"), [*target.parts[1:], *remaining], links + 1
        else:
            resolved = step
    return root.absolute() / resolved.relative_to("/")


def read_config(path: Path) -> dict[str, Any]:
    """Reads a TOML or JSON file. The result is shared, so do not change it. Raises HamiError."""
    try:
        return _parse(path.read_text(encoding="utf-8"), is_json=path.suffix == ".json")
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise HamiError(f"cannot read {path}: {error}") from error


@lru_cache(maxsize=32)  # The plugin reads the same files at each scan.
def _parse(text: str, *, is_json: bool) -> dict[str, Any]:
    return dict(json.loads(text)) if is_json else tomllib.loads(text)


class RuntimeConfig:
    """The settings of containerd, CRI-O or Docker. They are found at any depth, as each version nests them anew."""

    def __init__(self, root: Path | None) -> None:
        """`root` is where the node's / is mounted, or None for the runtime's defaults. Raises HamiError."""
        self.files = [path for pattern in _CONFIG_FILES for path in sorted(root.glob(pattern))] if root else []
        self._settings = [setting for path in self.files for setting in _flatten(read_config(path))]

    def values(self, *keys: str) -> list[Any]:
        """Returns every value of those keys. The last one is in effect."""
        return [value for key, value in self._settings if key in keys]

    @property
    def default_handler(self) -> str:
        values = self.values("default_runtime_name", "default_runtime", "default-runtime")
        names = [value for value in values if isinstance(value, str) and value]
        return names[-1] if names else "runc"

    def handlers(self, vendor: str) -> list[str]:
        """Returns the handlers that name the vendor, if only in their settings: `runc` may run the vendor's program."""
        tables = [table for table in self.values("runtimes") if isinstance(table, dict)]
        return [name for table in tables for name, entry in table.items() if vendor in f"{name}{entry}".lower()]

    def why_no_cdi(self, runtime_version: str) -> str | None:
        """Says what to change if the runtime ignores CDI devices. The version is as in `containerd://2.1.4`."""
        if runtime_version.startswith("cri-o://"):
            return None
        if not (found := re.match(r"containerd://v?(\d+)\.(\d+)", runtime_version)):
            return f"the node agent reports the runtime {runtime_version!r}, but CDI needs containerd or CRI-O"
        version = (int(found[1]), int(found[2]))
        if version < (1, 7):
            return f"{runtime_version} ignores CDI devices: upgrade it to 2.0 or later"
        switches = self.values("enable_cdi")
        is_enabled = switches[-1] if switches else version >= (2, 0)
        if not is_enabled:
            return "CDI is off in containerd: set enable_cdi = true in its config, and restart it"
        folders = self.values("cdi_spec_dirs")
        if folders and not any(str(folder).rstrip("/") in ("/var/run/cdi", "/run/cdi") for folder in folders[-1]):
            return "containerd does not read /var/run/cdi: add that to its cdi_spec_dirs, and restart it"
        return None


def _flatten(table: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        yield key, value
        if isinstance(value, dict):
            yield from _flatten(value)
