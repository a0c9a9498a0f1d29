"""The vendors that a configuration turns on, and how they read a pod's request."""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from hami_sdk.config.sections import DeviceConfig
from hami_sdk.model import pod_keys
from hami_sdk.model.constraints import Constraints, check_constraints, read_constraints
from hami_sdk.model.errors import ConfigError, ErrInvalidDeviceRequest
from hami_sdk.model.hosts import NO_HOST, host_request
from hami_sdk.model.limits import (
    MAX_CARDS_ASKED,
    MAX_IDS_SELECTED,
    MAX_MODELS_SELECTED,
    MAX_REQUESTS,
    at_most,
    check_containers,
)
from hami_sdk.model.objects import Container, Pod
from hami_sdk.model.pod_group import stated_size
from hami_sdk.model.policy import DefaultPolicy
from hami_sdk.model.request import Role
from hami_sdk.vendors.amd import Amd
from hami_sdk.vendors.ascend import Ascend
from hami_sdk.vendors.biren import Biren
from hami_sdk.vendors.cambricon import Cambricon
from hami_sdk.vendors.claims import NO_CLAIMS, ClaimRequests, ClaimSource
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.enflame import Drs, Gcu
from hami_sdk.vendors.hygon import Hygon, HygonHcu
from hami_sdk.vendors.iluvatar import Iluvatar
from hami_sdk.vendors.kunlun import Vxpu, Xpu
from hami_sdk.vendors.metax_gpu import MetaxGpu
from hami_sdk.vendors.metax_sgpu import Sgpu
from hami_sdk.vendors.mthreads import Mthreads
from hami_sdk.vendors.neuron import Neuron
from hami_sdk.vendors.nvidia.remote import Remote
from hami_sdk.vendors.nvidia.vendor import Nvidia
from hami_sdk.vendors.pod_request import ContainerRequest, Options, PodRequest, QuotaScope
from hami_sdk.vendors.vastai import Vastai
from hami_sdk.wire import keys

# Each vendor, with the section of the device config that turns it on and is passed to its constructor.
# A vendor with no section takes no argument, and is always on.
_VENDORS: tuple[tuple[Callable[..., Vendor], str | None], ...] = (
    (Nvidia, "nvidia"),
    (Amd, "amd"),
    (Neuron, "awsneuron"),
    (Biren, "biren"),
    (Cambricon, "cambricon"),
    (Gcu, "enflame"),
    (Drs, "enflame"),
    (Hygon, "hygon"),
    (HygonHcu, "hygon"),
    (Xpu, "kunlun"),
    (Vxpu, "kunlun"),
    (MetaxGpu, "metax"),
    (Sgpu, "metax"),
    (Mthreads, "mthreads"),
    (Vastai, "vastai"),
    (Remote, "remotegpu"),
)
_COMMON_GRANT_KEYS = (
    keys.ASSIGNED_NODE,
    keys.ASSIGNED_TIME,
    keys.BIND_TIME,
    keys.BIND_PHASE,
    keys.CLAIM_SHARES,
    keys.FENCE,
)


