"""The list of devices that the kubelet is sent."""

from collections.abc import Sequence

from hami_sdk.plugin.driver import Units
from hami_sdk.proto import device_plugin_pb2 as wire

LIST_LIMIT = 4 * 2**20  # The kubelet drops a list of more bytes, and says so only in its own log.


def device_list(units: Sequence[Units]) -> wire.ListAndWatchResponse:
    message = wire.ListAndWatchResponse()
    for each in units:
        health = "Healthy" if each.healthy else "Unhealthy"
        topology = None if each.numa is None else wire.TopologyInfo(nodes=[wire.NUMANode(id=each.numa)])
        for device in each.ids:
            message.devices.add(id=device, health=health, topology=topology)
    return message


def entry_bytes(device: str, numa: int | None = None) -> int:
    """Returns the most bytes that one device takes in the list, which is when it is unhealthy."""
    return device_list([Units("", [device], False, numa)]).ByteSize()


def fits_list(units: Sequence[Units]) -> bool:
    sizes = (len(each.ids) * entry_bytes(max(each.ids, key=len), each.numa) for each in units if each.ids)
    return sum(sizes) <= LIST_LIMIT


def preferred_ids(
    units: Sequence[Units], cards: Sequence[str], request: wire.ContainerPreferredAllocationRequest
) -> list[str]:
    """Returns an id on each granted card, so that the kubelet's records name the container's real cards."""
    ids_by_card = {each.card: each.ids for each in units}
    available = set(request.available_device_ids)
    chosen = list(request.must_include_device_ids)
    unmatched = set(chosen)  # Each id that must be included stands for one granted card.
    for card in cards:
        ids = ids_by_card.get(card, ())
        if reused := unmatched.intersection(ids):
            unmatched.remove(min(reused))
        elif free := [device for device in ids if device in available and device not in chosen]:
            chosen.append(free[0])
    return chosen[: request.allocation_size]


def aligned_cards(units: Sequence[Units], ids: Sequence[str]) -> list[str]:
    """Returns the cards on the NUMA nodes of those ids, which is where the kubelet has put the container's CPUs."""
    numa_nodes = {each.numa for each in units if each.numa is not None and not set(ids).isdisjoint(each.ids)}
    return [each.card for each in units if each.numa in numa_nodes]
