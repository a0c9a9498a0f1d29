"""How well each pair of cards is linked: a PCI term plus 100 for each NVLink."""

from collections import Counter
from collections.abc import Mapping
from itertools import combinations

import pynvml

from hami_device_plugin_nvidia.nvml.calls import Handle, optional
from hami_sdk.plugin.driver import Notice

_PCI_TERM = {
    pynvml.NVML_TOPOLOGY_SYSTEM: 10,
    pynvml.NVML_TOPOLOGY_NODE: 20,
    pynvml.NVML_TOPOLOGY_HOSTBRIDGE: 30,
    pynvml.NVML_TOPOLOGY_MULTIPLE: 40,
    pynvml.NVML_TOPOLOGY_SINGLE: 50,
    pynvml.NVML_TOPOLOGY_INTERNAL: 60,
}
_MAX_LINKS = 18
_SWITCH = "switch"


def link_scores(cards: Mapping[str, tuple[Handle, str]]) -> tuple[dict[str, dict[str, int]], list[Notice]]:
    """`cards` has the handle and PCI address of each UUID."""
    ends = {uuid: _link_ends(handle) for uuid, (handle, _) in cards.items()} if len(cards) > 1 else {}
    scores: dict[str, dict[str, int]] = {uuid: {} for uuid in ends}
    notices = []
    for a, b in combinations(ends, 2):
        switched = min(ends[a][_SWITCH], ends[b][_SWITCH])
        there, back = ends[a][cards[b][1]] or switched, ends[b][cards[a][1]] or switched
        score = _PCI_TERM.get(optional(pynvml.nvmlDeviceGetTopologyCommonAncestor, cards[a][0], cards[b][0]), 0)
        if bool(there) != bool(back):
            score = 0
            notices.append(Notice("AsymmetricGPUP2PLink", f"only one of {a} and {b} reports an NVLink to the other"))
        elif (links := min(there, back)) <= _MAX_LINKS:
            score += 100 * links
        scores[a][b] = scores[b][a] = score
    return scores, notices


def _link_ends(handle: Handle) -> Counter[str]:
    ends = Counter[str]()
    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        if optional(pynvml.nvmlDeviceGetNvLinkState, handle, link) != pynvml.NVML_FEATURE_ENABLED:
            continue
        if optional(pynvml.nvmlDeviceGetNvLinkRemoteDeviceType, handle, link) == pynvml.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            ends[_SWITCH] += 1
        elif peer := optional(pynvml.nvmlDeviceGetNvLinkRemotePciInfo, handle, link):
            ends[pci_address(peer)] += 1
    return ends


def pci_address(info: Handle) -> str:
    """As sysfs spells it. NVML's own text has a domain of eight digits, in upper case."""
    domain, _, rest = str(info.busId).lower().partition(":")
    return f"{int(domain or '0', 16):04x}:{rest}"
