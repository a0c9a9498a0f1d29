"""The vendors that a configuration turns on, and reading a pod's demand with them."""

from collections import Counter
from collections.abc import Iterator

from hami_sdk.config.sections import DeviceConfig
from hami_sdk.engine.preferences import read_preferences
from hami_sdk.model.demand import Demand, Scope
from hami_sdk.model.errors import ConfigError
from hami_sdk.model.hosts import NO_HOST, host_request
from hami_sdk.model.limits import check_requests
from hami_sdk.model.objects import Container, Pod
from hami_sdk.model.pod_group import stated_size
from hami_sdk.model.policy import DefaultPolicy
from hami_sdk.model.request import Request, Role
from hami_sdk.vendors.amd import Amd
from hami_sdk.vendors.ascend import Ascend
from hami_sdk.vendors.base import Vendor
from hami_sdk.vendors.biren import Biren
from hami_sdk.vendors.cambricon import Cambricon
from hami_sdk.vendors.enflame import Drs, Gcu
from hami_sdk.vendors.hygon import Hygon
from hami_sdk.vendors.iluvatar import Iluvatar
from hami_sdk.vendors.kunlun import Vxpu, Xpu
from hami_sdk.vendors.metax_gpu import MetaxGpu
from hami_sdk.vendors.metax_sgpu import Sgpu
from hami_sdk.vendors.mthreads import Mthreads
from hami_sdk.vendors.neuron import Neuron
from hami_sdk.vendors.nvidia.remote import Remote
from hami_sdk.vendors.nvidia.vendor import Nvidia
from hami_sdk.vendors.vastai import Vastai
from hami_sdk.wire import keys

# The backends that each section of the configuration makes.
_BACKENDS = {
    "nvidia": (Nvidia,),
    "amd": (Amd,),
    "awsneuron": (Neuron,),
    "biren": (Biren,),
    "cambricon": (Cambricon,),
    "enflame": (Gcu, Drs),
    "hygon": (Hygon,),
    "kunlun": (Xpu, Vxpu),
    "metax": (MetaxGpu, Sgpu),
    "mthreads": (Mthreads,),
    "vastai": (Vastai,),
    "remotegpu": (Remote,),
}
_COMMON_GRANT_KEYS = (keys.ASSIGNED_NODE, keys.ASSIGNED_TIME, keys.BIND_TIME, keys.BIND_PHASE, keys.FENCE)


class Vendors:
    def __init__(self, config: DeviceConfig, *, ascend: bool = False, iluvatar: bool = False) -> None:
        vendors: list[Vendor] = [
            backend(section)
            for name, backends in _BACKENDS.items()
            if (section := getattr(config, name)) is not None
            for backend in backends
        ]
        if ascend and config.vnpus:
            vendors += (Ascend(chip, config.vnpus) for chip in config.vnpus.configs)
        if iluvatar and config.iluvatars:
            vendors += map(Iluvatar, config.iluvatars)
        vendors = [vendor for vendor in vendors if vendor.count.name]
        _check_consistent(vendors)
        self.by_word = {vendor.word: vendor for vendor in vendors}
        self.by_resource = {resource.name: vendor for vendor in vendors for resource in vendor.resources}
        self.by_allocated_key = {vendor.allocated_key: vendor for vendor in vendors}
        own_keys = (key for v in vendors for key in (v.allocated_key, v.pending_key, *v.more_grant_keys) if key)
        self.grant_keys = frozenset([*_COMMON_GRANT_KEYS, *own_keys])  # what only a scheduler may write on a pod
        selectors = (key for v in vendors for pair in (*v.id_selectors, *v.model_selectors) for key in pair)
        self.option_keys = frozenset([*selectors, *(key for vendor in vendors for key in vendor.more_options)])
        # For each variable that hides cards, one of the vendors that use it.
        self.hidden = {vendor.visibility_variable: vendor for vendor in vendors if vendor.hide_with is not None}

    def __iter__(self) -> Iterator[Vendor]:
        return iter(self.by_word.values())

    @property
    def managed_resources(self) -> list[str]:
        """What kube-scheduler must leave to us: the union over the whole configuration, whatever nodes there are."""
        return [resource.name for vendor in self for resource in vendor.resources if resource.managed]

    def named_by(self, container: Container) -> list[Vendor]:
        """The vendors that own one of its resources."""
        names = sorted(self.by_resource.keys() & container.resource_names)
        return list(dict.fromkeys(map(self.by_resource.__getitem__, names)))

    def demand(self, pod: Pod, default: DefaultPolicy = DefaultPolicy()) -> Demand:  # noqa: B008
        """Raises ErrInvalidDeviceRequest."""
        annotations, containers = pod.metadata.annotations, pod.containers
        requests = [
            Request(vendor, position, container.name, Role.at(pod, position), amounts)
            for position, container in enumerate(containers)
            for vendor in self.named_by(container)
            if (amounts := vendor.read_request(container, annotations)) is not None
        ]
        if requests:
            check_requests(pod, requests)
            stated_size(pod)  # which must be valid too, as must the next
            read_preferences(pod)
        requests.sort(key=lambda request: request.role.value)
        options = tuple((key, annotations[key]) for key in sorted(self.option_keys.intersection(annotations)))
        policy = default.for_pod(annotations if requests else {keys.NODE_POLICY: annotations.get(keys.NODE_POLICY, "")})
        host = host_request(pod) if policy.least_waste else NO_HOST
        return Demand(tuple(requests), len(containers), Scope.of(pod), policy, options, host)


def _check_consistent(vendors: list[Vendor]) -> None:
    words = [vendor.word for vendor in vendors]
    for name, uses in Counter(words + [resource.name for vendor in vendors for resource in vendor.resources]).items():
        if uses > 1:
            raise ConfigError(f"the device config uses the name {name} twice")
    if any(vendor.family not in words for vendor in vendors):
        raise ConfigError("the device config has `remotegpu` without `nvidia`, whose cards it hands out")
