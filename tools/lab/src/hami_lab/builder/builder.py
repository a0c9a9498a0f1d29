"""Builds a service's image when its sources have changed, and runs or exports it."""

import hashlib
import json
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from hami_lab.builder import base_image
from hami_lab.builder.buildah import Buildah, open_buildah
from hami_lab.builder.oci_layout import OciLayout
from hami_sdk import VERSION

_DOCKERFILE = "deploy/images/Dockerfile"
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_BASE_VARIABLES = (
    "PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin",
    f"SSL_CERT_FILE={_CERTIFICATES}",
    f"PIP_CERT={_CERTIFICATES}",
)


class Builder:
    """Builds images from one checkout. Services are named as in the charts, such as `node-agent`."""

    def __init__(self, buildah: Buildah, checkout: Path) -> None:
        self.buildah, self._checkout = buildah, checkout.resolve()
        self.layout = OciLayout(buildah.store / "exported")
        self._certificates = base_image.trusted_certificates()
        self._base = f"localhost/{base_image.NAME}:{_digest([self._certificates.read_bytes()])}"

    async def base(self) -> str:
        """Returns the name of the image that stands in for the Dockerfile's PYTHON_IMAGE."""
        if not await self.buildah.has_image(self._base):
            files = await base_image.fetch_base_files()
            async with self._container("scratch") as container:
                await self.buildah.run("copy", container, files, "/")
                await self.buildah.run("copy", "--chmod=644", container, self._certificates.resolve(), _CERTIFICATES)
                await self.buildah.run("config", *(f"--env={each}" for each in _BASE_VARIABLES), container)
                await self.buildah.run("commit", container, self._base)
        return self._base

    async def build(self, service: str) -> str:
        """Returns the image's name, both in Buildah's store and in `layout`. The tag is a digest of its sources."""
        folder = service.replace("-", "_")
        name = f"localhost/hami/{service}:{_digest([self._base.encode(), *self._sources(folder)])}"
        if name not in self.layout:
            arguments = [f"--build-arg=PYTHON_IMAGE={await self.base()}", f"--build-arg=SERVICE={folder}"]
            arguments += [f"--file={self._checkout / _DOCKERFILE}", f"--tag={name}"]
            await self.buildah.run("build", "--layers", "--pull=never", *arguments, self._checkout)
            await self.buildah.run("push", name, f"oci:{self.layout.folder}:{name}")
        return name

    async def archive(self, services: Iterable[str], tag: str = VERSION) -> bytes:
        """Returns the images for `Machine.import_image`, under the names that the charts use by default."""
        built = {f"localhost/hami/{service}:{tag}": await self.build(service) for service in services}
        return self.layout.archive(built)

    async def run(self, service: str, *arguments: str, entrypoint: str | None = None) -> str:
        """Runs the service's image as its own user, and returns what it printed."""
        name = await self.build(service)
        config = json.loads(self.layout.blob(self.layout.manifest(name)["config"]).read_text())["config"]
        command = [entrypoint] if entrypoint else config["Entrypoint"]
        async with self._container(name) as container:
            return await self.buildah.run("run", container, "--", *command, *arguments)

    @asynccontextmanager
    async def _container(self, image: str) -> AsyncIterator[str]:
        container = await self.buildah.run("from", "--pull=never", image)
        try:
            yield container
        finally:
            await self.buildah.run("rm", container)

    def _sources(self, service_folder: str) -> list[bytes]:
        """Returns the name and content of the Dockerfile and of each file that it may copy for this service."""
        rules = (self._checkout / f"{_DOCKERFILE}.dockerignore").read_text().splitlines()
        included = [rule[1:].replace("*", service_folder) for rule in rules if rule.startswith("!")]
        excluded = {rule.removeprefix("**/") for rule in rules if rule.startswith("**/")}
        sources = []
        for top in _DOCKERFILE, *included:
            for path in sorted([self._checkout / top, *(self._checkout / top).rglob("*")]):
                name = path.relative_to(self._checkout)
                if path.is_file() and excluded.isdisjoint(name.parts):
                    sources += [bytes(name), path.read_bytes()]
        return sources


@asynccontextmanager
async def open_builder(checkout: Path = Path()) -> AsyncIterator[Builder]:
    """Other builders wait until the block ends. A build downloads, so it cannot run inside `open_machine`."""
    async with open_buildah() as buildah:
        yield Builder(buildah, checkout)


def _digest(contents: Iterable[bytes]) -> str:
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:16]
