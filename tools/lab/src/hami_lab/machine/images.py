"""Container images, assembled without a Docker engine."""

import hashlib
import io
import json
import platform
import shutil
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from hami_lab.manifests import IMAGE

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# Debian's static busybox needs no links for the commands that its own shell runs.
_LINKED_COMMANDS = ("sh", "sleep", "cat", "env", "ls")


class Link(NamedTuple):
    """A symbolic link in a layer."""

    target: str


def layer(entries: Mapping[str, bytes | Path | Link]) -> bytes:
    """A tar of what is to be at each path: a file's content, a link, or a file or whole folder of this machine."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for path, entry in entries.items():
            info = tarfile.TarInfo(path.lstrip("/"))
            if isinstance(entry, Path):
                tar.add(entry.resolve(), info.name, filter=_as_roots_and_readable)
            elif isinstance(entry, Link):
                info.type, info.linkname = tarfile.SYMTYPE, entry.target
                tar.addfile(info)
            else:
                info.size = len(entry)
                tar.addfile(info, io.BytesIO(entry))
    return buffer.getvalue()


def _as_roots_and_readable(info: tarfile.TarInfo) -> tarfile.TarInfo:
    info.uid, info.gid, info.uname, info.gname = 0, 0, "", ""
    info.mode = 0o755 if info.mode & 0o100 else 0o644
    return info


class Image(NamedTuple):
    """A container image, as its layers and its config."""

    name: str
    layers: Sequence[bytes]
    config: Mapping[str, Any]  # spelled as in an image: `Entrypoint`, `Env`, `User`


def archive(*images: Image) -> bytes:
    """As `docker save` writes it. A layer that several images share is in it once."""
    distinct = {content for each in images for content in each.layers}
    digest_of = {content: hashlib.sha256(content).hexdigest() for content in distinct}
    files, manifest = {digest: content for content, digest in digest_of.items()}, []
    for number, (name, layers, config) in enumerate(images):
        digests = [digest_of[content] for content in layers]
        description = {
            "architecture": _ARCHITECTURES.get(platform.machine(), platform.machine()),
            "os": "linux",
            "config": config,
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in digests]},
        }
        files[f"{number}.json"] = json.dumps(description).encode()
        manifest.append({"Config": f"{number}.json", "RepoTags": [name], "Layers": digests})
    return layer(files | {"manifest.json": json.dumps(manifest).encode()})


def image(name: str, layers: Sequence[bytes], **config: Any) -> bytes:
    return archive(Image(name, layers, config))


def busybox_layer() -> bytes:
    links = {f"/bin/{command}": Link("busybox") for command in _LINKED_COMMANDS}
    return layer({"/bin/busybox": Path(shutil.which("busybox") or "/bin/busybox"), **links})


def busybox_image() -> bytes:
    """What the lab's pods run. Left to itself it sleeps, so it is also each pod's sandbox."""
    return image(IMAGE, [busybox_layer()], Env=["PATH=/bin"], Cmd=["sleep", "inf"])
