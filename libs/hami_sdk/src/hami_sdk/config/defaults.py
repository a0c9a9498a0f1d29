"""The configuration used when no file is given: what HAMi v2.11's chart renders."""

from hami_sdk.config import sections as s

# Besides the chart's spellings, each row has the names that NVML really reports.
_MIG_PROFILES = {
    ("A30",): "1g.6gb 2g.12gb 4g.24gb",
    ("A100-SXM4-40GB", "A100-40GB-PCIe", "A100-PCIE-40GB"): "1g.5gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb",
    ("A100-SXM4-80GB", "A100-80GB-PCIe", "A100-PCIE-80GB", "A100 80GB PCIe"): (
        "1g.10gb 2g.20gb 3g.40gb 4g.40gb 7g.79gb"
    ),
    ("A800-SXM4-40GB", "A800 40GB"): "1g.5gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb",
    ("A800-SXM4-80GB", "A800 80GB", "H800"): "1g.10gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb",
    ("H100-PCIE-80GB", "H100-SXM5-80GB", "H100 80GB HBM3", "H100 PCIe"): "1g.10gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb",
    ("H100-PCIE-94GB", "H100-SXM5-94GB", "H100 NVL", "H800 NVL"): "1g.12gb 2g.24gb 3g.47gb 4g.47gb 7g.94gb",
    ("H20", "H100 on GH200", "GH200"): "1g.12gb 2g.24gb 3g.48gb 4g.48gb 7g.96gb",
    ("H200 NVL", "H200-SXM5", "NVIDIA H200"): "1g.18gb 2g.35gb 3g.71gb 4g.71gb 7g.141gb",
    ("GH200 144G",): "1g.18gb 2g.36gb 3g.72gb 4g.72gb 7g.144gb",
    ("B200",): "1g.23gb 2g.45gb 3g.90gb 4g.90gb 7g.180gb",
    ("GB200",): "1g.23gb 2g.47gb 3g.93gb 4g.93gb 7g.186gb",
    ("B300",): "1g.34gb 2g.67gb 3g.135gb 4g.135gb 7g.269gb",
    ("GB300",): "1g.35gb 2g.70gb 3g.139gb 4g.139gb 7g.278gb",
    ("RTX PRO 6000 Blackwell Server Edition",): "1g.24gb 2g.48gb 4g.96gb",
}

_Template = tuple[str, int, int, int]  # The fields are the name, MiB, AI cores and AI CPUs.
_910A = [("vir02", 2184, 2, 0), ("vir04", 4369, 4, 0), ("vir08", 8738, 8, 0), ("vir16", 17476, 16, 0)]
_910B2 = [("vir03_1c_8g", 8192, 3, 1), ("vir06_1c_16g", 16384, 6, 1), ("vir12_3c_32g", 32768, 12, 3)]
_910B3 = [("vir05_1c_16g", 16384, 5, 1), ("vir10_3c_32g", 32768, 10, 3)]
_910B4 = [("vir05_1c_8g", 8192, 5, 1), ("vir10_3c_16g", 16384, 10, 3)]
_310P = [("vir01", 3072, 1, 1), ("vir02", 6144, 2, 2), ("vir04", 12288, 4, 4)]
_950DT = s.AscendChip(  # It comes only whole.
    chip_name="Ascend950DT",
    common_word="Ascend950DT",
    resource_name="huawei.com/Ascend950DT",
    memory_allocatable=98304,
    memory_capacity=98304,
    ai_core=32,
)


def _ascend(
    chip: str, word: str, memory: tuple[int, int], ai_core: int, ai_cpu: int, templates: list[_Template]
) -> s.AscendChip:
    return s.AscendChip(
        chip_name=chip,
        common_word=word,
        resource_name=f"huawei.com/{word}",
        resource_memory_name=f"huawei.com/{word}-memory",
        resource_core_name=f"huawei.com/{word}-core",
        memory_allocatable=memory[0],
        memory_capacity=memory[1],
        ai_core=ai_core,
        ai_cpu=ai_cpu,
        super_pod=word == "Ascend910C",
        templates=tuple(s.AscendTemplate(name=n, memory=m, ai_core=c, ai_cpu=p) for n, m, c, p in templates),
    )


def _iluvatar(word: str) -> s.IluvatarChip:
    return s.IluvatarChip(
        chip_name=word,
        common_word=word,
        resource_count_name=f"iluvatar.ai/{word}-vgpu",
        resource_memory_name=f"iluvatar.ai/{word}.vMem",
        resource_core_name=f"iluvatar.ai/{word}.vCore",
    )


DEFAULT_CONFIG = s.DeviceConfig(
    nvidia=s.NvidiaSection(
        mig_profile_allowlist=tuple(
            s.MigAllowance(models=models, profiles=tuple(profiles.split()))
            for models, profiles in _MIG_PROFILES.items()
        )
    ),
    amd=s.AmdSection(),
    awsneuron=s.NeuronSection(),
    biren=s.BirenSection(),
    cambricon=s.CambriconSection(),
    enflame=s.EnflameSection(drs="enflame.com/drs-gcu", memory="enflame.com/gcu-memory", cores="enflame.com/gcu-core"),
    hygon=s.HygonSection(),
    iluvatars=tuple(map(_iluvatar, ["MR-V100", "MR-V100A", "MR-V50", "MR-V50A", "BI-V150", "BI-V100"])),
    kunlun=s.KunlunSection(),
    metax=s.MetaxSection(),
    mthreads=s.MthreadsSection(),
    vastai=s.VastaiSection(),
    vnpus=s.AscendSection(
        configs=(
            _ascend("910A", "Ascend910A", (32768, 32768), 30, 0, _910A),
            _ascend("910B2", "Ascend910B2", (65536, 65536), 24, 6, _910B2),
            _ascend("910B3", "Ascend910B3", (65536, 65536), 20, 7, _910B3),
            _ascend("910B4-1", "Ascend910B4-1", (65536, 65536), 20, 7, _910B3),
            _ascend("910B4", "Ascend910B4", (32768, 32768), 20, 7, _910B4),
            _ascend("310P3", "Ascend310P", (21527, 24576), 8, 7, _310P),
            _ascend("Ascend910", "Ascend910C", (65536, 65536), 20, 7, _910B3),
            _950DT,
        )
    ),
)
