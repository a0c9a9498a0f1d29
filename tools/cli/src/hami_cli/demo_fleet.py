"""`hami demo --fleet FILE`: the nodes and quotas of a file that `hami simulate --nodes` reads."""

import asyncio
import re
import sys
import uuid
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from hami_cli.manifests.files import Json, Remark
from hami_cli.manifests.templates import entries, picked, section
from hami_cli.simulate import inputs
from hami_cli.simulate.model import Fleet
from hami_cli.simulate.sheet import InputError
from hami_lab.cluster import Cluster
from hami_lab.nodes import INVENTORY, NvidiaNode, cards, start_nvidia_services
from hami_lab.simulated.kubelet import start_simulated_kubelet
from hami_lab.simulated.vendor_node import play_device_plugins
from hami_sdk.kube.api import ApiError
from hami_sdk.model.errors import WireError
from hami_sdk.model.objects import Node
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.registry import Vendors
from hami_sdk.vendors.simulated_slices import slices_of
from hami_sdk.wire.inventory import CardRecord, decode_json_inventory, encode_json
from hami_sdk.wire.keys import NODE_LOCK
from hami_sdk.wire.names import as_label_value

MAX_NODES = 5000
_MAX_NODES_WITH_AGENTS = 8  # Each takes two processes.
_MAX_NAME_IN_A_SOCKET_PATH = 36
_NODE_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_CALLS_AT_ONCE = 20


def read_fleet(path: str, vendors: Vendors) -> Fleet:
    """Raises before anything is started."""
    remarks: list[Remark] = []
    fleet = inputs.read_fleet(path, vendors, remarks)
    if len(fleet.nodes) > MAX_NODES:
        raise InputError(f"{path}: it has more than the demo's limit of {MAX_NODES} nodes")
    for node in fleet.nodes:
        if not _NODE_NAME.fullmatch(node.key):
            raise InputError(
                f"{path}: Kubernetes refuses the node name {node.key!r}; use lower-case letters, digits and -"
            )
    inputs.usable_ledger(fleet, vendors)
    for remark in (*remarks, *inputs.likely_mistakes(fleet, [], vendors)):
        print(f"hami: {remark}", file=sys.stderr)
    return fleet


async def add_fleet(
    cluster: Cluster, fleet: Fleet, agent_flags: Sequence[str], dra_vendors: Vendors | None
) -> dict[str, NvidiaNode]:
    """Returns the nodes that run our agent and plugin, which are the first of a CSV file's.

    The lab plays the device plugin of the others. So a dump's cards keep their ids, modes and health. With
    `dra_vendors`, every node also lists those vendors' cards for claims.
    """
    nodes = {node["metadata"]["name"]: _as_new(node) for node in fleet.objects if node["kind"] == "Node"}
    served: dict[str, list[CardRecord]] = {}
    for name, node in nodes.items() if fleet.from_sheet else ():
        annotations = node["metadata"]["annotations"]
        records = [_as_real_card(card, name) for card in decode_json_inventory(annotations.pop(INVENTORY))]
        if records and len(served) < _MAX_NODES_WITH_AGENTS and len(name) <= _MAX_NAME_IN_A_SOCKET_PATH:
            served[name] = records
            for amounts in node["status"]["capacity"], node["status"]["allocatable"]:
                del amounts["nvidia.com/gpu"]  # The kubelet will report it.
        elif records:
            annotations[INVENTORY] = encode_json(records)

    quotas = [_as_new_quota(each) for each in fleet.objects if each["kind"] == "ResourceQuota"]
    for namespace in {quota["metadata"]["namespace"] for quota in quotas}:
        await cluster.add_namespace(namespace)
    await _create_all(cluster, [*nodes.values(), *quotas], fleet.name)
    played = [msgspec.convert(node, Node) for name, node in nodes.items() if name not in served]
    await _create_all(cluster, [each for node in played for each in _slices(node, dra_vendors or ())], fleet.name)
    plugin_flags = ["--dra"] if dra_vendors else []
    play_device_plugins(cluster, {node.key for node in fleet.nodes if node.key not in served and not node.is_down})
    started = [
        await _start_services(cluster, name, records, agent_flags, plugin_flags) for name, records in served.items()
    ]
    for each in started:
        await each.ready()
        if dra_vendors:
            await each.until_it_serves_claims()
    return {each.name: each for each in started}


def _slices(node: Node, vendors: Iterable[Vendor]) -> list[Json]:
    try:
        return slices_of(node, vendors)
    except WireError:  # The filter reports an inventory that cannot be read.
        return []


def _as_new(node: Json) -> Json:
    """Leaves out what ties the node to the cluster that it was dumped from."""
    metadata, status = section(node, "metadata"), section(node, "status")
    allocatable = {name: str(amount) for name, amount in section(status, "allocatable").items()}
    annotations = {key: text for key, text in section(metadata, "annotations").items() if key != NODE_LOCK}
    labels = {"kubernetes.io/hostname": as_label_value(metadata["name"])} | section(metadata, "labels")
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": metadata["name"], "labels": labels, "annotations": annotations},
        "spec": picked(section(node, "spec"), "taints", "unschedulable"),
        "status": {
            "capacity": allocatable | section(status, "capacity"),
            "allocatable": allocatable,
            "addresses": entries(status, "addresses"),
            "conditions": entries(status, "conditions") or [{"type": "Ready", "status": "True"}],
        },
    }


def _as_new_quota(quota: Json) -> Json:
    metadata = {"namespace": "default"} | picked(section(quota, "metadata"), "name", "namespace")
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": section(quota, "spec")}


def _as_real_card(card: CardRecord, node: str) -> CardRecord:
    """In the simulator, a CSV file's models are in brackets, and its cards have the same ids on every node."""
    card_id = f"GPU-{uuid.uuid5(uuid.NAMESPACE_DNS, f'{card.index}.{node}')}"
    return replace(card, id=card_id, model=card.model.strip("[]") or "NVIDIA GPU")


async def _create_all(cluster: Cluster, objects: Sequence[Json], source: str) -> None:
    async def create(each: Json) -> None:
        try:
            await cluster.create(each)
        except ApiError as error:
            raise InputError(f"{source}: {each['kind']} {each['metadata'].get('name')}: {error}") from error

    for start in range(0, len(objects), _CALLS_AT_ONCE):
        await asyncio.gather(*map(create, objects[start : start + _CALLS_AT_ONCE]))


async def _start_services(
    cluster: Cluster, name: str, records: Sequence[CardRecord], agent_flags: Sequence[str], plugin_flags: Sequence[str]
) -> NvidiaNode:
    kubelet, card = await start_simulated_kubelet(cluster, name), records[0]
    config = cluster.write(f"{name}/config.json", {"nodeconfig": [{"name": name, "devicesplitcount": card.slots}]})
    simulated = cards(len(records), card.model, card.memory)
    return await start_nvidia_services(
        cluster, kubelet, simulated, agent_flags, [f"--node-config-file={config}", *plugin_flags]
    )
