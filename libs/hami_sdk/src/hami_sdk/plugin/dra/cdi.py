"""Writes what a driver would answer Allocate with as a CDI spec, which is all that a DRA driver can hand over."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from hami_sdk.plugin.driver import Reply
from hami_sdk.plugin.files import make_folder, write_file

_CDI_ANNOTATION = "cdi.k8s.io/"


class ClaimSpecs:
    """Keeps one spec for each prepared claim, with a CDI device for each group of its requests."""

    def __init__(self, folder: Path, driver: str) -> None:
        self._folder, self._vendor = folder, f"k8s.{driver}"

    def write(self, claim_uid: str, replies: Mapping[str, Reply]) -> dict[str, list[str]]:
        """Takes each group's reply, and returns the ids of its CDI devices. Ours is last, so its variables count."""
        devices = [{"name": f"{claim_uid}-{name}", "containerEdits": _edits(reply)} for name, reply in replies.items()]
        spec = {"cdiVersion": "0.5.0", "kind": f"{self._vendor}/claim", "devices": devices}
        make_folder(self._folder)
        write_file(self._path(claim_uid), msgspec.json.encode(spec))
        return {name: [*_cdi_devices(reply), f"{spec['kind']}={claim_uid}-{name}"] for name, reply in replies.items()}

    def remove(self, claim_uid: str) -> None:
        self._path(claim_uid).unlink(missing_ok=True)

    def _path(self, claim_uid: str) -> Path:
        return self._folder / f"{self._vendor}-claim_{claim_uid}.json"


def _cdi_devices(reply: Reply) -> list[str]:
    annotated = (text for key, text in reply.annotations.items() if key.startswith(_CDI_ANNOTATION))
    names = [*(device.name for device in reply.cdi_devices), *(name for text in annotated for name in text.split(","))]
    return list(dict.fromkeys(names))


def _edits(reply: Reply) -> dict[str, Any]:
    return {
        "env": [f"{name}={value}" for name, value in sorted(reply.envs.items())],
        "mounts": [
            {
                "hostPath": mount.host_path,
                "containerPath": mount.container_path,
                "options": ["rbind", "nosuid", "ro" if mount.read_only else "rw"],
            }
            for mount in reply.mounts
        ],
        "deviceNodes": [
            {"path": node.container_path, "hostPath": node.host_path, "permissions": node.permissions}
            for node in reply.devices
        ],
    }
