"""A folder of images in the OCI image layout, where a layer that several images share is stored once."""

import json
from collections.abc import Mapping
from pathlib import Path

from hami_lab.machine.images import layer
from hami_lab.manifests import Json

_REFERENCE = "org.opencontainers.image.ref.name"
_CONTAINERD_NAME = "io.containerd.image.name"


class OciLayout:
    """Reads the images that `buildah push IMAGE oci:FOLDER:REFERENCE` wrote."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def __contains__(self, reference: str) -> bool:
        return reference in self._descriptors()

    def manifest(self, reference: str) -> Json:
        manifest: Json = json.loads(self.blob(self._descriptors()[reference]).read_text())
        return manifest

    def blob(self, descriptor: Json) -> Path:
        algorithm, digest = descriptor["digest"].split(":")
        return Path(self.folder, "blobs", algorithm, digest)

    def archive(self, references: Mapping[str, str]) -> bytes:
        """Returns a tar that containerd can import. The keys of `references` become the images' names."""
        manifests, files = [], {"oci-layout": self.folder / "oci-layout"}
        for name, reference in references.items():
            descriptor, manifest = self._descriptors()[reference], self.manifest(reference)
            manifests.append(descriptor | {"annotations": {_CONTAINERD_NAME: name}})
            for blob in map(self.blob, [descriptor, manifest["config"], *manifest["layers"]]):
                files[str(blob.relative_to(self.folder))] = blob
        index = {"schemaVersion": 2, "manifests": manifests}
        return layer({**files, "index.json": json.dumps(index).encode()})

    def _descriptors(self) -> dict[str, Json]:
        index = self.folder / "index.json"
        manifests = json.loads(index.read_text())["manifests"] if index.exists() else []
        return {
            each["annotations"][_REFERENCE]: each for each in manifests if _REFERENCE in each.get("annotations", {})
        }
