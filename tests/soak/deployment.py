"""Two of each service on the lab's control plane. The `survivor` of each is never ended, so that a leak would show."""

import asyncio
import json
from dataclasses import dataclass, field

import msgspec

from hami_lab import claims, nodes, scheduling
from hami_lab.queues import install_queue_crd, queue
from hami_lab.services import start_service
from hami_sdk.model.objects import Node
from hami_sdk.vendors.simulated_slices import slices_of
from tests.soak.fleet import CARDS_ON_A_NODE, KINDS, QUEUES, QUOTAS, Host, played_hosts
from tests.soak.relay import Relay
from tests.support.backends import BACKENDS
from tests.support.builders import nvidia_json, quota_json
from tests.support.live import as_manifest

LEASE_SECONDS = 4
PRIORITIES = {"high": 1000, "middle": 100}
ROLES = ("survivor", "mortal")
_LOCK_SECONDS = 30  # for which a killed binder can stall a node; by default, 300
_MOVES = ["--defrag=move", "--defrag-after=1s", "--move-cooling-off=0", "--max-moves-per-hour=2000"]


@dataclass
class Deployment:
    dra: bool = False
    moves: bool = False
    hosts: dict = field(default_factory=played_hosts)
    services: dict = field(default_factory=dict)  # by names like `binder-mortal`
    relays: dict = field(default_factory=dict)  # for each service, those in front of its replicas
    filters: dict = field(default_factory=dict)  # each replica's gRPC address
    real_nodes: dict = field(default_factory=dict)


def claim_template(request, namespace):
    count, memory, cores = request
    wanted = claims.exactly(f"{memory}Mi", cores, count=count)
    return claims.as_template(claims.claim(f"t-{count}-{memory}-{cores}", wanted, namespace=namespace))


async def deploy(cluster, *, dra=False, moves=False):
    deployment = Deployment(dra, moves)
    await _add_objects(cluster, deployment.hosts)
    if dra or moves:
        await cluster.start_controller_manager()
    if dra:
        await _add_what_claims_need(cluster, deployment.hosts)
    real_nodes = (_add_real_node(cluster, deployment, role) for role in ROLES)
    await asyncio.gather(_start_scheduling(cluster, deployment), *real_nodes)
    return deployment


async def _add_objects(cluster, hosts):
    for name, host in hosts.items():
        if host.word == "NVIDIA":
            node = nvidia_json(name, CARDS_ON_A_NODE, custominfo={"lockFree": not host.locked})
        else:
            node = BACKENDS[host.word].node(name, CARDS_ON_A_NODE)
        await cluster.create(as_manifest(node))
    for (namespace, word), amounts in QUOTAS.items():
        await cluster.add_namespace(namespace)
        hard = {getattr(BACKENDS[word].vendor, what).name: most for what, most in amounts.items()}
        await cluster.create({"apiVersion": "v1", "kind": "ResourceQuota", **quota_json(hard, word.lower(), namespace)})
    await install_queue_crd(cluster)
    for name, spec in QUEUES.items():
        await cluster.create(queue(name, **spec))
    for name, value in PRIORITIES.items():
        kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        await cluster.create({**kind, "metadata": {"name": name}, "value": value})


async def _add_what_claims_need(cluster, hosts):
    await cluster.create(claims.device_class())
    for name in (name for name, host in hosts.items() if host.can_serve_claims):
        [resource_slice] = slices_of(msgspec.convert(await cluster.node(name), Node), [BACKENDS["NVIDIA"].vendor])
        await cluster.create(resource_slice)
    for request in KINDS["NVIDIA"].menu:
        for namespace in "default", "team":
            await cluster.create(claim_template(request, namespace))


async def _start_scheduling(cluster, deployment):
    def relay(service, addresses):
        deployment.relays.setdefault(service, []).append(new := Relay(cluster, addresses))
        cluster.spawn(new.run())
        return new.address

    async def start_pair(service, program, flags, tls=False):
        for name in (names := [f"{service}-{role}" for role in ROLES]):
            everywhere = ("--enable-ascend", "--enable-iluvatar", *["--dra"] * (deployment.dra and program != "binder"))
            deployment.services[name] = await start_service(
                cluster, program, *everywhere, *flags(name), name=name, tls=tls
            )
            if name == "filter-survivor":  # so that it leads first
                await deployment.services[name].ready()
        return relay(service, {name: deployment.services[name].url.partition("//")[2] for name in names})

    def filter_flags(name):
        election = ["--leader-elect", f"--leader-elect-lease-duration={LEASE_SECONDS}s", f"--pod-name={name}"]
        features = ["--preemption=evict", "--hold-after=2s", "--nominate-from-nodes=1", *_MOVES * deployment.moves]
        return [*election, f"--grpc-bind={deployment.filters[name]}", *features]

    deployment.filters = {f"filter-{role}": cluster.address() for role in ROLES}
    filter_http = await start_pair("filter", "scheduler-filter", filter_flags)
    to_filter = f"--filter-address={relay('filter', deployment.filters)}"
    binder = await start_pair("binder", "binder", lambda _: [to_filter, f"--node-lock-timeout={_LOCK_SECONDS}s"])
    webhook = await start_pair("webhook", "webhook", lambda _: [to_filter], tls=True)
    extenders = scheduling.extenders(f"http://{filter_http}", f"http://{binder}", dra=deployment.dra)
    profiles = [{"schedulerName": scheduling.SCHEDULER_NAME}, *[scheduling.claims_profile()] * deployment.dra]
    await cluster.start_scheduler(profiles=profiles, extenders=extenders)
    await asyncio.gather(*(service.ready() for service in deployment.services.values()))
    await scheduling.register_webhook(cluster, f"https://{webhook}/webhook", dra=deployment.dra)


async def _add_real_node(cluster, deployment, role):
    node = await nodes.add_nvidia_node(
        cluster, f"nvidia-{role}", nodes.cards(CARDS_ON_A_NODE), plugin_flags=["--dra"] * deployment.dra
    )
    listed = json.loads((await cluster.node(node.name))["metadata"]["annotations"][nodes.INVENTORY])
    deployment.hosts[node.name] = Host("NVIDIA", {card["id"]: KINDS["NVIDIA"].card for card in listed}, locked=False)
    deployment.real_nodes[node.name] = node
    deployment.services |= {f"agent-{role}": node.agent, f"plugin-{role}": node.plugin}
