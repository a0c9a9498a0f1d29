"""Which compute units a container gets. The only record is an annotation on each pod: `{"<card>": "0-75,80"}`."""

import re
from collections.abc import Sequence
from functools import partial

from hami_device_plugin_amd.gpus import Gpu
from hami_sdk.model.errors import HamiError, WireError
from hami_sdk.model.objects import Pod
from hami_sdk.model.text import comma_list
from hami_sdk.plugin.compute_units import has_ended, unit_ranges
from hami_sdk.plugin.driver import NodeView, Tenant
from hami_sdk.vendors.amd import CU_ALLOCATED
from hami_sdk.wire.inventory import decode_json
from hami_sdk.wire.slots import Share

_RUN = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")


def encode_units(units: Sequence[int]) -> str:
    """Writes consecutive units as ranges, as in `0-75,80`."""
    runs: list[list[int]] = []
    for unit in units:
        if runs and unit == runs[-1][-1] + 1:
            runs[-1].append(unit)
        else:
            runs.append([unit])
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def read_pod_units(pod: Pod) -> dict[str, list[int]]:
    """Returns the pod's units, by card. Raises WireError."""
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


def units_by_pod(gpu: Gpu, node: NodeView) -> dict[str, list[int]]:
    """Returns the units that each pod holds on the card, by UID. Raises WireError."""
    held = {}
    for uid, tenants in _tenants_by_pod(gpu, node).items():
        units = read_pod_units(tenants[0].pod).get(gpu.id, [])
        # An ended init container's units are freed only if we chose them. HAMi's plugin records more units than the
        # pod's peak, and does not say which are the init container's.
        if len(units) == _units_needed(gpu, tenants):
            units = units[: _units_needed(gpu, [tenant for tenant in tenants if not has_ended(tenant)])]
        held[uid] = units
    return held


def choose_units(gpu: Gpu, tenant: Tenant, node: NodeView) -> tuple[list[int], list[int]]:
    """Returns the container's units and its pod's. The pod's are chosen at its first call. Raises HamiError."""
    uid, held = tenant.pod.metadata.uid, units_by_pod(gpu, node)
    siblings = _tenants_by_pod(gpu, node)[uid]
    needed = _units_needed(gpu, siblings)
    units = held.pop(uid)
    taken: set[int] = set().union(*held.values())
    if gpu.paired:
        taken |= {unit ^ 1 for unit in taken}  # Flipping the last bit gives the other unit of a pair.
    free = [unit for unit in range(gpu.units) if unit not in taken]
    if len(units) != needed or not set(units).issubset(free):
        units = free[:needed]
    if len(units) < needed:
        raise HamiError(f"it needs {needed} compute units of {gpu.id}, but only {len(free)} are free")
    own_range = unit_ranges(siblings, gpu.id, partial(_unit_count, gpu))[tenant.position]
    return units[own_range], units


def _tenants_by_pod(gpu: Gpu, node: NodeView) -> dict[str, list[Tenant]]:
    pods: dict[str, list[Tenant]] = {}
    for tenant in node.tenants_on(gpu.id):
        pods.setdefault(tenant.pod.metadata.uid, []).append(tenant)
    return pods


def _unit_count(gpu: Gpu, share: Share) -> int:
    if not gpu.paired:
        return share.cores
    pairs = max(share.cores // 2, 1)
    return 2 * pairs


def _units_needed(gpu: Gpu, tenants: Sequence[Tenant]) -> int:
    ranges = unit_ranges(tenants, gpu.id, partial(_unit_count, gpu))
    return max((int(each.stop) for each in ranges.values()), default=0)
