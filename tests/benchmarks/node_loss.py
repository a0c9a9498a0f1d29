"""How long placement pauses when a control-plane node is lost: `python -m tests.benchmarks.node_loss [ROUNDS]`.

Two nodes each run kube-scheduler, the filter, the binder and the webhook, under mutual TLS and with the chart's
timeouts. Each has an address of the API server too. Then one node freezes: it closes no connection and answers on none.
Every Service goes on sending it half of the new connections, to the end of the round.
"""

import asyncio
import itertools
import random
import signal
import sys
from contextlib import suppress

import yaml

from hami_lab.cluster import open_cluster
from hami_lab.scheduling import register_webhook
from hami_lab.services import start_service
from hami_sdk.kube.api import ApiError, path_of
from tests.benchmarks.failover import NODE, measure
from tests.deploy.charts import container_of, render
from tests.support.certificates import issue_all

LOST, SURVIVOR = NODES = ("lost", "survivor")
LEASES = {"filter": "hami-scheduler-filter", "kube-scheduler": "hami-scheduler"}
_SECONDS = 30


class Service:
    """One address for a program's replicas. Like kube-proxy, it picks one at random for each connection."""

    def __init__(self, cluster, is_lost):
        self.address, self.replicas, self._is_lost = cluster.address(), {}, is_lost
        cluster.spawn(self._run())

    async def _run(self):
        server = await asyncio.start_server(self._carry, *self.address.split(":"))
        try:
            await asyncio.Future()
        finally:
            server.close()
            server.abort_clients()

    async def _carry(self, from_caller, to_caller):
        async def pipe(reader, writer):
            with suppress(OSError):
                while data := await reader.read(2**16):
                    if not (node == LOST and self._is_lost.is_set()):
                        writer.write(data)
            if writer is not to_caller or not (node == LOST and self._is_lost.is_set()):
                writer.close()

        node = random.choice(NODES)
        with suppress(OSError, KeyError):  # A replica may not have started yet.
            from_replica, to_replica = await asyncio.open_connection(*self.replicas[node].split(":"))
            await asyncio.gather(pipe(from_caller, to_replica), pipe(from_replica, to_caller))
        to_caller.close()


class ControlPlane:
    """The programs of both nodes, and the Services in front of them."""

    def __init__(self, cluster, chart):
        self._cluster, self._chart, self._is_lost = cluster, chart, asyncio.Event()
        self._services = {name: Service(cluster, self._is_lost) for name in ("api", "filter", "grpc", "binder", "hook")}
        self._services["api"].replicas = dict.fromkeys(NODES, cluster.api_address)
        self._kubeconfig = cluster.write_kubeconfig("through-service", address=self._services["api"].address)
        self._processes = {node: [] for node in NODES}
        issue_all(cluster.folder / "tls")

    async def start(self, lost_leaders):
        for program, start in ("filter", self._start_filter), ("kube-scheduler", self._start_kube_scheduler):
            first, second = NODES if program in lost_leaders else reversed(NODES)
            await start(first)
            await self._cluster.until(f"a leading {program}", lambda: self._has_leader(program))  # noqa: B023
            await start(second)
        to_filter = f"--filter-address={self._services['grpc'].address}"
        for node in NODES:
            await self._start_ours(node, "binder", "binder", to_filter)
            await self._start_ours(node, "webhook", "hook", to_filter, tls=True)
        await register_webhook(self._cluster, f"https://{self._services['hook'].address}/webhook")

    async def lose_node(self):
        self._is_lost.set()
        for process in self._processes[LOST]:
            process.send(signal.SIGSTOP)

    async def stop(self):
        for process in itertools.chain(*self._processes.values()):
            await process.kill()

    async def _has_leader(self, program):
        with suppress(ApiError):
            return await self._cluster.read(
                path_of("leases", "kube-system", LEASES[program], group="/apis/coordination.k8s.io/v1")
            )

    async def _start_ours(self, node, program, service, *flags, tls=False):
        flags = (*flags, f"--mtls-dir={self._cluster.folder / 'tls' / program}")
        env = {"KUBECONFIG": str(self._kubeconfig)}
        started = await start_service(self._cluster, program, *flags, name=f"{program}-{node}", tls=tls, env=env)
        await self._cluster.until(f"{program} to listen", lambda: "is listening" in started.process.log())
        self._services[service].replicas[node] = started.url.partition("//")[2]
        self._processes[node].append(started.process)

    async def _start_filter(self, node):
        address = self._services["grpc"].replicas[node] = self._cluster.address()
        in_chart = container_of(self._chart["Deployment", "hami-scheduler-filter"])["args"]
        timeouts = [flag for flag in in_chart if flag.startswith(("--leader-wait", "--leader-elect-lease"))]
        flags = ["--leader-elect", f"--pod-name={node}", f"--grpc-bind={address}", *timeouts]
        await self._start_ours(node, "scheduler-filter", "filter", *flags)

    async def _start_kube_scheduler(self, node):
        cluster, tls = self._cluster, self._cluster.folder / "tls" / "kube-scheduler"
        config = yaml.safe_load(self._chart["ConfigMap", "hami-kube-scheduler"]["data"]["config.yaml"])
        config["clientConnection"]["kubeconfig"] = str(self._kubeconfig)
        config["leaderElection"]["resourceNamespace"] = "kube-system"
        for extender, service in zip(config["extenders"], ("filter", "binder"), strict=True):
            extender["urlPrefix"] = f"https://{self._services[service].address}"
            extender["tlsConfig"] = {
                key: file.replace("/tls", str(tls), 1) for key, file in extender["tlsConfig"].items()
            }
        variables = container_of(self._chart["Deployment", "hami-kube-scheduler"]).get("env", [])
        file = cluster.write(f"kube-scheduler-{node}.json", config)
        command = [cluster.binaries / "kube-scheduler", f"--config={file}", "--secure-port=0"]
        process = await cluster.start(f"kube-scheduler-{node}", command, {v["name"]: v["value"] for v in variables})
        self._processes[node].append(process)


async def main(rounds):
    chart = await render()
    for _, lost_leaders in itertools.product(range(rounds), (list(LEASES), ["filter"], ["kube-scheduler"], [])):
        async with open_cluster() as cluster:
            await cluster.create(NODE)
            control_plane = ControlPlane(cluster, chart)
            try:
                await control_plane.start(lost_leaders)
                await measure(cluster, "nothing lost", lambda: asyncio.sleep(0), 3)
                what = f"lost with the leading {' and '.join(lost_leaders)}" if lost_leaders else "lost with no leader"
                await measure(cluster, what, control_plane.lose_node, _SECONDS)
            finally:
                await control_plane.stop()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1))
