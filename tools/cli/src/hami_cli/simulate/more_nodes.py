"""`--add-nodes N --like NODE`: a fleet with new copies of one of its nodes."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from difflib import get_close_matches
from itertools import count, islice

from hami_cli.manifests.files import Json, Manifest
from hami_cli.manifests.templates import entries, section
from hami_cli.manifests.workloads import controller_of
from hami_cli.simulate.model import Fleet
from hami_cli.simulate.objects import STATE_TAINT, read_fleet
from hami_cli.simulate.sheet import InputError
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire.keys import CORDON

MAX_NODES_ADDED = 5000
_HOSTNAME = "kubernetes.io/hostname"


def with_more_nodes(fleet: Fleet, added: int, like: str, vendors: Vendors) -> Fleet:
    """The new nodes are in service and empty, but for the pods of DaemonSets that run on `like`."""
    ledger, _ = fleet.build_ledger(vendors)
    if (info := ledger.nodes.get(like)) is None:
        close = get_close_matches(like, ledger.nodes, 1, 0)
        raise InputError(f"--like {like}: {fleet.name} has no such node; did you mean {close[0]}?")
    cards = [card for pool in info.cards.values() for card in pool]
    if info.faults or not all(card.healthy for card in cards):
        why = next(iter(info.faults.values()), "one of its cards is unhealthy")
        raise InputError(f"--like {like}: {why}, and so would be that of each copy; choose another node")

    manifests = [Manifest(fleet.name, each) for each in fleet.objects]
    original = next(each.content for each in manifests if (each.kind, each.name) == ("Node", like))
    pods_there = (each for each in manifests if each.kind == "Pod" and each.content["spec"]["nodeName"] == like)
    daemons = [pod.content for pod in pods_there if controller_of(pod)[0] == "DaemonSet"]
    new_objects: list[Json] = []
    for name in islice(_free_names(like, ledger.nodes), added):
        new_objects.append(_copy_of_node(original, name, [card.id for card in cards]))
        new_objects += (_copy_of_daemon(pod, name, vendors) for pod in daemons)
    new = read_fleet(fleet.name, [Manifest(fleet.name, each) for each in new_objects])
    return replace(
        fleet,
        name=f"{fleet.name} + {added:,} like {like}",
        nodes=[*fleet.nodes, *new.nodes],
        residents=[*fleet.residents, *new.residents],
        objects=[*fleet.objects, *new.objects],
    )


def _free_names(like: str, taken: Collection[str]) -> Iterator[str]:
    return (name for number in count(1) if (name := f"{like}-new-{number}") not in taken)


def _copy_of_node(node: Json, name: str, card_ids: Collection[str]) -> Json:
    """NVIDIA's cards get new ids, so that a pod which names a card is not given its copy."""
    metadata = node["metadata"]
    uuids = {card for card in card_ids if card.startswith("GPU-")}

    def renamed(match: re.Match[str]) -> str:
        return f"{match[0]}-{name}" if match[0] in uuids else match[0]

    annotations = {
        key: re.sub(r"GPU-[\w-]+", renamed, text)
        for key, text in section(metadata, "annotations").items()
        if text and key != CORDON
    }
    taints = [each for each in entries(section(node, "spec"), "taints") if not _is_about_state(each)]
    return node | {
        "metadata": {
            "name": name,
            "labels": section(metadata, "labels") | {_HOSTNAME: name},
            "annotations": annotations,
        },
        "spec": {"taints": taints},
        "status": section(node, "status") | {"conditions": [{"type": "Ready", "status": "True"}]},
    }


def _is_about_state(taint: Json) -> bool:
    return str(taint.get("key")).startswith((STATE_TAINT, "ToBeDeleted", "DeletionCandidate"))  # Two are autoscalers'.


def _copy_of_daemon(pod: Json, node: str, vendors: Vendors) -> Json:
    metadata = pod["metadata"]
    annotations = {k: v for k, v in section(metadata, "annotations").items() if k not in vendors.grant_keys}
    metadata = metadata | {"name": f"{metadata.get('name')}-{node}", "annotations": annotations}
    return pod | {"metadata": metadata, "spec": pod["spec"] | {"nodeName": node}}
