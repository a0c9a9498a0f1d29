"""Whatever a parser is given, it returns a clean result or raises a HamiError. What we write, we read back."""

import json
import struct
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import msgspec
import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from hami_device_plugin_ascend.node_config import read_node_configs
from hami_device_plugin_nvidia.node_config import read_entries, resolve
from hami_node_agent.usage.feedback import Contender, decide
from hami_sdk.config.reader import parse_device_config
from hami_sdk.config.sections import NvidiaSection
from hami_sdk.kube.nesting import readable
from hami_sdk.model.errors import ConfigError, HamiError, WireError
from hami_sdk.model.quantity import INT32_MAX, parse_quantity
from hami_sdk.plugin.region import open_region
from hami_sdk.vendors.registry import Vendors
from hami_sdk.wire import inventory
from hami_sdk.wire.lock import NodeLock
from hami_sdk.wire.mig import decode_mig_allocations
from hami_sdk.wire.slots import decode_slots, encode_slots
from tests.fuzz.mutations import changed_bytes, changed_text, changed_tree, scalars, seeded, values, words
from tests.support.backends import CONFIG
from tests.support.builders import A100_MIG

CARD = {"id": "GPU-a", "index": 1, "devmem": 40960, "numa": -1, "custominfo": {"lockFree": True}, **A100_MIG}
INSTANCE = {"containerIndex": 0, "deviceIndex": 0, "gpuUUID": "GPU-a", "profile": "1g.5gb"}
MADE = {"placement": {"start": 6, "size": 1}, "migUUID": "MIG-a", "gpuInstanceID": 9, "computeInstanceID": 0}
FORMATS = {
    "slots": (";GPU-a,NVIDIA,3000,30:GPU-b,NVIDIA,1,0:;", decode_slots, encode_slots),
    "JSON inventory": (json.dumps([CARD]), inventory.decode_json_inventory, inventory.encode_json),
    "text inventory": (
        "DCU-0,4,32768,100,DCU-K100,1,true,3,hami:DCU-1,4,32768,100,DCU-K100,-1,false:",
        inventory.decode_text_inventory,
        inventory.encode_text_inventory,
    ),
    "MIG": (json.dumps([INSTANCE | MADE]), decode_mig_allocations, inventory.encode_json),
    "lock": ("2026-01-02T03:04:05Z,default,a", NodeLock.decode, NodeLock.encode),
}


@pytest.mark.parametrize("name", FORMATS)
@seeded(60)
@given(st.data())
def test_an_annotation_is_refused_or_can_be_written_back(name, data):
    sound, decode, encode = FORMATS[name]
    try:
        written = encode(decode(data.draw(changed_text(sound).flatmap(changed_text) | changed_text(sound))))
    except WireError as error:
        assert 0 < len(str(error)) < 400
    else:
        assert not written or encode(decode(written)) == written


@seeded(40)
@given(st.datetimes(), st.sampled_from(["Z", "+23:59", "-23:59"]))
def test_a_lock_of_any_date_is_refused_or_can_be_written_back(time, zone):
    with suppress(WireError):
        assert NodeLock.decode(NodeLock.decode(f"{time.isoformat()}{zone},a,b").encode()).pod == "b"


@seeded(100)
@given(scalars.filter(lambda value: value is not None) | st.floats() | st.text("0123456789.+-eEiKMGkmun", max_size=12))
def test_a_quantity_is_refused_or_is_a_small_exact_number(quantity):
    try:
        value = parse_quantity(quantity)
    except HamiError as error:
        assert "is not a Kubernetes quantity" in str(error) and len(str(error)) < 100
    else:
        assert isinstance(value, int | Fraction) and abs(value) < 10**120


@seeded(50)
@given(
    st.integers(-(10**18), 10**18), st.sampled_from([("", 1), ("m", Fraction(1, 1000)), ("Gi", 2**30), ("e3", 1000)])
)
def test_a_quantity_is_its_number_times_its_suffix(number, suffix):
    assert parse_quantity(f"{number}{suffix[0]}") == number * suffix[1]


SECTIONS = json.loads(msgspec.json.encode(CONFIG))
SECTIONS["vnpus"]["configs"] = SECTIONS["vnpus"]["configs"][:1]
TAGS = [
    "!!int",
    "!!float",
    "!!bool",
    "!!timestamp",
    "!!binary",
    "!!set",
    "!!map",
    "!!omap",
    "&a [*a]",
    "{<<: 1}",
    "? []",
]


