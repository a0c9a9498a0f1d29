"""Our services, each a process of its own."""

import ssl
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import aiohttp

from hami_lab.cluster import Cluster
from hami_lab.errors import LabError
from hami_lab.process import Process, Word


@dataclass
class Service:
    """One of our services, running as a process."""

    cluster: Cluster
    process: Process
    url: str
    metrics_url: str

    async def fetch(self, url: str) -> tuple[int, str]:
        """The status and text of a GET. The status is 0 if nothing answered."""
        trust = ssl.create_default_context(cafile=self.cluster.cert_file)
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the certificate is its own CA
        try:
            async with aiohttp.ClientSession() as session, session.get(url, ssl=trust) as reply:
                return reply.status, await reply.text()
        except aiohttp.ClientError:
            return 0, "no answer"

    async def metrics(self) -> str:
        return (await self.fetch(self.metrics_url))[1]

    async def ready(self, seconds: float = 90) -> None:
        why_not = ""

        async def answers() -> bool:
            nonlocal why_not
            status, why_not = await self.fetch(f"{self.url}/readyz")
            return status == 200

        try:
            await self.cluster.until(f"{self.process.name} to be ready", answers, seconds)
        except LabError as error:
            raise LabError(f"{error}\n/readyz: {why_not}") from None

    async def restart(self) -> None:
        """Stops it gracefully if it runs, starts it, and waits until it is ready."""
        await self.process.restart()
        await self.ready()


async def start_service(
    cluster: Cluster,
    service: str,
    *flags: str,
    name: str = "",
    tls: bool = False,
    env: Mapping[str, str] | None = None,
    through: Sequence[Word] = (),
) -> Service:
    """Starts `hami serve SERVICE` on free ports and returns at once. A second copy needs a `name`.

    `through` is a command that runs it somewhere else, such as on the real kubelet's machine.
    """
    http, metrics = cluster.address(), cluster.address()
    command = [*through, sys.executable, "-m", f"hami_{service.replace('-', '_')}.main"]
    command += [f"--http_bind={http}", f"--metrics-bind-address={metrics}"]
    if tls:
        command += [f"--cert_file={cluster.cert_file}", f"--key_file={cluster.key_file}"]
    env = {"KUBECONFIG": str(cluster.kubeconfig), **(env or {})}
    process = await cluster.start(name or service, [*command, *flags], env)
    return Service(cluster, process, f"{'https' if tls else 'http'}://{http}", f"http://{metrics}/metrics")
