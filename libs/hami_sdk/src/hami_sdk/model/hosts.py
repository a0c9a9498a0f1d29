"""Host CPU and memory, counted as kube-scheduler counts them. Without them a free card is useless."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeVar

from hami_sdk.model.errors import HamiError
from hami_sdk.model.objects import Pod, Resources
from hami_sdk.model.quantity import Quantity, parse_quantity

_MAX_AMOUNT = 2**53  # A float holds whole numbers up to this one exactly.


class HostResources(NamedTuple):
    """An amount of a node's CPU, memory and pod count."""

    cpu: int = 0  # The unit is a thousandth of a core.
    memory: int = 0  # The unit is a byte.
    pods: int = 0

    @classmethod
    def of(cls, quantities: Mapping[str, Quantity]) -> "HostResources":
        """Raises HamiError."""
        return _parsed(quantities.get("cpu", 0), quantities.get("memory", 0), quantities.get("pods", 0))


@lru_cache(maxsize=1024)
def _parsed(*quantities: Quantity) -> HostResources:
    try:
        cpu, memory, pods = map(parse_quantity, quantities)
    except ValueError as error:
        raise HamiError(f"cpu, memory or pods: {error}") from None
    return HostResources(*(min(max(math.ceil(amount), 0), _MAX_AMOUNT) for amount in (cpu * 1000, memory, pods)))


NO_HOST = HostResources()
_ONE_POD = HostResources(pods=1)


def total(hosts: Iterable[HostResources]) -> HostResources:
    cpu = memory = pods = 0
    for host in hosts:
        cpu, memory, pods = cpu + host.cpu, memory + host.memory, pods + host.pods
    return HostResources(cpu, memory, pods)


def _asked(resources: Resources) -> HostResources:
    return HostResources.of(resources.limits | resources.requests)


def host_request(pod: Pod) -> HostResources:
    """The most that its containers ask for at one time, or the pod's own request, plus its overhead."""
    sidecars, moments = NO_HOST, []
    for init in pod.spec.init_containers:
        if init.restart_policy == "Always":
            sidecars = total([sidecars, _asked(init.resources)])
        else:
            moments.append(total([sidecars, _asked(init.resources)]))
    peak = total([sidecars, *[_asked(container.resources) for container in pod.spec.containers]])
    if moments:
        peak = HostResources(*map(max, peak, *moments))
    if pod.spec.resources:
        peak = HostResources(
            *(own or summed for own, summed in zip(HostResources.of(pod.spec.resources.requests), peak, strict=True))
        )
    return total([peak, HostResources.of(pod.spec.overhead) if pod.spec.overhead else NO_HOST, _ONE_POD])


T = TypeVar("T")


def host_or_nothing(read: Callable[[T], HostResources], source: T) -> HostResources:
    """Counts an unreadable quantity as nothing, so that one odd pod or node cannot stop the scheduler."""
    try:
        return read(source)
    except HamiError:
        return NO_HOST
