"""A real OCI registry on loopback, without TLS."""

import json

import aiohttp

_MANIFEST_TYPES = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


class Registry:
    """Reads what was pushed to `address`."""

    def __init__(self, address):
        self.address = address

    async def get(self, path):
        url, headers = f"http://{self.address}/v2/{path}", {"Accept": ", ".join(_MANIFEST_TYPES)}
        async with aiohttp.request("GET", url, headers=headers, raise_for_status=True) as reply:
            return await reply.read()

    async def read(self, path):
        return json.loads(await self.get(path))

    async def repositories(self):
        return set((await self.read("_catalog"))["repositories"])

    async def is_up(self):
        try:
            return bool(await self.get(""))
        except aiohttp.ClientError:
            return False


async def start_registry(workspace):
    registry = Registry(workspace.address())
    storage = {"filesystem": {"rootdirectory": str(workspace.folder / "blobs")}}
    config = workspace.write("registry.yaml", {"version": 0.1, "storage": storage, "http": {"addr": registry.address}})
    await workspace.start("registry", ["docker-registry", "serve", config])
    await workspace.until("the registry to answer", registry.is_up)
    return registry
