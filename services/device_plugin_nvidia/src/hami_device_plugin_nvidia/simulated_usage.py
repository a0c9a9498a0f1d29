"""What pods use of simulated cards: each says so itself, as in `hami.io/simulate-usage: memory=9000,busy=50`."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from hami_device_plugin_nvidia.hardware import Gpu
from hami_sdk.model.request import MIB
from hami_sdk.plugin.driver import CardUsage, NodeView, Notice
from hami_sdk.proto.node_agent_pb2 import ProcessList, ProcessUsage

SIMULATE_USAGE = "hami.io/simulate-usage"
_ENTRY = re.compile(r"\s*(memory|busy)\s*=\s*([0-9]{1,9})\s*")


class _Stated(NamedTuple):
    memory: int = 0  # This is in MiB, on each of the pod's cards.
    busy: int = 0


@lru_cache(maxsize=1024)
def _parse(text: str) -> _Stated | None:
    entries = [_ENTRY.fullmatch(entry) for entry in text.split(",") if entry.strip()]
    stated = _Stated(**{entry[1]: int(entry[2]) for entry in entries if entry})
    return stated if all(entries) and stated.busy <= 100 else None


def simulate_usage(gpus: Sequence[Gpu], node: NodeView) -> tuple[list[CardUsage], list[Notice]]:
    """Returns each card's processes and totals. A pod runs one process on each of its cards, in its last container."""
    processes: dict[str, dict[str, ProcessUsage]] = {gpu.uuid: {} for gpu in gpus}  # The inner key is a pod's UID.
    notices = []
    for tenant in node.tenants:
        meta = tenant.pod.metadata
        if tenant.pod.status.phase != "Running" or SIMULATE_USAGE not in meta.annotations:
            continue
        process = ProcessUsage(pod_uid=meta.uid, container_name=tenant.container.name, command="simulated")
        if stated := _parse(meta.annotations[SIMULATE_USAGE]):
            process.memory_used_bytes, process.busy_percent = stated.memory * MIB, stated.busy
        else:
            form = "must look like memory=9000,busy=50, in MiB and percent"
            notices.append(Notice("InvalidSimulatedUsage", f"{SIMULATE_USAGE} of {tenant.pod.key} {form}"))
        for card in processes.keys() & {share.card for share in tenant.shares}:
            processes[card][meta.uid] = process
    return [_card_usage(gpu, list(processes[gpu.uuid].values())) for gpu in gpus], list(dict.fromkeys(notices))


def _card_usage(gpu: Gpu, processes: list[ProcessUsage]) -> CardUsage:
    if gpu.fault:
        return CardUsage()
    if foreign := gpu.usage.memory_used_bytes:
        processes.append(ProcessUsage(command="simulated", memory_used_bytes=foreign, busy_percent=0))
    return CardUsage(
        memory_used_bytes=min(sum(process.memory_used_bytes for process in processes), gpu.memory * MIB),
        busy_percent=min(round(sum(process.busy_percent for process in processes)), 100),
        processes=ProcessList(items=processes),
    )
