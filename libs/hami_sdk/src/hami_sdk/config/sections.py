"""One section for each vendor. A vendor whose section is left out is off; a key left out has its chart default."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from hami_sdk.model.quantity import INT32_MAX
from hami_sdk.wire.ascend import ENPU_POLICIES, SOFT, TEMPLATE, read_enpu_policy, read_vnpu_mode
from hami_sdk.wire.inventory import Count

Name = Annotated[str, Meta(min_length=1)]
Percent = Annotated[int, Meta(ge=0, le=100)]
# The upper bound also keeps out NaN and infinity, and 100 times the value within 32 bits.
Scaling = Annotated[float, Meta(gt=0, le=INT32_MAX // 100)]
CoreOversell = Annotated[float, Meta(ge=1, le=INT32_MAX // 100)]
CardMemory = Annotated[int, Meta(ge=1, le=2**14)]


class Section(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True):
    """The base of every part of the config. Keys are camelCase, and an unknown one is an error."""


class MigAllowance(Section):
    """The MIG profiles that may be made on some card models."""

    models: Annotated[tuple[Name, ...], Meta(min_length=1)]
    profiles: Annotated[tuple[Annotated[str, Meta(pattern=r"^\d+g\..+")], ...], Meta(min_length=1)]


class NvidiaSection(Section):
    """The `nvidia` section."""

    resource_count_name: Name = "nvidia.com/gpu"
    resource_memory_name: str = "nvidia.com/gpumem"
    resource_memory_percentage_name: str = "nvidia.com/gpumem-percentage"
    resource_core_name: str = "nvidia.com/gpucores"
    resource_priority_name: str = "nvidia.com/priority"
    overwrite_env: bool = False
    default_memory: Count = 0
    default_cores: Percent = 0
    default_gpu_num: Count = field(name="defaultGPUNum", default=1)
    memory_factor: Count = 1
    gpu_core_policy: Literal["", "default", "force", "disable"] = "default"
    runtime_class_name: str = ""
    device_split_count: Annotated[int, Meta(ge=1, le=INT32_MAX)] = 10
    device_memory_scaling: Scaling = 1.0
    device_core_scaling: Scaling = 1.0
    pre_configured_device_memory: Count = 0
    enable_numa_topology: bool = False
    lib_cuda_log_level: int | str = 1
    disable_core_limit: bool = False
    mig_profile_allowlist: tuple[MigAllowance, ...] = ()
    # These are accepted and not used. docs/migrating.md says what the plugin does instead.
    limit_delivery: str = "file"
    adopt_existing_mig_instances: bool = field(name="adoptExistingMIGInstances", default=False)


class AmdSection(Section):
    """The `amd` section."""

    resource_count_name: Name = "amd.com/gpu"
    resource_memory_name: str = "amd.com/gpumem"
    resource_memory_percentage_name: str = "amd.com/gpumem-percentage"
    resource_core_name: str = "amd.com/gpucores"
    default_memory: Count = 0
    default_cores: Percent = 0  # 0 means all of them.
    default_gpu_num: Count = field(name="defaultGPUNum", default=1)  # As in HAMi, 0 means 1.
    runtime_class_name: str = ""


class CambriconSection(Section):
    """The `cambricon` section."""

    resource_count_name: Name = "cambricon.com/vmlu"
    resource_memory_name: str = "cambricon.com/mlu.smlu.vmemory"
    resource_core_name: str = "cambricon.com/mlu.smlu.vcore"


class HygonSection(Section):
    """The `hygon` section. HAMi v2.10 calls these cards DCUs and v2.11 HCUs, and both names are served."""

    resource_count_name: Name = "hygon.com/dcunum"
    resource_memory_name: str = "hygon.com/dcumem"
    resource_core_name: str = "hygon.com/dcucores"
    memory_factor: Count = 1
    resource_prefix: Literal["", "dcu", "hcu"] = ""

    @property
    def prefix(self) -> str:
        """This is the name that renamed resources belong to, and under which our plugin offers the cards."""
        return self.resource_prefix or ("hcu" if "hcu" in self.resource_count_name else "dcu")


class MthreadsSection(Section):
    """The `mthreads` section."""

    resource_count_name: Name = "mthreads.com/vgpu"
    resource_memory_name: str = "mthreads.com/sgpu-memory"
    resource_core_name: str = "mthreads.com/sgpu-core"
    memory_per_card: tuple[CardMemory, ...] | CardMemory = (96,)  # The unit is 512 MiB.


class MetaxSection(Section):
    """The `metax` section, for whole cards and for sGPU slices."""

    resource_count_name: str = "metax-tech.com/gpu"
    resource_v_count_name: str = "metax-tech.com/sgpu"
    resource_v_memory_name: str = "metax-tech.com/vmemory"
    resource_v_core_name: str = "metax-tech.com/vcore"
    sgpu_topology_aware: bool = False


class KunlunSection(Section):
    """The `kunlun` section, for whole cards and for vXPU slices."""

    resource_count_name: str = "kunlunxin.com/xpu"
    resource_v_count_name: str = "kunlunxin.com/vxpu"
    resource_v_memory_name: str = "kunlunxin.com/vxpu-memory"


class NeuronSection(Section):
    """The `awsneuron` section."""

    resource_count_name: Name = "aws.amazon.com/neuron"
    resource_core_name: Name = "aws.amazon.com/neuroncore"


class VastaiSection(Section):
    """The `vastai` section."""

    resource_count_name: Name = "vastaitech.com/va"


class BirenSection(Section):
    """The `biren` section."""

    resource_count_name: Name = "birentech.com/gpu"


class EnflameSection(Section):
    """The `enflame` section, for whole cards and for DRS slices."""

    gcu: str = field(name="resourceNameGCU", default="enflame.com/gcu")
    drs: str = field(name="resourceNameDRSGCU", default="")
    memory: str = field(name="resourceNameGCUMemory", default="")
    cores: str = field(name="resourceNameGCUCore", default="")
    vgcu: str = field(name="resourceNameVGCU", default="")  # This is the older name of resourceNameDRSGCU.
    # As in HAMi, this is accepted and not used.
    vgcu_percentage: str = field(name="resourceNameVGCUPercentage", default="")


class IluvatarChip(Section):
    """One entry of the `iluvatars` list."""

    common_word: Name
    resource_count_name: Name
    resource_memory_name: str = ""
    resource_core_name: str = ""
    chip_name: str = ""


class AscendTemplate(Section):
    """One size of hardware slice that an Ascend chip offers."""

    name: Name
    memory: Annotated[int, Meta(ge=1, le=INT32_MAX)]
    ai_core: Count = 0
    ai_cpu: Count = field(name="aiCPU", default=0)


class AscendChip(Section):
    """One entry of `vnpus.configs`."""

    chip_name: str
    common_word: Name
    resource_name: Name
    memory_allocatable: Count
    memory_capacity: Count = 0
    resource_memory_name: str = ""
    resource_core_name: str = ""
    memory_factor: Count = 1
    ai_core: Count = 0
    ai_cpu: Count = field(name="aiCPU", default=0)
    runtime_class_name: str = ""
    overwrite_env: bool = False
    super_pod: bool = False
    templates: tuple[AscendTemplate, ...] = ()


class AscendSection(Section):
    """The `vnpus` section."""

    hami_vnpu_mode: str = ""  # This is how nodes slice their NPUs, unless they say otherwise.
    hami_vnpu_core: bool = False  # This is HAMi v2.10's way to say `hamiVnpuMode: hami-core`.
    enpu_policy: str | int = "elastic"
    device_split_count: Count = 0  # This is for soft and ENPU slices. With 0, it follows from the smallest template.
    device_core_scaling: CoreOversell = 1.0
    configs: tuple[AscendChip, ...] = ()

    def __post_init__(self) -> None:
        mode = read_vnpu_mode(self.hami_vnpu_mode, "hamiVnpuMode")
        if self.hami_vnpu_core and mode not in ("", SOFT):
            raise ValueError(f"hamiVnpuCore is true but hamiVnpuMode is {mode}; remove hamiVnpuCore")
        if not read_enpu_policy(str(self.enpu_policy) or "elastic"):
            raise ValueError(f"enpuPolicy must be one of {', '.join(ENPU_POLICIES)}")

    @property
    def mode(self) -> str:
        return read_vnpu_mode(self.hami_vnpu_mode, "hamiVnpuMode") or (SOFT if self.hami_vnpu_core else TEMPLATE)


class RemoteSection(Section):
    """The `remotegpu` section."""

    resource_count_name: str = "nvidia.com/remote-gpu"
    resource_memory_name: str = "nvidia.com/remote-gpu-memory"
    default_port: Annotated[int, Meta(ge=1, le=65535)] = 14833
    lib_image: str = ""
    client_image: str = ""


class DeviceConfig(Section, omit_defaults=True):
    """The whole of `device-config.yaml`."""

    nvidia: NvidiaSection | None = None
    amd: AmdSection | None = None
    awsneuron: NeuronSection | None = None
    biren: BirenSection | None = None
    cambricon: CambriconSection | None = None
    enflame: EnflameSection | None = None
    hygon: HygonSection | None = None
    iluvatars: tuple[IluvatarChip, ...] | None = None
    kunlun: KunlunSection | None = None
    metax: MetaxSection | None = None
    mthreads: MthreadsSection | None = None
    vastai: VastaiSection | None = None
    vnpus: AscendSection | None = None
    remotegpu: RemoteSection | None = None