class Vendors:
    """The vendors that are turned on, indexed by their words, resources and annotations."""

    claims: ClaimSource | None = None  # It is None while DRA is off.

    def __init__(
        self, config: DeviceConfig, *, ascend: bool = False, iluvatar: bool = False, extra: Sequence[Vendor] = ()
    ) -> None:
        """Only another scheduler places the `extra` vendors, so they are not indexed by their resources or options."""
        vendors: list[Vendor] = []
        for make_vendor, section_name in _VENDORS:
            if section_name is None:
                vendors.append(make_vendor())
            elif (section := getattr(config, section_name)) is not None:
                vendors.append(make_vendor(section))
        if ascend and config.vnpus:
            vendors += (Ascend(chip, config.vnpus) for chip in config.vnpus.configs)
        if iluvatar and config.iluvatars:
            vendors += map(Iluvatar, config.iluvatars)
        vendors = [vendor for vendor in vendors if vendor.count.name]
        _check_consistent(vendors)
        self.by_word = {vendor.word: vendor for vendor in (*vendors, *extra)}
        self.by_resource = {resource.name: vendor for vendor in vendors for resource in vendor.resources}
        self.by_allocated_key = {vendor.allocated_key: vendor for vendor in (*vendors, *extra)}
        own_keys = (key for v in vendors for key in (v.allocated_key, v.pending_key, *v.more_grant_keys) if key)
        self.grant_keys = frozenset([*_COMMON_GRANT_KEYS, *own_keys])  # Only a scheduler may write these on a pod.
        selectors = (key for v in vendors for pair in (*v.id_selectors, *v.model_selectors) for key in pair)
        self.option_keys = frozenset([*selectors, *(key for vendor in vendors for key in vendor.more_options)])
        # For each variable that hides cards, one of the vendors that use it.
        self.hidden = {vendor.visibility_variable: vendor for vendor in vendors if vendor.hide_with is not None}

    def with_claims(self, claims: ClaimSource) -> "Vendors":
        """Returns a copy that also reads pods' ResourceClaims, from that source."""
        vendors = copy.copy(self)
        vendors.claims = claims
        return vendors

    def __iter__(self) -> Iterator[Vendor]:
        return iter(self.by_word.values())

    @property
    def managed_resources(self) -> list[str]:
        """What kube-scheduler must leave to us: the union over the whole configuration, whatever nodes there are."""
        return [resource.name for vendor in self for resource in vendor.resources if resource.managed]

    def named_by(self, container: Container) -> list[Vendor]:
        """The vendors that own one of its resources."""
        names = (*container.resources.limits, *container.resources.requests)
        return list(dict.fromkeys([self.by_resource[name] for name in sorted(names) if name in self.by_resource]))

    def concern(self, pod: Pod) -> bool:
        """True if the pod names one of our resources, or has a claim that may be for our cards."""
        return any(map(self.named_by, pod.containers)) or bool(pod.spec.resource_claims and self.claims)

    def read_constraints(self, pod: Pod) -> Constraints:
        constraints = read_constraints(pod, self.by_resource)
        if pod.spec.resource_claims and self.claims:
            return constraints._replace(claim_nodes=frozenset(self.claims.nodes_of(pod)))
        return constraints

    def read_pod_request(self, pod: Pod, default: DefaultPolicy = DefaultPolicy()) -> PodRequest:  # noqa: B008
        """Raises ErrInvalidDeviceRequest."""
        annotations, (requests, options, claimed) = pod.metadata.annotations, self._read_requests(pod)
        if requests:
            stated_size(pod)  # This is called only because it raises on a bad gang size.
            check_constraints(pod)
            policy = default.for_pod(annotations)
        else:  # A pod without devices is not refused for a bad card policy or bad weights.
            policy = default.for_pod({pod_keys.NODE_POLICY: annotations.get(pod_keys.NODE_POLICY, "")})
        host = host_request(pod) if policy.least_waste else NO_HOST
        pod_request = PodRequest(requests, len(pod.containers), QuotaScope.of(pod), policy, options, host)
        return pod_request if claimed is NO_CLAIMS else claimed.added_to(pod_request)

    def read_demand(self, pod: Pod) -> tuple[tuple[ContainerRequest, ...], Options]:
        """Reads only what a pod asks of its cards, for one that is placed already. Raises ErrInvalidDeviceRequest."""
        if pod.spec.resource_claims:
            pod_request = self.read_pod_request(pod)
            return pod_request.requests, pod_request.options
        return self._read_requests(pod)[:2]

    def _read_requests(self, pod: Pod) -> tuple[tuple[ContainerRequest, ...], Options, ClaimRequests]:
        requests = [
            ContainerRequest(vendor, position, container.name, Role.at(pod, position), quantities)
            for position, container in enumerate(pod.containers)
            for vendor in self.named_by(container)
            if (quantities := vendor.read_request(container, pod.metadata.annotations)) is not None
        ]
        claimed = self.claims.read(pod, tuple(requests)) if pod.spec.resource_claims and self.claims else NO_CLAIMS
        requests += claimed.requests
        if requests:
            _check_size(pod, requests)
        if options := self._options_of(pod):
            _check_selectors(options, requests)
        requests.sort(key=lambda request: request.role.value)
        return tuple(requests), options, claimed

    def _options_of(self, pod: Pod) -> Options:
        annotations = pod.metadata.annotations
        return tuple([(key, annotations[key]) for key in sorted(self.option_keys.intersection(annotations))])


def _check_consistent(vendors: list[Vendor]) -> None:
    words = [vendor.word for vendor in vendors]
    for name, uses in Counter(words + [resource.name for vendor in vendors for resource in vendor.resources]).items():
        if uses > 1:
            raise ConfigError(f"the device config uses the name {name} twice")
    if any(vendor.device_pool not in words for vendor in vendors):
        raise ConfigError("the device config has `remotegpu` without `nvidia`, whose cards it hands out")


def _check_size(pod: Pod, requests: Sequence[ContainerRequest]) -> None:
    """Raises ErrInvalidDeviceRequest."""
    check_containers(pod)
    if len(requests) > MAX_REQUESTS:
        raise ErrInvalidDeviceRequest(f"{len(requests)} containers ask for devices; the limit is {MAX_REQUESTS}")
    if len(requests) > 1:  # Several containers can share cards, whereas one gets no more than a node has.
        at_most(MAX_CARDS_ASKED, sum(request.quantities.count for request in requests), "cards in its requests")


def _check_selectors(options: Options, requests: Sequence[ContainerRequest]) -> None:
    """Raises ErrInvalidDeviceRequest."""
    annotations = dict(options)
    for vendor in dict.fromkeys(request.vendor for request in requests):
        for limit, pairs in (MAX_IDS_SELECTED, vendor.id_selectors), (MAX_MODELS_SELECTED, vendor.model_selectors):
            for key in (key for pair in pairs for key in pair if key in annotations):
                at_most(limit, annotations[key].count(",") + 1, f"names in annotation {key}")
