"""What is measured: our three services, the do-nothing extender, or a HAMi scheduler binary."""

import asyncio
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass
from time import perf_counter

import aiohttp
import msgspec
import yaml

from hami_lab.services import Service, start_service
from hami_sdk.config.defaults import DEFAULT_CONFIG
from tests.support.backends import CONFIG


@dataclass
class Subject:
    filter: Service
    binder: Service
    webhook: Service
    grpc: str = ""

    @property
    def services(self):
        return list({service.url: service for service in (self.filter, self.binder, self.webhook)}.values())

    @property
    def resident_mib(self):
        return int(sum(service.process.resident_mib for service in self.services))


@asynccontextmanager
async def running(cluster, name, *filter_flags, hami_binary=None, env=None, certificates=None):
    config = cluster.write(
        "device-config.yaml", yaml.safe_dump(msgspec.to_builtins(CONFIG if name == "ours" else DEFAULT_CONFIG))
    )
    shared = [
        f"--device-config-file={config}",
        "--scheduler-name=hami-scheduler",
        "--enable-ascend",
        "--enable-iluvatar",
    ]
    if name == "ours":
        grpc = cluster.address()

        async def start(service, *flags):
            mtls = [f"--mtls-dir={certificates / service}"] if certificates else []
            return await start_service(cluster, service, *shared, *flags, *mtls, tls=bool(mtls), env=env)

        others = [await start(service, f"--filter-address={grpc}") for service in ("binder", "webhook")]
        subject = Subject(await start("scheduler-filter", f"--grpc-bind={grpc}", *filter_flags), *others, grpc)
    else:
        address = cluster.address()
        # HAMi at its best: by default it allows itself 5 API calls a second.
        hami = [hami_binary, "--kube-qps=5000", "--kube-burst=10000", *shared]
        program = hami if name == "hami" else [sys.executable, "-m", "tests.benchmarks.null_extender"]
        flags = [f"--http_bind={address}", f"--metrics-bind-address={cluster.address()}"]
        process = await cluster.start(name, [*program, *flags], {"KUBECONFIG": str(cluster.kubeconfig)})
        subject = Subject(*[Service(cluster, process, f"http://{address}", "")] * 3)
    try:
        await asyncio.gather(*(service.ready(1200) for service in subject.services))
        yield subject
    finally:
        for service in subject.services:
            await cluster.processes.pop(service.process.name).kill()


async def in_parallel(action, items):
    gate = asyncio.Semaphore(16)

    async def one(item):
        async with gate:
            return await action(item)

    return await asyncio.gather(*map(one, items))


async def timed_post(session, url, body):
    """Its seconds, and the reply."""
    encoded, began = msgspec.json.encode(body), perf_counter()
    async with session.post(url, data=encoded, headers={"Content-Type": "application/json"}) as reply:
        raw = await reply.read()
    return perf_counter() - began, msgspec.json.decode(raw)


async def timed_posts(url, bodies, tls=True):
    """One call at a time on one connection, as kube-scheduler makes them."""
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as session:
        return [await timed_post(session, url, body) for body in bodies]
