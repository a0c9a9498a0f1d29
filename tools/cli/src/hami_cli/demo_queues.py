"""The demo's scene in which one team borrows another's idle cards, and gives them back."""

from typing import NamedTuple

from hami_lab import manifests
from hami_lab.cluster import Cluster
from hami_lab.manifests import Json
from hami_lab.queues import QUEUES, queue
from hami_lab.simulated.vendor_node import add_vendor_node
from hami_sdk.kube.api import path_of
from hami_sdk.wire.inventory import CardRecord, encode_json

_MODEL, _NODE, _CARDS = "Ascend910B4", "teams-node", 4
_BORROWER, _LENDER = "research", "serving"
_SECONDS_FOR_A_STEP = 60
_COLUMNS = "QUEUE:.metadata.name,GUARANTEE:.status.guarantee,USED:.status.used,BORROWED:.status.borrowed"


class Scene(NamedTuple):
    """What happened. A scene that does not go as it should raises LabError instead."""

    steps: list[str]
    table: str  # This is what `kubectl get queues` printed at the end.


async def borrow_and_give_back(cluster: Cluster) -> Scene:
    """It removes what it has made, so that a cluster which is kept has no Queue."""
    await add_vendor_node(cluster, _node())
    for team in _BORROWER, _LENDER:
        await cluster.add_namespace(team)
        await cluster.create(queue(team, cards=[{"model": _MODEL, "guarantee": _CARDS // 2}]))
    for number in range(_CARDS):
        await _run(cluster, _BORROWER, f"sweep-{number}")
    await _until_used(cluster, {_BORROWER: _CARDS, _LENDER: 0})
    await _run(cluster, _LENDER, "api")
    await _until_used(cluster, {_BORROWER: _CARDS - 1, _LENDER: 1})

    async def reclaim_events() -> list[Json]:
        return list((await cluster.read(f"{path_of('events', _BORROWER)}?fieldSelector=reason=Reclaimed"))["items"])

    event, *_ = await cluster.until("a reclaimed pod's event", reclaim_events, _SECONDS_FOR_A_STEP)
    steps = [
        f"{_BORROWER} and {_LENDER} are each guaranteed {_CARDS // 2} of {_CARDS} cards. {_BORROWER} runs on all.",
        f"{_LENDER} asks for one and gets it. {event['involvedObject']['name']} was {event['message']}.",
    ]
    table = await cluster.kubectl("get", "queues", "--output=custom-columns=" + _COLUMNS)
    await cluster.api.call("DELETE", QUEUES)
    for team in _BORROWER, _LENDER:
        await cluster.delete_pods(namespace=team)
    await cluster.api.call("DELETE", path_of("nodes", name=_NODE))
    return Scene(steps, table)


def _node() -> Json:
    cards = [CardRecord(f"npu-{i}", i, 4, 32768, 20, _MODEL, healthy=True) for i in range(_CARDS)]
    inventory = {f"hami.io/node-register-{_MODEL}": encode_json(cards)}
    return manifests.node(_NODE, {f"huawei.com/{_MODEL}": 4 * _CARDS}, annotations=inventory)


async def _run(cluster: Cluster, namespace: str, name: str) -> None:
    await cluster.create(manifests.pod(name, {f"huawei.com/{_MODEL}": 1}, namespace=namespace))
    await cluster.until_pod(name, "Running", namespace=namespace, seconds=_SECONDS_FOR_A_STEP)


async def _until_used(cluster: Cluster, expected: dict[str, int]) -> None:
    async def is_shown() -> bool:
        queues = (await cluster.read(QUEUES))["items"]
        return {each["metadata"]["name"]: each.get("status", {}).get("used") for each in queues} == expected

    await cluster.until(f"the Queues to hold {expected}", is_shown, _SECONDS_FOR_A_STEP)
