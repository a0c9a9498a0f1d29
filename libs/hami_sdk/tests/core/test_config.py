import msgspec
import pytest
import yaml

from hami_sdk.config.defaults import DEFAULT_CONFIG
from hami_sdk.config.reader import parse_device_config
from hami_sdk.model.errors import ConfigError
from hami_sdk.vendors.registry import Vendors

CHIP = "{chipName: 910B3, commonWord: Ascend910B3, resourceName: huawei.com/Ascend910B3, memoryAllocatable: 65536}"


def words(text, **switches):
    return list(Vendors(parse_device_config(text.encode()), **switches).by_word)


def test_the_defaults_survive_being_written_and_read():
    assert parse_device_config(yaml.safe_dump(msgspec.to_builtins(DEFAULT_CONFIG)).encode()) == DEFAULT_CONFIG


def test_a_key_that_is_left_out_has_the_charts_default():
    nvidia = parse_device_config(b"nvidia: {}").nvidia
    assert (nvidia.device_split_count, nvidia.lib_cuda_log_level) == (10, 1)
    assert (nvidia.device_memory_scaling, nvidia.device_core_scaling) == (1, 1)


def test_only_vendors_with_a_section_are_on_and_ascend_needs_its_flag_too():
    text = f"hygon: {{}}\nvnpus: {{configs: [{CHIP}]}}"
    assert (words(text), words(text, ascend=True)) == (["DCU", "HCU"], ["DCU", "HCU", "Ascend910B3"])


def test_the_older_list_of_ascend_chips_is_still_read():
    assert words(f"vnpus: [{CHIP}]", ascend=True) == ["Ascend910B3"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_helm_and_windows_editors_write_it(encoding):
    text = '---\r\nnvidia:\r\n  overwriteEnv: "true"\r\n  memoryFactor: "2"\r\n  runtimeClassName:\r\n\r\n'
    nvidia = parse_device_config(text.encode(encoding)).nvidia
    assert (nvidia.overwrite_env, nvidia.memory_factor, nvidia.runtime_class_name) == (True, 2, "")


def test_keys_of_earlier_releases_are_read_or_skipped_and_each_is_named():
    text = b"""
    nvidia:
      knownMigGeometries:
        - models: [H100]
          allowedGeometries: [[{name: 1g.10gb, count: 7}], [{name: 3g.40gb, count: 1}, {name: 1g.10gb, count: 4}]]
    iluvatar: {resourceCountName: iluvatar.ai/vgpu}
    enflame: {resourceCountName: enflame.com/vgcu}
    """
    warnings = []
    config = parse_device_config(text, warn=warnings.append)
    [allowed] = config.nvidia.mig_profile_allowlist
    assert (allowed.models, allowed.profiles) == (("H100",), ("1g.10gb", "3g.40gb"))
    for warning, new_key in zip(warnings, ["migProfileAllowlist", "iluvatars", "resourceNameDRSGCU"], strict=True):
        assert new_key in warning


def test_ascends_keys_for_all_chips_mean_what_they_did_on_each():
    own = "overwriteEnv: 'true', runtimeClassName: ascend"
    earlier = parse_device_config(f"vnpus: {{hamiVnpuCore: true, configs: [{CHIP[:-1]}, {own}}}]}}".encode()).vnpus
    for chip in CHIP, f"{CHIP[:-1]}, overwriteEnv: true}}":
        later = parse_device_config(f"vnpus: {{hamiVnpuMode: hamiCore, {own}, configs: [{chip}]}}".encode()).vnpus
        assert (later.mode, later.configs) == (earlier.mode, earlier.configs)


def test_keys_for_what_we_lack_are_skipped_and_named_if_they_are_set():
    text = b"nvidia: {reportNodeCapacity: false}\nremotegpu: {sessionImage: socat}\ntecorigin: {resourceCountName: a/b}"
    warnings = []
    parse_device_config(text, "file", warnings.append)
    assert [warning.split()[1] for warning in warnings] == ["remotegpu.sessionImage", "tecorigin"]


def test_ascend_core_scaling_is_taken():
    assert parse_device_config(b"vnpus: {deviceCoreScaling: 1.5}").vnpus.device_core_scaling == 1.5


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("nvidia: {deviceSplitCont: 4}", "deviceSplitCont"),
        ("nvida: {}", "nvida"),
        ("nvidia: {defaultCores: 150}", "defaultCores"),
        ("nvidia: {deviceCoreScaling: .nan}", "deviceCoreScaling"),
        ("nvidia: {deviceCoreScaling: -1}", "deviceCoreScaling"),
        ("nvidia: {deviceMemoryScaling: 0}", "deviceMemoryScaling"),
        ("nvidia: {gpuCorePolicy: forced}", "gpuCorePolicy"),
        ("nvidia: {migProfileAllowlist: [{models: [A30], profiles: [big]}]}", "profiles"),
        ("vnpus: {deviceCoreScaling: .inf}", "deviceCoreScaling"),
        ("vnpus: {deviceCoreScaling: 0.5}", "deviceCoreScaling"),
        ("vnpus: {configs: [{chipName: x}]}", "commonWord"),
        ("vnpus: {hamiVnpuMode: soft}", "hamiVnpuMode must be"),
        ("vnpus: {enpuPolicy: 4}", "enpuPolicy must be"),
        ("vnpus: {hamiVnpuCore: true, hamiVnpuMode: enpu}", "hamiVnpuCore is true but hamiVnpuMode is enpu"),
        ("vnpus: {overwriteEnv: true, configs: [{overwriteEnv: false}]}", r"but vnpus.configs\[0\].overwriteEnv is"),
        ("vnpus: {overwriteEnv: [1], configs: [{}]}", "vnpus.overwriteEnv"),
        ("hygon: {resourcePrefix: gpu}", "resourcePrefix"),
        ("nvidia: {memoryFactor: 1}\nnvidia: {memoryFactor: 2}", "`nvidia` is given twice"),
        ("nvidia: ]", "line 1"),
        ("", "no vendor"),
        ("nvidia: {}\nhygon: {resourceCountName: nvidia.com/gpu}", "nvidia.com/gpu twice"),
        ("remotegpu: {}", "without `nvidia`"),
        pytest.param("#" * 2**21, "limit", id="huge"),
    ],
)
def test_a_mistake_is_refused_by_name(text, named):
    with pytest.raises(ConfigError, match=named):
        words(text)


def test_managed_resources_are_the_union_over_the_config_less_what_the_kubelet_really_has():
    managed = Vendors(DEFAULT_CONFIG, ascend=True).managed_resources
    assert len(managed) == len(set(managed))
    assert {f"huawei.com/Ascend{chip}-memory" for chip in ("310P", "910B3", "910B4", "910B4-1")} <= set(managed)
    assert not {"mthreads.com/sgpu-core", "cambricon.com/mlu.smlu.vmemory"} & set(managed)