@st.composite
def config_files(draw, tree):
    text = yaml.safe_dump(tree)
    tagged = text.replace(": ", f": {draw(st.sampled_from(TAGS))} {draw(words)[:9]} #", 1).encode()
    return draw(changed_tree(tree).map(lambda t: json.dumps(t).encode()) | changed_bytes(text) | st.just(tagged))


@seeded(100)
@given(st.sampled_from(sorted(SECTIONS)).flatmap(lambda name: config_files({"nvidia": {}, name: SECTIONS[name]})))
@example(b"nvidia: {overwriteEnv: !!bool maybe}")
def test_a_device_config_is_refused_or_works_and_can_be_written_back(content):
    try:
        config = parse_device_config(content)
        Vendors(config, ascend=True, iluvatar=True)
    except ConfigError as error:
        assert "device config" in str(error)
    else:
        assert parse_device_config(msgspec.yaml.encode(config)) == config


NVIDIA_NODE = {
    "name": "n1",
    "nodelabelselector": {"matchLabels": {"a": "b"}, "matchExpressions": [{"key": "a", "operator": "Exists"}]},
    "filterdevices": {"uuid": ["GPU-a"], "index": [0]},
    "devicememoryscaling": 1.5,
    "devicecorescaling": 2,
    "devicesplitcount": 10,
    "memoryfactor": 4,
}
ASCEND_NODE = {"name": "n1", "hami-vnpu-core": True, "vDeviceCount": 4, "filterDevices": {"index": [0]}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory) -> Path:
    return tmp_path_factory.mktemp("fuzz")


@seeded(50)
@given(config_files({"nodeconfig": [NVIDIA_NODE]}), config_files({"nodes": [ASCEND_NODE]}))
def test_a_node_config_is_refused_or_gives_figures_that_an_inventory_can_hold(folder, nvidia, ascend):
    (file := folder / "config").write_bytes(nvidia)
    with suppress(ConfigError):
        config = resolve(NvidiaSection(), read_entries(str(file)), "n1", {"a": "b"})
        assert all(0 <= figure <= INT32_MAX for figure in (config.memory(81920), config.cores, config.chunk))
    file.write_bytes(ascend)
    with suppress(ConfigError):
        assert all(
            1 <= node.slots(CONFIG.vnpus.configs[0], CONFIG.vnpus) <= 1000
            for node in read_node_configs(str(file)).values()
        )


@seeded(25)
@given(
    st.sampled_from([1197897, 2008953]), st.binary(min_size=1, max_size=40), st.integers(0, 2**21), st.integers(0, 20)
)
def test_a_region_may_hold_anything_and_be_cut_while_it_is_read(folder, size, pattern, cut_at, cards):
    content = struct.pack("<iI", 19920718, 1) + pattern * (1 + size // len(pattern))
    (file := folder / "a.cache").write_bytes(content[:size])
    with open_region(folder) as region:
        file.write_bytes(content[:cut_at])
        uses = region.cards(cards)
        (verdict,) = decide([Contender(frozenset("a"), region.signals())], 0)
        region.set_switch(verdict.switch)
        region.set_recent_kernel(verdict.recent_kernel)
    assert len(uses) == min(cards, 16)
    assert all(use.busy_percent <= 100 for use in uses)
    if cut_at < 1_000_000:  # The count of processes comes later than that, and a part that was cut off reads as zeros.
        assert [(use.total, use.busy_percent) for use in uses] == [(0, 0)] * len(uses)


@seeded(15)
@given(values, st.sampled_from([0, 50, 20_000]), st.sampled_from(['{"}":', "[", '[{},"\\\\",']))
def test_a_reply_that_is_too_deep_loses_only_its_depths(value, depth, opening):
    deep = opening * depth + "0" + ("}" if opening[0] == "{" else "]") * depth
    content = f'{{"before": {json.dumps(value)}, "deep": {deep}, "after": {json.dumps(value)}}}'.encode()
    read = json.loads(readable(content))
    assert read["before"] == read["after"] == value
    assert (readable(content) == content) == (depth < 100)
