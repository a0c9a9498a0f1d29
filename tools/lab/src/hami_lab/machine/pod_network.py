"""A machine whose pods have addresses of their own, with stand-ins for kube-proxy and the cluster's DNS.

Charts then run as they are written: several replicas on one node, behind Services, and under Pod Security `restricted`.
"""

import asyncio
import random
import socket
import struct
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hami_lab.cluster import ROUTED_API_SERVICE_IP, Cluster
from hami_lab.errors import LabError
from hami_lab.machine.machine import Machine, open_machine, why_no_machine
from hami_lab.machine.network import forward
from hami_lab.machine.runtime import Runtime
from hami_lab.machine.settings import CNI_PLUGINS
from hami_lab.manifests import Json
from hami_lab.process import run
from hami_sdk.kube.api import path_of
from hami_sdk.kube.watch import Ref, Watch
from hami_sdk.model.objects import Object

# From the ranges set aside for documentation. The machine's network has no way out in any case.
_SERVICES, _DNS, _PODS = "198.51.100.0/24", "198.51.100.10", "203.0.113.0/24"
_DOMAIN = "cluster.local"
_POINT_TO_POINT = {"type": "ptp", "ipam": {"type": "host-local", "subnet": _PODS, "routes": [{"dst": "0.0.0.0/0"}]}}


def why_no_pod_network() -> str | None:
    missing = not Path(CNI_PLUGINS, "ptp").exists()
    return why_no_machine() or ("a pod network needs: apt-get install containernetworking-plugins" if missing else None)


class _Service(Object):
    spec: Json = {}


class _EndpointSlice(Object):
    endpoints: list[Json] | None = None
    ports: list[Json] | None = None


class _Services(asyncio.DatagramProtocol):
    """Listens at each Service's address, and answers for its name."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._addresses: dict[str, str] = {}  # by DNS name
        self._listening: set[tuple[str, int]] = set()
        self._slices: dict[str, _EndpointSlice] = {}  # by UID
        slices = path_of("endpointslices", group="/apis/discovery.k8s.io/v1")
        cluster.spawn(Watch(cluster.api, path_of("services"), _Service, self._put_service, lambda _: None).run())
        cluster.spawn(Watch(cluster.api, slices, _EndpointSlice, self._put_slice, self._drop_slice).run())

    def _put_slice(self, endpoints: _EndpointSlice) -> None:
        self._slices[endpoints.metadata.uid] = endpoints

    def _drop_slice(self, endpoints: Ref) -> None:
        del self._slices[endpoints.uid]

    def _put_service(self, service: _Service) -> None:
        namespace, name, address = service.metadata.namespace, service.metadata.name, service.spec["clusterIP"]
        self._addresses[f"{name}.{namespace}.svc.{_DOMAIN}"] = address
        for port in service.spec["ports"]:
            if (place := (address, port["port"])) not in self._listening:
                self._listening.add(place)
                listener = self._cluster.resources.enter_context(socket.create_server(place))
                choose = partial(self._choose, namespace, name, port.get("name", ""))
                is_api = address == ROUTED_API_SERVICE_IP
                self._cluster.spawn(forward(listener, self._cluster.api_address if is_api else choose))

    def _choose(self, namespace: str, service: str, port_name: str) -> str:
        ready = [
            f"{endpoint['addresses'][0]}:{port['port']}"
            for each in self._slices.values()
            if (each.metadata.namespace, each.metadata.labels["kubernetes.io/service-name"]) == (namespace, service)
            for endpoint in each.endpoints or ()
            for port in each.ports or ()
            if endpoint["conditions"]["ready"] and port["name"] == port_name
        ]
        if not ready:
            raise ConnectionRefusedError(service)
        return random.choice(ready)

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def datagram_received(self, data: bytes, addr: Any) -> None:
        """RFC 1035: a header of 12 bytes, then the name as counted labels, its type and its class."""
        labels, at = [], 12
        while length := data[at]:
            labels.append(data[at + 1 : at + 1 + length].decode().lower())
            at += 1 + length
        address, wants_ipv4 = self._addresses.get(".".join(labels)), data[at + 1 : at + 3] == b"\0\1"
        answer = struct.pack("!3HIH", 0xC00C, 1, 1, 1, 4) + socket.inet_aton(address) if address and wants_ipv4 else b""
        header = struct.pack("!5H", 0x8580 if address else 0x8583, 1, bool(answer), 0, 0)
        self._transport.sendto(data[:2] + header + data[12 : at + 5] + answer, addr)


@asynccontextmanager
async def open_networked_machine(labels: Mapping[str, str], runtime: Runtime | None = None) -> AsyncIterator[Machine]:
    """With the default scheduler and the controllers running."""
    if why_not := why_no_pod_network():
        raise LabError(why_not)
    # By default the kubelet takes a minute to bring a changed Secret to a pod.
    kubelet = {"clusterDNS": [_DNS], "clusterDomain": _DOMAIN, "syncFrequency": "3s"}
    flags = [f"--service-cluster-ip-range={_SERVICES}"]
    async with open_machine(
        labels=labels, snapshotter="overlayfs", api_server_flags=flags, kubelet=kubelet, runtime=runtime
    ) as machine:
        cluster = machine.cluster
        machine.write("cni/00-pods.conflist", {"cniVersion": "0.3.1", "name": "pods", "plugins": [_POINT_TO_POINT]})
        await run("busybox", "ip", "address", "add", _SERVICES, "dev", "lo")  # on `lo`, that makes all of them local
        loop = asyncio.get_running_loop()
        dns, _ = await loop.create_datagram_endpoint(partial(_Services, cluster), local_addr=(_DNS, 53))
        cluster.resources.callback(dns.close)
        await cluster.start_controller_manager()
        await cluster.start_scheduler()
        yield machine
