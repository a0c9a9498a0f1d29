"""NVIDIA's resources, admission rules and annotations."""

from collections.abc import Iterator, Mapping

from hami_sdk.config.sections import NvidiaSection
from hami_sdk.model.claims import SliceDevice
from hami_sdk.model.errors import ErrInvalidDeviceRequest
from hami_sdk.model.objects import Container, EnvVar, Node
from hami_sdk.model.pod_edit import PodEdit
from hami_sdk.model.request import DeviceQuantities, Resource
from hami_sdk.vendors.cards import DeviceUsage
from hami_sdk.vendors.contract.admission import uuid_keys
from hami_sdk.vendors.contract.encoding import Grant, ShareLocation, grant_keys
from hami_sdk.vendors.contract.vendor import Vendor
from hami_sdk.vendors.nvidia import mig
from hami_sdk.vendors.nvidia import state as card_state
from hami_sdk.vendors.nvidia.devices import CardFacts, nvidia_device
from hami_sdk.vendors.nvidia.links import LINK_SCORES
from hami_sdk.wire import limiter, numa
from hami_sdk.wire.inventory import CardRecord
from hami_sdk.wire.keys import is_true
from hami_sdk.wire.mig import MIG_ALLOCATIONS
from hami_sdk.wire.slots import Share

SERVER_LABEL = "hami.io/lupine-server"  # A node that exports its cards has this label, with its port as the value.


class Nvidia(Vendor):
    """NVIDIA GPUs."""

    word = "NVIDIA"
    dra_driver = "hami-core-gpu.project-hami.io"
    # No handshake: HAMi's plugin never answers it, and every write to a node wakes every waiting pod.
    inventory_key = "hami.io/node-nvidia-register"
    allocated_key, pending_key = grant_keys("vgpu")
    more_grant_keys = (MIG_ALLOCATIONS, numa.REFIT)
    id_selectors = uuid_keys("nvidia.com")
    model_selectors = (("nvidia.com/use-gputype", "nvidia.com/nouse-gputype"),)
    more_options = (card_state.NUMA_BIND, card_state.MODE, mig.PREFERENCE, numa.ALIGNMENT)
    state = staticmethod(card_state.state_of)
    visibility_variable = "NVIDIA_VISIBLE_DEVICES"
    limit_variables = ("CUDA_DEVICE_MEMORY_", "CUDA_DEVICE_SM_LIMIT", limiter.LIBRARY_VARIABLE)
    resource_keywords = ("gpu", "cuda")  # Examples are aliyun.com/gpu-mem and tencent.com/vcuda-core.

    def __init__(self, config: NvidiaSection) -> None:
        self.config = config
        self.count = Resource(config.resource_count_name, percent_name=config.resource_memory_percentage_name)
        self.memory = Resource.memory(config.resource_memory_name, config.memory_factor)
        self.cores = Resource.percent(config.resource_core_name)
        self.percent = Resource.percent(config.resource_memory_percentage_name)
        self.priority = Resource(config.resource_priority_name, sizes_share=False)
        self.more_resources = (self.percent, self.priority)
        self.default_cores = config.default_cores
        # It is not `none`: GPU Operator's runtime refuses that, and toolkit 1.18.0 and 1.18.1 read it as every card.
        self.hide_with = "void" if config.overwrite_env else None

    def read_quantities(self, container: Container, count: int, annotations: Mapping[str, str]) -> DeviceQuantities:
        plain, percent = super().read_quantities(container, count, annotations), self.percent.read(container)
        self.priority.read(container)  # The priority has no part in placement, but it must be valid.
        numa.alignment_of(annotations)  # Neither has this.
        if mig.PREFERENCE in annotations:
            self._check_preference(annotations[mig.PREFERENCE])
        memory = plain.memory or (0 if percent else self.config.default_memory)
        return DeviceQuantities(count, memory, 100 if memory else percent or 100, plain.cores)

    def _check_preference(self, text: str) -> None:
        profiles = (profile for allowance in self.config.mig_profile_allowlist for profile in allowance.profiles)
        known = {name for profile in profiles for name in mig.names_of(profile)}
        for name in mig.read_preference(text) or [text]:
            if name not in known:
                raise ErrInvalidDeviceRequest(
                    f"annotation {mig.PREFERENCE} has {name[:40]!r}, which is no profile in migProfileAllowlist; "
                    "list names such as 3g.20gb or 3g"
                )

    def mutate(self, edit: PodEdit, container: Container) -> None:
        memory, percent, cores = (resource.read(container) for resource in (self.memory, self.percent, self.cores))
        if (priority := self.priority.read(container)) is not None:
            edit.set_env(container, limiter.PRIORITY_VARIABLE, str(priority))
        if self.count.read(container) is None:
            if not self.config.default_gpu_num or (memory, percent, cores) == (None, None, None):
                return
            edit.set_resource(container, self.count.name, self.config.default_gpu_num)
        if cores is None and self.cores.name and (percent == 100 or (memory is None and percent is None)):
            edit.set_resource(container, self.cores.name, 100)
        if self.config.gpu_core_policy not in ("", "default"):
            edit.set_env(container, limiter.CORE_POLICY_VARIABLE, self.config.gpu_core_policy)
        edit.default_runtime_class(self.config.runtime_class_name)

    def mutate_for_claim(self, edit: PodEdit) -> None:
        edit.default_runtime_class(self.config.runtime_class_name)

    def lifts_limits(self, variable: EnvVar) -> bool:
        if variable.name == "CUDA_DISABLE_CONTROL":
            return is_true(variable.value) or variable.value_from is not None
        if variable.name == limiter.CORE_POLICY_VARIABLE:
            harmless = ("force", self.config.gpu_core_policy or "default")
            return variable.value.lower() not in harmless and self.config.gpu_core_policy != "disable"
        return super().lifts_limits(variable)

    def pinned_variables(self, limiter_folder: str) -> Mapping[str, str]:
        return {
            limiter.REGION_VARIABLE: f"{limiter_folder}/{limiter.PINNED_REGION}",
            limiter.LIBRARY_VARIABLE: f"{limiter_folder}/{limiter.LIBRARY}",
        }

    def is_serving(self, node: Node) -> bool:
        if SERVER_LABEL in node.metadata.labels:  # A server's plugin does not register with the kubelet.
            return any((each.type, each.status) == ("Ready", "True") for each in node.status.conditions)
        return super().is_serving(node)

    def traits(self, record: CardRecord, node: Node) -> card_state.NvidiaTraits:
        meta, server = node.metadata, None
        if SERVER_LABEL in meta.labels:
            address = next((each.address for each in node.status.addresses if each.type == "InternalIP"), "")
            server = card_state.Server(meta.name, address, frozenset(meta.labels.items()))
        profiles = mig.profiles_of(record.mig_profiles or ()) if record.mode == "mig" else None
        return card_state.NvidiaTraits(meta.annotations.get(LINK_SCORES, ""), profiles, server)

    def simulated_device(self, record: CardRecord) -> SliceDevice | None:
        return None if record.mode == "mig" else nvidia_device(record, CardFacts.of_simulated(record))

    def read_usage(self, share: Share, location: ShareLocation) -> DeviceUsage:
        return mig.read_instance(share, location) or super().read_usage(share, location)

    def outlasts_init(self, usage: DeviceUsage) -> bool:
        return usage.mask != 0  # A MIG instance is destroyed only with its pod.

    def annotations(self, grant: Grant) -> Iterator[tuple[str, str]]:
        return mig.write_instances(grant)
