"""Which compute units a container gets. The only record is an annotation on each pod: `{"<card>": "0-75,80"}`."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import groupby

from hami_device_plugin_amd.gpus import Gpu
from hami_sdk.model.errors import HamiError, WireError
from hami_sdk.model.objects import Pod
from hami_sdk.model.text import comma_list
from hami_sdk.plugin.compute_units import has_ended, spans
from hami_sdk.plugin.driver import NodeView, Tenant
from hami_sdk.vendors.amd import CU_ALLOCATED
from hami_sdk.wire.inventory import decode_json
from hami_sdk.wire.slots import Share

_RUN = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")


def encode_units(units: Sequence[int]) -> str:
    runs = ([unit for _, unit in run] for _, run in groupby(enumerate(units), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def read_record(pod: Pod) -> dict[str, list[int]]:
    """The pod's units, by card. Raises WireError."""
    try:
        lists = decode_json(pod.metadata.annotations.get(CU_ALLOCATED) or "{}", dict[str, str])
        return {card: _decode_units(text) for card, text in lists.items()}
    except WireError as error:
        raise WireError(f"{CU_ALLOCATED} of {pod.key} is unreadable: {error}") from error


def _decode_units(text: str) -> list[int]:
    units: set[int] = set()
    for piece in comma_list(text):
        if (run := _RUN.fullmatch(piece)) is None:
            raise WireError(f"{piece[:40]!r} is neither a compute unit nor a range of them")
        units.update(range(int(run[1]), int(run[2] or run[1]) + 1))
    return sorted(units)


def holdings(gpu: Gpu, node: NodeView) -> dict[str, list[int]]:
    """The units that each pod holds on the card, by UID. Raises WireError."""
    held = {}
    for uid, tenants in _by_pod(gpu, node).items():
        units = read_record(tenants[0].pod).get(gpu.id, [])
        # HAMi's plugin gives every container units of its own, so which of its are an init container's is unknown.
        if len(units) == _needed(gpu, tenants):
            units = units[: _needed(gpu, [tenant for tenant in tenants if not has_ended(tenant)])]
        held[uid] = units
    return held


def choose(gpu: Gpu, tenant: Tenant, node: NodeView) -> tuple[list[int], list[int]]:
    """The container's units, and all its pod's. The first container's call settles those. Raises HamiError."""
    uid, held = tenant.pod.metadata.uid, holdings(gpu, node)
    siblings, units = _by_pod(gpu, node)[uid], held.pop(uid)
    taken, needed = set().union(*held.values()), _needed(gpu, siblings)
    free = [unit for unit in range(gpu.units) if unit not in taken and not (gpu.paired and unit ^ 1 in taken)]
    if len(units) != needed or not set(units).issubset(free):
        units = free[:needed]
    if len(units) < needed:
        raise HamiError(f"it needs {needed} compute units of {gpu.id}, but only {len(free)} are free")
    return units[spans(siblings, gpu.id, partial(_size, gpu))[tenant.position]], units


def _by_pod(gpu: Gpu, node: NodeView) -> dict[str, list[Tenant]]:
    pods: dict[str, list[Tenant]] = {}
    for tenant in node.tenants_on(gpu.id):
        pods.setdefault(tenant.pod.metadata.uid, []).append(tenant)
    return pods


def _size(gpu: Gpu, share: Share) -> int:
    return max(share.cores // 2, 1) * 2 if gpu.paired else share.cores


def _needed(gpu: Gpu, tenants: Sequence[Tenant]) -> int:
    return max((int(part.stop) for part in spans(tenants, gpu.id, partial(_size, gpu)).values()), default=0)
